"""The flag --precision."""

from pathlib import Path

import numpy as np
import onnx_models
from command import minitvm, refusal


def test_run_rounds_and_keeps_the_types(folder: Path) -> None:
    left, right = np.random.default_rng(0).standard_normal((2, 4, 3), np.float32)
    np.savez("in.npz", left=left, right=right)
    minitvm(
        "run",
        "model.onnx",
        "-i",
        "in.npz",
        "--precision",
        "fp16",
        "--no-excess-precision",
        "-o",
        "out.npz",
    )
    expected = (left.astype(np.float16) + right.astype(np.float16)).astype(np.float32)
    onnx_models.assert_identical([np.load(folder / "out.npz")["sum"]], [expected])


def test_verify_allows_rounding_but_not_overflow(folder: Path) -> None:
    minitvm("verify", onnx_models.DIGITS / "model.onnx", "--precision", "bf16")
    large = np.full((2, 3), 4e4, np.float32)
    np.savez(folder / "in.npz", left=large, right=large)
    flags = ("model.onnx", "--no-excess-precision", "-i", "in.npz", "--precision")
    assert "inf" in minitvm("verify", *flags, "fp16", status=1).stdout
    minitvm("verify", *flags, "measured")
    assert "float16" not in minitvm("inspect", *flags, "measured").stdout
    assert "float16" in minitvm("inspect", *flags[:2], "--precision", "measured").stdout


def test_misuse_is_refused(folder: Path) -> None:
    minitvm("compile", "model.onnx", "--precision", "auto", "-o", folder / "model.so")
    assert "already compiled" in refusal("bench", "model.so", "--precision", "fp16")
    assert "choose from fp32" in refusal("inspect", "model.onnx", "--precision", "fp8")
    assert "--precision measured" in refusal("inspect", "model.onnx", "-i", "in.npz")
    assert "--precision measured" in refusal("inspect", "model.onnx", "--tolerance", "0.1")
    assert "--precision measured" in refusal(
        "compile", "model.onnx", "--html", "a.html", "-o", "a.so"
    )
