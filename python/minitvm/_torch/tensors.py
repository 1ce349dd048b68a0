"""Passes tensors to and from compiled code, with their axes in the order of their memory."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.fx.experimental.symbolic_shapes import statically_known_true

from minitvm._tracing.tracer import DType, as_dtype

_NAMES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"
_DTYPES = {getattr(torch, name): as_dtype(name) for name in _NAMES.split()}
_BFLOAT16 = _DTYPES[torch.bfloat16]


def dtype_of(dtype: Any) -> DType:
    if dtype not in _DTYPES:
        raise NotImplementedError(f"the type {dtype}")
    return _DTYPES[dtype]


def is_plain(tensor: Any) -> bool:
    """Says whether compiled code can hold this tensor's elements."""
    is_strided = tensor.layout == torch.strided and not tensor.is_nested
    return is_strided and tensor.dtype in _DTYPES and tensor.device.type == "cpu"


def memory_order(tensor: Any) -> list[int]:
    """Lists the axes from the outermost in memory to the innermost."""

    def typical(size: Any) -> int:
        if isinstance(size, int):
            return size
        expression = size.node.expr
        return int(expression.xreplace(dict.fromkeys(expression.free_symbols, 64)))

    # An axis of one element has the stride of the axis inside it, if that is not the innermost.
    keys = [
        (-typical(stride), typical(size) == 1)
        for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    ]
    order = sorted(range(tensor.ndim), key=keys.__getitem__)
    return order if _is_dense(tensor, order) else list(range(tensor.ndim))


def is_dense(tensor: Any) -> bool:
    """Says whether the elements fill a block of memory, in some order of the axes."""
    return _is_dense(tensor, memory_order(tensor))


def _is_dense(tensor: Any, order: list[int]) -> bool:
    if statically_known_true(tensor.numel() == 0):
        return True
    step: Any = 1
    # A size that depends on the data may be 0, and then counts as 1 in the strides around it.
    clamped: Any = 1
    for axis in reversed(order):
        size, stride = tensor.shape[axis], tensor.stride(axis)
        if not any(map(statically_known_true, (size == 1, stride == step, stride == clamped))):
            return False
        step, clamped = step * size, clamped * torch.sym_max(1, size)
    return True


def inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def to_array(tensor: Any, order: list[int]) -> NDArray[Any]:
    """Views a tensor with its axes in this order. It is copied if that view has gaps."""
    if tensor.dtype == torch.bfloat16:
        return to_array(tensor.detach().resolve_neg().view(torch.int16), order).view(_BFLOAT16)
    array: NDArray[Any] = tensor.numpy(force=True).transpose(order)
    if not array.flags.c_contiguous:
        array = tensor.permute(order).contiguous().numpy(force=True)
    return array


def to_tensor(array: NDArray[Any], axes: list[int]) -> Any:
    """NumPy transposes it, since autograd forbids changing a view that PyTorch made here."""
    if array.dtype == _BFLOAT16:
        return to_tensor(array.view(np.int16), axes).view(torch.bfloat16)
    return torch.from_numpy(array.transpose(axes))
