"""vmap is held to a Python loop over the examples."""

import itertools
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import minitvm as mt

DIGITS = Path(__file__).parents[2] / "examples/digits/model.onnx"
COUNT = 5


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def indices(extent, *shape):
    return np.random.default_rng(1).integers(-extent, extent, (COUNT, *shape))


def leaves(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def one_by_one(f, args, axes):
    rows = [
        leaves(f(*(x[0] if axis is None else x[i] for x, axis in zip(args, axes, strict=True))))
        for i in range(COUNT)
    ]
    return [np.stack(column) for column in zip(*rows, strict=True)]


def check(f, *args, tolerance=1e-11):
    """Each argument has the examples on its first axis. Every choice of shared ones is tried."""
    choices = [axes for axes in itertools.product([0, None], repeat=len(args)) if 0 in axes]

    def each_choice(*args):
        return [
            mt.vmap(f, axes)(*(x[0] if a is None else x for x, a in zip(args, axes, strict=True)))
            for axes in choices
        ]

    single = mt.jit(f)
    for axes, found in zip(choices, mt.jit(each_choice)(*args), strict=True):
        for a, b in zip(leaves(found), one_by_one(single, args, axes), strict=True):
            np.testing.assert_allclose(
                a, b, rtol=tolerance, atol=tolerance / 10, err_msg=str(axes), strict=True
            )


def with_gradient(f):
    def both(*args):
        floats = tuple(i for i, x in enumerate(args) if x.dtype.kind == "f")
        return f(*args), *mt.grad(lambda *xs: mt.sum(mt.sin(f(*xs))), floats)(*args)

    return both


def test_the_primitives_on_tensors():
    def moves(x, y):
        joined = mt.concatenate([x.T[::-1, 1:], y.reshape(2, 3)[:, :2]])
        return mt.cumsum(mt.where(joined > 0, joined, mt.exp(y[0])), 0) + mt.max(x)

    check(with_gradient(moves), normal(COUNT, 3, 4), normal(COUNT, 6))
    check(with_gradient(mt.matmul), normal(COUNT, 2, 3, 4), normal(COUNT, 2, 4, 3))
    check(with_gradient(lambda x, i: x[i, :, i[0]]), normal(COUNT, 4, 2, 4), indices(4, 3))
    check(with_gradient(lambda x: mt.log_softmax(x, 0) * mt.softplus(x)), normal(COUNT, 3, 2))


@pytest.mark.parametrize("update", ["set", "add"])
def test_updates(update):
    def f(x, i, y):
        return getattr(getattr(x.at[i], update)(y).at[1:3, 1], update)(y[0])

    check(with_gradient(f), normal(COUNT, 4, 2), indices(4, 3), normal(COUNT, 3, 2))


def test_convolutions_and_pools():
    def f(x, w):
        return mt.max_pool(mt.conv(x, w, padding=(1,), stride=(2,), groups=2), (2,))

    check(with_gradient(f), normal(COUNT, 2, 4, 9), normal(COUNT, 6, 2, 3))


@pytest.mark.parametrize("size", [3, 10])
def test_linear_algebra(size):
    def f(a, b):
        covariance = a @ a.T + mt.eye(size)
        values = mt.linalg.eigvalsh(covariance) + mt.linalg.svdvals(a) + mt.linalg.slogdet(a)[1]
        return (
            values + mt.linalg.solve(a, b) + mt.linalg.cholesky(covariance) @ mt.linalg.qr(a).R @ b
        )

    check(with_gradient(f), normal(COUNT, size, size), normal(COUNT, size), tolerance=1e-9)


def test_random_numbers_sorting_and_complex_numbers():
    def f(key, x):
        noisy = x + mt.random.normal(mt.random.split(key)[1], x.shape)
        spectrum = mt.fft.rfft(mt.sort(noisy)[mt.random.permutation(key, 6)])
        return spectrum * 1j, mt.searchsorted(mt.sort(x), noisy), mt.linalg.trace(mt.outer(x, x))

    check(f, mt.random.split(mt.random.key(0), COUNT), normal(COUNT, 6))


def test_a_scan():
    def f(w, xs):
        def step(carry, x):
            state, count = carry
            return (mt.tanh(w @ state + x), count + 1), state[0] * count

        (last, _), ys = mt.scan(step, (np.ones(3), 0.0), xs, reverse=True)
        return mt.concatenate([last, ys])

    check(with_gradient(f), normal(COUNT, 3, 3), normal(COUNT, 4, 3))


def test_branches_and_loops_that_differ_between_examples():
    def f(x, limit):
        def step(y):
            return mt.cond(y[0] > 0.5, lambda: y * 1.5 + 0.1, lambda: y + mt.abs(x) + 0.3)

        return mt.while_loop(lambda y: y[0] < 3 + limit, step, x)

    args = normal(COUNT, 2), normal(COUNT)
    check(with_gradient(f), *args)
    found = mt.jit(mt.grad(lambda *xs: mt.sum(mt.vmap(f)(*xs))))(*args)
    np.testing.assert_allclose(found, mt.jit(mt.vmap(mt.grad(lambda *xs: mt.sum(f(*xs)))))(*args))


def test_an_example_meets_nothing_of_the_branch_that_it_does_not_take():
    table = np.array([10.0, 20.0])

    def f(x, i):
        def taken():
            endless_unless_positive = mt.while_loop(lambda y: y < 100, lambda y: y * 2, x)
            return mt.log(x) + mt.asarray(table)[i] + endless_unless_positive

        return mt.cond(x > 0, taken, lambda: 3 * x)

    total = mt.jit(mt.value_and_grad(lambda x, i: mt.sum(mt.vmap(f)(x, i))))
    value, slopes = total(np.array([-1.0, 64.0, 0.0]), np.array([7, 1, -9]))
    np.testing.assert_allclose([value, *slopes], [-3 + np.log(64) + 148, 3, 1 / 64 + 2, 3])
    value, slopes = total(np.array([-1.0, -2.0, 0.0]), np.array([7, 1, -9]))
    np.testing.assert_array_equal([value, *slopes], [-9, 3, 3, 3])


def test_an_index_out_of_range_is_named():
    pick = mt.jit(mt.vmap(lambda x, i: x[i]))
    with pytest.raises(mt.Error, match="the index 7 is out of range for an axis of 3"):
        pick(np.ones((4, 3)), np.array([0, -3, 7, 1]))


def test_calls_recursion_and_sizes_from_data():
    @mt.function
    def square(x):
        return x * x

    def f(x, n):
        @mt.function
        def power(n):
            return mt.cond(n <= 0, lambda: 1.0, lambda: x[0] * power(n - 1))

        return power(n) + square(x[1]) + mt.sum(x[x > 0] ** 2) + mt.sum(mt.arange(n))

    check(with_gradient(f), normal(COUNT, 4), np.arange(COUNT))


def test_a_result_whose_size_differs_is_refused():
    with pytest.raises(mt.Error, match="one shape for all examples"):
        mt.vmap(lambda x: x[x > 0])(normal(3, 4))


def test_custom_rules_and_markers_survive():
    @mt.custom_vjp
    def reverse_only(x, w):
        return x * w

    reverse_only.defvjp(lambda x, w: (x * w, (x, w)), lambda r, g: (10 * g * r[1], 100 * g * r[0]))

    @mt.custom_jvp
    def both(x):
        return mt.sin(x)

    both.defjvp(lambda xs, ts: (both(*xs), 1000 * ts[0]))

    def f(x, w):
        return reverse_only(x, w) + both(x) + mt.stop_gradient(x) + mt.checkpoint(mt.square)(x)

    x = normal(COUNT)
    by_x, by_w = mt.grad(lambda x, w: mt.sum(mt.vmap(f, (0, None))(x, w)), (0, 1))(x, 2.0)
    np.testing.assert_allclose(by_x, 1020 + 2 * x)
    np.testing.assert_allclose(by_w, 100 * x.sum())
    np.testing.assert_allclose(mt.jvp(mt.vmap(both), (x,), (x,))[1], 1000 * x)


def test_a_stable_derivative_survives():
    slopes = mt.grad(lambda x: mt.sum(mt.vmap(lambda y: mt.sigmoid(y) + mt.relu(y))(x)))
    np.testing.assert_array_equal(slopes(np.array([-1000.0, 0.0])), [0, 0.25])


def test_a_derivative_at_a_kink_survives_two_levels():
    inner = mt.vmap(lambda x, low: mt.clip(x, low), (0, None))
    slopes = mt.grad(lambda x, low: mt.sum(mt.vmap(inner)(x, low)))(np.ones((2, 3)), np.ones(2))
    np.testing.assert_array_equal(slopes, np.ones((2, 3)))


def test_axes_nesting_and_pytrees():
    x, y = normal(3, 4), normal(5, 4)
    pairs = mt.vmap(mt.vmap(mt.dot, (None, 0)), (0, None), 1)
    np.testing.assert_allclose(pairs(x, y), y @ x.T)

    def f(nest, times, *, shift):
        return {"each": nest["a"] * nest["b"][0] + shift, "shared": [nest["b"][0]] * times}

    axes = ({"a": -1, "b": None}, None), {"each": 1, "shared": None}
    found = mt.vmap(f, *axes)({"a": x, "b": [2.0]}, 2, shift=y[0])
    np.testing.assert_allclose(found["each"], 2 * x + y[0])
    assert found["shared"] == [2, 2]
    np.testing.assert_array_equal(mt.vmap(lambda: 1.0, axis_size=2)(), [1, 1])


@pytest.mark.parametrize(
    ("options", "args", "message"),
    [
        ({}, (np.ones(2), np.ones(3)), "axes of 3 and 2|axes of 2 and 3"),
        ({"in_axes": 1}, (np.ones(2), np.ones(2)), "axis 1"),
        ({"in_axes": None}, (np.ones(2), np.ones(2)), "an axis to map over"),
        ({"in_axes": (0,)}, (np.ones(2), np.ones(2)), "1 entries for 2 values"),
        ({"out_axes": None}, (np.ones(2), np.ones(2)), "differs between examples"),
    ],
)
def test_bad_axes_are_refused(options, args, message):
    with pytest.raises(mt.Error, match=message):
        mt.vmap(mt.add, **options)(*args)


def test_sizes_that_are_known_only_at_run_time():
    def f(x, i):
        return mt.cond(x[i] > 0, lambda: mt.softmax(x), lambda: mt.cumsum(x))

    types = mt.ArrayType(("batch", "n"), "float64"), mt.ArrayType(("count",), "int64")
    run = mt.compile(mt.jit(mt.vmap(f)).graph(*types))
    args = normal(COUNT, 7), indices(7)
    np.testing.assert_allclose(run(*args)[0], one_by_one(mt.jit(f), args, (0, 0))[0])
    assert run(np.ones((0, 3)), np.zeros(0, int))[0].shape == (0, 3)
    with pytest.raises(mt.Error, match="axes of 2 and 3"):
        run(np.ones((2, 3)), np.zeros(3, int))


def test_a_model_gets_a_batch_axis(tmp_path):
    model = mt.load(DIGITS)
    (image,) = model.inputs
    shape = [1 if isinstance(extent, str) else extent for extent in image.shape]
    images = normal(COUNT, *shape).astype(np.float32)
    peer = onnxruntime.InferenceSession(DIGITS)
    expected = np.stack([peer.run(None, {image.name: x})[0] for x in images])
    np.testing.assert_allclose(mt.vmap(model)(images)[0], expected, atol=1e-4)

    batched = mt.with_batch_axis(model, "examples")
    assert batched.inputs[0].shape[0] == "examples"
    np.testing.assert_allclose(mt.compile(batched)(images)[0], expected, atol=1e-4)
    batched.save(tmp_path / "batched.onnx")
    peer = onnxruntime.InferenceSession(tmp_path / "batched.onnx")
    np.testing.assert_allclose(peer.run(None, {image.name: images})[0], expected, atol=1e-4)
