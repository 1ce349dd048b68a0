"""Chooses the formulas by which PyTorch reduces its operators to those that have rules."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._decomp.decompositions import pw_cast_for_opmath

from minitvm._torch import tensors
from minitvm._torch.partition import draws
from minitvm._torch.rules import rule_for

_aten = torch.ops.aten
# PyTorch's core decompositions leave these operators whole.
_COMPOSITES = """_adaptive_avg_pool2d _addmm_activation _batch_norm_no_update
    _batch_norm_with_update_functional _native_batch_norm_legit _native_batch_norm_legit_functional
    addmv batch_norm_backward dist elu grid_sampler_2d leaky_relu
    linalg_vector_norm narrow_copy native_batch_norm native_group_norm native_layer_norm
    new_empty_strided permute_copy unbind_copy unfold upsample_bicubic2d upsample_bilinear2d
    upsample_linear1d upsample_nearest1d upsample_nearest2d upsample_nearest2d_backward
    upsample_nearest3d upsample_trilinear3d view_copy"""
_LINSPACES = "default Tensor_Tensor Tensor_Scalar Scalar_Tensor"


def _filled_like(like: Any, fill: Callable[[list[Any]], Any]) -> Any:
    """Fills a tensor in the order of another's memory. `fill` is given the shape in that order."""
    order = tensors.memory_order(like)
    return fill([like.shape[axis] for axis in order]).permute(tensors.inverse(order))


def _dropout(x: Any, p: Any, is_training: bool | None) -> Any:
    """Draws eager mode's mask, but without reading x, so that the draw does not split the graph."""
    if is_training is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = _filled_like(
        torch.empty_like(x),
        lambda shape: _aten.bernoulli.p(torch.empty(shape, dtype=torch.bool), 1 - p),
    )
    return x * kept * (0.0 if p == 1 else 1 / (1 - p)), kept


def _full_like(x: Any, value: Any, **options: Any) -> Any:
    """Takes only the sizes of x, which therefore need not be computed or saved."""
    like = torch.empty_like(x, **options)
    kind = {"dtype": like.dtype, "device": like.device}
    return _filled_like(like, lambda shape: _aten.full(shape, value, **kind)).clone()


def _linspace(*arguments: Any, dtype: Any = None, **options: Any) -> Any:
    """Leaves integers whole, since the formula truncates some to others than eager mode does."""
    if dtype is not None and not dtype.is_floating_point:
        return NotImplemented
    return torch._refs.linspace(*arguments, dtype=dtype, **options)


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    composites = get_decompositions([getattr(_aten, name) for name in _COMPOSITES.split()])
    return {
        **{
            operator: formula
            for operator, formula in {**core_aten_decompositions(), **composites}.items()
            if not rule_for(operator) and not draws(operator)
        },
        _aten.native_dropout.default: _dropout,
        _aten.full_like.default: _full_like,
        **{getattr(_aten.linspace, name): _linspace for name in _LINSPACES.split()},
        # Its derivative has the same sigmoid, which is then computed once.
        _aten.silu.default: pw_cast_for_opmath(lambda x: x * x.sigmoid()),
    }
