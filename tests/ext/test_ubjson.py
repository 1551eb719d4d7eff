import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from treecore._ext._ubjson import decode

DOCUMENT = (
    b"{i\x01a[#U\x06i\xfeU\xfeI\xff\x00l\x00\x01\x00\x00L" + struct.pack(">q", -(2**63)) + b"Z"
    b"i\x02\xc3\xa9Si\x02hi"
    b"i\x01b[$d#i\x02" + struct.pack(">2f", 1.5, -2) + b"i\x01cD" + struct.pack(">d", 0.1) + b"}"
)


def test_every_kind_of_value():
    document = decode(DOCUMENT)
    assert document.pop("b").tolist() == [1.5, -2]
    assert document == {"a": [-2, 254, -256, 65536, -(2**63), None], "é": "hi", "c": 0.1}


def test_a_document_that_is_cut_short_or_runs_on_is_refused():
    for end in range(len(DOCUMENT)):
        with pytest.raises(ValueError, match="an early end"):
            decode(DOCUMENT[:end])
    with pytest.raises(ValueError, match="bytes after its end"):
        decode(DOCUMENT + b"Z")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"?", "the marker '\\?'"),
        (b"Si\xff", "a length of -1"),
        (b"[Z]", "a list with no count"),
        (b"[$D#L" + struct.pack(">q", 2**61), "an early end"),
        (b"[#i\x01" * 10_000, "more than 100 levels"),
    ],
    ids=["marker", "length", "count", "overflow", "depth"],
)
def test_other_forms_are_refused(data, message):
    with pytest.raises(ValueError, match=message):
        decode(data)


@given(st.integers(1, len(DOCUMENT) - 1), st.integers(0, 255))
def test_a_damaged_byte_gives_a_document_or_a_value_error(place, byte):
    try:
        document = decode(DOCUMENT[:place] + bytes([byte]) + DOCUMENT[place + 1 :])
    except ValueError:
        return
    assert isinstance(document, dict)
