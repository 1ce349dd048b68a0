"""Tensor files as NumPy and ONNX write them, and how -i assigns them to inputs."""

import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx_models
import pytest
from command import minitvm, minitvm_json, refusal
from onnx import numpy_helper
from onnx_models import assert_identical
from PIL import ExifTags, Image, ImageOps

BLOCK = np.arange(24, dtype=np.float32).reshape(2, 3, 4)

pytestmark = pytest.mark.usefixtures("folder")


def through_model(file: str, dtype: type = np.float32, rank: int = 3) -> np.ndarray:
    onnx.save(onnx_models.identity(dtype, [f"n{axis}" for axis in range(rank)]), "copy.onnx")
    minitvm("run", "copy.onnx", "-i", file, "-o", "out.npz")
    with np.load("out.npz") as saved:
        return saved["y"]


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("byte_order", ["<", ">"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_npy(version: tuple[int, int], byte_order: str, order: str) -> None:
    with Path("x.npy").open("wb") as file:
        np.lib.format.write_array(file, BLOCK.astype(f"{byte_order}f4", order=order), version)
    assert_identical([through_model("x.npy")], [BLOCK])


def test_compressed_npz() -> None:
    large = np.tile(BLOCK, (100, 10, 10))
    np.savez_compressed("x.npz", x=large)
    assert_identical([through_model("x.npz")], [large])


@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.int64, np.float16, ml_dtypes.bfloat16])
def test_types(dtype: type) -> None:
    np.save("x.npy", BLOCK.astype(dtype))
    assert_identical([through_model("x.npy", dtype)], [np.load("x.npy")])


@pytest.mark.parametrize("x", [np.array(3, np.float32), np.zeros((2, 0), np.float32)])
def test_scalars_and_empty_arrays(x: np.ndarray) -> None:
    np.save("x.npy", x)
    assert_identical([through_model("x.npy", rank=x.ndim)], [x])


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        (np.array([0.1, np.inf]), np.float32),
        (np.array([-3, 2**24], np.int32), np.float32),
        (np.array([-3, 2**31 - 1], np.int32), np.int64),
        (np.array([-3.0, 2.0**60]), np.int64),
    ],
)
def test_default_types_are_converted(given: np.ndarray, dtype: type) -> None:
    np.save("x.npy", given)
    assert_identical([through_model("x.npy", dtype, rank=1)], [given.astype(dtype)])


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        (np.array([1e300]), np.float32),
        (np.array([2**24 + 1], np.int32), np.float32),
        (np.array([0.5]), np.int64),
        (np.array([np.nan]), np.int64),
        (np.array([2.0**63]), np.int64),
        (np.array([1], np.uint8), np.float32),
        (np.array([1], np.float32), np.int64),
    ],
)
def test_other_types_and_changed_values_are_refused(given: np.ndarray, dtype: type) -> None:
    onnx.save(onnx_models.identity(dtype, [1]), "copy.onnx")
    np.save("x.npy", given)
    message = refusal("run", "copy.onnx", "-i", "x.npy")
    assert all(word in message for word in ("'x'", given.dtype.name, np.dtype(dtype).name))


@pytest.mark.parametrize(
    "inputs",
    [
        ["five.npy", "two.npy"],
        ["right=two.npy", "left=five.npy"],
        ["two.npy", "left=five.npy"],
        ["unnamed.npz"],
        ["left=named.npz", "right=one_array.npz"],
        ["right.pb", "nameless.pb"],
        ["seed=5.npy", "two.npy"],
        ["left=seed=5.npy", "two.npy"],
    ],
    ids=" ".join,
)
def test_files_find_their_inputs(inputs: list[str]) -> None:
    five, two = np.full((1, 3), 5, np.float32), np.full((1, 3), 2, np.float32)
    np.save("five.npy", five)
    np.save("seed=5.npy", five)
    np.save("two.npy", two)
    np.savez("unnamed.npz", five, two)
    np.savez("named.npz", right=two, left=five)
    np.savez("one_array.npz", anything=two)
    onnx.save_tensor(numpy_helper.from_array(two, "right"), "right.pb")
    onnx.save_tensor(numpy_helper.from_array(five), "nameless.pb")
    result = minitvm_json("run", "model.onnx", *(f"--input={each}" for each in inputs))
    assert result["outputs"][1]["values"] == [3, 3, 3]


def test_any_names() -> None:
    b = onnx_models.ModelBuilder()
    output = b.node("Neg", b.input("a=b/c:0", [2, 3, 4]), output="größe/out:0")
    onnx.save(b.model(output, output), "odd.onnx")
    np.save("x.npy", BLOCK)
    minitvm("run", "odd.onnx", "--shape", "a=b/c:0=2x3x4", "-i", "a=b/c:0=x.npy", "-o", "out.npz")
    with np.load("out.npz") as saved:
        assert saved.files == [output]
        assert_identical([saved[output]], [-BLOCK])


def test_a_sample_gets_the_batch_axis_that_it_lacks() -> None:
    np.save("x.npy", BLOCK)
    assert_identical([through_model("x.npy", rank=4)], [BLOCK[None]])


@pytest.mark.parametrize(
    ("name", "mode"), [("a.png", "RGB"), ("a.PNG", "RGBA"), ("a.png", "L"), ("a b.JPG", "RGB")]
)
def test_a_picture_is_resized_and_normalized(name: str, mode: str) -> None:
    rows, columns = np.mgrid[:48, :64]
    pixels = np.stack([4 * rows, 3 * columns, rows + columns], axis=-1).astype(np.uint8)
    Image.fromarray(pixels).convert(mode).save(name, quality=100)
    onnx.save(onnx_models.identity(np.float32, ["batch", 3, 24, 32]), "copy.onnx")
    flags = ["--image-mean", "0.1,0.2,0.3", "--image-std", "0.5"]
    minitvm("run", "copy.onnx", "-i", name, *flags, "-o", "out.npy")
    small = np.asarray(Image.open(name).convert("RGB").resize((32, 24)))
    expected = ((small / 255 - [0.1, 0.2, 0.3]) / 0.5).transpose(2, 0, 1)[None]
    # The two filters and the two JPEG decoders each differ by a level or so.
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=3 / 255 / 0.5)


def photograph(name: str, orientation: int) -> np.ndarray:
    """Saves a picture of 12 by 20 pixels, and gives it as Pillow turns it upright."""
    rows, columns = np.mgrid[:12, :20]
    pixels = np.stack([20 * rows, 12 * columns, 0 * rows], axis=-1).astype(np.uint8)
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pixels).save(name, exif=exif, quality=100, subsampling=0)
    return np.asarray(ImageOps.exif_transpose(Image.open(name)))


def pixels_read(name: str, height: int | str = "height", width: int | str = "width") -> np.ndarray:
    onnx.save(onnx_models.identity(np.uint8, [1, height, width, 3]), "copy.onnx")
    minitvm("run", "copy.onnx", "-i", name, "-o", "out.npy")
    return np.load("out.npy")[0].astype(int)


@pytest.mark.parametrize("orientation", range(10))  # 0 and 9 mean nothing
@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_picture_is_turned_upright(name: str, orientation: int) -> None:
    expected = photograph(name, orientation)
    np.testing.assert_allclose(pixels_read(name), expected, atol=3 if name == "a.jpg" else 0)


def test_a_turned_picture_is_resized() -> None:
    expected = Image.fromarray(photograph("a.png", 6)).resize((6, 10))
    np.testing.assert_allclose(pixels_read("a.png", 10, 6), expected, atol=5)


@pytest.mark.parametrize("marker", [b"\xe1", b"\xe2", b"\xee", b"\xfe"])
def test_the_orientation_is_found_after_other_segments(marker: bytes) -> None:
    expected = photograph("a.jpg", 8)
    contents = Path("a.jpg").read_bytes()
    Path("a.jpg").write_bytes(
        contents[:2] + b"\xff" + marker + b"\0\x10" + b"x" * 14 + contents[2:]
    )
    np.testing.assert_allclose(pixels_read("a.jpg"), expected, atol=3)


def test_damaged_exif_data_is_passed_over() -> None:
    Image.new("RGB", (20, 12)).save("a.jpg", exif=b"Exif\0\0MM\0*\xff\xff\xff\xf0")
    assert pixels_read("a.jpg").shape == (12, 20, 3)


def test_an_archive_that_declares_too_much_is_refused_before_it_is_read() -> None:
    with zipfile.ZipFile("x.npz", "w") as archive:
        archive.writestr("x.npy", b"")
        archive.getinfo("x.npy").file_size = 2**50
    assert "more than the limit of 32 GiB" in refusal("run", "model.onnx", "-i", "x.npz")
