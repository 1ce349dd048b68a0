"""Symbolic links may lead to weights that are stored with a model, and to no other file."""

from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest

import minitvm as mt

MODEL, WEIGHTS = "the model", "the weights"
MARKER = {"hub/blobs/.huggingface-shared-blobs": WEIGHTS}

# Each path holds the model or the weights, or else is a link. The first is the one that is loaded,
# and the model calls its weights data/w.
ALLOWED = {
    "within the folder": {"m/a.onnx": MODEL, "m/data/w": "m/real", "m/real": WEIGHTS},
    "a linked model": {
        "a.onnx": "m/a.onnx",
        "data": "m/data",
        "m/a.onnx": MODEL,
        "m/data/w": WEIGHTS,
    },
    "a snapshot": {
        "repo/snapshots/1/onnx/a.onnx": "repo/blobs/a",
        "repo/snapshots/1/onnx/data/w": "repo/blobs/b",
        "repo/blobs/a": MODEL,
        "repo/blobs/b": WEIGHTS,
    },
    "shared weights": {
        "hub/repo/snapshots/1/a.onnx": "hub/repo/blobs/a",
        "hub/repo/snapshots/1/data/w": "hub/repo/blobs/b",
        "hub/repo/blobs/a": MODEL,
        "hub/repo/blobs/b": "hub/blobs/bb/b",
        "hub/blobs/bb/b": WEIGHTS,
        **MARKER,
    },
    "a shared model": {
        "hub/repo/snapshots/1/a.onnx": "hub/repo/blobs/a",
        "hub/repo/snapshots/1/data/w": "hub/repo/blobs/b",
        "hub/repo/blobs/a": "hub/blobs/aa/a",
        "hub/repo/blobs/b": WEIGHTS,
        "hub/blobs/aa/a": MODEL,
        **MARKER,
    },
}
REFUSED = {
    "a file": {"m/a.onnx": MODEL, "m/data/w": "notes", "notes": WEIGHTS},
    "a folder": {"m/a.onnx": MODEL, "m/data": "private", "private/w": WEIGHTS},
    "a longer name": {"m/a.onnx": MODEL, "m/data/w": "m2/w", "m2/w": WEIGHTS},
    "through the blobs": {
        "repo/snapshots/1/a.onnx": "repo/blobs/a",
        "repo/snapshots/1/data/w": "repo/blobs/b",
        "repo/blobs/a": MODEL,
        "repo/blobs/b": "notes",
        "notes": WEIGHTS,
    },
    "below a linked model": {
        "m/a.onnx": "a.onnx",
        "m/data/w": "private/notes",
        "a.onnx": MODEL,
        "private/notes": WEIGHTS,
    },
    "a cache from outside": {
        "m/a.onnx": MODEL,
        "m/data/w": "hub/blobs/bb/b",
        "hub/blobs/bb/b": WEIGHTS,
        **MARKER,
    },
}


def lay_out(root: Path, layout: dict[str, str]) -> Path:
    b = onnx_models.ModelBuilder()
    model = b.model(b.node("Add", b.input("x", [2]), b.constant([3, 4])))
    (weight,) = model.graph.initializer
    elements = weight.raw_data
    onnx.external_data_helper.set_external_data(weight, "data/w")
    weight.ClearField("raw_data")
    contents = {MODEL: model.SerializeToString(), WEIGHTS: elements}
    for name, what in layout.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if what in contents:
            (root / name).write_bytes(contents[what])
        else:
            (root / name).symlink_to("../" * name.count("/") + what)
    return root / next(iter(layout))


@pytest.mark.parametrize("name", ALLOWED)
def test_weights_that_are_stored_with_the_model_are_read(tmp_path: Path, name: str) -> None:
    (tmp_path / "real").mkdir()
    (tmp_path / "linked").symlink_to("real")
    model = lay_out(tmp_path / "linked", ALLOWED[name])
    assert mt.compile(model)(np.float32([1, 1]))[0].tolist() == [4, 5]


@pytest.mark.parametrize("name", REFUSED)
def test_no_other_file_is_read(tmp_path: Path, name: str) -> None:
    with pytest.raises(mt.Error, match="'data/w', is outside the model's folder: a symbolic link"):
        mt.load(lay_out(tmp_path, REFUSED[name]))
