"""Derivatives against closed forms: at 0, at kinks, in tails, and at tiny and huge arguments."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx_models import ModelBuilder, allowed_errors, assert_within

import minitvm as mt

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])

Formula = Callable[..., str]
Slope = Callable[[np.ndarray], Any]
WIDE = np.longdouble


def points(dtype: str) -> np.ndarray:
    sizes = [0, 1e-30, 1e-10, 1e-4, 0.5, 0.999, 1, 1.001, 2, 3, 6, 16, 40, 80, 1e4, 1e10, 1e30]
    sizes += [1e-200, 700, 1e200] * (dtype == "float64")
    return np.array([*sizes, *(-size for size in sizes[1:])], dtype)


def op(name: str, *constants: float, **attributes: Any) -> Formula:
    def formula(b: ModelBuilder, dtype: str, *inputs: str) -> str:
        return b.node(name, *inputs, *(b.constant(c, dtype) for c in constants), **attributes)

    return formula


def derivatives(formulas: Sequence[Formula], *at: np.ndarray, mode: str) -> list[np.ndarray]:
    """Differentiates every formula by each input, in one model. Forward mode moves the first."""
    b = ModelBuilder()
    feed, outputs = {}, []
    for i, formula in enumerate(formulas):
        inputs = {b.input(f"x{i}_{j}", x.shape, x.dtype): x for j, x in enumerate(at)}
        outputs.append(formula(b, at[0].dtype.name, *inputs))
        feed |= inputs
    model = b.model(*outputs)
    model.opset_import[0].CopyFrom(onnx.helper.make_opsetid("", 22))
    wrt = list(feed)[:: 1 if mode == "reverse" else len(at)]
    if mode != "reverse":
        feed |= {f"tangent_{name}": np.ones_like(at[0]) for name in wrt}
    return mt.compile(mt.gradient(model, wrt, outputs, mode=mode)).run(feed)[-len(wrt) :]


def assert_slope(name: str, actual: np.ndarray, expected: Any, roundings: float = 0) -> None:
    """The error is relative, but for `roundings` of 1. NaN marks what is outside the domain."""
    limits = np.finfo(actual.dtype)
    expected = np.broadcast_to(expected, actual.shape).astype(actual.dtype)
    defined = ~np.isnan(expected)
    allowed = roundings * limits.eps + limits.smallest_normal
    assert_allclose(actual[defined], expected[defined], 200 * limits.eps, allowed, err_msg=name)


def logistic(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def bell(x: np.ndarray) -> np.ndarray:
    return logistic(x) * logistic(-x)


def gelu(x: np.ndarray) -> np.ndarray:
    below = np.array([math.erfc(-each / math.sqrt(2)) / 2 for each in x])
    return below + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def gelu_tanh(x: np.ndarray) -> np.ndarray:
    scale = 2 * math.sqrt(2 / math.pi)
    inner = scale * (x + 0.044715 * x**3)
    return logistic(inner) + x * bell(inner) * scale * (1 + 3 * 0.044715 * x * x)


def mish(x: np.ndarray) -> np.ndarray:
    soft = np.logaddexp(0, x)
    return np.tanh(soft) + x * logistic(x) / np.cosh(soft) ** 2


def power(p: float) -> Slope:
    return lambda x: p * x ** WIDE(p - 1)


# An operator, its traced function if it has one, and its slope.
UNARY: dict[str, tuple[Formula, Any, Slope]] = {
    "abs": (op("Abs"), mt.abs, np.sign),
    "acos": (op("Acos"), mt.arccos, lambda x: -1 / np.sqrt(1 - x * x)),
    "acosh": (op("Acosh"), None, lambda x: 1 / np.sqrt(x - 1) / np.sqrt(x + 1)),
    "asin": (op("Asin"), mt.arcsin, lambda x: 1 / np.sqrt(1 - x * x)),
    "asinh": (op("Asinh"), None, lambda x: 1 / np.hypot(1, x)),
    "atan": (op("Atan"), mt.arctan, lambda x: 1 / (1 + x * x)),
    "atanh": (op("Atanh"), None, lambda x: 1 / (1 - x * x)),
    "ceil": (op("Ceil"), mt.ceil, np.zeros_like),
    "celu": (op("Celu", alpha=2.0), None, lambda x: np.exp(np.minimum(x, 0) / 2)),
    "clip": (op("Clip", 0, 6), lambda x: mt.clip(x, 0, 6), lambda x: (x >= 0) & (x <= 6)),
    "cos": (op("Cos"), mt.cos, lambda x: -np.sin(x)),
    "cosh": (op("Cosh"), mt.cosh, np.sinh),
    "elu": (
        op("Elu", alpha=0.5),
        lambda x: mt.elu(x, 0.5),
        lambda x: np.where(x > 0, 1, np.exp(x) / 2),
    ),
    "erf": (op("Erf"), mt.erf, lambda x: 2 / math.sqrt(math.pi) * np.exp(-x * x)),
    "exp": (op("Exp"), mt.exp, np.exp),
    "expm1": (op("Expm1"), mt.expm1, np.exp),
    "floor": (op("Floor"), mt.floor, np.zeros_like),
    "fmod": (op("Mod", 3, fmod=1), None, np.ones_like),
    "gelu": (op("Gelu"), mt.gelu, gelu),
    "gelu_tanh": (op("Gelu", approximate="tanh"), None, gelu_tanh),
    "hard_sigmoid": (op("HardSigmoid", alpha=0.25), None, lambda x: (abs(x) < 2) / 4),
    "hard_swish": (op("HardSwish"), None, lambda x: np.where(abs(x) < 3, x / 3 + 0.5, x > 0)),
    "leaky_relu": (op("LeakyRelu", alpha=0.25), None, lambda x: np.where(x > 0, 1, 0.25)),
    "log": (op("Log"), mt.log, lambda x: 1 / x),
    "log1p": (op("Log1p"), mt.log1p, lambda x: 1 / (1 + x)),
    "max": (op("Max", 1), lambda x: mt.maximum(x, 1), lambda x: np.heaviside(x - 1, 0.5)),
    "min": (op("Min", 1), lambda x: mt.minimum(x, 1), lambda x: np.heaviside(1 - x, 0.5)),
    "mish": (op("Mish"), None, mish),
    "mod": (op("Mod", 3), lambda x: x % 3, np.ones_like),
    "mod_negative": (op("Mod", -3), lambda x: x % -3, np.ones_like),
    "neg": (op("Neg"), mt.negative, lambda x: -1),
    "power_0": (op("Pow", 0), lambda x: x**0, np.zeros_like),
    **{
        f"power_{p}": (op("Pow", p), lambda x, p=p: x**p, power(p))
        for p in (0.25, 0.5, 1, 1.5, 2, 3, 4, -2)
    },
    "prelu": (op("PRelu", 0.25), None, lambda x: np.where(x > 0, 1, 0.25)),
    "reciprocal": (op("Reciprocal"), lambda x: x**-1, power(-1)),
    "relu": (op("Relu"), mt.relu, lambda x: x > 0),
    "round": (op("Round"), mt.round, np.zeros_like),
    "selu": (op("Selu", alpha=2.0, gamma=3.0), None, lambda x: np.where(x > 0, 3, 6 * np.exp(x))),
    "shrink": (op("Shrink", bias=0.25), None, lambda x: abs(x) > 0.5),
    "sigmoid": (op("Sigmoid"), mt.sigmoid, bell),
    "sign": (op("Sign"), mt.sign, np.zeros_like),
    "sin": (op("Sin"), mt.sin, np.cos),
    "sinh": (op("Sinh"), mt.sinh, np.cosh),
    "softplus": (op("Softplus"), mt.softplus, logistic),
    "softsign": (op("Softsign"), None, lambda x: (1 + abs(x)) ** -2),
    "sqrt": (op("Sqrt"), mt.sqrt, power(0.5)),
    "swish": (op("Swish"), None, lambda x: logistic(x) + x * bell(x)),
    "tan": (op("Tan"), mt.tan, lambda x: np.cos(x) ** -2),
    "tanh": (op("Tanh"), mt.tanh, lambda x: 4 * bell(2 * x)),
    "thresholded_relu": (op("ThresholdedRelu"), None, lambda x: x > 1),
}
# As in PyTorch, these slopes are worked out from a result that has rounded to 1.
SATURATING = {"gelu": 1, "sigmoid": 1, "tanh": 4}


@each_dtype
@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_operators(dtype: str, mode: str) -> None:
    x = points(dtype)
    found = derivatives([formula for formula, _, _ in UNARY.values()], x, mode=mode)
    for (name, (_, _, slope)), actual in zip(UNARY.items(), found, strict=True):
        assert_slope(name, actual, slope(x.astype(WIDE)), SATURATING.get(name, 0))


def in_both_modes(fun: Callable[[Any], Any], x: Any) -> tuple[Any, Any]:
    ones = mt.ones_like(x)
    return mt.vjp(fun, x)[1](ones)[0], mt.jvp(fun, (x,), (ones,))[1]


@each_dtype
def test_traced_functions(dtype: str) -> None:
    x = points(dtype)
    found = mt.jit(lambda x: {k: in_both_modes(f, x) for k, (_, f, _) in UNARY.items() if f})(x)
    for name, both in found.items():
        for actual in both:
            assert_slope(name, actual, UNARY[name][2](x.astype(WIDE)), SATURATING.get(name, 0))


CURVATURES: dict[str, Slope] = {
    "asin": lambda x: x * (1 - x * x) ** -1.5,
    "asinh": lambda x: -x * (1 + x * x) ** -1.5,
    "atan": lambda x: -2 * x / (1 + x * x) ** 2,
    "atanh": lambda x: 2 * x / (1 - x * x) ** 2,
    "celu": lambda x: np.where(x > 0, 0, np.exp(x / 2) / 2),
    "cosh": np.cosh,
    "elu": lambda x: np.where(x > 0, 0, np.exp(x) / 2),
    "power_2": lambda x: 2,
    "power_3": lambda x: 6 * x,
    "sinh": np.sinh,
}


def test_second_derivatives() -> None:
    x = points("float32")
    found = derivatives([UNARY[name][0] for name in CURVATURES], x, mode="hvp")
    for (name, curvature), actual in zip(CURVATURES.items(), found, strict=True):
        assert_slope(name, actual, curvature(x.astype(WIDE)))


@each_dtype
def test_functions_of_two_arguments(dtype: str) -> None:
    sizes = [0, 1e-30, 0.5, 1, 3, 1e30]
    a, b = np.array(list(itertools.product([*sizes, -1, -1e30], repeat=2)), dtype).T.copy()
    x, y = a.astype(WIDE), b.astype(WIDE)
    square = np.where((x == 0) & (y == 0), 1, x * x + y * y)
    # Where the value itself overflows or underflows, its slope is not asked for.
    in_range = np.where((x > 0) & np.isfinite(a**b) & (a**b > 0), 1, np.nan)
    cases = {
        mt.arctan2: (y / square, -x / square),
        mt.divide: (1 / y, np.where((a / b == 0) & (a != 0), np.nan, -x / y / y)),
        mt.power: (in_range * y * x ** (y - 1), in_range * x**y * np.log(x)),
        mt.maximum: (np.heaviside(x - y, 0.5), np.heaviside(y - x, 0.5)),
        mt.clip: (x >= y, x < y),
    }

    def slopes(f: Any, a: Any, b: Any) -> Any:
        return in_both_modes(lambda a: f(a, b), a), in_both_modes(lambda b: f(a, b), b)

    found = mt.jit(lambda a, b: [slopes(f, a, b) for f in cases])(a, b)
    for (f, expected), by_argument in zip(cases.items(), found, strict=True):
        for both, slope in zip(by_argument, expected, strict=True):
            for actual in both:
                assert_slope(f.__name__, actual, slope)


def normalized(norm: Formula, floor: str) -> Formula:
    """Each row over its norm, which `floor` keeps from 0 with an epsilon of 2 ** -30."""

    def formula(b: ModelBuilder, dtype: str, x: str) -> str:
        return b.node("Div", x, b.node(floor, norm(b, dtype, x), b.constant(2**-30, dtype)))

    return formula


def along_rows(name: str) -> Formula:
    return lambda b, dtype, x: b.node(name, x, b.constant([2], np.int64))


def spelled_out(square: Formula, root: Formula) -> Formula:
    return lambda b, t, x: root(b, t, along_rows("ReduceSum")(b, t, square(b, t, x)))


@each_dtype
@pytest.mark.parametrize("mode", ["reverse", "forward", "hvp"])
def test_norms_at_zero(dtype: str, mode: str) -> None:
    norms = [along_rows("ReduceL2"), op("GlobalLpPool"), op("LpPool", kernel_shape=[3])]
    spellings = [
        spelled_out(lambda b, _, x: b.node("Mul", x, x), op("Sqrt")),
        spelled_out(op("Pow", 2), op("Pow", 0.5)),
    ]
    floored = [normalized(n, floor) for n in norms + spellings for floor in ("Clip", "Max", "Add")]
    others = [op("LpNormalization"), op("MeanVarianceNormalization", axes=[2])]
    x = np.array([[[0, 0, 0], [3, 0, 4]]], dtype)
    found = [each[0] for each in derivatives(norms + floored + others, x, mode=mode)]
    if mode == "hvp":
        # Below its floor the quotient is linear. With an added epsilon it has no second derivative.
        flat = [each for i, each in enumerate(found[len(norms) : -len(others)]) if i % 3 != 2]
        assert [each[0].tolist() for each in flat] == [[0, 0, 0]] * len(flat)
        return
    assert all(np.isfinite(each).all() for each in found)
    of_norm = [[0, 0, 0], [0.6, 0, 0.8]] if mode == "reverse" else [[0], [1.4]]
    for actual in found[: len(norms)]:
        assert_allclose(actual, of_norm, 1e-6)
    for actual in found[len(norms) : -len(others)]:
        assert_allclose(actual, [[2**30] * 3, [0.032, 0.2, -0.024]], 1e-5)


def test_traced_norms_at_zero() -> None:
    def unit(x: Any) -> Any:
        return x / mt.maximum(mt.sqrt(mt.sum(x * x)), 0.25)

    def all_of(x: Any) -> Any:
        squared = lambda x: mt.sum(unit(x) ** 2)  # noqa: E731
        return (
            mt.grad(mt.std)(x),
            mt.jacobian(unit)(x),
            mt.hessian(squared)(x),
            mt.hvp(squared, x, x + 1),
        )

    spread, jacobian, hessian, product = mt.jit(all_of)(np.zeros(2))
    assert (spread.tolist(), jacobian.tolist()) == ([0, 0], [[4, 0], [0, 4]])
    assert (hessian.tolist(), product.tolist()) == ([[32, 0], [0, 32]], [32, 32])


def test_a_guard_hides_neither_a_true_nan_nor_a_second_derivative() -> None:
    def misfit(x: Any) -> Any:
        return (mt.sqrt(x) - 1) ** 2

    def all_of(x: Any) -> Any:
        return mt.grad(mt.sqrt)(-x), mt.hessian(misfit)(x), mt.hvp(misfit, x, x)

    assert_allclose(mt.jit(all_of)(1.0), [np.nan, 0.5, 0.5])


@each_dtype
def test_reductions_of_huge_and_masked_rows(dtype: str) -> None:
    x = np.array([[[1e30, 1e30, 0], [-1e30, -np.inf, -1e30], [0, -80, -np.inf]]], dtype)
    shares = np.array([[[0.5, 0.5, 0], [0.5, 0, 0.5], [1, np.exp(-80), 0]]])
    (actual,) = derivatives([along_rows("ReduceLogSumExp")], x, mode="reverse")
    assert_slope("ReduceLogSumExp", actual, shares)


def test_sampling_at_the_border_has_no_slope() -> None:
    b = ModelBuilder()
    image, grid = b.constant([[[[1, 2, 4], [1, 2, 4]]]]), b.input("grid", [1, 1, 4, 2])
    model = b.model(b.node("GridSample", image, grid, align_corners=1, padding_mode="border"))
    places = np.float32([[[[-1, -1], [0.5, 0], [1, 1], [2, 0]]]])
    assert mt.compile(mt.gradient(model))(places)[1][0, 0].tolist() == [
        [0, 0],
        [2, 0],
        [0, 0],
        [0, 0],
    ]


def cofactors(matrices: np.ndarray) -> np.ndarray:
    result = np.empty(matrices.shape)
    for i, j in np.ndindex(matrices.shape[-2:]):
        minor = np.delete(np.delete(matrices.astype(float), i, -2), j, -1)
        result[..., i, j] = (-1) ** (i + j) * np.linalg.det(minor)
    return result


def determinant(dtype: str, mode: str) -> mt.Executable:
    b = ModelBuilder()
    model = b.model(b.node("Det", b.input("x", ["ranks", "batch", "n", "n"], dtype)))
    return mt.compile(mt.gradient(model, mode=mode))


def matrices_of_every_rank(n: int, dtype: str) -> np.ndarray:
    random = np.random.default_rng(n)
    left, right = random.integers(-2, 3, (2, 12, n, n))
    return np.array([left[..., :rank] @ right[:, :rank] for rank in range(n + 1)], dtype)


@each_dtype
def test_a_determinant_has_its_cofactors_at_any_rank(dtype: str) -> None:
    reverse = determinant(dtype, "reverse")
    for n in range(6):
        x = matrices_of_every_rank(n, dtype)
        expected = cofactors(x)
        assert_within(reverse(x)[1], expected, allowed_errors(expected, 100 * np.finfo(dtype).eps))
    for scale in 1e-25, 1e25:  # at which the determinant itself is out of range
        x = np.array([[[[1, 2], [3, 4]]]], dtype) * scale
        assert_allclose(reverse(x)[1], cofactors(x), 1e-6)


def test_a_determinant_in_forward_mode_and_to_second_order() -> None:
    forward, hvp = determinant("float64", "forward"), determinant("float64", "hvp")
    for n in range(1, 5):
        x = matrices_of_every_rank(n, "float64")
        v = np.random.default_rng(0).standard_normal(x.shape)
        assert_allclose(forward(x, v)[1], (cofactors(x) * v).sum((-2, -1)), 0, 1e-10)
        differences = (cofactors(x + 1e-4 * v) - cofactors(x - 1e-4 * v)) / 2e-4
        assert_allclose(hvp(x, v)[2], differences, 0, 1e-6)
