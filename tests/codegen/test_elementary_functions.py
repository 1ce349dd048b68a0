"""Every elementary function keeps the bound that docs/onnx.md gives it, over its whole range."""

import math
import re

import numpy as np
import onnx_models
import processors
import pytest
import text_models
from onnx import helper
from text_models import edge_values

import minitvm as mt

# The references work in `long double`, which has 11 more bits than float64. Erf's does not.
REFERENCES = {
    "Exp": np.exp,
    "Expm1": np.expm1,
    "Log": np.log,
    "Log1p": np.log1p,
    # glibc's powl takes minus infinity to the power of -2^63 to be infinite.
    "Pow": lambda x, y: np.where(np.isinf(x), np.float64(x) ** np.float64(y), x**y),
    "Sin": np.sin,
    "Cos": np.cos,
    "Tan": np.tan,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Sinh": np.sinh,
    "Cosh": np.cosh,
    "Tanh": np.tanh,
    "Asinh": np.arcsinh,
    "Acosh": np.arccosh,
    "Atanh": np.arctanh,
    "Erf": lambda x: np.vectorize(math.erf)(x.astype(np.float64)).astype(np.longdouble),
}
TYPES = ["float32", "float64"]


def stated_bounds(dtype: str) -> dict[str, int]:
    page = (onnx_models.ROOT / "docs/onnx.md").read_text()
    rows = re.findall(r"^\| ([\w, ]+) \| (\d+) \| (\d+) \|$", page, re.MULTILINE)
    return {op: int(row[1 + TYPES.index(dtype)]) for row in rows for op in row[0].split(", ")}


def arguments(dtype: str) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    any_bits = np.frombuffer(random.bytes(30_000 * np.dtype(dtype).itemsize), dtype)
    near_one = 1 + np.ldexp(random.uniform(-1, 1, 4000), random.integers(-52, 0, 4000))
    quarter_turns = np.floor(np.exp2(random.uniform(0, 26, 4000))) * np.longdouble(np.pi) / 2
    evenly = [random.uniform(-end, end, 10_000) for end in (1, 4, 25, 110, 760)]
    x = np.concatenate(
        [part.astype(dtype) for part in (any_bits, near_one, quarter_turns, *evenly)]
    )
    # These exponents spread the powers over the type's whole range. Some are whole numbers.
    with np.errstate(all="ignore"):
        y = random.uniform(-1.1, 1.1, x.size) * np.log(np.finfo(dtype).max) / np.log(np.abs(x))
        y = np.where(random.random(x.size) < 0.3, np.round(y), y).astype(dtype)
    edges = text_models.edge_pairs(dtype)
    return {"x": np.concatenate([x, edges["a"]]), "y": np.concatenate([y, edges["b"]])}


def every_function(dtype: str) -> mt.Graph:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    inputs = [helper.make_tensor_value_info(name, element, ["n"]) for name in "xy"]
    nodes = [helper.make_node(op, "xy" if op == "Pow" else "x", [op]) for op in REFERENCES]
    outputs = [helper.make_tensor_value_info(op, element, ["n"]) for op in REFERENCES]
    return mt.load(helper.make_model(helper.make_graph(nodes, "functions", inputs, outputs)))


def assert_within_bounds(results: list[np.ndarray], feed: dict[str, np.ndarray]) -> None:
    x, y = (feed[name].astype(np.longdouble) for name in "xy")
    bounds, beyond = stated_bounds(results[0].dtype.name), {}
    # Only a few hundred floats take these two past 6 ulps, and none of those is among the samples.
    bounds |= {op: min(bounds[op], 6) for op in ("Erf", "Tanh")}
    for (op, reference), actual in zip(REFERENCES.items(), results, strict=True):
        with np.errstate(all="ignore"):
            exact = reference(x, y) if op == "Pow" else reference(x)
            rounded = exact.astype(actual.dtype)
            errors = np.abs(actual - exact) / np.spacing(np.abs(rounded))
        is_special = ~np.isfinite(np.spacing(rounded)) | (exact == 0)
        np.testing.assert_array_equal(actual[is_special], rounded[is_special], op)
        assert np.array_equal(np.signbit(actual[exact == 0]), np.signbit(exact[exact == 0])), op
        if not (worst := float(errors[~is_special].max())) <= bounds[op]:
            beyond[op] = worst
    assert beyond == {}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", TYPES)
class TestBounds:
    @processors.running_on("x86-64", "x86-64-v3", "x86-64-v4")
    def test_on_x86(self, dtype: str, target: str) -> None:
        feed = arguments(dtype)
        assert_within_bounds(mt.compile(every_function(dtype), target=target).run(feed), feed)

    def test_on_arm(self, dtype: str, arm: processors.ArmRunner) -> None:
        feed = arguments(dtype)
        like = [feed["x"]] * len(REFERENCES)
        assert_within_bounds(arm.run(every_function(dtype), feed, like), feed)


@processors.running_on("x86-64", "x86-64-v3")
@pytest.mark.parametrize("op", ["Erf", "Tanh"])
def test_every_float32_where_a_function_saturates(op: str, target: str) -> None:
    """The errors are largest there. The reference is the float64 function, checked above."""
    x = np.arange(*np.float32([2, 8]).view(np.int32), dtype=np.int32).view(np.float32)

    def computed(dtype: str) -> np.ndarray:
        function = mt.compile(text_models.elementwise(dtype, [f"{op.lower()} %a"]), target=target)
        return function(*[x.astype(dtype)] * len(function.inputs))[0]

    worst = np.abs(computed("float32") - computed("float64")).max() / 2.0**-24
    assert worst <= stated_bounds("float32")[op]


@pytest.mark.parametrize("dtype", TYPES)
def test_a_power_that_the_type_holds_is_exact(dtype: str) -> None:
    """Models compute sizes so, and then cast them to integers, which rounds down."""
    most = 2 ** np.finfo(dtype).nmant
    pairs = [(a, b) for a in range(-40, 41) for b in range(53) if abs(a) ** b < most]
    bases, exponents = np.array(pairs, dtype).T
    power = mt.compile(text_models.elementwise(dtype, ["pow %a, %b"]))
    assert power(bases, exponents)[0].tolist() == [a**b for a, b in pairs]
    roots = np.arange(1000, dtype=dtype)
    np.testing.assert_array_equal(power(roots**2, np.full_like(roots, 0.5))[0], roots)


@pytest.mark.parametrize("dtype", TYPES)
def test_a_remainder_is_exact(dtype: str) -> None:
    a = arguments(dtype)["x"]
    b = np.concatenate([np.roll(a[:-1000], 7), np.resize(edge_values(dtype), 1000)])
    (actual,) = mt.compile(text_models.elementwise(dtype, ["rem %a, %b"]))(a, b)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(actual, np.fmod(a, b))
