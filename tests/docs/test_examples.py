"""Runs the examples of differentiation as their readers would."""

import re
import runpy
import struct
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

import minitvm as mt

EXAMPLES = Path(__file__).parents[2] / "examples"

Run = Callable[..., str]


@pytest.fixture
def run(monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]) -> Run:
    def run_example(name: str, *arguments: object) -> str:
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run_example


def test_saliency(run: Run, tmp_path: Path) -> None:
    samples, model = np.load(EXAMPLES / "digits/samples.npz"), EXAMPLES / "digits/model.onnx"
    path = tmp_path / "map.png"
    assert f"Class {samples['labels'][0]}." in run("saliency.py", "-o", path)

    image = samples["image"][1] + np.random.default_rng(0).random((1, 8, 8), np.float32) / 4
    np.save(tmp_path / "image.npy", image)
    run("saliency.py", model, tmp_path / "image.npy", "-o", path)
    png = path.read_bytes()
    assert (png[1:4], struct.unpack(">II", png[16:24])) == (b"PNG", (448, 224))
    pixels = np.frombuffer(zlib.decompress(png[41:-16]), np.uint8).reshape(224, 449)

    # The other classes' share is small, so its differences are far more exact than the best's.
    nudges = np.float32(1e-3 * np.eye(64)).reshape(64, 1, 8, 8)
    (scores,) = mt.compile(model)(np.concatenate([image + nudges, image - nudges]))
    others = np.sort(scores)[:, :-1].sum(axis=1).reshape(2, 64)
    drawn = pixels[::28, 225::28].ravel()
    assert np.corrcoef(drawn, abs(others[0] - others[1]))[0, 1] > 0.99


def test_gaussian_process(run: Run) -> None:
    printed = run("gaussian_process.py")
    slopes = [float(slope) for slope in re.findall(r"gradient (\S+)", printed)]
    assert slopes[0] > 1
    assert slopes[-1] < 1e-8
    assert float(re.findall(r"noise (\S+)", printed)[0]) == pytest.approx(0.1, rel=0.15)
    mean, deviation, truth = np.float64(re.findall(r"= +(\S+) \+- (\S+), truly +(\S+)", printed)).T
    assert np.all(abs(mean - truth) < 3 * deviation)
    assert deviation[4] < 0.05 < deviation[0]


def test_newton(run: Run) -> None:
    slopes = [float(slope) for slope in re.findall(r"gradient (\S+)", run("newton.py"))]
    assert slopes[0] > 0.1
    assert slopes[-1] < 1e-12


def test_ode(run: Run) -> None:
    rows = np.float64(re.findall(r"(\d+) steps, gradient (\S+), exact (\S+)", run("ode.py")))
    assert rows[0, 0] < rows[1, 0] < rows[2, 0]
    np.testing.assert_allclose(rows[:, 1], rows[:, 2], atol=1e-6)


def test_tree_network(run: Run) -> None:
    printed = run("tree_network.py")
    assert printed.count("Compiling") == 1
    assert int(re.findall(r"(\d+)%", printed)[-1]) >= 90
