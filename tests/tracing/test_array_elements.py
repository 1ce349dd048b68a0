"""Elementwise functions against NumPy and SciPy, at random and at special values."""

import ml_dtypes
import numpy as np
import pytest
from against_numpy import SEED, agree, cases

import minitvm as mt

UNARY = """
abs negative positive sign floor ceil rint round trunc square reciprocal sqrt cbrt exp exp2 expm1
log log1p log2 log10 sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh erf
erfinv logit isnan isinf isfinite isposinf isneginf signbit fabs modf nan_to_num deg2rad rad2deg
real imag conj angle expit
"""
BINARY = """
add subtract multiply divide remainder fmod power arctan2 minimum maximum fmin fmax hypot copysign
heaviside isclose equal not_equal less less_equal greater greater_equal logical_and logical_or
logical_xor
"""
FLOATS = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def specials(dtype) -> np.ndarray:
    info = ml_dtypes.finfo(dtype)
    sizes = [0, 0.5, 1, 2, 3, 2.5, np.inf, info.max, info.tiny, info.smallest_subnormal]
    return np.array([*sizes, *np.negative(sizes), np.nan]).astype(dtype)


def spread(dtype, count: int = 300, decades: float = 3) -> np.ndarray:
    random = np.random.default_rng(SEED)
    sizes = 10 ** random.uniform(-decades, decades / 2, count)
    return np.concatenate([specials(dtype), (sizes * random.choice([-1, 1], count)).astype(dtype)])


def pairs(values: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip("xy", (grid.ravel() for grid in np.meshgrid(values, values)), strict=True))


@FLOATS
def test_functions_of_one(dtype) -> None:
    agree([f"m.{name}(x)" for name in UNARY.split()], {"x": spread(dtype)}, floor=0)


@FLOATS
def test_functions_of_two(dtype) -> None:
    arrays = pairs(spread(dtype, 20))
    agree([f"m.{name}(x, y)" for name in BINARY.split()], arrays, floor=0)
    agree(cases("m.logaddexp(x, y); m.xlogy(x, y); m.xlog1py(x, y); x // y"), arrays)


def test_keywords_and_rarer_functions() -> None:
    random = np.random.default_rng(SEED)
    agree(
        cases("""
        m.round(x, 2); m.round(x * 99, -1); m.round(n * 7, -1); m.ldexp(x, n * 40); divmod(x, y)
        m.float_power(y, n); m.logaddexp2(x, y); m.select([x > 1, x > 0], [x, y], 7)
        m.betaln(y, y * 3); m.nan_to_num(m.log(x), nan=3); m.angle(x, True); m.clip(x, max=y)
        m.isclose(x, y, 0.5, 0.1); m.leaky_relu(x) <=> np.maximum(x, x / 100)
        m.silu(x) <=> x * m.expit(x); m.sinc(x); m.log_sigmoid(x) <=> m.log_expit(x)
        m.allclose(x, x + 1e-9); m.array_equal(x, y)
        """),
        {"x": random.standard_normal(50), "y": random.uniform(0.1, 3, 50), "n": np.arange(-25, 25)},
    )


@FLOATS
def test_special_functions_keep_their_digits(dtype) -> None:
    random = np.random.default_rng(SEED)
    near_roots = np.add.outer([1, 2], [1e-3, -1e-3]).ravel()
    x = np.concatenate(
        [random.uniform(0, 28, 2000), near_roots, 10 ** random.uniform(-30, 30, 200)]
    )
    p = np.concatenate([10 ** random.uniform(np.log10(np.finfo(dtype).tiny), 0, 500), [0, 1, 2, 3]])
    arrays = {"x": x.astype(dtype), "p": p.astype(dtype), "z": spread(dtype)}
    wide = "{0}({1}) <=> {0}({1}.astype(float)).astype(x.dtype)".format
    relative = (
        ("m.erfc", "x"),
        ("m.erfc", "z"),
        ("m.gammaln", "x"),
        ("m.erfcinv", "p"),
        ("m.ndtri", "p"),
        ("m.erfinv", "(1 - p)"),
    )
    agree([wide(*each) for each in relative], arrays, floor=0)
    arrays["z"] = arrays["z"][abs(arrays["z"]) != np.finfo(dtype).smallest_subnormal]
    # At minus infinity gammaln follows C, where SciPy gives minus infinity.
    arrays["z"] = arrays["z"][arrays["z"] != -np.inf]
    others = (
        ("m.gammaln", "z"),
        ("m.digamma", "z"),
        ("m.digamma", "x"),
        ("m.ndtr", "z"),
        ("m.gamma", "z"),
    )
    agree([wide(*each) for each in others], arrays)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_the_next_float(dtype) -> None:
    info = ml_dtypes.finfo(dtype)
    powers = np.ldexp(1.0, np.arange(info.minexp - info.nmant, info.maxexp))
    x = np.concatenate([specials(dtype), *((powers * k).astype(dtype) for k in (1, -1, 1.3, -1.7))])
    targets = np.array([[-np.inf], [0], [np.inf], [np.nan]], dtype)
    with np.errstate(all="ignore"):
        expected = np.nextafter(x, targets)
    np.testing.assert_array_equal(mt.nextafter(x, targets).astype(float), expected.astype(float))


def test_results_that_must_be_exact() -> None:
    agree(
        cases("""
        m.log2(m.exp2(k)) <=> k; m.log10(tens) <=> np.arange(23.0); m.cbrt(k * k * k) <=> k
        m.hypot(5 * k, 12 * k) <=> 13 * abs(k); m.gammaln(m.arange(1, 3)); m.copysign(k, -k)
        """),
        {"k": np.arange(-1074.0, 1024), "tens": 10.0 ** np.arange(23)},
        exact=True,
    )


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "uint64", "int64"])
def test_integers(dtype) -> None:
    info, random = np.iinfo(dtype), np.random.default_rng(SEED)
    edges = np.array([0, 1, 2, 7, 8, 64, info.min, info.max, info.max - 1], dtype)
    values = np.concatenate([edges, -edges, random.integers(info.min, info.max, 9, dtype)])
    agree(
        cases("""
        x << y; x >> y; 1 << x; x >> 2; x // y; x % y; m.fmod(x, y); x ** 0; x ** 11; x ** (y & 63)
        abs(x); m.sign(x); ~x; m.trunc(x); m.round(x); m.signbit(x); m.fmax(x, y); m.isinf(x)
        x.imag
        """),
        pairs(values),
    )


EXPONENTS = [0, 1, 2, 3, 5, 12, 31, -1, -2, -3, -6, 0.5, 1.5, 6.5, -0.5, -1.5, -2.5]


@FLOATS
def test_powers_keep_their_special_values(dtype) -> None:
    # An array of exponents keeps NumPy from taking a plain square root, as it does for 0.5.
    powers = [f"x ** {e} <=> x ** np.full_like(x, {e})" for e in EXPONENTS]
    powers.append("x[:, None] ** e")
    e = np.array(EXPONENTS, dtype)
    agree(powers, {"x": spread(dtype)}, floor=0, e=e)
    agree(
        powers,
        {"x": np.array([0, -0.0, 1, -1, 4, -4, np.inf, -np.inf, np.nan], dtype)},
        exact=True,
        e=e,
    )


@pytest.mark.parametrize(
    "exponent", ["-6", "1.5", "-0.5", "np.array([0, 2, -3.5])", "mt.arange(3)"]
)
def test_powers_and_their_derivatives_become_products(exponent) -> None:
    def slope(f):
        return mt.grad(lambda x: f(x).sum())

    def power(x):
        return x ** eval(exponent)

    all_orders = mt.jit(lambda x: [power(x), slope(power)(x), slope(slope(power))(x)])
    x, e = np.random.default_rng(SEED).uniform(0.1, 9, (5, 3)), eval(exponent)
    for shape in x.shape, ("rows", 3):
        assert "pow(" not in mt.inspect(all_orders.graph(mt.ArrayType(shape, float)), "kernels")
    expected = [x**e, e * x ** (e - 1), e * (e - 1) * x ** (e - 2)]
    np.testing.assert_allclose(all_orders(x), expected, rtol=1e-14)
    assert "pow(" in mt.inspect(mt.jit(lambda x: x**1.3).graph(x), "kernels")
