"""The rules that trace ATen operators, with a module for each family.

PyTorch decomposes most of its operators into these.
"""

from minitvm._torch.rules import (  # noqa: F401
    attention,
    elementwise,
    indexing,
    layers,
    reductions,
    shapes,
)
from minitvm._torch.rules.table import Call, rule_for, unread_by

__all__ = ["Call", "rule_for", "unread_by"]
