"""A choice, and its explanation."""

from dataclasses import dataclass
from typing import Generic, NoReturn, TypeVar

_Value = TypeVar("_Value", covariant=True)  # noqa: PLC0105


@dataclass(frozen=True)
class Decision(Generic[_Value]):
    """Code reads `value`. `why` is only ever shown, or passed on as another decision's."""

    value: _Value
    why: str = ""

    def __bool__(self) -> NoReturn:
        raise TypeError("a decision has no truth; read its value")
