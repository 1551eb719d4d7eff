"""Which output a picture shows, and what it is called."""

import re
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from treecore._core.options import bad_option, is_int
from treecore._core.tables import listing
from treecore._draw import plain

if TYPE_CHECKING:
    from treecore.explain._results import Outputs

_TARGET = re.compile(r"target \d+: ")


def choose(outputs: "Outputs", output: Any) -> int | None:
    """The position of ``output``. None if that is None, and no output stands for the rest."""
    names = outputs.names
    if output is None:
        is_binary = outputs.is_class and len(names) == 2 and not _TARGET.match(names[0])
        return len(names) - 1 if is_binary or len(names) == 1 else None
    if (name := plain(output)) in names:
        return names.index(name)
    expected = f"one of {listing(names)}"
    if outputs.is_class and any(_value(_TARGET.sub("", one)) is not None for one in names):
        # Were a number sometimes a position, 0 would show class 1 of the classes 1 and 2.
        if isinstance(output, Real | np.bool_):
            equal = [k for k, one in enumerate(names) if _value(one) == output]
            if len(equal) == 1:
                return equal[0]
        expected += " (a number is a class label here, never a position)"
    elif is_int(output) and -len(names) <= output < len(names):
        return int(output) % len(names)
    else:
        expected += f", or a position from 0 to {len(names) - 1}"
    if outputs.is_class and len(names) == 1:
        expected += ", since the model scores that class alone"
    raise bad_option("output", output, expected)


def _value(name: str) -> float | None:
    """The number that a label equals, if any."""
    if re.fullmatch(r"-?\d+", name):
        return int(name)
    if re.fullmatch(r"-?\d+(\.\d*)?(e[-+]?\d+)?", name):
        return float(name)
    return {"False": 0, "True": 1}.get(name)


def output_name(outputs: "Outputs", k: int) -> str:
    name = plain(outputs.names[k])
    return f"class {name}" if outputs.is_class and not _TARGET.match(name) else name


def score_name(outputs: "Outputs", k: int) -> str:
    """Such as "log-odds of class yes"."""
    if len(outputs.names) == 1 and not outputs.is_class:
        return outputs.scale
    return f"{outputs.scale} of {output_name(outputs, k)}"


def all_outputs(outputs: "Outputs") -> str:
    """Such as "3 classes"."""
    return f"{len(outputs.names):,} {'classes' if outputs.is_class else 'outputs'}"
