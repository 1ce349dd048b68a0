"""Complex arrays against NumPy's."""

import contextlib
import inspect
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pytest

import minitvm as mt

RNG = np.random.default_rng(0)
Z, W = RNG.standard_normal((2, 3, 3, 2)) @ [1, 1j]
X = RNG.standard_normal((3, 3))
HOLOMORPHIC = (
    *("sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "exp2", "square", "reciprocal"),
    *(arc + name + h for arc in ("", "arc") for name in ("sin", "cos", "tan") for h in ("", "h")),
)
# These only turn or scale the operand or the result of another.
DERIVED = (
    "log2",
    "log10",
    "exp2",
    "square",
    "reciprocal",
    "sin",
    "cos",
    "tan",
    "arcsinh",
    "arctan",
)


def agree(expressions: Sequence[str], **arrays: Any) -> None:
    def evaluate(module: Any, arrays: dict[str, Any]) -> list[Any]:
        return [eval(text, {"m": module, "np": np, **arrays}) for text in expressions]

    results = mt.jit(lambda arrays: evaluate(mt, arrays))(arrays)
    with np.errstate(all="ignore"):
        references = evaluate(np, arrays)
    for text, actual, expected in zip(expressions, results, references, strict=True):
        expected = np.asarray(expected)
        tolerance = 30 * np.finfo(expected.dtype).eps if expected.dtype.kind in "cf" else 0
        np.testing.assert_allclose(actual, expected, rtol=tolerance, err_msg=text, strict=True)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_elementary_functions(dtype: Any) -> None:
    rng = np.random.default_rng(1)
    scattered = rng.standard_normal((300, 2)) @ [1, 1j] * 10 ** rng.uniform(-8, 1, 300)
    # These lie on both sides of each branch cut.
    on_axes = [complex(x, zero) for x in (-3, -0.7, 0.4, 2) for zero in (0.0, -0.0)]
    z = np.array([*scattered, *on_axes, *(complex(z.imag, z.real) for z in on_axes)], dtype)
    names = [name for name in HOLOMORPHIC if name != "log1p"] + ["abs", "angle", "sign"]
    agree([*(f"m.{name}(z)" for name in names), "z ** -3", "z ** 0.5", "z ** 0", "1 / z"], z=z)
    # NumPy's own log1p loses the real part's digits near 0.
    exact = 2 * np.arctanh(z[:300].astype(complex) / (2 + z[:300].astype(complex)))
    np.testing.assert_allclose(mt.log1p(z[:300]), exact, rtol=30 * np.finfo(dtype).eps)


def test_extremes() -> None:
    inf, nan = np.inf, np.nan
    agree(
        [
            *(f"m.{name}(far)" for name in ("abs", "sqrt", "log", "sign", "tanh")),
            *(f"m.{name}(far)" for name in ("arcsin", "arccosh", "arctanh")),
            *("far / far[::-1].real[0]", "far / (far * (2 - 1j))", "1 / far"),
            *(f"m.{name}(odd)" for name in ["abs", "isnan", "isinf", "isfinite", "angle"]),
            *("m.sqrt(odd[:4])", "m.log(odd[:4])", "m.sign(odd[:3])", "1 / odd[1:3]", "odd == odd"),
            *("odd[0] ** np.array([0, 2.5, 1 + 1j])", "m.exp(edge)", "m.sqrt(-1 * edge[1])"),
        ],
        far=np.array([3e300 + 4e300j, -2e-300 + 1e-300j, -1e200 - 1j, 1e-200 + 2e200j]),
        odd=np.array([0, inf, complex(1, -inf), -inf, complex(inf, nan), complex(1, nan)]),
        edge=np.array([710 + 0.8j, 2000, -inf]),
    )


def test_operators_and_promotion() -> None:
    agree(
        [
            *(f"{a} {op} {b}" for op in ("+", "-", "*", "/", "**", "==") for a, b in ("zw", "xz")),
            *(
                "1j * x",
                "f * 1j",
                "c * 2.5",
                "c + f",
                "c - x",
                "c * n",
                "n * 1j",
                "c / c",
                "2 ** c",
            ),
            *("(x > 0) * 1j", "h * 1j", "c * np.complex128(2)", "np.ones(3, 'complex64') * f"),
            *("-z", "+z", "abs(c)", "z.real", "c.imag", "z.conj().T", "z != z.real", "f * s"),
            *("z.astype('complex64')", "n.astype(complex)", "(z * n).astype(bool)", "z.round(1)"),
            *("m.zeros(2, complex)", "m.eye(2, dtype=np.complex64)", "m.full(2, 1j)"),
            *("m.ones_like(c)", "m.zeros_like(x, 'complex64')", "m.array([[1j, 2], [x[0, 0], 0]])"),
        ],
        z=Z,
        w=W,
        x=X,
        s=2j,
        c=Z.astype(np.complex64),
        f=X.astype(np.float32),
        h=X.astype(np.float16),
        n=np.arange(3, dtype=np.int32),
    )


def test_moves_reductions_and_products() -> None:
    agree(
        [
            *("z[1:, ::-1]", "z[[2, 0], 1]", "z[x > 0]", "m.where(x > 0, z, x)", "z.reshape(-1)"),
            *(
                "m.concatenate([z, x], 1)",
                "m.stack([x, 1j * x])",
                "m.roll(z, 1, 0)",
                "m.diag(z[0])",
            ),
            *("m.pad(z, 1, constant_values=2j)", "m.repeat(z, [1, 0, 2], 1)", "m.tril(z)"),
            *("z.sum(0, initial=1j)", "z.mean(1)", "z.var(0, ddof=1)", "z.std()", "z.cumsum(1)"),
            *("z.prod()", "z.prod(1, keepdims=True, where=x > 0, initial=2)", "z.cumprod(-1)"),
            *("z[:0].prod(0)", "m.all(z * (x > 0), 0)", "m.linspace(1, 2j, 4)", "m.vdot(z, w)"),
            *("z @ w", "x @ z", "m.einsum('ij,jk,kl,i->l', z, x, w, z[0])", "m.polyval(z[0], w)"),
            *("m.interp(x, np.arange(3.0), z[0], right=1j)", "m.correlate(z[0], w[0], 'full')"),
        ],
        z=Z,
        w=W,
        x=X,
    )


def numpy_calls(arrays: dict[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """Yields each array function's name, operands that NumPy accepts for it, and NumPy's result."""
    for name in sorted({*mt._ops.__all__} & {*np.__all__} - {"empty_like", "from_dlpack"}):
        reference = getattr(np, name)
        for letters in ("z", "u", "zw", "xv", "st"):
            if name[0] == "_" or isinstance(reference, type):
                continue
            try:
                inspect.signature(getattr(mt, name)).bind(*letters)
                with warnings.catch_warnings(action="error"):
                    result = reference(*(arrays[letter].copy() for letter in letters))
            except Exception:  # NumPy has many ways to refuse.
                continue
            if not isinstance(result, np.dtype | None):
                yield name, letters, result


def test_every_function_agrees_with_numpy_or_refuses() -> None:
    """A function that is written for real numbers must not give a wrong answer for complex ones."""
    arrays = {"z": Z, "w": W, "u": Z[0], "v": W[0], "x": X[0], "s": Z[0, 0], "t": W[0, 0]}
    expected = {(name, letters): result for name, letters, result in numpy_calls(arrays)}

    def call_all(traced: dict[str, Any]) -> dict[Any, Any]:
        results: dict[Any, Any] = {}
        for name, letters in expected:
            if not any(name == done for done, _ in results):
                with contextlib.suppress(mt.Error):
                    results[name, letters] = getattr(mt, name)(*map(traced.get, letters))
        return results

    results = mt.jit(call_all)(arrays)
    assert len(results) > 140
    for call, actual in results.items():
        np.testing.assert_allclose(actual, expected[call], 1e-12, 1e-14, err_msg=str(call))


def test_updates() -> None:
    def change(z: Any) -> Any:
        z = z.at[0].set(2).at[[1, 1], 2].add(1j).at[2].subtract(W[0])
        return z, mt.zeros(2).at[1].set(z[1, 1]), z.at[[0, 7], 0].get(mode="fill", fill_value=3j)

    expected = np.array([[2, 2, 2], Z[1] + [0, 0, 2j], Z[2] - W[0]])
    for actual, wanted in zip(mt.jit(change)(Z), (expected, [0, Z[1, 1]], [2, 3j]), strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-15)


def test_control_flow_and_plain_calls() -> None:
    @mt.jit
    def orbit(c: Any) -> Any:
        last, points = mt.scan(lambda z, x: (z * z + x, z), 0j, c)
        small = mt.while_loop(lambda z: abs(z) > 0.1, lambda z: z * 0.5j, last)
        return mt.cond(small.real > 0, mt.conj, lambda z: -z, small), points

    c = np.array([1j, 1j, 1j], np.complex64)
    for _ in range(2):  # The second call finds the compiled code.
        end, points = orbit(c)
        np.testing.assert_array_equal(end, np.complex64(1j / 16), strict=True)
        np.testing.assert_array_equal(points, np.complex64([0, 1j, -1 + 1j]), strict=True)
    assert mt.multiply(1j, 1j) == -1
    assert mt.grad(lambda x, z: x * (z * z).imag)(1.0, 1 + 2j) == 4


def test_derivatives_of_holomorphic_functions() -> None:
    z = np.array([0.3 + 0.4j, -1.5 - 0.2j, 0.6j, 0.5, 0.3 + 0.3j, 0, 2 + 3j])
    texts = [
        *(f"m.{name}(z)" for name in HOLOMORPHIC if name not in DERIVED),
        "z ** (1 + 2j)",
        "z ** 3",
        "(z + 1) / (z - 1j)",
    ]

    def evaluate(module: Any, z: Any) -> Any:
        return module.stack([eval(text, {"m": module, "z": z}) for text in texts])

    @mt.jit
    def derivatives(z: Any) -> Any:
        tangent = mt.jvp(lambda z: evaluate(mt, z), (z,), (mt.full_like(z, 2 - 1j),))[1]
        pulled = [
            mt.vjp(lambda z, text=text: eval(text, {"m": mt, "z": z}), z)[1](
                mt.full_like(z, 2 - 1j)
            )
            for text in texts
        ]
        return tangent, mt.stack([gradient for (gradient,) in pulled])

    with np.errstate(all="ignore"):
        slopes = (evaluate(np, z + 1e-6) - evaluate(np, z - 1e-6)) / 2e-6
    singular = ("m.sqrt(z)", "m.log(z)", "m.arccosh(z)", "z ** (1 + 2j)")
    is_smooth = np.array([(z != 0) | (text not in singular) for text in texts])
    for actual in derivatives(z):
        np.testing.assert_allclose(actual[is_smooth], (2 - 1j) * slopes[is_smooth], 1e-7, 1e-9)


def test_gradients_follow_the_convention_of_jax() -> None:
    cube = mt.custom_vjp(lambda z: z**3)
    cube.defvjp(lambda z: (z**3, z), lambda z, cotangent: (3 * z**2 * cotangent,))

    @mt.jit
    def derivatives(z: Any, x: Any) -> Any:
        return (
            mt.grad(lambda z: mt.sum(abs(z) ** 2))(z),
            mt.grad(lambda z: mt.sum(cube(z) * 1j).real)(z),
            mt.vjp(lambda x: x * (1 + 2j), x)[1](z)[0],
            mt.jacobian(lambda p: mt.exp(1j * p["x"]))({"x": x})["x"],
            mt.jacobian(abs)(z[:2]),
        )

    z, x = np.array([*Z[0, :2], 0]), X[0]
    expected = (
        2 * z.conj(),
        3j * z**2,
        (z * (1 + 2j)).real,
        np.diag(1j * np.exp(1j * x)),
        np.diag(np.sign(z[:2]).conj()),
    )
    for actual, wanted in zip(derivatives(z, x), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-14, strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda z, x: mt.floor(z), "floor takes real numbers"),
        (lambda z, x: z < 1, "less takes real numbers"),
        (lambda z, x: mt.maximum(x, Z), "maximum takes real numbers"),
        (lambda z, x: mt.softmax(z), "softmax takes real numbers"),
        (lambda z, x: z.astype(float), "take their real part"),
        (lambda z, x: mt.asarray(Z, float), "take their real part"),
        (lambda z, x: z.sum(dtype="float32"), "take their real part"),
        (lambda z, x: x.at[0].set(Z[0]), "take their real part"),
        (lambda z, x: x.at[0].subtract(Z[0]), "take their real part"),
        (lambda z, x: mt.full_like(x, 1j), "take their real part"),
        (lambda z, x: z.at[0].max(1), "can only be set"),
        (lambda z, x: x[z], "real"),
        (lambda z, x: mt.cond(Z[0, 0], lambda: x, lambda: x), "real"),
        (lambda z, x: complex(z[0, 0]), "known only at run time"),
        (lambda z, x: mt.grad(mt.sum)(z), r"float scalar, not complex128\[\]"),
        (lambda z, x: mt.grad(lambda t: t.value.real)(mt.Tree(1j, None)), "no derivative"),
        (lambda z, x: mt.jacobian(mt.exp)(z), "no Jacobian"),
        (lambda z, x: mt.scan(lambda c, z: (c + z, None), x[0], z), "complex128"),
    ],
)
def test_errors(call: Callable[[Any, Any], Any], message: str) -> None:
    with pytest.raises(mt.Error, match=message):
        mt.jit(call)(Z, X)
