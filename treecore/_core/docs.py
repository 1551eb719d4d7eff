"""Descriptions that several docstrings share."""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_COMMON = {
    "categorical": """
        categorical_features : "auto" or list of names, indices or booleans, default="auto"
            Columns to treat as unordered categories, beside those of text or of a category type.
            A declared order is kept, as ranks, unless the column is listed. As in scikit-learn,
            "from_dtype" lists every category column, and None reads one of numbers as numbers.
    """,
    "running": """
        n_jobs : int, optional
            Threads; None is all that the process may use. The result does not depend on it.
        verbose : bool, default=False
            Show a progress bar on long work.
    """,
    "table": """
        X : array, sparse matrix or data frame of shape (rows, features)
            Numbers, booleans, text, categories and dates, with missing cells anywhere.
    """,
    "check_input": """
        check_input : bool, default=True
            Taken for scikit-learn's sake. Input is always checked.
    """,
    "features_in": """
        n_features_in_, feature_names_in_
            The number of columns, and their names if X had them.
    """,
}


def documented(*tables: dict[str, str]) -> Callable[[T], T]:
    """Fill in each ``{part}`` that starts a line of a docstring, or of another part."""
    parts = {name: text for table in (_COMMON, *tables) for name, text in table.items()}

    def fill(text: str) -> str:
        return re.sub(
            r"(?m)^( *)\{(\w+)\}",
            lambda mark: textwrap.indent(fill(parts[mark[2]]), mark[1]),
            inspect.cleandoc(text).rstrip(),
        )

    def describe(owner: T) -> T:
        owner.__doc__ = fill(owner.__doc__ or "")
        return owner

    return describe
