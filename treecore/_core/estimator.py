"""The base of every estimator."""

import copy
import functools
import inspect
from collections.abc import Callable
from dataclasses import field, make_dataclass
from typing import Any, TypeVar, cast, dataclass_transform

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone

from treecore._core.state import Configured

Class = TypeVar("Class", bound=type)
Method = TypeVar("Method", bound=Callable[..., Any])


class Estimator(Configured, BaseEstimator):
    """A scikit-learn estimator whose fitted state is checked whenever it is read back."""

    def __sklearn_clone__(self) -> Any:
        if not (compiled := self._compiled()):
            return super().__sklearn_clone__()
        return clone(copy.copy(self).set_params(**dict.fromkeys(compiled))).set_params(**compiled)


class Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin):
    """It numbers its output columns, and gives float32 for float32."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
def with_options(cls: Class) -> Class:
    """Make a constructor of the class's fields, then those of its bases that are marked so.

    It stores each option unchanged, as scikit-learn requires. The class does not become a
    dataclass, which Dask would rebuild from its options alone, unfitted.
    """
    declared = inspect.get_annotations(cls)
    own = {name: (name, kind, vars(cls)[name]) for name, kind in declared.items()}
    for name in own:
        delattr(cls, name)
    cls._option_fields = own  # type: ignore[attr-defined]
    fields: dict[str, Any] = {}
    for base in cls.__mro__:
        for name, one in vars(base).get("_option_fields", {}).items():
            fields.setdefault(name, one)
    model = make_dataclass(cls.__name__, fields.values(), kw_only=True, eq=False, repr=False)
    cls.__init__ = vars(model)["__init__"]  # type: ignore[misc]
    return cls


def atomic(fit: Method) -> Method:
    """Leave the estimator as it was if ``fit`` fails or is interrupted.

    ``fit`` must replace attributes, not change them in place.
    """

    @functools.wraps(fit)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = dict(vars(self))
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Method, guarded)


def expect_array(name: str, value: Any, dtype: Any, shape: tuple[int | None, ...]) -> np.ndarray:
    """A fitted array as compiled code needs it: C-ordered, of this dtype (or one of a tuple).

    None in ``shape`` is any length. Users and files can put anything in an attribute.
    """
    dtypes = _as_dtypes(dtype)
    if not (
        isinstance(value, np.ndarray)
        and value.dtype in dtypes
        and value.ndim == len(shape)
        and all(map(_fits, shape, value.shape))
    ):
        is_array = isinstance(value, np.ndarray)
        got = f"{value.dtype} of shape {value.shape}" if is_array else type(value).__name__
        wanted = str(shape).replace("None", "any")
        raise ValueError(
            f"{name} must be an array of {' or '.join(map(str, dtypes))} of shape {wanted}, "
            f"got {got}."
        )
    flags = value.flags
    return value if flags.c_contiguous and flags.aligned else value.copy(order="C")


@functools.cache
def _as_dtypes(dtype: Any) -> tuple[np.dtype, ...]:
    return tuple(map(np.dtype, dtype if isinstance(dtype, tuple) else (dtype,)))


def _fits(wanted: int | None, length: int) -> bool:
    return wanted is None or wanted == length


def finite_array(
    owner: Any, name: str, shape: tuple[int | None, ...], dtype: Any = np.float64
) -> np.ndarray:
    return expect_finite(name, getattr(owner, name, None), dtype, shape)


def expect_finite(name: str, value: Any, dtype: Any, shape: tuple[int | None, ...]) -> np.ndarray:
    array = expect_array(name, value, dtype, shape)
    if not (array.size and np.isfinite(array).all()):
        raise ValueError(f"{name} must hold finite numbers, and at least one.")
    return array


def count_classes(owner: Any) -> int:
    if not are_classes(getattr(owner, "classes_", None)):
        raise ValueError("classes_ must be an array of labels, with one dimension.")
    return len(owner.classes_)


def are_classes(labels: Any) -> bool:
    return isinstance(labels, np.ndarray) and labels.ndim == 1 and labels.size > 0
