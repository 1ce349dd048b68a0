"""The table of rules, and what they have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from minitvm._tracing.tracer import DType, Shape, is_float


@dataclass(frozen=True)
class Call:
    """What PyTorch has worked out about one call of an operator."""

    shapes: list[Shape]
    dtypes: list[DType]
    # These are the operands as PyTorch traced them, with types but no elements.
    examples: tuple[Any, ...]

    @property
    def shape(self) -> Shape:
        return self.shapes[0]

    @property
    def dtype(self) -> DType:
        return self.dtypes[0]


# A rule takes the Call and then the operator's arguments, with their defaults filled in. Its
# results are cast to the Call's types, and one that it does not compute is None. It raises
# NotImplementedError, or lets Error pass, to leave the call to PyTorch.
Rule = Callable[..., Any]
_RULES: dict[str, Rule] = {}
_UNREAD: dict[Rule, tuple[int, ...]] = {}


def rule(names: str, unread: tuple[int, ...] = ()) -> Callable[[Rule], Rule]:
    """Registers a rule for operators such as "add", or for single overloads such as "max.dim".

    The rule ignores the arguments at the `unread` positions, so they need not be saved for it.
    """

    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names.split(), function))
        _UNREAD[function] = unread
        return function

    return register


def rule_for(operator: Any) -> Rule | None:
    overload = str(operator).removeprefix("aten.")
    return _RULES.get(overload) or _RULES.get(overload.rpartition(".")[0])


def unread_by(operator: Any) -> tuple[int, ...]:
    found = rule_for(operator)
    return _UNREAD[found] if found else ()


def widened(dtype: DType) -> DType:
    """PyTorch computes with 16-bit floats in float32, and rounds only the result."""
    return np.dtype(np.float32) if is_float(dtype) and dtype.itemsize == 2 else dtype


def expect(condition: Any, otherwise: str) -> None:
    if not condition:
        raise NotImplementedError(otherwise)
