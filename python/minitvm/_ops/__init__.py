"""The array functions of traced Python, with a module for each family."""
# ruff: noqa: F403

from minitvm._ops import (
    bins,
    creation,
    dtypes,
    elementwise,
    floats,
    indexing,
    joining,
    layers,
    picking,
    products,
    reductions,
    samples,
    shapes,
    sorting,
    special,
    statistics,
)
from minitvm._ops.bins import *
from minitvm._ops.creation import *
from minitvm._ops.dtypes import *
from minitvm._ops.elementwise import *
from minitvm._ops.floats import *
from minitvm._ops.joining import *
from minitvm._ops.layers import *
from minitvm._ops.picking import *
from minitvm._ops.products import *
from minitvm._ops.reductions import *
from minitvm._ops.samples import *
from minitvm._ops.shapes import *
from minitvm._ops.sorting import *
from minitvm._ops.special import *
from minitvm._ops.statistics import *
from minitvm._tracing.tracer import ARRAY_FUNCTIONS

_FAMILIES = (
    bins, creation, dtypes, elementwise, floats, joining, layers, picking, products, reductions,
    samples, shapes, sorting, special, statistics,
)  # fmt: skip
_PUBLIC = {name: getattr(family, name) for family in _FAMILIES for name in family.__all__}
__all__ = sorted(_PUBLIC)

ARRAY_FUNCTIONS.update(_PUBLIC, getitem=indexing.getitem, update=indexing.update)
