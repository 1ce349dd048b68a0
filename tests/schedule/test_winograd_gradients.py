"""Winograd's method for both gradients of a convolution, and for a filter that is not constant."""

import re
from typing import Any

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx_models import assert_close, assert_identical
from processors import running_on

import minitvm as mt
from minitvm import autoschedule as auto


def graph_for(batch: Any, channels: int, filters: int, size: tuple, padding: int = 1) -> mt.Graph:
    """It takes an image, a filter and a cotangent, and gives the result and both gradients."""

    def all_three(x: Any, w: Any, g: Any) -> Any:
        y, pullback = mt.vjp(lambda x, w: mt.conv(x, w, padding=padding), x, w)
        return y, *pullback(g)

    outputs = size if padding else tuple(side - 2 for side in size)
    shapes = (batch, channels, *size), (filters, channels, 3, 3), (batch, filters, *outputs)
    return mt.jit(all_three).graph(*(mt.ArrayType(shape, np.float32) for shape in shapes))


def inputs_for(
    batch: int, channels: int, filters: int, size: tuple, padding: int = 1
) -> list[np.ndarray]:
    outputs = tuple(side + 2 * padding - 2 for side in size)
    shapes = (batch, channels, *size), (filters, channels, 3, 3), (batch, filters, *outputs)
    random = np.random.default_rng(0)
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def by_definition(x: Any, w: Any, g: Any, padding: int = 1) -> list[np.ndarray]:
    def windows(image: np.ndarray, margin: int) -> np.ndarray:
        padded = np.pad(np.float64(image), [(0, 0), (0, 0), (margin, margin), (margin, margin)])
        return sliding_window_view(padded, (3, 3), (2, 3))

    sums = [
        ("ncyxij,kcij->nkyx", windows(x, padding), w),
        ("nkyxij,kcij->ncyx", windows(g, 2 - padding), w[:, :, ::-1, ::-1]),
        ("ncyxij,nkyx->kcij", windows(x, padding), g),
    ]
    return [np.float32(np.einsum(*each, optimize=True)) for each in sums]


def uses(graph: mt.Graph, **options: Any) -> int:
    return len(re.findall(r"^ +winograd ", mt.inspect(graph, "kernels", **options), re.MULTILINE))


@running_on("x86-64-v3", "x86-64-v4")
@pytest.mark.parametrize(
    "case", [(8, 32, 64, (14, 14)), (4, 128, 96, (16, 12)), (3, 90, 60, (33, 30), 0)], ids=str
)
def test_all_three_convolutions_use_it(case: tuple, target: str) -> None:
    graph, inputs = graph_for(*case), inputs_for(*case)
    assert uses(graph, target=target) == 3
    assert_close(mt.compile(graph, target=target)(*inputs), by_definition(*inputs, *case[4:]))


def test_one_library_serves_every_size_with_the_same_bits_on_any_threads() -> None:
    graph = graph_for("batch", 64, 48, ("height", "width"))
    assert uses(graph) == 3
    one, three = (mt.compile(graph, threads=threads) for threads in (1, 3))
    for batch, size in [(1, (2, 2)), (2, (5, 9)), (7, (16, 16)), (3, (41, 38))]:
        inputs = inputs_for(batch, 64, 48, size)
        assert_close(one(*inputs), by_definition(*inputs))
        assert_identical(one(*inputs), three(*inputs))
    assert not one(*inputs_for(0, 64, 48, (5, 5)))[2].any()


def test_few_channels_and_the_option_rule_it_out() -> None:
    assert uses(graph_for(8, 3, 64, (32, 32))) == 0
    assert uses(graph_for(8, 32, 64, (14, 14)), winograd=False) == 0


CASE = 8, 32, 64, (14, 14)


def test_the_image_or_the_filter_may_be_constant() -> None:
    x, w, g = inputs_for(*CASE)
    by_image = mt.jit(lambda x, g: mt.vjp(lambda x: mt.conv(x, w, padding=1), x)[1](g))
    by_filter = mt.jit(lambda w, g: mt.vjp(lambda w: mt.conv(x, w, padding=1), w)[1](g))
    assert uses(by_image.graph(x, g)) == uses(by_filter.graph(w, g)) == 1
    assert_close([*by_image(x, g), *by_filter(w, g)], by_definition(x, w, g)[1:])


def test_a_signal_whose_filter_is_an_input() -> None:
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape, np.float32) for shape in [(4, 72, 403), (68, 72, 7)])
    convolve = mt.jit(mt.conv)
    assert uses(convolve.graph(x, w)) == 1
    expected = np.einsum("ncxi,kci->nkx", sliding_window_view(np.float64(x), 7, 2), w)
    assert_close([convolve(x, w)], [np.float32(expected)])


def test_a_small_filters_gradient_is_shared_out_over_an_unknown_batch() -> None:
    graph = graph_for("batch", 3, 16, (32, 32))
    assert "rfactor" in mt.inspect(graph, "kernels")
    executable = mt.compile(graph)
    for batch in (1, 5):
        inputs = inputs_for(batch, 3, 16, (32, 32))
        assert_close(executable(*inputs), by_definition(*inputs))


@pytest.fixture(scope="module")
def methods() -> tuple[mt.Executable, mt.Executable]:
    return mt.compile(graph_for(*CASE)), mt.compile(graph_for(*CASE), winograd=False)


@pytest.mark.parametrize("pixel", [np.nan, np.inf, -3e38, 1e9])
@pytest.mark.parametrize(("y", "x"), [(0, 0), (5, 6), (-1, 3)])
def test_a_pixel_reaches_only_the_taps_that_read_it(
    methods: tuple[mt.Executable, mt.Executable], pixel: float, y: int, x: int
) -> None:
    """A huge pixel meets only zeros here, as one under a mask does."""
    image, weights, cotangent = inputs_for(*CASE)
    image[1, 3, y, x] = pixel
    cotangent[1, :, max(y % 14 - 1, 0) : y % 14 + 2, max(x - 1, 0) : x + 2] = 0
    actual, expected = (method(image, weights, cotangent)[2] for method in methods)
    np.testing.assert_allclose(actual, expected, 0, 1e-3)


@pytest.mark.parametrize("slope", [np.nan, np.inf, 1e9])
def test_a_slope_in_a_corner_spares_the_taps_that_read_padding(
    methods: tuple[mt.Executable, mt.Executable], slope: float
) -> None:
    image, weights, cotangent = inputs_for(*CASE)
    cotangent[2, 5, -1, -1] = slope
    actual, expected = (method(image, weights, cotangent)[2] for method in methods)
    np.testing.assert_allclose(actual, expected, 1e-5, 1e-3)


def test_ordinary_data_takes_the_fast_way(methods: tuple[mt.Executable, mt.Executable]) -> None:
    """The direct method is exact on small integers, and Winograd's is not."""
    inputs = [np.round(2 * x) for x in inputs_for(*CASE)]
    fast, direct = (method(*inputs)[2] for method in methods)
    np.testing.assert_array_equal(direct, by_definition(*inputs)[2])
    assert (fast != direct).mean() > 0.5


@pytest.mark.parametrize("tile", [2, 4])
def test_the_transform_alone_is_right(tile: int) -> None:
    kernel = mt.kernel("""
        input X: float32[2, 9, 7, 5]; input G: float32[2, 7, 5, 3]
        W[i < 3, j < 3, c, k] += X[n, y + i, x + j, c] * G[n, y, x, k]""")
    image, _, cotangent = given = inputs_for(2, 5, 3, (9, 7), 0)
    schedule = auto.ScheduleConfig().add_transform("W", auto.ScheduleParam.winograd(tile))
    actual = kernel.compile(schedule)(*(x.transpose(0, 2, 3, 1).copy() for x in (image, cotangent)))
    assert_close(actual, [by_definition(*given, 0)[2].transpose(2, 3, 1, 0)])


@running_on("x86-64-v3", "x86-64-v4")
@pytest.mark.parametrize("is_uniform", [True, False])
def test_a_constant_cotangent(is_uniform: bool, target: str) -> None:
    x, w, g = inputs_for(8, 32, 64, (14, 14))
    weights = np.float32(0.5) if is_uniform else g
    gradient = mt.grad(lambda w, x: mt.sum(mt.conv(x, w, padding=1) * weights))
    got = mt.compile(mt.jit(gradient).graph(w, x), target=target)(w, x)
    assert_close(got, by_definition(x, w, np.broadcast_to(weights, g.shape))[2:])


def test_a_constant_image() -> None:
    x, w, g = inputs_for(8, 32, 64, (14, 14))
    gradient = mt.jit(mt.grad(lambda w, g: mt.sum(mt.conv(x, w, padding=1) * g)))
    assert_close([gradient(w, g)], by_definition(x, w, g)[2:])
