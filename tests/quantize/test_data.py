"""Data is read a batch at a time, from every form that it comes in, and its labels are checked."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import PROGRAM
from onnx_models import ModelBuilder
from PIL import Image
from quantized_models import as_proto

import minitvm as mt
from minitvm.precision import Quantization

pytestmark = pytest.mark.usefixtures("folder")

WIDTH = 1024
SAVERS = [np.savez, np.savez_compressed]


def classifier(*sample: int) -> onnx.ModelProto:
    b = ModelBuilder()
    x = b.node("Flatten", b.input("x", ["n", *sample]))
    return b.model(b.node("MatMul", x, b.weight(int(np.prod(sample)), 3)))


def samples(count: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    return {
        "x": random.integers(-3, 4, (count, WIDTH)).astype(np.float32),
        "labels": random.integers(0, 3, count),
    }


@pytest.mark.parametrize("save", SAVERS)
@pytest.mark.parametrize("laid_out", [np.asarray, np.asfortranarray, lambda x: x.astype(">f4")])
def test_a_large_file_gives_what_its_arrays_do(save: Callable, laid_out: Callable) -> None:
    model, data = classifier(WIDTH), samples(600)
    save("data.npz", x=laid_out(data["x"]), labels=data["labels"])
    for job in (mt.quantize, lambda *given: mt.train(*given, batch_size=100, quiet=True)):
        assert as_proto(job(model, "data.npz")) == as_proto(job(model, data))


@pytest.mark.parametrize("save", SAVERS)
def test_faults_deep_in_a_large_file_are_found(save: Callable) -> None:
    model, data = classifier(WIDTH), samples(600)
    for value, word in ((np.nan, "NaN"), (np.inf, "infinity")):
        data["x"][577, 9] = value
        save("data.npz", **data)
        with pytest.raises(
            mt.Error, match=f"'data.npz': the array 'x' holds {word}, in sample 577"
        ):
            mt.quantize(model, "data.npz")
    contents = bytearray(Path("data.npz").read_bytes())
    contents[len(contents) // 2] ^= 1
    Path("data.npz").write_bytes(contents)
    with pytest.raises(mt.Error, match="array 'x': it is damaged"):
        mt.quantize(model, "data.npz")


def peak_bytes(*arguments: str) -> int:
    """By way of a small process, since a child starts with the peak of its parent."""
    script = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return 1024 * int(subprocess.check_output([sys.executable, "-c", script, PROGRAM, *arguments]))


@pytest.mark.parametrize("save", SAVERS)
def test_memory_does_not_grow_with_the_data(save: Callable) -> None:
    b = ModelBuilder()  # an output as large as the input, and with no classes to shrink it to
    x = b.node("MatMul", b.input("x", ["n", WIDTH // 4, 4]), b.weight(4, 4))
    onnx.save(b.model(b.node("Reshape", x, b.constant([-1, WIDTH, 1], np.int64))), "m.onnx")

    def peak(count: int) -> int:
        save("data.npz", x=np.ones((count, WIDTH // 4, 4), np.float32))
        flags = [
            "--max-drop",
            "50",
            "--prefer-size",
            "--calibration",
            "percentile",
            "--no-bias-correction",
        ]
        return peak_bytes("quantize", "m.onnx", "--data", "data.npz", *flags, "-o", "out.onnx")

    peak(2000)  # all sizes give one model, so after this nothing is compiled
    assert peak(18000) - peak(2000) < 16000 * WIDTH * 4 / 8


@pytest.mark.parametrize(("classes", "has_labels"), [([""], False), ("ab", False), ("abc", True)])
def test_subfolders_are_labels_only_if_they_match_the_classes(
    classes: list[str], has_labels: bool
) -> None:
    random = np.random.default_rng(0)
    for name in classes:
        Path("pictures", name).mkdir(parents=True)
        for i in range(4):
            pixels = random.integers(0, 256, (5, 5, 3), np.uint8)
            Image.fromarray(pixels).save(Path("pictures", name, f"{i}.png"))
    report = Quantization().quantize(classifier(3, 5, 5), "pictures")
    assert report.calibration_samples == 4 * len(classes)
    assert (report.after.accuracy is not None) == has_labels
    assert any("not taken as labels" in note for note in report.notes) == (classes == "ab")


def test_a_label_that_is_no_class_is_refused() -> None:
    data = samples(20)
    data["labels"][:] = 3
    with pytest.raises(mt.Error, match=r"'labels' holds 3, in sample \d+, .* classes are 0 to 2"):
        mt.quantize(classifier(WIDTH), data, max_drop=1)


def test_an_output_of_integers_is_the_answer_itself() -> None:
    b, data = ModelBuilder(), samples(100)
    scores = b.node("MatMul", b.input("x", ["n", WIDTH]), b.weight(WIDTH, 3))
    model = b.model(b.node("ArgMax", scores, axis=1, keepdims=0))
    report = Quantization(weight_bits=3).quantize(model, data)
    before, after = (mt.compile(each)(data["x"])[0] for each in (model, report.graph))
    assert report.agreement == pytest.approx(100 * np.mean(after == before))
    assert report.after.accuracy == pytest.approx(100 * np.mean(after == data["labels"]))
    assert report.agreement < 100
