"""The versioned form in which models leave the process, by pickle or in a file."""

from typing import Any, Self

from treecore._core.options import is_int

FORMAT_VERSION = 1


def check_version(version: Any) -> None:
    if not is_int(version) or version < 1:
        raise ValueError(f"The model's format version must be a positive integer, got {version!r}.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"The model is in format {version}, which is newer than this treecore reads "
            f"(up to {FORMAT_VERSION}). Upgrade treecore."
        )


class Stored:
    """An immutable part of a model, kept as a dict of plain values and checked when rebuilt."""

    def _to_state(self) -> dict[str, Any]:
        raise TypeError(f"{type(self).__name__} has no stored form.")

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> Self:
        """Rebuild from `_to_state`, trusting nothing in it."""
        raise TypeError(f"{cls.__name__} has no stored form.")

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (type(self), FORMAT_VERSION, self._to_state())

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


# Pickles name this function and their classes by module: none of them may move.
def _unpickle(cls: type[Stored], version: int, state: dict[str, Any]) -> Stored:
    check_version(version)
    return cls._from_state(state)
