"""`save` and `load`: the zip, its manifest, and atomic writes. See docs/model-files.md."""

import json
import os
import secrets
import shutil
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from treecore._core.memory import check_memory
from treecore._core.state import FORMAT_VERSION, check_version
from treecore._ext._runtime import VERSION
from treecore.io._decode import Decoder, expect
from treecore.io._encode import Encoder
from treecore.io._pools import PoolReader, open_member

_MANIFEST = "model.json"
_FORMAT = "treecore"
# Higher levels take several times as long, for a few percent.
_COMPRESSION_LEVEL = 1
# No stream of these methods expands more than this.
_MOST_EXPANSION = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}
# The memory that a byte of JSON can take once it is parsed.
_JSON_EXPANSION = 32
# What zipfile raises on damaged input. The last three are for offsets, methods and encryption.
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    OverflowError,
    OSError,
    NotImplementedError,
    RuntimeError,
)


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model to a file that holds only data, and that later releases will read.

    The file appears whole or not at all: if writing fails, what was at ``path`` is untouched.

    Parameters
    ----------
    model : estimator of treecore (fitted or not), Tree or TreeEnsemble
    path : str or path
        Taken as it is: no suffix is added.

    Raises
    ------
    TypeError
        If the model holds what a file cannot, such as a function that it needs to predict. A
        function that only ``fit`` uses is left out, and must be set again before a refit.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from treecore import CARTRegressor, load, save
    >>> model = CARTRegressor().fit([[0], [1]], [10, 20])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(model, pathlib.Path(folder, "model.treecore"))
    ...     load(pathlib.Path(folder, "model.treecore")).predict([[1]]).tolist()
    [20.0]
    """
    target = _as_path(path)
    encoder = Encoder()
    encoder.add_model(model)
    manifest = {
        "format": _FORMAT,
        "version": FORMAT_VERSION,
        "written_by": VERSION,
        "objects": encoder.records,
    }
    text = json.dumps(manifest, allow_nan=False, separators=(",", ":"))
    with (
        _replacing(target) as file,
        zipfile.ZipFile(
            file, "w", zipfile.ZIP_DEFLATED, compresslevel=_COMPRESSION_LEVEL
        ) as archive,
    ):
        # Unlike writestr, open records no time, so one model always gives the same bytes.
        with archive.open(_MANIFEST, "w", force_zip64=True) as member:
            member.write(text.encode("ascii"))
        encoder.pools.write(archive)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote. Nothing in the file is run, imported or trusted.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    The estimator, Tree or TreeEnsemble.

    Raises
    ------
    ValueError
        If the file is damaged, is no model file, or is in a newer format.
    MemoryError
        If the model is larger than the memory that this process can have.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from treecore import CARTClassifier, load, save
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(CARTClassifier(max_depth=3), pathlib.Path(folder, "unfitted.treecore"))
    ...     load(pathlib.Path(folder, "unfitted.treecore"))
    CARTClassifier(max_depth=3)
    """
    source = _as_path(path)
    with source.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                _check_sizes(archive, os.fstat(file.fileno()).st_size)
                version, records = _read_manifest(archive)
                return Decoder(PoolReader(archive), version).read_model(records)
        except ValueError as error:
            raise ValueError(f"Cannot load {source}. {error}") from error
        except _ZIP_ERRORS as error:
            raise ValueError(
                f"Cannot load {source}. It is cut short, damaged or not a model file: {error!r}."
            ) from error


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"path must be a str or a path, got {type(path).__name__}.")
    return Path(path)


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """A new file that takes the place of ``path`` once it is complete and on disk."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"path must name a regular file, and {path} is not one.")
    draft = target.with_name(f".treecore-{secrets.token_hex(8)}.tmp")
    try:
        file = draft.open("xb")
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from None
    try:
        with file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _check_sizes(archive: zipfile.ZipFile, file_size: int) -> None:
    """Every later allocation is bounded by the sizes that the members declare."""
    members = archive.infolist()
    if sum(member.compress_size for member in members) > file_size:
        raise ValueError("Its members declare more bytes than it has: it is cut short or damaged.")
    for member in members:
        if member.compress_type not in _MOST_EXPANSION:
            raise ValueError(f"{member.filename} is compressed by a method other than deflate.")
        if member.file_size > _MOST_EXPANSION[member.compress_type] * member.compress_size:
            raise ValueError(
                f"{member.filename} declares {member.file_size:,} bytes, which its "
                f"{member.compress_size:,} cannot hold."
            )
    # Twice the arrays, since the fields of a structured one are copied into it.
    needed = sum(
        member.file_size * (_JSON_EXPANSION if member.filename == _MANIFEST else 2)
        for member in members
    )
    check_memory(needed, "The model in this file", "Load it where there is more memory.")


def _read_manifest(archive: zipfile.ZipFile) -> tuple[int, list[Any]]:
    with open_member(archive, _MANIFEST) as member:
        # With no size, read would inflate all that there is, whatever was declared.
        text = member.read(archive.getinfo(_MANIFEST).file_size)
    try:
        manifest = json.loads(text)
    except RecursionError:
        raise ValueError(f"{_MANIFEST} is nested too deep.") from None
    except ValueError as error:
        raise ValueError(f"{_MANIFEST} is not valid JSON: {error}.") from None
    if not isinstance(manifest, dict) or manifest.get("format") != _FORMAT:
        raise ValueError("It is not a model file of treecore.")
    check_version(manifest.get("version"))
    return manifest["version"], expect("Its objects", manifest.get("objects"), list)
