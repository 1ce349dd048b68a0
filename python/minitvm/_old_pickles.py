"""Lets pickles from version 0.1.0 load.

A pickle names the module in which a class or function was defined, such as `minitvm._tree` for
`Tree`, and those modules have since moved into subpackages.
"""

import sys
from types import ModuleType
from typing import Any

from minitvm._tracing.pytree_type import PytreeType
from minitvm._tracing.tree import TreeType

_OLD_MODULES = """api arrays control converter custom_vjp derivatives elementwise functions jit
layers layout mixed_training precision_config quantization session tracer training tree tuning"""


def register(exported: dict[str, Any]) -> None:
    """Makes each old module's name stand for one that has all the public names."""
    module = ModuleType(__name__)
    public = {name: value for name, value in exported.items() if not name.startswith("_")}
    vars(module).update(public, Layout=PytreeType, TreeType=TreeType)
    sys.modules.update({f"minitvm._{name}": module for name in _OLD_MODULES.split()})
