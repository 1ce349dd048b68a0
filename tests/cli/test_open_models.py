"""--shape and --dim settle a rank for every job."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from command import minitvm, minitvm_json, refusal
from onnx import TensorProto, helper, parser
from onnx_models import ModelBuilder, assert_close, onnx_runtime

import minitvm as mt
from minitvm.precision import MixedPrecisionConverter

WEIGHTS = np.arange(32, dtype=np.float32).reshape(16, 2) / 32
X = np.random.default_rng(0).random((3, 16, 1), np.float32)
Y = X[:, :, 0] @ WEIGHTS

WAYS = {
    "shape": (["n", 16, "t"], ("--shape", "x=3x16x1")),
    "dims": (["n", 16, "t"], ("--dim", "n=3", "--dim", "t=1")),
    "no rank": (None, ("--shape", "x=3x16x1")),
}


def squeezer(shape: list[str | int] | None) -> onnx.ModelProto:
    b = ModelBuilder()
    squeezed = b.node("Squeeze", b.input("x", shape))
    model = b.model(b.node("MatMul", squeezed, b.constant(WEIGHTS, name="w"), output="y"))
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", TensorProto.FLOAT, None))
    return model


@pytest.fixture(params=WAYS)
def flags(request: pytest.FixtureRequest, folder: Path) -> tuple[str, ...]:
    """The open model in the working folder, and the flags that settle it."""
    shape, sizes = WAYS[request.param]
    onnx.save(squeezer(shape), folder / "model.onnx")
    np.savez(folder / "data.npz", x=X, labels=np.int64([0, 1, 0]))
    return ("model.onnx", *sizes)


@pytest.mark.parametrize("precision", ["fp16", "measured", "int8"])
def test_a_precision(flags: tuple[str, ...], precision: str, folder: Path) -> None:
    minitvm("compile", *flags, "--precision", precision, "--no-excess-precision", "-o", "model.so")
    (y,) = mt.load_library(folder / "model.so")(X)
    np.testing.assert_allclose(y, Y, rtol=0.02)
    assert (y != Y).any()


def test_measuring_for_speed(flags: tuple[str, ...], folder: Path) -> None:
    minitvm("compile", *flags, "--precision", "measured", "-o", "model.so")
    np.testing.assert_allclose(mt.load_library(folder / "model.so")(X)[0], Y, rtol=0.02)


def test_grad(flags: tuple[str, ...]) -> None:
    for precision in ("fp32", "bf16"):
        minitvm("grad", *flags, "--precision", precision, "-o", "grad.onnx")
        _, gradient = mt.compile("grad.onnx")(X)
        assert_close([gradient], [np.broadcast_to(WEIGHTS.sum(1)[:, None], X.shape)])


def test_quantize(flags: tuple[str, ...], folder: Path) -> None:
    minitvm("quantize", *flags, "--data", "data.npz", "--prefer-size", "-o", "int8.onnx")
    (y,) = onnx_runtime(folder / "int8.onnx").run(None, {"x": X})
    np.testing.assert_allclose(y, Y, rtol=0.02)
    minitvm("compile", "int8.onnx", "-o", "int8.so")


def test_train(flags: tuple[str, ...]) -> None:
    result = minitvm_json(
        "train", *flags, "--data", "data.npz", "--batch-size", "3", "-o", "t.onnx"
    )
    loss = np.mean(np.log(np.exp(Y).sum(1)) - Y[[0, 1, 2], [0, 1, 0]])
    assert result["losses"][0] == pytest.approx(loss, rel=1e-5)


def test_tune_verify_bench_and_inspect(flags: tuple[str, ...]) -> None:
    for command in ("tune", "--trials", "1"), ("verify",), ("bench", "--seconds", "0"):
        result = minitvm_json(*command, *flags, "--precision", "fp16")
        assert result["input_shapes"] == {"x": [3, 16, 1]}
    assert "float16[16, 2]" in minitvm("inspect", *flags, "--precision", "fp16").stdout
    assert "contract" in minitvm("inspect", *flags, "--stage", "optimized").stdout


def test_without_them_a_converted_model_runs_but_cannot_be_saved(folder: Path) -> None:
    onnx.save(squeezer(["n", 16, "t"]), "model.onnx")
    converted = MixedPrecisionConverter("fp16").convert_graph("model.onnx")
    for executable in mt.compile(converted), mt.compile(converted, dims={"n": 3, "t": 1}):
        (y,) = executable(X)
        np.testing.assert_allclose(y, Y, rtol=2e-3)
        assert (y == y.astype(np.float16)).all()
    with pytest.raises(mt.Error, match="fix the shape of the input 'x'"):
        converted.save(folder / "half.onnx")
    assert "fix the shape of the input 'x'" in refusal("grad", "model.onnx", "-o", "grad.onnx")
    assert "no size named 'm'" in refusal("inspect", "model.onnx", "--shape=x=3x16x1", "--dim=m=1")


def test_one_size_may_be_enough_and_the_others_stay_free() -> None:
    model = parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float[n, 16, t] x) => (float[] y) <int64[1] one = {1}, int64[1] last = {2}> {
            t = Shape<start=2>(x)
            is_one = Equal(t, one)
            y = If(is_one) <then_branch = a () => (float[] s) { s = Squeeze(x, last) },
                            else_branch = b () => (float[] i) { i = Identity(x) }>
        }""")
    gradient = mt.compile(mt.gradient(model, dims={"t": 1}))
    for x in X, X[:2]:
        assert_close(gradient(x), [x[:, :, 0], np.ones_like(x)])
