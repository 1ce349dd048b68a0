"""The accuracy budget, quantization-aware training, the report and the command."""

from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest
from command import minitvm, minitvm_json, refusal
from onnx_models import Feed, ModelBuilder
from quantized_models import as_proto, as_written, integer_products, relative_error

import minitvm as mt
from minitvm.precision import Quantization

pytestmark = pytest.mark.usefixtures("folder")


def with_one_frail_layer() -> tuple[onnx.ModelProto, Feed]:
    """The second of three layers reads a huge channel that it has no use for."""
    b, random = ModelBuilder(), np.random.default_rng(0)
    first, second = random.normal(size=(2, 16, 16))
    first[:, 0] *= 3000
    second[0] = 0
    x = b.node("MatMul", b.input("x", ["n", 16]), b.constant(first))
    model = b.model(b.node("MatMul", b.node("MatMul", x, b.constant(second)), b.weight(16, 4)))
    feed = {"x": random.standard_normal((1500, 16), np.float32)}
    return model, {**feed, "labels": onnx_models.onnx_runtime(model).run(None, feed)[0].argmax(1)}


def accuracy(model: mt.Graph | onnx.ModelProto | str, data: Feed) -> float:
    return 100 * np.mean(mt.compile(model)(data["x"])[0].argmax(1) == data["labels"])


@pytest.mark.parametrize("has_labels", [True, False])
def test_only_the_damaging_layer_stays_float(has_labels: bool) -> None:
    model, data = with_one_frail_layer()
    assert accuracy(mt.quantize(model, data, smoothing=0), data) < 60
    given = data if has_labels else {"x": data["x"]}
    report = Quantization(max_drop=4, smoothing=0, prefer_size=True).quantize(model, given)
    assert report.is_within_budget
    assert [layer.type for layer in report.layers] == ["int8", "float32", "int8"]
    assert "number 1 of 3" in report.layers[1].reason
    assert report.layers[1].signal_to_noise < 10 < 30 < report.layers[2].signal_to_noise
    assert (report.calibration_samples, report.judged_samples) == (150, 1350)
    assert report.after.accuracy == (report.agreement if has_labels else None)
    assert report.agreement == pytest.approx(accuracy(report.graph, data), abs=0.5)
    assert report.agreement >= 96
    assert integer_products(report.graph) == 2


def test_a_budget_that_cannot_be_met() -> None:
    model, data = with_one_frail_layer()
    onnx.save(model, "frail.onnx")
    np.savez("data.npz", **data)
    result = minitvm(
        "quantize",
        "frail.onnx",
        "--data",
        "data.npz",
        "--max-drop",
        "0",
        "--prefer-size",
        "-o",
        "out.onnx",
        status=1,
    )
    assert "the budget of 0 points cannot be met" in result.stderr
    assert not Path("out.onnx").exists()
    with pytest.raises(mt.Error, match="cannot be met"):
        mt.quantize(model, data, max_drop=0, prefer_size=True)


def test_an_output_without_classes_is_judged_by_its_error() -> None:
    b = ModelBuilder()
    model = b.model(b.node("MatMul", b.input("x", ["n", 16]), b.weight(16, 1)))
    feed = {"x": np.random.default_rng(0).standard_normal((64, 16), np.float32)}
    report = Quantization().quantize(model, feed)
    error = relative_error(mt.compile(report.graph).run(feed)[0], mt.compile(model).run(feed)[0])
    assert report.agreement == pytest.approx(100 * (1 - error), abs=1e-3)
    assert report.layers[0].signal_to_noise == pytest.approx(-20 * np.log10(error), abs=0.01)
    assert "it is judged on samples that it has seen" in report.notes


def test_the_command_and_its_reports() -> None:
    model, samples = onnx_models.DIGITS / "model.onnx", onnx_models.DIGITS / "samples.npz"
    text = minitvm(
        "quantize", model, "--data", samples, "-o", "int8.onnx", "--html", "r.html"
    ).stdout
    page = Path("r.html").read_text()
    for words in (
        "signal to noise",
        "accuracy",
        "agreement",
        "size",
        "3 of 3 layers are quantized",
    ):
        assert words in text
        assert words in page
    data = np.load(samples)
    scores = as_written(onnx.load("int8.onnx"), {"image": data["image"]})[0]
    result = minitvm_json("quantize", model, "--data", samples, "-o", "again.onnx")
    assert Path("again.onnx").read_bytes() == Path("int8.onnx").read_bytes()
    assert result["after"]["bytes"] == Path("int8.onnx").stat().st_size
    assert result["after"]["accuracy"] == 100 * np.mean(scores.argmax(1) == data["labels"])
    assert all(layer["seconds_before"] > 0 < layer["seconds_after"] for layer in result["layers"])


def test_the_report_names_every_layer_that_stays_float() -> None:
    onnx.save(onnx_models.transformer(), "encoder.onnx")
    result = minitvm_json(
        "quantize",
        "encoder.onnx",
        "--mode",
        "weight-only",
        "--keep-float",
        "MatMul_3",
        "-o",
        "out.onnx",
    )
    reasons = [layer["reason"] for layer in result["layers"] if layer["type"] == "float32"]
    assert reasons == ["asked for", *["it has no weights"] * 2]
    assert len(result["layers"]) == 9
    assert result["agreement"] is None


def test_the_command_refuses_before_it_works() -> None:
    np.savez("data.npz", image=np.zeros((3, 1, 8, 7), np.float32))
    model = onnx_models.DIGITS / "model.onnx"
    assert "'data.npz': the array 'image'" in refusal(
        "quantize", model, "--data", "data.npz", "-o", "out.onnx"
    )
    assert "uses it already" in refusal("quantize", model, "--data", "data.npz", "-o", "data.npz")
    assert "--max-drop takes a number" in refusal(
        "quantize", model, "--max-drop", "x", "-o", "out.onnx"
    )
    assert "nothing to quantize" in refusal(
        "quantize", "model.onnx", "--mode", "dynamic", "-o", "out.onnx"
    )


def teacher() -> tuple[onnx.ModelProto, Feed]:
    """A network with heavy-tailed weights, and its own answers as labels."""
    b, random = ModelBuilder(), np.random.default_rng(0)
    first, second = random.standard_t(4, (8, 48)) / 2, random.standard_t(4, (48, 4)) / 2
    x = b.node("Relu", b.node("Gemm", b.input("x", ["n", 8]), b.constant(first), b.weight(48)))
    model = b.model(b.node("Gemm", x, b.constant(second), b.weight(4)))
    feed = {"x": random.standard_normal((6000, 8), np.float32)}
    return model, {**feed, "labels": onnx_models.onnx_runtime(model).run(None, feed)[0].argmax(1)}


def test_training_recovers_half_of_what_four_bits_lose() -> None:
    model, data = teacher()
    training, test = (
        {name: array[part] for name, array in data.items()}
        for part in (slice(4000), slice(4000, None))
    )
    settings = {"weight_bits": 4, "per_channel": False}
    lost = 100 - accuracy(mt.quantize(model, training, **settings), test)
    trained = mt.quantize(model, training, "qat", epochs=80, lr=3e-3, **settings)
    assert lost > 2
    assert 100 - accuracy(trained, test) < lost / 2
    assert integer_products(trained) == 2
    assert (
        max(np.prod(w.dims) for w in as_proto(trained).graph.initializer if w.data_type == 1) <= 48
    )


def test_a_prepared_graph_trains_and_converts_to_what_it_computed() -> None:
    model, data = teacher()
    prepared = Quantization().quantization_aware_training_prepare(model, data)
    trainer = mt.Trainer(prepared, optimizer="adamw", lr=1e-2)
    assert set(trainer.weights()) == {weight.name for weight in model.graph.initializer}
    trainer.step({name: array[:64] for name, array in data.items()})
    converted, feed = (
        Quantization.quantization_aware_training_convert(trainer.graph()),
        {"x": data["x"][:200]},
    )
    (actual,) = mt.compile(converted).run(feed)
    assert relative_error(actual, mt.compile(trainer.graph()).run(feed)[0]) < 1e-3
    assert relative_error(actual, as_written(as_proto(trainer.graph()), feed)[0]) < 1e-3
    assert relative_error(actual, mt.compile(prepared).run(feed)[0]) > 1e-2
    with pytest.raises(mt.Error, match="not prepared"):
        Quantization.quantization_aware_training_convert(model)


def test_gradients_pass_through_rounding_but_not_saturation() -> None:
    b = ModelBuilder()
    y = b.node("MatMul", b.input("x", ["n", 1]), b.constant([[2]]))
    model = b.model(b.node("ReduceSum", y, keepdims=0))
    prepared = Quantization().quantization_aware_training_prepare(
        model, {"x": np.float32([[-1], [1]])}
    )
    _, gradient = mt.compile(mt.gradient(prepared, "x"))(np.float32([[0.123], [-0.9], [1.5], [-3]]))
    np.testing.assert_allclose(gradient.ravel(), [2, 2, 0, 0], rtol=1e-6)


def test_training_under_a_budget_is_judged_on_samples_it_has_not_seen() -> None:
    report = Quantization("qat", max_drop=5, prefer_size=True).quantize(*teacher())
    assert report.is_within_budget
    assert (report.judged_samples, report.layers[0].reason) == (600, "trained")


def test_training_under_a_budget_keeps_only_the_damaging_layer_float() -> None:
    model, data = with_one_frail_layer()
    settings = {"lr": 1e-7, "prefer_size": True}
    assert accuracy(mt.quantize(model, data, "qat", **settings), data) < 60
    report = Quantization("qat", max_drop=4, **settings).quantize(model, data)
    assert report.is_within_budget
    assert [layer.type for layer in report.layers] == ["int8", "float32", "int8"]
    assert report.layers[0].reason == "trained"
    assert integer_products(report.graph) == 2
    assert accuracy(report.graph, data) >= 95
    assert not Quantization("qat", max_drop=-1, **settings).quantize(model, data).is_within_budget


@pytest.mark.parametrize(
    ("bits", "dtype", "stored"), [(2, "int8", "INT4"), (3, "uint8", "UINT4"), (6, "int8", "INT8")]
)
def test_trained_weights_keep_to_their_bits(bits: int, dtype: str, stored: str) -> None:
    model, data = teacher()
    quantization = Quantization(weight_bits=bits, dtype=dtype)
    prepared = quantization.quantization_aware_training_prepare(model, data)
    trained = mt.train(prepared, data, lr=0.1, quiet=True)  # which drives weights out of range
    converted, feed = Quantization.quantization_aware_training_convert(trained), {"x": data["x"]}
    saved = as_proto(converted)
    weights = [w for w in saved.graph.initializer if len(w.dims) == 2]
    assert [onnx.TensorProto.DataType.Name(w.data_type) for w in weights] == [stored] * 2
    assert all(np.ptp(onnx.numpy_helper.to_array(w).astype(int)) < 2**bits for w in weights)
    (actual,) = mt.compile(converted).run(feed)
    assert relative_error(actual, as_written(as_proto(trained), feed)[0]) < 1e-3
    assert relative_error(actual, as_written(saved, feed)[0]) < 1e-3
