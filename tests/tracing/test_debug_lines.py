"""The lines of Python that errors name, and the search for a NaN."""

import inspect
from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest
from command import minitvm

import minitvm as mt


def line_in(function, text: str) -> str:
    lines, first = inspect.getsourcelines(function)
    (offset,) = [i for i, line in enumerate(lines) if text in line]
    return f"test_debug_lines.py:{first + offset}"


def failure(function, *args) -> str:
    with pytest.raises(mt.Error) as caught:
        function(*args)
    return str(caught.value)


def lookups(x, i):
    @mt.function
    def fetch(n):
        return mt.cond(n == 0, lambda: x[i[0]], lambda: fetch(n - 1))

    def step(total, k):
        return total * x[k], None

    total, _ = mt.scan(step, fetch(2), i[1:3])
    return total + x[i[3]]


@pytest.mark.parametrize(
    "function",
    [lookups, mt.grad(lookups), lambda x, i: mt.jvp(lambda x: lookups(x, i), (x,), (x,))],
    ids=["plain", "grad", "jvp"],
)
def test_an_index_error_names_its_line(function):
    jitted = mt.jit(function)
    for place, text in (0, "x[i[0]]"), (2, "x[k]"), (3, "x[i[3]]"):
        message = failure(jitted, np.ones(3), 7 * (np.arange(4) == place))
        assert message.startswith(line_in(lookups, text) + ": ")


@pytest.mark.usefixtures("folder")
def test_a_library_has_the_line_but_no_folder():
    mt.compile(mt.jit(lookups).graph(np.ones(3), np.arange(4))).save("model.so")
    assert bytes(Path(__file__).parent) not in Path("model.so").read_bytes()
    message = failure(mt.load_library("model.so"), np.ones(3), np.arange(4))
    assert message.startswith(line_in(lookups, "x[i[3]]"))


def named(text: str, **weights) -> onnx.ModelProto:
    model = onnx_models.parsed(text, **weights)
    for node in model.graph.node:
        node.name = f"/net/{node.op_type}"
    return model


def test_a_called_model_keeps_its_names():
    text = "(int64[1] i) => (y) { y = Gather(table, i) }"
    model = mt.load(named(text, table=np.arange(3) + 1))

    def twice(i):
        (j,) = model(i)
        return i[j]

    assert failure(mt.jit(twice), np.array([5])).startswith("/net/Gather: ")
    assert failure(mt.jit(twice), np.array([0])).startswith(line_in(twice, "i[j]"))


def test_a_call_outside_jit_compiles_once_for_all_lines(tmp_path, monkeypatch):
    monkeypatch.setenv("MINITVM_CACHE", str(tmp_path))
    mt.exp(np.ones(2))
    mt.exp(np.ones(2))
    assert len(list(tmp_path.glob("libraries/*.so"))) == 1


def two_layers(blank_lines: int) -> mt.Graph:
    weights = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32)
    code = compile("\n" * blank_lines + "lambda x: mt.tanh(x @ a) @ b", "net.py", "eval")
    function = eval(code, {"mt": mt, "a": weights[0], "b": weights[1]})
    return mt.jit(function).graph(np.ones((4, 64), np.float32))


def test_layers_on_one_line_have_names_of_their_own():
    text = mt.quantize(two_layers(0), mode="dynamic").text()
    assert '"MatMul_0"' in text
    assert '"MatMul_1"' in text


def test_a_profile_names_lines():
    kernels = mt.bench(two_layers(4), profile=True, seconds=0.01).kernels
    assert {source for kernel in kernels for source in kernel.sources} == {"net.py:5"}


# ---- NaNs


def checked(function):
    jitted = mt.jit(function)

    def call(*args):
        with mt.debug.check_nans():
            return jitted(*args)

    return call


def risky(x):
    @mt.function
    def root(y, n):
        return mt.cond(n == 0, lambda: mt.sqrt(y), lambda: root(y, n - 1))

    def step(total, y):
        return total + mt.log(y), None

    total = x[0] / x[0]
    total, _ = mt.scan(step, total, x[1:3])
    total += root(x[3], 2)
    total += mt.softmax(x[4:6])[0]
    return total + mt.where(x[6] > 0, 0.0, np.nan)


def test_the_first_nan_is_named():
    function = checked(risky)
    assert function(np.ones(7)) == 2.5
    cases = [
        (0, 0, "x[0] / x[0]", "div"),
        (2, -1, "mt.log", "log"),
        (3, -1, "mt.sqrt", "sqrt"),
        (4, np.inf, "mt.softmax", "softmax"),
        (6, -1, "mt.where", "select"),
    ]
    x = np.ones(7)
    for place, value, text, operation in reversed(cases):
        x[place] = value  # so each case also has the NaNs of all the later lines
        assert failure(function, x) == f"{line_in(risky, text)}: {operation} made a NaN"
    assert np.isnan(function(np.array([np.nan, 1, 1, 1, 1, 1, 1])))


def test_only_calls_inside_the_block_are_checked():
    log = mt.jit(mt.log)
    assert np.isnan(log(-np.ones(2))).all()
    with mt.debug.check_nans():
        assert failure(log, -np.ones(2)) == "log made a NaN"
        assert failure(mt.sqrt, -np.ones(2)) == "sqrt made a NaN"
        with mt.debug.check_nans(False):
            assert np.isnan(log(-np.ones(2))).all()
    assert np.isnan(log(-np.ones(2))).all()


def test_a_nan_that_is_thrown_away_is_not_reported():
    def safe_log(x, least):
        logs = 2 * mt.log(x)
        return mt.where(x > least, logs, 0.0)

    function, x = checked(safe_log), np.array([-1.0, 1])
    np.testing.assert_array_equal(function(x, 0.0), [0, 0])
    assert failure(function, x, -2.0) == f"{line_in(safe_log, 'mt.log')}: log made a NaN"


def test_a_guarded_derivative_is_not_reported():
    """Each has a cotangent of zero, which meets an infinite slope."""

    @mt.custom_vjp
    def root(x):
        return mt.sqrt(x)

    root.defvjp(lambda x: (mt.sqrt(x), x), lambda x, g: (g / 2 / mt.sqrt(x),))

    def looped(x):
        return mt.scan(lambda total, k: (total + k * mt.sqrt(x), None), 0.0, mt.zeros(2))[0]

    def slopes(x):
        return [
            mt.grad(lambda x: 0 * mt.sqrt(x))(x),
            mt.grad(lambda x: (lambda y: mt.cond(x > 0, lambda: y, lambda: x))(root(x)))(x),
            mt.grad(looped)(x),
            mt.grad(mt.grad(looped))(x),
        ]

    assert checked(slopes)(0.0) == mt.jit(slopes)(0.0) == [0, 1, 0, 0]


def test_a_nan_in_a_derivative_names_the_line_that_is_differentiated():
    def length(x):
        squares = mt.sum(x * x)
        return mt.sqrt(squares)

    message = failure(checked(mt.grad(length)), np.zeros(2))
    assert message == f"{line_in(length, 'x * x')}: mul made a NaN"


@pytest.mark.usefixtures("folder")
def test_an_onnx_node_is_named():
    model = named("(float[n] x) => (y) { a = Relu(x) b = Log(a) c = Sin(b) y = Exp(c) }")
    onnx.save(model, "model.onnx")
    executable = mt.compile(model, check_nans=True)
    np.testing.assert_array_equal(executable(np.ones(3, np.float32))[0], 1)
    assert failure(executable, np.float32([1, -1])) == "/net/Sin: onnx.Sin made a NaN"
    minitvm("compile", "model.onnx", "--check-nans", "--target", "native", "-o", "model.so")
    assert failure(mt.load_library("model.so"), np.float32([0])).startswith("/net/Sin: ")
