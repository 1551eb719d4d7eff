"""An ensemble as the sequence of its trees."""

from collections.abc import Iterator
from typing import Any

from sklearn.exceptions import NotFittedError

from treecore.cart._cart import CART


class _NoTreesYet(NotFittedError, TypeError):
    """A TypeError too, as that is how ``np.iterable`` and its like learn of a non-sequence."""


class Members:
    """``len``, iteration and indexing are those of ``estimators_``."""

    estimators_: list[Any]

    def __len__(self) -> int:
        return len(self._members())

    def __iter__(self) -> Iterator[CART]:
        return iter(self._members())

    def __getitem__(self, index: int | slice) -> Any:
        return self._members()[index]

    def __bool__(self) -> bool:
        # Without this, "model or default" would ask an unfitted model for its length.
        return True

    def _members(self) -> list[Any]:
        if not hasattr(self, "estimators_"):
            raise _NoTreesYet(f"This {type(self).__name__} has no trees yet. Call fit first.")
        return self.estimators_
