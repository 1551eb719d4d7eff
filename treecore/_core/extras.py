"""Optional dependencies, imported when they are first needed."""

import importlib
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {error.name}, which comes with treecore's {extra!r} extra: run "
            f'pip install ".[{extra}]" in the checkout.'
        ) from error
