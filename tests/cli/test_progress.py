"""Long work shows its progress on a terminal, and Ctrl-C leaves nothing behind."""

import contextlib
import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import PACKAGE, PROGRAM
from training_models import images, regularised

# Its one node is a loop that the reference evaluator would take hours over.
SLOW = """minitvm 1 function main(%x: float32[]) {
  %y = scan %x {carries=1, length=100000000} (%v: float32[]) {
    %w = neg %v
    yield %w
  }
  return %y
}"""
WIPE = b"\r\x1b[K"


@pytest.fixture(autouse=True)
def files(folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("MINITVM_CACHE", str(folder / "cache"))
    monkeypatch.setenv("PYTHONPATH", str(PACKAGE.parent))
    onnx.save(regularised(), "model.onnx")
    np.savez("data.npz", **images(50))
    Path("slow.txt").write_text(SLOW)


def interrupted(command: list[str | Path], activity: str) -> bytes:
    """What a terminal shows of a command that gets Ctrl-C once its bar has shown `activity`."""
    before = set(Path().iterdir())
    screen, terminal = pty.openpty()
    shown = b""
    with subprocess.Popen(command, stderr=terminal, start_new_session=True) as process:
        os.close(terminal)
        is_sent = False
        with contextlib.suppress(OSError):  # how a terminal says that its other end has closed
            while more := os.read(screen, 4096):
                shown += more
                if not is_sent and activity.encode() in shown:
                    os.killpg(process.pid, signal.SIGINT)
                    is_sent = True
    os.close(screen)
    assert is_sent, shown
    assert process.returncode == -signal.SIGINT, shown
    assert re.search(rb"\[[=# ]+\] ", shown)
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)
    assert list(Path().rglob(".minitvm-*")) == []
    assert set(Path().iterdir()) - before <= {Path("cache")}
    return shown


@pytest.mark.parametrize(
    ("line", "activity"),
    [
        ("compile long.txt -o long.so", "scheduling kernels"),
        ("bench model.onnx --seconds 600", "warming up"),
        ("verify slow.txt", "reference evaluator"),
        ("train model.onnx --data data.npz --epochs 999999 -o out.onnx", "optimizing"),
        ("quantize model.onnx --data data.npz --mode qat --epochs 999999 -o out.onnx", "calibrat"),
    ],
)
def test_a_command(line: str, activity: str) -> None:
    products = "".join(
        f"%p{i} = pad %x, %zero {{low=[0, 0], high=[{i}, {i}], dilations=[1, 1]}}\n"
        f"%y{i} = contract %p{i}, %p{i} {{batch=0, depth=1, accumulator=float32}}\n"
        for i in range(200)
    )
    results = ", ".join(f"%y{i}" for i in range(200))
    Path("long.txt").write_text(
        "minitvm 1 function main(%x: float32[99, 99], %zero: float32[]) {"
        f"\n{products} return {results} }}"
    )
    assert interrupted([PROGRAM, *line.split()], activity).endswith(WIPE)


@pytest.mark.parametrize(
    ("call", "activity"),
    [
        ("bench('model.onnx', seconds=600)", "warming up"),
        ("verify('slow.txt')", "reference evaluator"),
        ("tune('model.onnx', 3600, 'random')", "trials"),
        ("train('model.onnx', 'data.npz', epochs=999999)", "batch "),
        ("quantize('model.onnx', 'data.npz', 'qat', epochs=999999)", "training"),
    ],
)
def test_python(call: str, activity: str) -> None:
    script = f"import minitvm as mt; mt.{call}"
    shown = interrupted([sys.executable, "-c", script], activity)
    assert WIPE + b"Traceback" in shown
    assert b"KeyboardInterrupt" in shown
