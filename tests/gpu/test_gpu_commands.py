"""Each command that takes a target, on OpenCL, against the same command on the CPU."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import training_models
from command import minitvm, minitvm_json

ON_GPU = ("--target", "opencl")


@pytest.fixture(autouse=True)
def perceptron(folder: Path) -> None:
    onnx.save(training_models.perceptron(np.float32), folder / "model.onnx")
    data = training_models.samples(32, np.float32)
    np.savez("data.npz", **data)
    np.save("x.npy", data["x"])


def outputs(model: str, *flags: str) -> dict[str, np.ndarray]:
    minitvm("run", model, "-i", "x.npy", "-o", "out.npz", *flags)
    return dict(np.load("out.npz"))


def test_run_compile_and_verify() -> None:
    expected = outputs("model.onnx")
    training_models.assert_near(outputs("model.onnx", *ON_GPU), expected, 1e-5)
    minitvm("compile", "model.onnx", "-o", "model.so", *ON_GPU)
    training_models.assert_near(outputs("model.so"), expected, 1e-5)
    assert minitvm_json("verify", "model.onnx", *ON_GPU)["passed"]


def test_grad() -> None:
    minitvm("grad", "model.onnx", "--wrt", "x", "-o", "cpu.onnx")
    minitvm("grad", "model.onnx", "--wrt", "x", "-o", "gpu.onnx", *ON_GPU)
    training_models.assert_near(outputs("gpu.onnx", *ON_GPU), outputs("cpu.onnx"), 1e-5)


def test_tune() -> None:
    flags = ("--dim", "batch=32", "--database", "records.db", *ON_GPU)
    result = minitvm_json("tune", "model.onnx", "--trials", "4", "--budget", "1000s", *flags)
    assert "opencl" in result["target"]
    assert result["valid_trials"] > 0
    training_models.assert_near(outputs("model.onnx", *flags), outputs("model.onnx"), 1e-5)


def test_train() -> None:
    def trained(*flags: str) -> training_models.Arrays:
        fit = ("--data", "data.npz", "--epochs", "2", "--batch-size", "8", "--lr", "0.05")
        minitvm("train", "model.onnx", *fit, "-o", "trained.onnx", *flags)
        return training_models.weights_of(onnx.load("trained.onnx"))

    ours, before = trained(*ON_GPU), training_models.weights_of(onnx.load("model.onnx"))
    assert abs(ours["last.w"] - before["last.w"]).max() > 0.01
    training_models.assert_near(ours, trained(), 1e-4)
