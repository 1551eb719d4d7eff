"""What a loaded model has in place of a user's function."""

from dataclasses import dataclass
from typing import Any, NoReturn

from treecore._core.state import Stored, stored_as


@stored_as("NotSaved")
@dataclass(frozen=True)
class NotSaved(Stored):
    """Stands for the code called ``name`` that ``option`` held, and refuses to be used."""

    option: str
    name: str

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ValueError(
            f"{self.option} was {self.name}, and model files hold no code. To fit this model "
            f"again, first call set_params({self.option}=...)."
        )
