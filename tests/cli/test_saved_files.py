"""Weights and pictures as they lie on people's disks, and files of the wrong kind."""

import os
import zipfile
from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest
from command import minitvm, refusal
from onnx.external_data_helper import set_external_data
from PIL import Image
from training_models import assert_same_bits, regularised, weights_of

import minitvm as mt

pytestmark = pytest.mark.usefixtures("folder")

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
PAGE = b"<!DOCTYPE html>\n<title>Not found</title>"


def test_weights_are_found_through_the_links_of_a_hugging_face_cache() -> None:
    snapshot, blobs = Path("snapshots/main/onnx"), Path("blobs")
    snapshot.mkdir(parents=True)
    blobs.mkdir()
    onnx.save(onnx_models.cnn(), snapshot / "m.onnx", save_as_external_data=True, location="m.data")
    for digest, name in enumerate(["m.onnx", "m.data"]):
        (snapshot / name).rename(blobs / str(digest))
        (snapshot / name).symlink_to(f"../../../blobs/{digest}")
    assert mt.load(snapshot / "m.onnx").text() == mt.load(onnx_models.cnn()).text()


def save_lookup(rows: int, offset: int) -> None:
    """A table of rows of 1024 floats, in a sparse file. Only the last row is not zero."""
    b = onnx_models.ModelBuilder()
    model = b.model(b.node("Gather", b.constant([[0]]), b.input("row", [1], np.int64)))
    (table,) = model.graph.initializer
    table.dims[:] = rows, 1024
    set_external_data(table, "table.data", offset, rows * 4096)
    table.ClearField("raw_data")
    Path("table.onnx").write_bytes(model.SerializeToString())
    with Path("table.data").open("wb") as file:
        file.seek(offset + (rows - 1) * 4096)
        file.write(np.arange(1024, dtype=np.float32).tobytes())


@pytest.mark.parametrize("rows", [3, 600_000] if os.environ.get("MINITVM_TEST_ALL") else [3])
def test_weights_beyond_four_gigabytes_into_a_file(rows: int) -> None:
    save_lookup(rows, offset=2**32 + 1)
    np.save("row.npy", [rows - 1])
    minitvm("run", "table.onnx", "-i", "row.npy", "-o", "out.npy")
    np.testing.assert_array_equal(np.load("out.npy"), [np.arange(1024)])


@pytest.mark.parametrize(("contents", "words"), [(LFS_POINTER, "git lfs pull"), (PAGE, "HTML")])
def test_a_failed_download_is_named_wherever_it_is_given(contents: bytes, words: str) -> None:
    save_lookup(3, offset=0)
    onnx.save(regularised(), "net.onnx")
    Path("pictures/a").mkdir(parents=True)
    for name in ("table.data", "x.npy", "x.pb", "x.npz", "pictures/a/x.png"):
        Path(name).write_bytes(contents)
    assert words in refusal("inspect", "table.onnx")
    for name in ("x.npy", "x.pb"):
        assert words in refusal("run", "model.onnx", "-i", name)
    for name in ("x.npz", "pictures"):
        assert words in refusal("train", "net.onnx", "--data", name, "-o", "out.onnx")


def test_tensors_of_other_libraries_are_named() -> None:
    with zipfile.ZipFile("x.pt", "w") as archive:
        archive.writestr("x/data.pkl", b"\x80\2")
    Path("x.safetensors").write_bytes(b"\2\0\0\0\0\0\0\0{}")
    for name, words in [("x.pt", "torch.save"), ("x.safetensors", "a safetensors file")]:
        message = refusal("run", "model.onnx", "-i", name)
        assert words in message
        assert "numpy.savez" in message


# ---- Folders of pictures

TRAIN = "train", "net.onnx", "--data", "pictures", "-o", "out.onnx"
NAMES = {
    "Cat/0.PNG": "RGBA",
    "Cat/1 ü.png": "L",
    "dog/2.png": "LA",
    "dog/more/3.png": "P",
    "eel/4.JPG": "RGB",
    "eel/5.Jpeg": "L",
}


@pytest.fixture
def pictures(folder: Path) -> list[Path]:
    onnx.save(regularised(), "net.onnx")
    paths = [Path("pictures", name) for name in NAMES]
    random = np.random.default_rng(0)
    for path, mode in zip(paths, NAMES.values(), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = random.integers(0, 256, (6, 6, 4), np.uint8)
        if path.parent.name == "eel":  # any decoder and any filter agree on a flat grey
            pixels = np.full((20, 33, 4), pixels[0, 0, 0])
        Image.fromarray(pixels).convert(mode).save(path, quality=100, progressive=True)
    return paths


def test_an_untidy_folder_is_the_same_as_its_arrays(pictures: list[Path]) -> None:
    for stray in ("README.md", ".DS_Store", "Cat/Thumbs.db", "Cat/._0.PNG", "__MACOSX/Cat/._0.PNG"):
        Path("pictures", stray).parent.mkdir(parents=True, exist_ok=True)
        Path("pictures", stray).write_text("stray")
    pixels = np.stack([Image.open(path).convert("RGBA").convert("RGB") for path in pictures[:4]])
    flat = [np.full((6, 6, 3), Image.open(p).convert("L").getpixel((0, 0))) for p in pictures[4:]]
    x = (np.concatenate([pixels, flat]) / 255 - 0.5) / [0.2, 0.3, 0.4]
    np.savez("data.npz", x=np.float32(x.transpose(0, 3, 1, 2)), labels=np.arange(6) // 2)
    minitvm("train", "net.onnx", "--data", "data.npz", "-o", "clean.onnx")
    minitvm(*TRAIN, "--image-mean", "0.5", "--image-std", "0.2,0.3,0.4")
    assert_same_bits(*(weights_of(onnx.load(name)) for name in ("out.onnx", "clean.onnx")))


def test_nothing_changes_the_labels_or_drops_a_picture_unseen(pictures: list[Path]) -> None:
    assert "must not be 0" in refusal("run", "net.onnx", "-i", pictures[0], "--image-std", "0")
    Path("pictures/backup").mkdir()
    assert "backup': it holds no images" in refusal(*TRAIN)
    Image.open(pictures[0]).save("pictures/backup/0.tiff")
    assert "0.tiff': it is not an image in a format that is read" in refusal(*TRAIN)
