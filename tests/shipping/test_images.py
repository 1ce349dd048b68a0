"""Libraries that take a picture's bytes, against stb's resizing, which `minitvm run` uses."""

import numpy as np
import onnx
import onnx_models
import pytest
from command import minitvm, minitvm_json, refusal
from PIL import Image

import minitvm as mt

pytestmark = pytest.mark.usefixtures("folder")

MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.25, 0.3]
FLAGS = ["--image-mean", "0.4,0.5,0.6", "--image-std", "0.2,0.25,0.3"]


def picture(height, width):
    pixels = np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)
    Image.fromarray(pixels).save("picture.png")
    return pixels


def identity(shape, dtype=np.float32):
    onnx.save(onnx_models.identity(dtype, shape), "model.onnx")


@pytest.mark.parametrize("shape", [["batch", 3, 12, 20], [1, 12, 20, 3]])
def test_any_size_gives_what_the_command_gives_for_the_file(shape):
    identity(shape)
    minitvm("compile", "model.onnx", "-o", "model.so", *FLAGS)
    library = mt.load_library("model.so")
    assert library.inputs[0].dtype == np.uint8
    assert list(library.inputs[0].shape) == [shape[0], "x_height", "x_width", 3]
    for size in (12, 20), (5, 7), (97, 131), (12, 55), (7, 300), (1, 1):
        (actual,) = library(picture(*size)[None])
        minitvm("run", "model.onnx", "-i", "picture.png", "-o", "expected.npy", *FLAGS)
        # Both round to bytes, and a few pixels lie so near a half that they go different ways.
        levels = np.abs(actual - np.load("expected.npy")) * 255 * min(STD)
        assert levels.max() < 1.01
        assert np.mean(levels > 1e-3) < 0.02
    minitvm("run", "model.so", "-i", "picture.png", "-o", "actual.npy")
    np.testing.assert_array_equal(np.load("actual.npy"), actual)
    with pytest.raises(mt.Error, match="the picture is empty"):
        library(np.zeros((1, 0, 4, 3), np.uint8))


def test_a_model_of_any_size_is_only_normalized():
    identity(["batch", 3, "rows", "columns"])
    pixels = np.stack([picture(9, 5), picture(9, 5)[::-1]])
    (actual,) = mt.compile(mt.with_image_input("model.onnx", mean=MEAN, std=STD))(pixels)
    np.testing.assert_allclose(
        actual, ((pixels / 255 - MEAN) / STD).transpose(0, 3, 1, 2), atol=1e-6
    )


def test_a_fixed_shape_is_that_of_the_model():
    identity(["batch", 3, "rows", "columns"])
    name = mt.load("model.onnx").inputs[0].name
    minitvm("compile", "model.onnx", "-o", "model.so", "--shape", f"{name}=1x3x4x6", *FLAGS)
    assert mt.load_library("model.so")(picture(9, 5)[None])[0].shape == (1, 3, 4, 6)


def test_the_input_is_named_if_several_could_take_pictures():
    assert "no input of the model takes images" in refusal(
        "compile", "model.onnx", "-o", "m.so", *FLAGS
    )
    text = "(float[1, 3, 4, 4] a, float[1, 1, 4, 4] b) => (y) { y = Mul(a, b) }"
    onnx.save(onnx_models.parsed(text), "model.onnx")
    assert "'a', 'b' could each take images" in refusal(
        "compile", "model.onnx", "-o", "m.so", *FLAGS
    )
    found = minitvm_json("compile", "model.onnx", "-o", "m.so", "--image-input", "a", *FLAGS)
    assert [each["dtype"] for each in found["inputs"]] == ["uint8", "float32"]


def test_flags_that_read_a_sample_picture_build_nothing_in():
    identity([1, 3, 12, 20])
    picture(12, 20)
    measured = ["--precision", "measured", "-i", "picture.png"]
    found = minitvm_json("compile", "model.onnx", "-o", "m.so", *measured, *FLAGS)
    assert found["inputs"][0]["dtype"] == "float32"
