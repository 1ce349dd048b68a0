"""Derivatives of the array functions, against differences and against closed forms."""

import numpy as np
import pytest
import scipy.special
from against_numpy import REFERENCE, SEED, cases, evaluate

import minitvm as mt

# x has six elements between 0.1 and 0.9. The product with `holes` has exact zeros.
EXPRESSIONS = {
    "elementwise": """
        m.log2(x); m.log10(x * 999); m.cbrt(x - 2); m.exp2(x); m.hypot(x, x[::-1] - 3); m.logit(x)
        m.logaddexp(x, x[::-1]); m.arcsinh(x); m.arccosh(x + 1); m.arctanh(x); m.sinc(x * holes)
        m.copysign(x * x, -1); m.xlogy(x - x[0], x); m.erfc(x * 3 - 1); m.gammaln(x * 30 - 9)
        m.digamma(x * 30 - 9); m.erfinv(x * 2 - 1); m.ndtri(x); m.gamma(x * 4); m.betaln(x, x * x)
    """,
    "arrays": """
        m.cumprod(x * holes); m.cumprod(x - x[1]); m.sort(x * x); m.median(x * x)
        m.quantile(x, x[0]); m.interp(x * 2 - 0.5, m.sort(x * x), x); m.convolve(x, x[:3])
        m.polyval(x, x); m.cov(x, x * x); m.pad(x * x, 2, 'reflect'); m.roll(x, 2) * x
        m.diag(x * x, 1); m.kron(x, x); m.trapezoid(x, x * x); m.std(x, ddof=1)
        m.nanvar(m.where(holes, x, np.nan)); m.logsumexp(x, b=x - x[0] + holes); m.vander(x * holes)
        m.bincount([0, 2, 2, 1, 0, 2], x * x); m.repeat(x * x, (x * 4).astype(int)); m.unique(x * x)
        m.cummax(x * x) <=> np.maximum.accumulate(x * x); m.einsum('i,j,j,i', x, x, x, x)
        x.at[1:3].multiply(x[4:]) <=> x * np.r_[1, x[4:], 1, 1, 1]
        x.at[[0, 0]].multiply(x[4:] * holes[4:] + x[3])
            <=> x * np.r_[(x[4:] * holes[4:] + x[3]).prod(), [1] * 5]
    """,
}


@pytest.mark.parametrize("family", EXPRESSIONS)
def test_two_orders_match_differences(family) -> None:
    random = np.random.default_rng(SEED)
    x, direction = random.uniform(0.1, 0.9, 6), random.standard_normal(6)
    constants = {"holes": np.array([1.0, 0, 2, 1, 0, 1])}
    texts = cases(EXPRESSIONS[family])

    def score(text, library, x):
        (result,) = evaluate(text, library, {**constants, "x": x})
        return library.sum(library.ravel(result) * library.cos(library.arange(result.size)))

    @mt.jit
    def derivatives(x):
        slopes = [mt.grad(lambda x, text=text: score(text, mt, x)) for text in texts]
        return [
            [part @ direction for part in mt.jvp(slope, (x,), (direction,))] for slope in slopes
        ]

    step = 1e-6
    results = [np.array(derivatives(x + k * step * direction)) for k in (-1, 0, 1)]
    for text, (before, _), (first, second), (after, _) in zip(texts, *results, strict=True):
        low, high = (score(text, REFERENCE, x + k * step * direction) for k in (-1, 1))
        expected = (high - low) / (2 * step), (after - before) / (2 * step)
        np.testing.assert_allclose((first, second), expected, rtol=1e-5, atol=1e-6, err_msg=text)


def orders(fun, x, count: int) -> list[np.ndarray]:
    """Gives an elementwise function's first derivatives, with the modes taking turns."""
    funs = [fun]
    for order in range(count):
        if order % 2:
            funs.append(lambda x, f=funs[-1]: mt.jvp(f, (x,), (mt.ones_like(x),))[1])
        else:
            funs.append(mt.grad(lambda x, f=funs[-1]: f(x).sum()))
    return mt.jit(lambda x: [f(x) for f in funs[1:]])(x)


def test_gammaln_has_the_polygamma_functions() -> None:
    x = np.concatenate([np.arange(0.5, 12, 0.25), [1e-9, 1e-3, 1e3, 1e9]])
    for order, actual in enumerate(orders(mt.gammaln, x, 3)):
        np.testing.assert_allclose(actual, scipy.special.polygamma(order, x), rtol=1e-12)


def test_erfc_has_exact_derivatives_in_its_tail() -> None:
    x = np.array([-30, -3, 0, 0.5, 1, 6, 15, 26, 40])
    slope = -2 / np.sqrt(np.pi) * np.exp(-x * x)
    expected = [slope, -2 * x * slope, (4 * x * x - 2) * slope]
    np.testing.assert_allclose(orders(mt.erfc, x, 3), expected, rtol=1e-13)


def test_erfinv_is_smooth_at_zero_and_where_its_formulas_meet() -> None:
    x = np.array([0, 1e-200, -0.5, 0.5, 0.9, -1 + 1e-12])
    y = scipy.special.erfinv(x)
    slope = np.sqrt(np.pi) / 2 * np.exp(y * y)
    np.testing.assert_allclose(orders(mt.erfinv, x, 2), [slope, 2 * y * slope**2], rtol=1e-11)


def test_points_at_which_a_plain_formula_fails() -> None:
    zero = np.zeros(1)
    np.testing.assert_allclose(orders(mt.sinc, zero, 2), [[0], [-(np.pi**2) / 3]])
    np.testing.assert_allclose(orders(lambda x: mt.logaddexp(x, 0), zero, 2), [[0.5], [0.25]])
    np.testing.assert_allclose(orders(lambda x: mt.logaddexp(x, -np.inf), zero, 2), [[1], [0]])
    np.testing.assert_allclose(orders(lambda x: mt.hypot(x, 2), zero, 2), [[0], [0.5]])
    np.testing.assert_allclose(orders(lambda x: mt.hypot(x, 0), zero, 1), [[0]])
