"""An output that updates make from a fresh value is computed in the caller's memory."""

import numpy as np
import pytest

import minitvm as mt

X, PLACES = np.arange(12, dtype=np.float32), np.int64([3, 7])


def scattered(x, places):
    return (x * 2).at[places].set(-1)


def scattered_twice(x, places):
    return scattered(x, places).at[places + 1].add(100)


def also_read(x, places):
    doubled = x * 2
    return doubled.at[places].set(-1), doubled


def with_a_step_that_is_an_output(x, places):
    first = scattered(x, places)
    return first.at[places + 1].add(100), first


ONCE = np.float32([0, 2, 4, -1, 8, 10, 12, -1, 16, 18, 20, 22])
TWICE = np.float32([0, 2, 4, -1, 108, 10, 12, -1, 116, 18, 20, 22])


@pytest.mark.parametrize(
    ("function", "expected", "copies"),
    [
        (scattered, [ONCE], 0),
        (scattered_twice, [TWICE], 0),
        (also_read, [ONCE, 2 * X], 1),
        (with_a_step_that_is_an_output, [TWICE, ONCE], 1),
    ],
)
def test_only_a_value_that_is_needed_again_is_copied(function, expected, copies):
    graph = mt.jit(function).graph(mt.ArrayType("n", "float32"), PLACES)
    np.testing.assert_array_equal(mt.compile(graph)(X, PLACES), expected)
    assert mt.inspect(graph, "loops").count("  copy ") == copies


def test_a_stencil_is_one_kernel_and_its_gradient_adds_in_place() -> None:
    def step(u):
        return u.at[1:-1, 1:-1].add(0.2 * (u[2:, 1:-1] + u[1:-1, :-2] - 2 * u[1:-1, 1:-1]))

    def loss(u):
        return mt.sum(mt.fori_loop(0, 2, lambda _, v: step(v), u) * weights)

    u, weights = np.random.default_rng(0).standard_normal((2, 70, 60))
    assert mt.inspect(mt.jit(step).graph(u), stage="kernels").count("kernel k") == 1
    expected = u.copy()
    expected[1:-1, 1:-1] += 0.2 * (u[2:, 1:-1] + u[1:-1, :-2] - 2 * u[1:-1, 1:-1])
    np.testing.assert_allclose(mt.jit(step)(u), expected, atol=1e-14)

    gradient = mt.jit(mt.grad(loss))
    assert "out[i0 + 2, i1 + 1] add=" in mt.inspect(gradient.graph(u), stage="kernels")
    np.testing.assert_allclose(np.sum(gradient(u) * u), mt.jit(loss)(u))  # the loss is linear


def test_each_examples_gradient_of_a_weight_is_never_stored() -> None:
    def clipped_sum(xs, ys):
        each = mt.vmap(mt.outer)(xs, ys).reshape(len(xs), -1)
        return (1 / mt.sqrt(mt.sum(each**2, 1))) @ each

    xs, ys = np.random.default_rng(0).standard_normal((2, 20, 32))
    kernels = mt.inspect(mt.jit(clipped_sum).graph(xs, ys), stage="kernels")
    assert "float64[20, 32, 32]" not in kernels
    lengths = np.linalg.norm(xs, axis=1) * np.linalg.norm(ys, axis=1)
    np.testing.assert_allclose(mt.jit(clipped_sum)(xs, ys), ((xs.T / lengths) @ ys).ravel())
