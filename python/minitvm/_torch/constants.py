"""Keeps constants as exact as eager mode has them, on their way through PyTorch's ONNX exporter.

The exporter writes Python numbers, attributes and the constants of its own formulas as float32. So
float64 operators are decomposed into elementary ones, whose numbers are then passed as tensors.
PyTorch runs whatever float64 operator is left.

The exporter also rounds a number to the type of the tensor beside it, where eager mode multiplies
and divides 16-bit floats in float32.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.fx import Node
from torch.utils._pytree import tree_leaves

_aten = torch.ops.aten


def _operators(names: str) -> set[Any]:
    return {getattr(_aten, name) for name in names.split()}


# Each of these operators takes a tensor wherever it takes a number.
_ARITHMETIC = _operators("add sub mul div pow clamp clamp_min clamp_max eq ne lt le gt ge")
# The exporter adds no inexact constant of its own to these operators.
_EXACT = {
    *_ARITHMETIC,
    *_operators(
        """abs neg sign floor ceil reciprocal sqrt rsqrt exp log sin cos tan tanh sigmoid erf relu
        maximum minimum where isnan sum mean amax amin argmax argmin cumsum _softmax _log_softmax
        mm bmm convolution max_pool2d_with_indices _to_copy clone copy cat flip repeat _unsafe_view
        constant_pad_nd index index_select gather embedding slice_scatter select_scatter full
        full_like scalar_tensor lift_fresh_copy"""
    ),
    torch.ops.prims.convert_element_type,
}
# PyTorch's core decompositions leave these operators whole.
_COMPOSITES = _operators(
    """addmm elu gelu hardtanh leaky_relu native_group_norm native_layer_norm
    _native_batch_norm_legit_no_training"""
)


def decompositions() -> dict[Any, Callable[..., Any]]:
    """Returns AOTAutograd's rules for float64 operators, and for scaling 16-bit floats."""

    def for_float64(rule: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return rule(*args, **kwargs) if _has_float64((args, kwargs)) else NotImplemented

    def scaled_in_float32(op: Any, x: Any, number: Any) -> Any:
        is_narrow = getattr(x, "dtype", None) in (torch.float16, torch.bfloat16)
        if not is_narrow or isinstance(number, torch.Tensor):
            return NotImplemented
        return op(x.float(), number).to(x.dtype)

    rules = {**core_aten_decompositions(), **get_decompositions(list(_COMPOSITES))}
    scalings = _aten.mul.Tensor, _aten.mul.Scalar, _aten.div.Tensor, _aten.div.Scalar
    return {
        **{op: functools.partial(for_float64, rule) for op, rule in rules.items()},
        **{op: functools.partial(scaled_in_float32, op) for op in scalings},
    }


def make_numbers_tensors(graph: torch.fx.Graph) -> None:
    """Turns `x * 0.1` into `x * scalar_tensor(0.1)`, whose second operand PyTorch will make."""

    def as_tensor(operand: Any) -> Any:
        if operand is None or isinstance(_value_of(operand), torch.Tensor):
            return operand
        node = graph.call_function(
            _aten.scalar_tensor.default, (operand,), {"dtype": torch.float64}
        )
        node.meta["val"] = torch.empty((), dtype=torch.float64, device="meta")
        return node

    for node in graph.nodes:
        family = _family_of(node)
        if family not in _ARITHMETIC or node.kwargs or complex in map(type, node.args):
            continue
        if _is_float64(node) and any(map(_is_inexact, node.args)):
            with graph.inserting_before(node):
                node.args = tuple(map(as_tensor, node.args))
            node.target = family.Tensor_Tensor if family is _aten.pow else family.Tensor


def would_be_rounded(node: Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload) or not _is_float64(node):
        return False
    if node.target.is_view:
        return False
    numbers = tree_leaves((node.args, node.kwargs))
    return _family_of(node) not in _EXACT or any(map(_is_inexact, numbers))


def _family_of(node: Node) -> Any:
    return getattr(node.target, "overloadpacket", None)


def _value_of(operand: Any) -> Any:
    return operand.meta.get("val") if isinstance(operand, Node) else operand


def _has_float64(values: Any) -> bool:
    wide = torch.float64, torch.complex128
    return any(getattr(x, "dtype", None) in wide for x in tree_leaves(values))


def _is_float64(node: Node) -> bool:
    return _has_float64([_value_of(each) for each in (node, *node.all_input_nodes)])


def _is_inexact(operand: Any) -> bool:
    """Says whether this is a number that float32 may not hold."""
    value = _value_of(operand)
    if isinstance(value, int | float):
        with np.errstate(over="ignore"):
            return float(np.float32(value)) != value
    return isinstance(value, torch.SymFloat | complex)
