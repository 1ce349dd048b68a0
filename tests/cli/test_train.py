"""`minitvm train`, its checkpoints, folders of images and the saved step."""

import re
import shlex
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest
from command import HOLD_AT_CHECKPOINT, PROGRAM, minitvm, minitvm_json, preloading, refusal
from training_models import assert_same_bits, images, perceptron, regularised, samples, weights_of

import minitvm as mt

TRAIN = "train", "model.onnx", "--data", "data.npz", "-o", "out.onnx"


@pytest.fixture(autouse=True)
def files(folder: Path) -> None:
    onnx.save(regularised(), folder / "model.onnx")
    np.savez(folder / "data.npz", **images(50))


def trained(path: str = "out.onnx") -> dict[str, np.ndarray]:
    return weights_of(onnx.load(path))


def test_the_command_trains_as_python_does() -> None:
    flags = "--optimizer sgd --lr 0.05 --momentum 0.9 --epochs 2 --batch-size 25 --freeze conv"
    result = minitvm_json(*TRAIN, *flags.split(), "--eval", "data.npz", "--html", "report.html")

    trainer = mt.Trainer("model.onnx", optimizer="sgd", lr=0.05, momentum=0.9, freeze="conv")
    history = trainer.fit("data.npz", epochs=2, batch_size=25, eval="data.npz")
    assert_same_bits(trained(), weights_of(regularised()) | trainer.weights())
    assert result["losses"] == history.losses
    assert result["epochs"][1]["accuracy"] == history.epochs[1].eval.accuracy
    report = Path("report.html").read_text()
    assert "<svg" in report
    assert f"{history.epochs[1].eval.accuracy:.2%}" in report


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_resuming_after_a_kill_ends_with_the_same_weights(precision: str) -> None:
    flags = *TRAIN, "--batch-size", "8", "--accumulate", "2", "--schedule", "cosine", "--resume"
    flags += "--epochs", "40", "--precision", precision
    whole = minitvm_json(*flags)
    expected, checkpoint = trained(), Path("out.onnx.checkpoint")
    checkpoint.unlink()
    Path("out.onnx").unlink()

    held = [*preloading(HOLD_AT_CHECKPOINT), PROGRAM]
    with subprocess.Popen([*held, *flags, "--quiet", "--checkpoint-every", "1"]) as process:
        while not Path("held").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert len(np.load(checkpoint)["history:losses"]) > 8
    assert minitvm_json(*flags, "--threads", "1") == whole
    assert_same_bits(trained(), expected)


def test_resuming_goes_on_to_more_epochs_and_refuses_anything_else() -> None:
    minitvm(*TRAIN, "--epochs", "3")
    expected = trained()
    minitvm(*TRAIN, "--epochs", "2")
    assert "resuming at batch 2 of 3" in minitvm(*TRAIN, "--epochs", "3", "--resume").stderr
    assert_same_bits(trained(), expected)

    resume = *TRAIN, "--resume", "--epochs", "3"
    assert "already past epoch 1" in refusal(*TRAIN, "--resume")
    assert "with lr = 0.001, and this one has 0.1" in refusal(*resume, "--lr", "0.1")
    assert "batch_size = 64" in refusal(*resume, "--batch-size", "8")
    assert "frozen" in refusal(*resume, "--freeze", "head")
    Path("model.onnx").write_bytes(Path("out.onnx").read_bytes())
    assert "different model" in refusal(*resume)
    onnx.save(regularised(), "model.onnx")
    np.savez("data.npz", **images(50) | {"labels": np.zeros(50, int)})
    assert "different data" in refusal(*resume)

    checkpoint = Path("out.onnx.checkpoint")
    arrays = dict(np.load(checkpoint)) | {"checkpoint:version": np.int64(3)}
    np.savez("newer.npz", **arrays)
    assert "has version 3" in refusal(*resume, "--checkpoint", "newer.npz")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    assert "damaged" in refusal(*resume)


def test_a_loss_that_turns_nan_leaves_the_last_good_checkpoint() -> None:
    onnx.save(perceptron(np.float32), "model.onnx")
    np.savez("data.npz", **samples(8, np.float32) | {"labels": np.ones((8, 3))})
    flags = "--loss mse --optimizer sgd --lr 1000 --epochs 100"
    message = minitvm(*TRAIN, *flags.split(), status=2).stderr
    ((batch,),) = re.findall(r"the loss is \w+ at batch (\d+): .* learning rate of 1000", message)
    checkpoint = np.load("out.onnx.checkpoint")
    assert len(checkpoint["history:losses"]) == int(batch) - 1
    assert np.isfinite(checkpoint["last.w"]).all()
    assert not Path("out.onnx").exists()


def test_refusals() -> None:
    assert "--data" in refusal("train", "model.onnx", "-o", "out.onnx")
    assert "--lr takes a number, not 'fast'" in refusal(*TRAIN, "--lr", "fast")
    assert "absent/report.html" in refusal(*TRAIN, "--html", "absent/report.html")
    assert "uses it already" in refusal(*TRAIN, "--checkpoint", "data.npz")
    np.savez("data.npz", **images(50) | {"labels": np.arange(50)})
    assert "label 3 of sample 3 is out of range" in refusal(*TRAIN)
    np.savez("data.npz", **images(50) | {"labels": np.zeros(5, int)})
    assert "'data.npz': the arrays disagree in length" in refusal(*TRAIN)


def write_picture(path: Path, pixels: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(f"P6 {pixels.shape[1]} {pixels.shape[0]} 255\n".encode() + pixels.tobytes())


def test_a_folder_of_images_is_the_same_as_its_arrays() -> None:
    pixels = np.random.default_rng(0).integers(0, 256, (6, 6, 6, 3), np.uint8)
    pixels[5] = 10, 20, 30
    for i, picture in enumerate([*pixels[:5], np.tile(pixels[5], (2, 3, 1))]):
        write_picture(Path("pictures", "abc"[i // 2], f"{i}.ppm"), picture)
    Path("pictures/a/notes.txt").touch()
    x = (pixels / 255 - [0.4, 0.5, 0.6]) / 0.25
    np.savez("data.npz", x=np.float32(x.transpose(0, 3, 1, 2)), labels=np.arange(6) // 2)

    folder = "train", "model.onnx", "--data", "pictures", "-o", "other.onnx"
    minitvm(*TRAIN)
    minitvm(*folder, "--image-mean", "0.4,0.5,0.6", "--image-std", "0.25")
    assert_same_bits(trained("other.onnx"), trained())

    write_picture(Path("more/d/0.ppm"), pixels[0])
    assert "none of the known classes" in refusal(*folder, "--eval", "more")
    Path("pictures/b/bad.png").write_text("no picture")
    assert "bad.png': it is not an image" in refusal(*folder)


def test_the_c_example_trains_as_a_trainer_does() -> None:
    example = onnx_models.ROOT / "examples/train_library.c"
    Path("examples").symlink_to(example.parent)
    (command,) = re.findall(r"minitvm (train .*?)\n +cc", example.read_text(), re.DOTALL)
    minitvm(*shlex.split(command.replace("\\\n", "")))
    strict = "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-I."
    subprocess.run(["cc", *strict, example, "step.so", "-Wl,-rpath,$ORIGIN"], check=True)
    printed = subprocess.run("./a.out", capture_output=True, text=True, check=True).stdout
    assert float(printed.split()[-1]) < 0.01

    trainer = mt.Trainer(onnx_models.DIGITS / "model.onnx", lr=1e-2)
    rows = np.repeat(np.eye(8, dtype=np.float32), 8).reshape(8, 1, 8, 8)
    for _ in range(100):
        trainer.step({"image": rows, "labels": np.arange(8)})
    weights = trainer.weights()
    order = [info.name for info in mt.load_library("step.so").inputs if info.name in weights]
    assert Path("weights.bin").read_bytes() == b"".join(weights[name].tobytes() for name in order)
