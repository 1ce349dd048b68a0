"""Runs compiled code on PyTorch's threads.

Those spin for up to 200 ms after each of its operators, so other threads would share their cores.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from minitvm._core import tracing as native

# The search for a symbol goes on into a library's dependencies, so it finds PyTorch's own OpenMP.
_FUNCTION = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", 0)
_TEAM = ctypes.cast(_FUNCTION, ctypes.c_void_p).value or 0


@contextmanager
def borrowed(count: int) -> Iterator[None]:
    """Borrows them only if PyTorch uses as many. A forked loader of data has lost all but one."""
    native.lend_threads(_TEAM if count == torch.get_num_threads() else 0)
    try:
        yield
    finally:
        native.lend_threads(0)
