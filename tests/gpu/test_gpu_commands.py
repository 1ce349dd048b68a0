"""Each command that takes a target, on a GPU target, against the same command on the CPU."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import training_models
from command import minitvm, minitvm_json


@pytest.fixture
def on_gpu(real_target: str) -> list[str]:
    return ["--target", real_target]


@pytest.fixture(autouse=True)
def perceptron(folder: Path) -> None:
    onnx.save(training_models.perceptron(np.float32), folder / "model.onnx")
    data = training_models.samples(32, np.float32)
    np.savez("data.npz", **data)
    np.save("x.npy", data["x"])


def outputs(model: str, *flags: str) -> dict[str, np.ndarray]:
    minitvm("run", model, "-i", "x.npy", "-o", "out.npz", *flags)
    return dict(np.load("out.npz"))


def test_run_compile_and_verify(on_gpu: list[str]) -> None:
    expected = outputs("model.onnx")
    training_models.assert_near(outputs("model.onnx", *on_gpu), expected, 1e-5)
    minitvm("compile", "model.onnx", "-o", "model.so", *on_gpu)
    training_models.assert_near(outputs("model.so"), expected, 1e-5)
    assert minitvm_json("verify", "model.onnx", *on_gpu)["passed"]


def test_grad(on_gpu: list[str]) -> None:
    minitvm("grad", "model.onnx", "--wrt", "x", "-o", "cpu.onnx")
    minitvm("grad", "model.onnx", "--wrt", "x", "-o", "gpu.onnx", *on_gpu)
    training_models.assert_near(outputs("gpu.onnx", *on_gpu), outputs("cpu.onnx"), 1e-5)


def test_tune(on_gpu: list[str], real_target: str) -> None:
    flags = ("--dim", "batch=32", "--database", "records.db", *on_gpu)
    result = minitvm_json("tune", "model.onnx", "--trials", "4", "--budget", "1000s", *flags)
    assert real_target in result["target"]
    assert result["valid_trials"] > 0
    training_models.assert_near(outputs("model.onnx", *flags), outputs("model.onnx"), 1e-5)


def test_train(on_gpu: list[str]) -> None:
    def trained(*flags: str) -> training_models.Arrays:
        fit = ("--data", "data.npz", "--epochs", "2", "--batch-size", "8", "--lr", "0.05")
        minitvm("train", "model.onnx", *fit, "-o", "trained.onnx", *flags)
        return training_models.weights_of(onnx.load("trained.onnx"))

    ours, before = trained(*on_gpu), training_models.weights_of(onnx.load("model.onnx"))
    assert abs(ours["last.w"] - before["last.w"]).max() > 0.01
    training_models.assert_near(ours, trained(), 1e-4)
