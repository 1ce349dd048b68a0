"""The derivatives of layers against PyTorch's, at zeros and at tiny and huge arguments.

tests/autodiff/test_slopes.py has the elementwise operators, for which there are closed forms.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx.parser
import pytest
import torch
from onnx_models import allowed_errors, assert_within
from torch.nn import functional as f

import minitvm as mt

SHAPE = (2, 2, 3, 2)
CONSTANTS = """
    last = Constant<value = int64[1] {3}>()
    rows = Constant<value = int64 {2}>()
    sizes = Constant<value = int64[4] {2, 2, 6, 4}>()
    labels = Constant<value = int64[2, 3, 2] {0, 1, 1, 0, 0, 1, 1, 1, 0, 0, 1, 0}>()
    two = Constant<value = double[2] {1, 1}>()
    ones = CastLike(two, x)
    tiny = Constant<value = double {1e-12}>()
    epsilon = CastLike(tiny, x)
"""
EPSILON = float(np.float32(1e-5))


def ones(x: torch.Tensor) -> torch.Tensor:
    return torch.ones(2, dtype=x.dtype)


def sampled(mode: str, padding: str, aligned: bool) -> tuple[str, Callable[..., Any]]:
    theirs = {"linear": "bilinear", "cubic": "bicubic"}[mode]
    options = f'mode = "{mode}", padding_mode = "{padding}", align_corners = {int(aligned)}'
    return (
        f"t = Tanh(x) y = GridSample<{options}>(x, t)",
        lambda x: f.grid_sample(x, x.tanh(), theirs, padding, aligned),
    )


LAYERS: dict[str, Callable[..., Any]] = {
    "y = ReduceL1(x, last)": lambda x: x.norm(1, 3, True),
    "y = ReduceL2(x, last)": lambda x: x.norm(2, 3, True),
    "y = ReduceSumSquare(x, last)": lambda x: x.square().sum(3, True),
    "y = ReduceLogSumExp(x, last)": lambda x: (x - x.detach().amax(3, True)).logsumexp(3, True),
    "y = ReduceMax(x, last)": lambda x: x.amax(3, True),
    "y = ReduceMin(x, last)": lambda x: x.amin(3, True),
    "y = ReduceProd(x, last)": lambda x: x.prod(3, True),
    "y = CumProd(x, rows)": lambda x: x.cumprod(2),
    "y = LogCumSumExp<axis = 2>(x)": lambda x: torch.stack(
        [(x[:, :, :n] - x[:, :, :n].detach().amax(2, True)).logsumexp(2) for n in (1, 2, 3)], 2
    ),
    "y = Softmax(x)": lambda x: x.softmax(3),
    "y = LogSoftmax(x)": lambda x: x.log_softmax(3),
    'y = SoftmaxCrossEntropyLoss<reduction = "none">(x, labels)': lambda x: f.cross_entropy(
        x, torch.tensor([0, 1, 1, 0, 0, 1, 1, 1, 0, 0, 1, 0]).view(2, 3, 2), reduction="none"
    ),
    "n = ReduceL2(x, last) c = Clip(n, epsilon) y = Div(x, c)": lambda x: f.normalize(x, dim=3),
    "n = ReduceL1(x, last) c = Clip(n, epsilon) y = Div(x, c)": lambda x: f.normalize(x, 1, 3),
    "y = LayerNormalization<axis = 1>(x, ones)": lambda x: f.layer_norm(x, SHAPE[1:], eps=EPSILON),
    "y = RMSNormalization<axis = 1>(x, ones)": lambda x: f.rms_norm(x, SHAPE[1:], eps=EPSILON),
    "y = InstanceNormalization(x, ones, ones)": lambda x: f.group_norm(x, 2, eps=EPSILON),
    "y, m, v = BatchNormalization<training_mode = 1>(x, ones, ones, ones, ones)": lambda x: (
        f.batch_norm(x, ones(x), ones(x), training=True, eps=EPSILON)
    ),
    "y = LRN<size = 3, alpha = 0.5>(x)": lambda x: f.local_response_norm(x, 3, 0.5),
    "y = LpPool<kernel_shape = [2, 2]>(x)": lambda x: f.lp_pool2d(x, 2, 2, 1),
    "y = GlobalLpPool<p = 3>(x)": lambda x: torch.linalg.vector_norm(x, 3, (2, 3), True),
    "y = AveragePool<kernel_shape = [2, 2]>(x)": lambda x: f.avg_pool2d(x, 2, 1),
    "y = Conv(x, x)": lambda x: f.conv2d(x, x),
    "y = Attention(x, x, x)": lambda x: (x @ x.mT / 2**0.5).softmax(3) @ x,
    'y = Resize<mode = "linear">(x, "", "", sizes)': lambda x: f.interpolate(
        x, (6, 4), mode="bilinear"
    ),
    **dict(
        sampled(mode, padding, aligned)
        for mode in ("linear", "cubic")
        for padding in ("zeros", "border", "reflection")
        for aligned in (False, True)
    ),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("nodes", LAYERS)
def test_layer(nodes: str, dtype: str) -> None:
    name = "float" if dtype == "float32" else "double"
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 23]> g ({name}{list(SHAPE)} x) => ({name}[] y)'
        f"{{ {CONSTANTS} {nodes} }}"
    )
    graph = mt.load(model.SerializeToString())

    @mt.jit
    def both_modes(x: Any, tangent: Any, cotangent: Any) -> Any:
        layer = lambda x: graph(x)[0]  # noqa: E731
        return mt.vjp(layer, x)[1](cotangent)[0], mt.sum(
            mt.jvp(layer, (x,), (tangent,))[1] * cotangent
        )

    random = np.random.default_rng(0)
    usual = random.standard_normal(SHAPE)
    half_zeros = usual * (random.random(SHAPE) < 0.5)
    for at in 0 * usual, half_zeros, usual, 1e-10 * usual, 100 * half_zeros, 1e10 * usual:
        # PyTorch works in float64, as its float32 is no better a reference than ours.
        x = torch.tensor(at.astype(dtype), dtype=torch.float64, requires_grad=True)
        y = LAYERS[nodes](x)
        tangent, cotangent = (random.standard_normal(each.shape).astype(dtype) for each in (x, y))
        expected = torch.autograd.grad(y, x, torch.tensor(cotangent).double())[0].numpy()
        reverse, forward = both_modes(at.astype(dtype), tangent, cotangent)
        assert np.isfinite([*reverse.flat, forward]).all()
        known = np.isfinite(expected)
        allowed = allowed_errors(expected, 1000 * np.finfo(dtype).eps)
        if "GridSample" in nodes:
            # A pixel's weight is a difference of coordinates, so a tiny one is as far off as any.
            allowed = np.maximum(allowed, allowed.max() / 100)
        assert_within(reverse[known], expected[known], allowed[known])
        np.testing.assert_allclose(forward, np.sum(reverse * tangent), 0, 10 * allowed.max())
