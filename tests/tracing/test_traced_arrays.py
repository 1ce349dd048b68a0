"""Traced arrays against NumPy. Many expressions share a compile, as that is what takes time."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import pytest

import minitvm as mt

RNG = np.random.default_rng(0)
X = RNG.standard_normal((3, 4, 5))
Y = RNG.uniform(0.1, 0.9, (4, 5))
N = np.array([-7, -6, 0, 5, 9], np.int32)
ROWS, COLUMNS = np.array([2, 0, -1]), np.array([[1], [3]])


def agree(expressions: Sequence[str], **arrays: np.ndarray) -> None:
    def evaluate(module: Any, arrays: dict[str, Any]) -> list[Any]:
        return [eval(text, {"m": module, "np": np, **arrays}) for text in expressions]

    results = mt.jit(lambda arrays: evaluate(mt, arrays))(arrays)
    for text, actual, expected in zip(expressions, results, evaluate(np, arrays), strict=True):
        expected = np.asarray(expected)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), text
        tolerance = 1e-5 if actual.dtype == np.float32 else 1e-11
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, err_msg=text)


def test_elementwise() -> None:
    unary = "sqrt exp expm1 log log1p sin cos tan arcsin arccos arctan sinh cosh tanh square"
    agree(
        [
            *(f"m.{name}(y)" for name in unary.split()),
            *(f"m.{name}(x * 3)" for name in ("abs", "sign", "floor", "ceil", "round", "isfinite")),
            *(f"x {op} y" for op in ("+", "-", "*", "/", "%", "//", "<", "<=", ">", ">=", "!=")),
            *("-x", "x ** 2", "x ** 5", "y ** -1.5", "2 ** x", "y ** x", "1 - x", "1 / y"),
            *("m.arctan2(x, y)", "m.maximum(x, y)", "m.clip(x, -1, y)", "m.where(x > 0, x, 0)"),
            *("(x > 0) & (y > 0.5) | ~(x < 1)", "m.logical_xor(x > 0, y)", "(x > 0) + (y > 0.5)"),
            *("np.arange(5.0) * x", "np.float64(2) - x", "np.eye(4) @ y", "m.isnan(x)"),
        ],
        x=X,
        y=Y,
    )


def test_integers_and_promotion() -> None:
    agree(
        [
            *("n // 3", "n // -3", "n % 3", "n % -3", "n / 2", "n ** 2", "n ** 3", "n * 0.5"),
            *("n & 6", "n + u", "n * f", "u * f", "f * 2.5", "f + y", "f * np.float64(2)"),
            *("(n > 0) * 2", "(n > 0) * f", "u.sum()", "(n > 0).sum()", "n.mean()", "n.cumsum()"),
            *("n.astype('float32')", "m.concatenate([n, u])", "m.tanh(n)", "u + 1", "m.floor(n)"),
        ],
        n=N,
        u=np.arange(250, 255, dtype=np.uint8),
        f=np.float32(Y[0]),
        y=Y,
    )


def test_shapes_reductions_and_products() -> None:
    agree(
        [
            *(f"m.{name}(x, (0, -1))" for name in ("sum", "prod", "mean", "min", "max", "std")),
            *("x.sum()", "x.var(axis=1, keepdims=True)", "x.argmax()", "m.argmin(x, 1)"),
            *("(x > 1).any(2)", "(x > -1).all(0)", "m.cumsum(x, 1)", "x.T", "x.transpose(1, 0, 2)"),
            *("x.reshape(2, -1)", "m.swapaxes(x, 0, -1)", "m.expand_dims(y, (0, -1))"),
            *(
                "y[:, None].squeeze()",
                "m.flip(x, 1)",
                "m.stack([y, x[0]], -1)",
                "m.take(x, [7, 1])",
            ),
            *("m.take(x, [3, 1], 1)", "m.broadcast_to(y, (2, 4, 5))", "m.array([y[0, 0], 2])"),
            *("x @ y.T", "m.dot(y.T, x)", "m.dot(y[0], y[1])", "m.outer(y[0], y[:, 0])"),
            *("m.einsum('ijk,jl->lik', x, y)", "m.zeros((2, 3))", "m.ones(2, 'int8')", "m.eye(3)"),
            *("m.arange(4)", "m.arange(1, 2, 0.25)", "m.linspace(1, 3, 5)", "m.full_like(y, 7)"),
        ],
        x=X,
        y=Y,
    )


KEYS = [
    *("1", "-1, 2, 3", "1:", "::-2, 1:3", "..., 0", "None, :, None, 2", "5:", "()", "...", "rows"),
    *(":, columns, rows", "rows, :, rows", "1, :, rows", "rows, None, 1", "rows, ..., 1, 2"),
    *("1:, rows[0]", "[0, 2], 1:4:2", "::2, columns, 1:3", "np.array([True, False, True])"),
    *("x > 0.5", ":, x[0] > 0"),
]


def test_indexing() -> None:
    agree([f"x[{key}]" for key in KEYS], x=X, rows=ROWS, columns=COLUMNS)


UPDATES = {
    "set": lambda x, key, values: x.__setitem__(key, values),
    "add": np.add.at,
    "subtract": np.subtract.at,
    "multiply": np.multiply.at,
    "divide": np.divide.at,
    "min": np.minimum.at,
    "max": np.maximum.at,
}


def key_of(text: str, arrays: dict[str, Any]) -> Any:
    return eval(f"np.s_[{text}]", {"np": np, **arrays})


def test_updates() -> None:
    arrays = {"x": X, "rows": ROWS, "columns": COLUMNS}
    others = itertools.cycle([*UPDATES][2:])
    cases = [(key, name) for key in KEYS for name in ("set", "add", next(others))]
    random = np.random.default_rng(1)
    shapes = [() if ">" in key else X[key_of(key, arrays)].shape for key, _ in cases]
    values = [random.standard_normal(shape) for shape in shapes]

    @mt.jit
    def update(arrays: dict[str, Any], values: list[Any]) -> list[Any]:
        methods = [getattr(arrays["x"].at[key_of(key, arrays)], name) for key, name in cases]
        return [method(value) for method, value in zip(methods, values, strict=True)]

    for (key, name), value, actual in zip(cases, values, update(arrays, values), strict=True):
        expected = X.copy()
        UPDATES[name](expected, key_of(key, arrays), value)
        np.testing.assert_allclose(actual, expected, rtol=1e-12, err_msg=f"{name} at {key}")


@pytest.mark.parametrize(
    "key", ["1:-1", "-2:, None, 1", "-1", "..., :9", "0, -1", "7:2", "-9:2, 1:"]
)
def test_an_update_of_a_block_is_no_scatter(key: str) -> None:
    update = mt.jit(lambda x: x.at[key_of(key, {})].add(1))
    graph = update.graph(mt.ArrayType(("rows", "columns"), float))
    assert "update_slice" in graph.text()
    assert "scatter" not in graph.text()
    run = mt.compile(graph)
    for shape in (1, 2), (2, 3), (10, 12):
        expected = np.zeros(shape)
        expected[key_of(key, {})] += 1
        np.testing.assert_array_equal(run(np.zeros(shape))[0], expected)


def test_constant_indices_are_checked_while_tracing() -> None:
    pick = mt.jit(lambda x: x.at[[0, -1], np.array([1, 2])].add(x[[2, 1], 0]))
    text = pick.graph(Y).text()
    assert "read" not in text
    assert "require" not in text
    with pytest.raises(mt.Error, match="index -5 is out of range"):
        mt.jit(lambda x: x[[0, -5]]).graph(Y)
    run = mt.compile(pick.graph(mt.ArrayType(("rows", 5), float)))
    np.testing.assert_array_equal(run(Y)[0], pick(Y))
    with pytest.raises(mt.Error, match="index 2 is out of range"):
        run(Y[:2])


def test_modes_for_indices_that_are_out_of_range() -> None:
    @mt.jit
    def apply(x: Any, places: Any) -> list[Any]:
        at = x.at[places]
        reads = [at.get(mode=mode, fill_value=-1) for mode in ("clip", "wrap", "fill")]
        return [*reads, at.add(10, mode="drop"), at.add(10, mode="clip"), at.power(2, mode="drop")]

    results = apply(np.array([1, 2, 3]), np.array([-4, -1, 3]))
    expected = [[1, 3, 3], [3, 3, 1], [-1, 3, -1], [1, 2, 13], [11, 2, 23], [1, 2, 9]]
    np.testing.assert_array_equal(results, expected)


def softmax(x: np.ndarray) -> np.ndarray:
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def test_layers() -> None:
    image, labels = X[None], np.array([4, 0, 2, 2])
    blocks = np.lib.stride_tricks.sliding_window_view(image, (2, 2), (2, 3))
    mask = np.array([[True], [False], [True], [True]]) & (np.arange(4) != 2)
    scores = X @ Y.T / np.sqrt(5)
    filters = np.random.default_rng(1).standard_normal((2, 3, 2, 2))
    cases = [
        (lambda x: mt.log_softmax(x), np.log(softmax(X))),
        (
            lambda x: mt.softplus(x) + mt.elu(x),
            np.log1p(np.exp(X)) + np.where(X > 0, X, np.expm1(X)),
        ),
        (
            lambda x: mt.layer_norm(x),
            (X - X.mean(-1)[..., None]) / np.sqrt(X.var(-1) + 1e-5)[..., None],
        ),
        (lambda x: mt.conv(x[None], filters), np.einsum("nchwij,ocij->nohw", blocks, filters)),
        (lambda x: mt.max_pool(x[None], 2), blocks.max((4, 5))[:, :, ::2, ::2]),
        (lambda x: mt.average_pool(x[None], 2, 1), blocks.mean((4, 5))),
        (
            lambda x: mt.attention(x, Y, Y, is_causal=True),
            softmax(np.where(np.tri(4), scores, -np.inf)) @ Y,
        ),
        (
            lambda x: mt.attention(x, Y, Y, mask),
            mask[:, :1] * softmax(np.where(mask[0], scores, -np.inf)) @ Y,
        ),
        (lambda x: mt.cross_entropy(x[0], labels), -np.log(softmax(X[0]))[range(4), labels].mean()),
        (lambda x: mt.cross_entropy(x[0], Y, "none"), -(Y * np.log(softmax(X[0]))).sum(-1)),
    ]
    results = mt.jit(lambda x: [case(x) for case, _ in cases])(X)
    for actual, (_, expected) in zip(results, cases, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-10, atol=1e-12)


def test_cross_entropy_is_stable() -> None:
    logits = np.array([[1000, 0, -np.inf]], np.float32)
    for labels in np.array([1]), np.array([[0, 1, 0]], np.float32):
        loss, gradient = mt.value_and_grad(mt.cross_entropy)(logits, labels)
        assert loss == 1000
        np.testing.assert_array_equal(gradient, [[1, -1, 0]])


def test_python_numbers_are_weak_as_arguments_too() -> None:
    scale = mt.jit(lambda x, rate: x * rate + mt.zeros(2))
    for dtype in np.float32, np.float64, ml_dtypes.bfloat16:
        result = scale(np.array([2, 4], dtype), 0.5)
        assert (result.dtype, result.tolist()) == (dtype, [1, 2])
    assert scale(np.ones(2, np.float32), np.float64(0.5)).dtype == np.float64


def test_functions_take_plain_arrays() -> None:
    np.testing.assert_allclose(mt.sum(mt.tanh(X), axis=1), np.tanh(X).sum(1), rtol=1e-12)
    assert mt.zeros(2).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("fun", "message"),
    [
        (lambda x: 1 if x[0] > 0 else 2, "mt.cond"),
        (lambda x: int(x[0]), "mt.cond"),
        (lambda x: float(x[0]), "mt.cond"),
        (np.asarray, "mt.cond"),
        (np.tanh, "NumPy"),
        (lambda x: x + x[:2], "do not broadcast"),
        (lambda x: x[5], "out of range"),
        (lambda x: x[x.astype(int) + 9], "out of range"),
        (lambda x: x[0, 0], "too many indices"),
        (lambda x: x[x[0]], "made of integers"),
        (lambda x: x[: x.argmax()], "mt.arange"),
        (lambda x: x.__setitem__(0, 1), r"x.at\[index\]"),
        (lambda x: x.sum(1), "distinct axes"),
        (lambda x: x.astype("int8") + 300, "300"),
        (lambda x: x < 1j, "real numbers"),
        (lambda x: mt.cross_entropy(x, x.argmax() - 50), "is negative"),
    ],
)
def test_misuse(fun: Callable[..., Any], message: str) -> None:
    with pytest.raises(mt.Error, match=message):
        mt.jit(fun)(np.ones(3))


def test_a_block_update_in_a_loop_reads_the_old_elements() -> None:
    def step(u: Any, _: None) -> tuple[Any, None]:
        return u.at[1:].add(u[:-1]).at[:, :-1].set(u[:, 1:]), None

    expected = Y.copy()
    for _ in range(3):
        old = expected.copy()
        expected[1:] += old[:-1]
        expected[:, :-1] = old[:, 1:]
    np.testing.assert_array_equal(mt.scan(step, Y, None, 3)[0], expected)
