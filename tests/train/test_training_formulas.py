"""Training leaves a formula's constants alone, and sees past a spelled-out softmax."""

from typing import Any

import numpy as np
import onnx
import pytest
from onnx_models import parsed
from training_models import assert_near, assert_same_bits

import minitvm as mt

pytestmark = pytest.mark.usefixtures("folder")

RANDOM = np.random.default_rng(0)
W, X = RANDOM.normal(size=(5, 3)), RANDOM.standard_normal((8, 5), np.float32)
NUMBERS = {"one": [1.0], "two": [2.0], "half": [0.5], "minus": [-1.0], "eps": [1e-7], "top": [1.0]}


def model(formula: str, **weights: Any) -> onnx.ModelProto:
    """The formula computes y from h, which is [n, 3]."""
    return parsed(
        f"(float[n,5] x) => (float[n,?] y) {{ h = MatMul(x, w) {formula} }}",
        **{"w": W, "last": [1], "column": W[:3, :1], **NUMBERS, **weights},
    )


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("y = Pow(h, c)", [2.0]),
        ("a = Abs(h) y = Pow(a, c)", [1.0, 2.0, 3.0]),
        ("a = Cast<to=1>(c) y = Pow(h, a)", np.float64([[3]])),
        ("a = ReduceSumSquare<axes=[1]>(h) b = Add(a, c) d = Sqrt(b) y = Div(h, d)", [1e-5]),
        ("a = Abs(h) b = Add(a, c) y = Log(b)", [1e-6] * 3),
        ("y = Mul(h, c)", [0.125]),
        ("y = Div(h, c)", [[8.0]]),
        ("y = Min(h, c)", [6.0]),
        ("y = Max(h, c)", [0.0]),
        ("a = Erf(h) b = Add(a, c) y = Mul(h, b)", [1.0]),
        ("a = Add(h, c) b = Relu(a) y = Mul(h, b)", [3.0]),
        ("a = Sigmoid(h) y = Sub(c, a)", [1.0]),
        ("a = Add(h, c) y = Softmax(a)", [0.0, 0.0, -1e4]),
        ("a = Add(h, c) y = Softmax(a)", [0.0, -100.0, -100.0]),
        ("y = Add(h, c)", [0.5, 0.0, -1e9]),
        ("y = Add(h, c)", [0.0, 0.0, -np.inf]),
        ("y = Mul(h, c)", [1.0, 1.0, 0.0]),
        ("a = Less(h, one) y = Where(a, h, c)", [-1e4] * 3),
    ],
)
def test_constants_are_not_trained(formula: str, value: Any) -> None:
    trainer = mt.Trainer(model(formula, c=value))
    assert set(trainer.weights()) == {"w"}
    assert trainer.notes[0].startswith("'c' is not trained")


@pytest.mark.parametrize(
    ("formula", "value"),
    [
        ("a = MatMul(h, column) y = Add(a, c)", [0.3]),
        ("a = MatMul(h, column) b = Add(c, a) y = Pow(b, two)", [1.0]),
        ("y = Gemm(h, column, c)", [2.0]),
        ("a = Mul(h, h) b = ReduceSum(a, last) y = Add(b, c)", [3.5]),
        ("y = Add(h, c)", [0.37]),
        ("y = PRelu(h, c)", [0.25]),
        ("a = Mul(h, c) y = Add(h, a)", [0.0]),
        ("a = Exp(c) y = Mul(h, a)", [2.6]),
        ("a = MatMul(h, column) y = MatMul(a, c)", [[0.7]]),
        ("y = Add(h, c)", [0.0, 1.0, 1.0]),
        ("y = Add(h, c)", [0.2, 500.0, 700.0]),
        ("y = Mul(h, c)", [1.0] * 3),
        ("y = MatMul(h, c)", np.eye(3)),
    ],
)
def test_weights_that_look_like_constants_are(formula: str, value: Any) -> None:
    assert "c" in mt.Trainer(model(formula, c=value), loss="mse").weights()


POSITIONS = "s = Shape<end=1>(x) n = Squeeze(s) r = Range(zero, n, step) u = Unsqueeze(r, last)"
WAVES = "d = Concat<axis=1>(a, a) e = Cos(d) f = ReduceSum(e, last) y = Mul(h, f)"


@pytest.mark.parametrize(
    ("angles", "is_trained"),
    [
        (f"{POSITIONS} p = Cast<to=1>(u) a = Mul(p, c)", False),
        (f"{POSITIONS} p = Cast<to=1>(u) a = MatMul(p, c)", False),
        (f"{POSITIONS} p = Cast<to=1>(u) b = Mul(p, c) a = Add(b, h)", True),
        ("a = Mul(h, c)", True),
    ],
)
def test_frequencies_of_positions_are_not_trained(angles: str, is_trained: bool) -> None:
    rotary = model(f"{angles} {WAVES}", c=[[1.0, 0.1, 0.01]], zero=0, step=1)
    assert ("c" in mt.Trainer(rotary).weights()) == is_trained
    assert "c" in mt.Trainer(rotary, only="c").weights()


@pytest.mark.parametrize("kind", ["BUFFER", "CONSTANT_TENSOR", "PARAMETER"])
@pytest.mark.parametrize("classes", [None, 2])
def test_what_pytorch_calls_no_parameter_is_not_trained(kind: str, classes: int | None) -> None:
    shifted = model("a = Add(h, c) y = MatMul(a, d)", c=[0.2, 0.5, 0.7], d=W[:3])
    shifted.graph.metadata_props.add(
        key="pkg.torch.export.ExportedProgram.graph_signature",
        value=f"\n# inputs\np_w: PARAMETER target='w'\nb_c: {kind} target='c'\nx: USER_INPUT\n",
    )
    trained = mt.Trainer(shifted, classes=classes).weights()
    assert "w" in trained
    assert ("c" in trained) == (kind == "PARAMETER")


def test_a_line_is_fitted() -> None:
    line = parsed(
        "(float[n,1] x) => (float[n,1] y) {p = Mul(x, a) y = Add(p, b)}", a=[0.3], b=[0.1]
    )
    trainer = mt.Trainer(line, loss="mse", optimizer="sgd", lr=0.3)
    for _ in range(100):
        trainer.step({"x": X[:, :1], "labels": 2 * X[:, :1] - 1})
    assert_near(trainer.weights(), {"a": [2], "b": [-1]}, 1e-3)


def test_only_takes_an_exponent_by_its_whole_name() -> None:
    powers = model("a = Mul(h, half) y = Pow(a, two)")
    assert set(mt.Trainer(powers, only="*").weights()) == {"w", "half"}
    assert set(mt.Trainer(powers, only=["w", "two"]).weights()) == {"w", "two"}


def test_a_checkpoint_that_trained_a_constant_goes_on_doing_so() -> None:
    scaled, data = model("y = Mul(h, half)"), {"x": X, "labels": np.arange(8) % 3}
    unbroken = mt.Trainer(scaled, only="*")
    unbroken.fit(data, epochs=3, quiet=True)
    mt.train(scaled, data, only="*", checkpoint="state", quiet=True)
    for epochs in 2, 3:
        resumed = mt.Trainer(scaled)
        resumed.fit(data, epochs=epochs, checkpoint="state", resume=True, quiet=True)
    assert_same_bits(resumed.weights(), unbroken.weights())

    other = mt.Trainer(scaled, lr=0.5)
    with pytest.raises(mt.Error, match="from a run with lr"):
        other.load_checkpoint("state")
    assert set(other.weights()) == {"w"}


SHIFTED = "m = ReduceMax<axes=[1]>(h) t = Sub(h, m) e = Exp(t) s = ReduceSum(e, last)"
PLAIN = "e = Exp(h) s = ReduceSum(e, last)"
SOFTMAXES = [
    f"{PLAIN} y = Div(e, s)",
    f"{SHIFTED} y = Div(e, s)",
    f"{SHIFTED} r = Reciprocal(s) y = Mul(r, e)",
    f"{SHIFTED} r = Pow(s, minus) y = Mul(e, r)",
    f"{SHIFTED} u = Sub(h, m) f = Exp(u) y = Div(f, s)",
    f"{SHIFTED} p = Div(e, s) y = Log(p)",
    f"{SHIFTED} l = Log(s) d = Sub(t, l) y = Exp(d)",
    f"{PLAIN} g = Add(s, eps) y = Div(e, g)",
    "e = Exp(h) s = ReduceSum<keepdims=0>(e, last) k = Unsqueeze(s, last) y = Div(e, k)",
    "l = ReduceLogSumExp<axes=[1]>(h) d = Sub(h, l) y = Exp(d)",
    "l = LogSoftmax(h) y = Exp(l)",
    "p = Softmax(h) q = Add(p, eps) y = Log(q)",
    "p = Softmax(h) q = Max(p, eps) y = Min(q, top)",
    "t = Transpose(h) p = Softmax<axis=0>(t) y = Transpose(p)",
]
SIGMOIDS = [
    "t = Neg(h) e = Exp(t) s = Add(one, e) y = Div(one, s)",
    "t = Mul(h, minus) e = Exp(t) s = Add(e, one) y = Reciprocal(s)",
    "e = Exp(h) s = Add(e, one) y = Div(e, s)",
    "t = Mul(h, half) e = Tanh(t) s = Add(e, one) y = Mul(s, half)",
    "p = Sigmoid(h) y = Max(p, eps)",
]


@pytest.mark.parametrize("formula", SOFTMAXES + SIGMOIDS)
def test_a_spelled_out_softmax_or_sigmoid_is_seen_past(formula: str) -> None:
    # The first sample would overflow the formula as it is written.
    x, wanted = X * np.float32([[100]] + [[1]] * 7), np.eye(3)[np.arange(8) % 3]
    h = x @ W
    if formula in SOFTMAXES:
        loss, logs = "cross-entropy", h - np.logaddexp.reduce(h, axis=1, keepdims=True)
        value, slope = -np.sum(wanted * logs) / 8, (np.exp(logs) - wanted) / 8
    else:
        loss, value = "binary-cross-entropy", np.mean(np.logaddexp(0, h) - h * wanted)
        slope = (np.exp(-np.logaddexp(0, -h)) - wanted) / 24
    trainer = mt.Trainer(model(formula), loss=loss, optimizer="sgd", lr=0.1)
    assert trainer.step({"x": x, "labels": wanted}) == pytest.approx(value, rel=1e-5)
    assert_near(trainer.weights(), {"w": W - 0.1 * x.T @ slope}, 1e-4)


def test_a_softmax_with_classes_masked_after_the_exponential() -> None:
    formula = "e = Exp(h) k = Mul(e, c) s = ReduceSum(k, last) y = Div(k, s)"
    labels, h = np.arange(8) % 2, (X @ W)[:, :2]
    trainer = mt.Trainer(model(formula, c=[1.0, 1.0, 0.0]))
    expected = np.mean(np.logaddexp.reduce(h, axis=1) - h[range(8), labels])
    assert trainer.step({"x": X, "labels": labels}) == pytest.approx(expected, rel=1e-5)


def test_other_quotients_are_logits() -> None:
    formula = "e = Exp(h) a = Abs(h) s = ReduceSum(a, last) y = Div(e, s)"
    labels, h = np.arange(8) % 3, X @ W
    y = np.exp(h) / abs(h).sum(1, keepdims=True)
    expected = np.mean(np.logaddexp.reduce(y, axis=1) - y[range(8), labels])
    loss = mt.Trainer(model(formula)).evaluate({"x": X, "labels": labels}).loss
    assert loss == pytest.approx(expected, rel=1e-5)
