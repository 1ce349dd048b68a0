"""mt.gradient on ONNX models."""

import re
from collections.abc import Callable, Sequence

import control_flow
import numpy as np
import onnx
import onnx_models
import pytest
from numpy.typing import ArrayLike
from onnx_models import Feed, ModelBuilder, assert_close, assert_identical

import minitvm as mt


def ints(b: ModelBuilder, values: ArrayLike) -> str:
    return b.constant(values, np.int64)


def first_of_masked_softmax(b: ModelBuilder, x: str) -> str:
    masked = b.node("Where", b.constant([True, True, False], bool), x, b.constant(-np.inf))
    return b.node("Gather", b.node("Softmax", masked), ints(b, 0))


def corner_of_softmax(b: ModelBuilder, x: str) -> str:
    return b.node("GatherND", b.node("Softmax", x, axis=0), ints(b, [0, 0]))


def weighted_concat(b: ModelBuilder, x: str) -> str:
    both = b.node("Concat", x, b.node("Mul", x, x), axis=0)
    return b.node("Mul", both, b.constant([1, 2, 3, 4]))


def strided_conv(b: ModelBuilder, x: str) -> str:
    return b.node("Conv", x, b.constant(np.ones((1, 1, 3, 3))), strides=[2, 2])


Formula = Callable[[ModelBuilder, str], str]
COVERED = np.array([1, 1, 2, 1, 1, 0])
KNOWN: dict[str, tuple[Formula, ArrayLike, ArrayLike]] = {
    "softplus": (lambda b, x: b.node("Softplus", x), [-100, 0, 100], [0, 0.5, 1]),
    "elu": (lambda b, x: b.node("Elu", x), [1000, -1], [1, np.exp(-1)]),
    "masked softmax": (first_of_masked_softmax, [2, 2, 500], [0.25, -0.25, 0]),
    "softmax of columns": (corner_of_softmax, np.zeros((2, 2)), [[0.25, 0], [-0.25, 0]]),
    "product with a zero": (lambda b, x: b.node("ReduceProd", x), [3, 0, 5], [0, 15, 0]),
    "product with two": (lambda b, x: b.node("ReduceProd", x), [0, 0, 5], [0, 0, 0]),
    "relu at its kink": (lambda b, x: b.node("Relu", x), [-1, 0, 1], [0, 0, 1]),
    "maximum with a tie": (lambda b, x: b.node("ReduceMax", x), [2, 7, 7], [0, 0.5, 0.5]),
    "concat": (weighted_concat, [1, 3], [7, 26]),
    "repeated index": (lambda b, x: b.node("Gather", x, ints(b, [2, 0, 2])), [4, 5, 6], [1, 0, 2]),
    "batched product": (
        lambda b, x: b.node("MatMul", b.constant(np.ones((2, 3, 4))), x),
        np.ones((4, 5)),
        np.full((4, 5), 6),
    ),
    "strided conv": (strided_conv, np.ones((1, 1, 6, 6)), [[np.outer(COVERED, COVERED)]]),
}


@pytest.mark.parametrize("case", KNOWN)
def test_known_answers(case: str) -> None:
    formula, at, expected = KNOWN[case]
    x = np.array(at, np.float32)
    b = ModelBuilder()
    _, gradient = mt.compile(mt.gradient(b.model(formula(b, b.input("x", x.shape)))))(x)
    np.testing.assert_allclose(gradient, np.array(expected, np.float32), atol=1e-6, strict=True)


def test_weights_that_are_equal_get_their_own_gradients() -> None:
    b = ModelBuilder()
    x = b.input("x", [2])
    scaled = b.node("Mul", x, b.constant([1, 1], name="scale"))
    model = b.model(b.node("Add", scaled, b.constant([1, 1], name="shift")))
    graph = mt.gradient(model, wrt=["shift", "scale", "x"])
    assert [each.name for each in graph.inputs] == ["x"]
    executable, feed = mt.compile(graph), {"x": np.float32([3, 4])}
    assert [each.tolist() for each in executable.run(feed)] == [[4, 5], [1, 1], [3, 4], [1, 1]]
    assert executable.run({**feed, "scale": np.float32([5, 6])})[3].tolist() == [5, 6]


def test_a_weight_that_no_node_names_gets_zeros() -> None:
    b = ModelBuilder()
    b.constant([5, 6, 7], name="idle")
    model, x = mt.load(b.model(b.node("Neg", b.input("x", [2])))), np.float32([3, 4])
    executable = mt.compile(mt.gradient(model, ["idle", "x"]))
    for feed in {"x": x}, {"x": x, "idle": np.ones(3, np.float32)}:
        assert [each.tolist() for each in executable.run(feed)[1:]] == [[0, 0, 0], [-1, -1]]
    traced = mt.grad(lambda w: mt.sum(model(x, idle=w)[0]))
    assert traced(np.ones(3, np.float32)).tolist() == [0, 0, 0]


@pytest.mark.parametrize("exponent", [1, 2, 3, 0.5, 2.5])
def test_an_exponent_can_be_a_weight(exponent: float) -> None:
    b = ModelBuilder()
    model = b.model(b.node("Pow", b.input("x", [2]), b.constant(exponent, name="p")))
    x = np.float32([2, 3])
    _, by_x, by_p = mt.compile(mt.gradient(model, ["x", "p"]))(x)
    np.testing.assert_allclose(by_x, exponent * x ** (exponent - 1), rtol=1e-5)
    np.testing.assert_allclose(by_p, np.sum(x**exponent * np.log(x)), rtol=1e-5)


def slopes(f: Callable[[Feed], Sequence[np.ndarray]], at: Feed, along: Feed) -> list[np.ndarray]:
    """Central differences."""
    step = 1e-6
    above, below = (f({name: at[name] + s * along[name] for name in at}) for s in (step, -step))
    return [(a - b) / (2 * step) for a, b in zip(above, below, strict=True)]


@pytest.mark.parametrize("name", control_flow.MODELS)
def test_control_flow_against_finite_differences(name: str) -> None:
    model = control_flow.MODELS[name]
    of = [output.name for output in model.graph.output]
    value = mt.compile(model).run
    reverse, forward, hvp = (
        mt.compile(mt.gradient(model, of=of, mode=mode)).run
        for mode in ("reverse", "forward", "hvp")
    )
    random = np.random.default_rng(0)
    for size, sign in ((1, 1), (3, -1), (4, 1)):
        at = {"x": sign * random.uniform(0.1, 1, size), "w": random.uniform(0.1, 1, size)}
        along = {name: random.standard_normal(size) for name in at}
        tangents = {f"tangent_{name}": each for name, each in along.items()}

        units = [{"x": unit[:size], "w": unit[size:]} for unit in np.eye(2 * size)]
        gradient = np.array([sum(map(np.sum, slopes(value, at, unit))) for unit in units])
        expected = [*value(at), *np.split(gradient, 2)]
        assert_close(reverse(at), expected)
        assert_close(forward(at | tangents), [*value(at), *slopes(value, at, along)])
        assert_close(hvp(at | tangents), [*expected, *slopes(reverse, at, along)[len(of) :]])


def test_missing_gradients_are_all_listed() -> None:
    b = ModelBuilder()
    y, scale = b.input("x", [3]), b.constant(0.1)
    for _ in range(2):
        y = b.node("DequantizeLinear", b.node("QuantizeLinear", y, scale), scale)
    model = b.model(b.node("Add", y, b.input("other", [3])))
    assert mt.missing_gradients(model, wrt="other") == []
    missing = mt.missing_gradients(model)
    assert missing == [f"onnx.QuantizeLinear (QuantizeLinear_{i})" for i in (0, 2)]
    with pytest.raises(mt.Error) as error:
        mt.gradient(model)
    assert all(each in str(error.value) for each in missing)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wrt": "lift"}, "named 'lift'; it has 'left', 'right'"),
        ({"of": "total"}, "named 'total'; it has 'sum', 'difference'"),
        ({"wrt": []}, "one or more names"),
        ({"of": 0}, "one or more names"),
        ({"mode": "sideways"}, "reverse, forward, hvp"),
        ({"memory_limit": -1}, "memory_limit"),
        ({"memory_limit": 2**30}, "every size fixed.*'batch'"),
    ],
)
def test_bad_options(options: dict[str, object], message: str) -> None:
    with pytest.raises(mt.Error, match=message):
        mt.gradient(onnx_models.sum_and_difference(), **options)


LAYERS, BATCH, WIDTH = 64, 256, 32


def deep_network() -> onnx.ModelProto:
    b = ModelBuilder()
    x, random = b.input("x", ["batch", WIDTH]), np.random.default_rng(0)
    for layer in range(LAYERS):
        weight = b.constant(random.normal(0, 1.2 * WIDTH**-0.5, (WIDTH, WIDTH)), name=f"w{layer}")
        x = b.node("Tanh", b.node("Add", b.node("MatMul", x, weight), b.weight(WIDTH, scale=0.1)))
    return b.model(x)


def workspace(graph: mt.Graph) -> int:
    return int(re.findall(r"workspace\D*(\d+)", mt.inspect(graph, "loops"))[0])


def test_a_memory_limit_holds_and_changes_no_result() -> None:
    model, weights = mt.load(deep_network()), [f"w{layer}" for layer in range(LAYERS)]

    def within(limit: int | None) -> mt.Graph:
        return mt.gradient(model, weights, memory_limit=limit, dims={"batch": BATCH})

    with pytest.raises(mt.Error, match="least possible") as error:
        within(1000)
    _, least, most = map(int, re.findall(r"\d+", str(error.value)))
    with pytest.raises(mt.Error, match=f"least possible is {least} "):
        within(least - 1)
    assert 4 * least <= most
    assert within(most).text() == within(None).text()

    x = np.random.default_rng(1).standard_normal((BATCH, WIDTH), np.float32)
    expected = mt.compile(within(None))(x)
    work = []
    for limit in (least, most // 2, most * 9 // 10, most):
        graph = within(limit)
        assert workspace(graph) <= limit
        assert_close(mt.compile(graph)(x), expected)
        work.append(sum(each.flops for each in mt.bench(graph, profile=True, seconds=0).kernels))
    assert work == sorted(set(work), reverse=True)
    assert work[0] <= 1.4 * work[-1]


@pytest.mark.parametrize("mode", ["reverse", "hvp"])
def test_a_memory_limit_on_a_transformer(mode: str) -> None:
    model, feed = onnx_models.transformer(), dict(onnx_models.transformer_inputs(4, 32))
    embedding = model.graph.initializer[0]
    options = {"wrt": embedding.name, "mode": mode, "dims": {"batch": 4, "sequence": 32}}
    with pytest.raises(mt.Error, match="least possible") as error:
        mt.gradient(model, memory_limit=0, **options)
    _, least, most = map(int, re.findall(r"\d+", str(error.value)))
    graph = mt.gradient(model, memory_limit=least, **options)
    assert workspace(graph) <= least < most
    if mode == "hvp":
        feed[f"tangent_{embedding.name}"] = np.random.default_rng(0).random(embedding.dims, "f")
    assert_close(mt.compile(graph).run(feed), mt.compile(mt.gradient(model, **options)).run(feed))


def test_a_memory_limit_is_refused_for_a_loop() -> None:
    with pytest.raises(mt.Error, match="cannot be kept"):
        mt.gradient(control_flow.MODELS["Loop"], memory_limit=2**30, dims={"n": 3})


def test_an_output_that_is_listed_twice() -> None:
    model = onnx_models.parsed("(float[2] x) => (float[2] y, float[2] y) { y = Mul(x, x) }")
    x = np.float32([1, 3])
    assert_identical(mt.compile(mt.gradient(model))(x), [x * x, x * x, 2 * x])
