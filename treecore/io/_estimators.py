"""Which attributes an estimator may have in a file, and building one from them."""

from typing import Any

from treecore._core.estimator import Estimator


def check_attribute_name(cls: type, name: str) -> None:
    if not name.isidentifier() or name.startswith("__") or hasattr(cls, name):
        raise ValueError(
            f"{name!r:.80} cannot be a stored attribute of {cls.__name__}: it would hide a part of "
            "the class, or is no plain name."
        )


def check_fitted_state(estimator: Any) -> None:
    if isinstance(estimator, Estimator) and any(name.endswith("_") for name in vars(estimator)):
        try:
            estimator._check_state()
        except AttributeError as error:
            raise ValueError(f"An attribute is missing or of the wrong type: {error}.") from None


def build_estimator(cls: type, params: dict[str, Any], attributes: dict[str, Any]) -> Any:
    try:
        estimator = cls(**params)
    except TypeError as error:
        raise ValueError(f"{error}. A newer treecore may have written the file.") from None
    for name in attributes:
        check_attribute_name(cls, name)
        if name in params:
            raise ValueError(f"{name} is both an option and an attribute of {cls.__name__}.")
    vars(estimator).update(attributes)
    check_fitted_state(estimator)
    return estimator
