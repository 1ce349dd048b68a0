"""`measured` keeps to its tolerance on new samples. What it finds fastest is up to the timings, so
these tests do not depend on that."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest
from command import minitvm
from onnx_models import ModelBuilder, onnx_runtime
from quantized_models import relative_error

import minitvm as mt
from minitvm.precision import MeasuredReport, PrecisionConfig, PrecisionPolicy, measure

WIDTH = 256


def normal(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def network() -> onnx.ModelProto:
    """The first layer adds little to the output, so its rounding matters far less."""
    b = ModelBuilder()
    x = b.input("x", ["n", 64, WIDTH])
    slight = b.node("Tanh", b.node("MatMul", x, b.weight(WIDTH, WIDTH, scale=0.05)))
    x = b.node("Add", x, b.node("Mul", slight, b.constant(0.01)))
    return b.model(b.node("MatMul", x, b.weight(WIDTH, WIDTH)))


SAMPLES = {"x": normal(8, 64, WIDTH)}


def error_of(graph: mt.Graph, feed: onnx_models.Feed) -> float:
    return relative_error(
        mt.compile(graph).run(feed)[0], onnx_runtime(network()).run(None, feed)[0]
    )


@pytest.fixture(scope="module")
def report() -> MeasuredReport:
    return measure(network(), SAMPLES, 0.005)


def test_the_tolerance_holds_on_new_samples(report: MeasuredReport) -> None:
    assert (report.fitted_samples, report.held_out_samples) == (4, 4)
    assert error_of(report.graph, {"x": normal(5, 64, WIDTH, seed=1)}) <= 0.005
    assert error_of(report.graph, SAMPLES) == pytest.approx(report.chosen.error, 0.2, 1e-6)


def test_the_report_has_every_layer_and_a_range_of_errors(report: MeasuredReport) -> None:
    assert [layer.node for layer in report.layers] == ["MatMul_0", "MatMul_4"]
    assert all(layer.reason and layer.seconds_before > 0 for layer in report.layers)
    assert "int8" not in report.layers[1].arithmetic
    errors = [point.error for point in report.points]
    assert errors == sorted(errors)
    assert errors[0] == 0 < 0.005 < errors[-1] < 0.05
    within = [point.seconds for point in report.points if point.error <= 0.005]
    assert report.chosen.seconds <= 1.03 * min(within)


def test_the_chosen_model_can_be_saved_for_another_runtime(
    report: MeasuredReport, tmp_path: Path
) -> None:
    report.graph.save(tmp_path / "model.onnx")
    (actual,) = onnx_runtime(tmp_path / "model.onnx").run(None, SAMPLES)
    assert relative_error(actual, onnx_runtime(network()).run(None, SAMPLES)[0]) <= 0.005


def test_a_tolerance_that_nothing_meets_leaves_float32() -> None:
    config = PrecisionConfig(PrecisionPolicy.DYNAMIC_MIXED, samples=[SAMPLES], tolerance=1e-7)
    actual, exact = (mt.compile(network(), precision=p).run(SAMPLES) for p in (config, "fp32"))
    onnx_models.assert_identical(actual, exact)


def test_calibration_is_judged_on_samples_that_it_has_not_seen() -> None:
    x = SAMPLES["x"].copy()
    x[1::2] *= 20  # Static int8 clips these, since it is calibrated on the others.
    found = measure(network(), {"x": x}, 0.05)
    assert error_of(found.graph, {"x": x}) <= 0.05
    assert next(p for p in found.points if p.description == "2 in static int8").error > 0.3


@pytest.mark.parametrize(
    ("samples", "why"), [([], "generated"), ({"x": SAMPLES["x"][:1]}, "two samples")]
)
def test_int8_needs_samples(samples: onnx_models.Feed, why: str) -> None:
    found = measure(network(), samples, 0.5)
    assert not any("int8" in point.description for point in found.points)
    assert why in found.notes[0]


def test_hints_are_kept() -> None:
    config = PrecisionConfig(node_hints={"MatMul_0": "float32"})
    found = measure(network(), SAMPLES, 0.5, config=config)
    assert (found.layers[0].arithmetic, found.layers[0].reason) == ("float32", "a hint on the node")


def test_a_layer_that_decides_a_shape_stays_exact() -> None:
    model = onnx_models.parsed(
        """(float[n,64] x) => (float[?,64] y) {
            p = MatMul(x, w) s = ReduceSum<keepdims=0>(p, one) keep = Greater(s, zero)
            some = Compress<axis=0>(x, keep) y = MatMul(some, v) }""",
        w=normal(64, 64),
        v=normal(64, 64, seed=1),
        one=[1],
        zero=0.0,
    )
    found = measure(model, [{"x": normal(20, 64, seed=i)} for i in range(4)], 0.5)
    assert found.layers[0].arithmetic == "float32"
    assert found.layers[0].reason == "the shape of an output depends on it"
    assert all(np.isfinite(point.error) for point in found.points)


def test_a_model_without_layers_is_unchanged() -> None:
    feed = {"left": normal(4, 3), "right": normal(4, 3, seed=1)}
    found = measure(onnx_models.sum_and_difference(), feed)
    assert (found.layers, found.chosen.error) == ([], 0)
    assert "chosen: float32" in found.text()
    assert "<html" in found.html()


def test_the_command_reports_and_plots(folder: Path) -> None:
    model = network()
    model.graph.node[0].name = "<b>first</b>"
    onnx.save(model, "model.onnx")
    np.savez("samples.npz", **SAMPLES)
    flags = "model.onnx", "--precision", "measured", "-i", "samples.npz", "--tolerance", "0.03"
    done = minitvm("compile", *flags, "-o", folder / "a.so", "--html", "a.html", "--json")
    measured = json.loads(done.stdout)["measured"]
    assert measured["chosen"]["error"] <= measured["tolerance"] == 0.03
    assert [layer["node"] for layer in measured["layers"]] == ["<b>first</b>", "MatMul_4"]
    page = Path("a.html").read_text()
    assert "<svg" in page
    assert "&lt;b&gt;first" in page
    assert "<b>first" not in page
    (actual,) = mt.load_library(folder / "a.so").run(SAMPLES)
    assert relative_error(actual, onnx_runtime(model).run(None, SAMPLES)[0]) <= 0.03
    minitvm("verify", *flags)


def test_samples_that_do_not_match_are_refused() -> None:
    feed = {"left": normal(4, 1, 3), "right": normal(3, 1, 3)}
    with pytest.raises(mt.Error, match="'left' holds 4 samples, but 'right' holds 3"):
        measure(onnx_models.sum_and_difference(), feed)
    with pytest.raises(mt.Error, match="only for inference on a CPU"):
        measure(network(), SAMPLES, target="cuda")
    with pytest.raises(mt.Error, match="tolerance"):
        measure(network(), SAMPLES, -1)
