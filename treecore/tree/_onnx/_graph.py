"""An ONNX model that is written one operator at a time, with unique names and a bounded size."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from treecore._core.extras import import_extra
from treecore._ext._runtime import VERSION

# Protocol buffers hold no more.
MOST_BYTES = 2**31 - 1
SMALLER = "Fit fewer or smaller trees"
# Those of ONNX 1.16, the first with TreeEnsemble. Later numbers would only shut out runtimes.
_IR_VERSION, _ML = 10, "ai.onnx.ml"
_OPSETS = {"": 21, _ML: 5}
# More than the tags and lengths around any one field.
_WRAPPING = 32


def refusal(reason: str) -> ValueError:
    return ValueError(f"This model cannot be exported to ONNX: {reason}.")


def check_size(n_bytes: float) -> None:
    if n_bytes > MOST_BYTES:
        raise refusal(f"it would exceed the 2 GB that an ONNX model can hold. {SMALLER}")


def check_text(texts: Iterable[str], what: str) -> None:
    for text in texts:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise refusal(f"{what} {text!r} has no form in UTF-8. Replace it") from None


class Graph:
    """A value is known by its name. Text is an array of objects."""

    def __init__(self, inputs: Iterable[str]) -> None:
        self._onnx = import_extra("onnx", "onnx")
        self._model = self._onnx.ModelProto(
            ir_version=_IR_VERSION, producer_name="treecore", producer_version=VERSION
        )
        self._taken, self._numbers, self._n_bytes = set(inputs), itertools.count(), 0

    def input(self, name: str, dtype: DTypeLike, width: int, meaning: str) -> str:
        self._declare(self._model.graph.input, name, dtype, [width], meaning)
        return name

    def output(self, name: str, value: str, dtype: DTypeLike, shape: Sequence[int]) -> None:
        """``shape`` is that of one row."""
        name = self._claim(name)
        self._node("Reshape", [value, np.array([0, *shape], np.int64)], [name])
        self._declare(self._model.graph.output, name, dtype, shape, "")

    def op(self, kind: str, *inputs: Any, n_outputs: int = 1, **attributes: Any) -> str:
        """The first output of an operator. An input that is no name becomes a constant."""
        outputs = [self._fresh(kind) for _ in range(n_outputs)]
        node = self._node(kind, inputs, outputs)
        for name, value in attributes.items():
            self._attach(node, name, value)
        return outputs[0]

    def ml(self, kind: str, value: str, lists: dict[str, np.ndarray], **attributes: Any) -> str:
        """The same for ai.onnx.ml, some of whose attributes are ``lists`` of counts."""
        output = self.op(kind, value, **attributes)
        node = self._model.graph.node[-1]
        node.domain = _ML
        for name, counts in lists.items():
            # Each takes a tag, and a byte for every 7 bits.
            longer = (np.count_nonzero(counts >= 1 << bits) for bits in range(7, 42, 7))
            self._grow(2 * len(counts) + sum(longer))
            attribute = node.attribute.add(name=name, type=self._onnx.AttributeProto.INTS)
            attribute.ints.extend(counts.astype(np.int64, copy=False).tolist())
        return output

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self.op("Cast", value, to=self._type(dtype))

    def columns(self, matrix: str, places: Any) -> str:
        return self.op("Gather", matrix, np.asarray(places, np.int64), axis=1)

    def split(self, value: str, n_parts: int) -> list[str]:
        self.op("Split", value, n_outputs=n_parts, axis=1, num_outputs=n_parts)
        return list(self._model.graph.node[-1].output)

    def constant(self, value: Any) -> str:
        tensor = self._onnx.numpy_helper.from_array(np.asarray(value), self._fresh("constant"))
        self._grow(tensor.ByteSize())
        self._model.graph.initializer.append(tensor)
        return tensor.name

    def finish(self, name: str) -> Any:
        self._model.graph.name = name
        for domain, version in _OPSETS.items():
            self._model.opset_import.add(domain=domain, version=version)
        return self._model

    def _node(self, kind: str, inputs: Iterable[Any], outputs: list[str]) -> Any:
        names = [one if isinstance(one, str) else self.constant(one) for one in inputs]
        node = self._model.graph.node.add(op_type=kind, input=names, output=outputs)
        self._grow(node.ByteSize())
        return node

    def _attach(self, node: Any, name: str, value: Any) -> None:
        if isinstance(value, np.ndarray):
            check_size(value.nbytes)  # Protocol buffers cannot even measure more.
            value = self._onnx.numpy_helper.from_array(value)
        attribute = self._onnx.helper.make_attribute(name, value)
        self._grow(attribute.ByteSize())
        node.attribute.append(attribute)

    def _declare(
        self, values: Any, name: str, dtype: DTypeLike, shape: Sequence[int], meaning: str
    ) -> None:
        describe = self._onnx.helper.make_tensor_value_info
        values.append(describe(name, self._type(dtype), ["rows", *shape], meaning))
        self._grow(values[-1].ByteSize())

    def _type(self, dtype: DTypeLike) -> int:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def _fresh(self, kind: str) -> str:
        return self._claim(f"{kind}_{next(self._numbers)}")

    def _claim(self, name: str) -> str:
        """Inputs, outputs and inner values share one set of names, and the inputs come first."""
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _grow(self, n_bytes: Any) -> None:
        self._n_bytes += int(n_bytes) + _WRAPPING
        check_size(self._n_bytes)
