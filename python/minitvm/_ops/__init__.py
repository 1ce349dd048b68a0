"""The array functions of traced Python, with a module for each family."""

from minitvm._ops import arrays, elementwise, indexing
from minitvm._tracing.tracer import ARRAY_FUNCTIONS

ARRAY_FUNCTIONS.update(vars(arrays) | vars(elementwise) | vars(indexing))
