"""Bad input gives one clear message and exit status 2, and leaves no file behind."""

import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest
from command import PROGRAM, minitvm, refusal
from onnx_models import DIGITS, write_test_data

X = np.ones((2, 3), np.float32)
COMMANDS = ["run -o out.npz", "compile -o out.so", "bench", "verify", "inspect", "grad -o g.onnx"]


@pytest.fixture(autouse=True)
def files(folder: Path) -> None:
    np.save("x.npy", X)
    np.save("wide.npy", np.ones((2, 4), np.float32))
    np.save("bytes.npy", X.astype(np.uint8))
    np.save("objects.npy", np.array([None]))
    np.savez("feed.npz", left=X, right=X)
    np.savez("misnamed.npz", left=X, rihgt=X)
    onnx.save_tensor(onnx.numpy_helper.from_array(X), "x.pb")
    onnx.save(onnx_models.with_unknown_ops(), "unknown.onnx")
    write_test_data(folder / "few/test_data_set_0", {"left": X, "right": X}, {"sum": X})
    for whole in (Path("x.npy"), Path("feed.npz"), Path("x.pb"), DIGITS / "model.onnx"):
        Path(f"cut{whole.suffix}").write_bytes(whole.read_bytes()[: whole.stat().st_size * 9 // 10])
    Path("x.csv").write_text("1,2,3\n")


def assert_refused(line: str, *words: str) -> None:
    message = refusal(*line.split())
    assert [word for word in words if word not in message] == [], message


@pytest.mark.parametrize("command", COMMANDS)
def test_a_model_that_cannot_be_used(command: str) -> None:
    assert_refused(f"{command} absent.onnx", "absent.onnx", "No such file")
    assert_refused(f"{command} few", "few", "folder")
    assert_refused(f"{command} cut.onnx", "cut.onnx", "cut off")
    assert_refused(f"{command} feed.npz", "feed.npz", "zip archive")
    assert_refused(f"{command} unknown.onnx", "unknown.onnx", "Frobnicate_0", "Transmogrify_2")


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ("", ["left"]),
        ("-i x.npy", ["right"]),
        ("-i x.npy -i rihgt=x.npy", ["rihgt", "right"]),
        ("-i misnamed.npz", ["rihgt", "right"]),
        ("-i right=misnamed.npz", ["misnamed.npz", "no array 'right'"]),
        ("-i x.npy -i x.npy -i x.npy", ["more tensors"]),
        ("-i feed.npz -i left=x.npy", ["left", "twice"]),
        ("-i x.npy -i bytes.npy", ["right", "uint8", "float32"]),
        ("-i x.npy -i wide.npy", ["right", "4", "3"]),
        ("-i absent.npy", ["absent.npy", "No such file"]),
        ("-i cut.npy", ["cut.npy", "cut off"]),
        ("-i cut.npz", ["cut.npz", "cut off"]),
        ("-i cut.pb", ["cut.pb", "cut off"]),
        ("-i objects.npy", ["objects.npy", "not supported"]),
        ("-i x.csv", ["x.csv", ".npy"]),
    ],
)
def test_wrong_inputs(inputs: str, words: list[str]) -> None:
    assert_refused(f"run model.onnx -o out.npz {inputs}", *words)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", ["a command is needed"]),
        ("rnu model.onnx", ["'rnu' is not a command", "run"]),
        ("run", ["MODEL", "minitvm run --help"]),
        ("run model.onnx --fast", ["--fast"]),
        ("run model.onnx x.npy", ["x.npy"]),
        ("run model.onnx --quiet --verbose", ["--quiet", "--verbose"]),
        ("compile model.onnx", ["--output"]),
        ("inspect model.onnx --stage ast", ["ast", "kernels"]),
        ("bench model.onnx --target z80", ["z80"]),
        ("bench model.onnx --threads -1", ["--threads", "-1"]),
        ("bench model.onnx --threads two", ["--threads", "two"]),
        ("bench model.onnx --seconds -1", ["-1 seconds"]),
        ("bench model.onnx --shape 2x3", ["--shape", "NAME="]),
        ("bench model.onnx --shape left=2x", ["--shape", "left=2x"]),
        ("bench model.onnx --shape left=2x4", ["left", "4"]),
        ("bench model.onnx --shape lift=2x3", ["lift", "left"]),
        ("bench model.onnx --dim bach=2", ["bach"]),
        ("bench model.onnx --dim batch=1 --dim batch=2", ["batch", "twice"]),
        ("bench model.onnx -i lift=x.npy", ["lift"]),
        ("verify model.onnx --expect absent", ["absent", "No such file"]),
        ("verify model.onnx --expect .", ["no test_data_set_"]),
        ("verify model.onnx --expect few", ["1 output files", "2 outputs"]),
        ("verify model.onnx --expect few -i x.npy", ["beside test data"]),
        ("run model.onnx -i feed.npz -o absent/out.npz", ["absent/out.npz"]),
        ("run model.onnx -i feed.npz -o out.txt", ["out.txt", ".npz"]),
        ("run model.onnx -i feed.npz -o out.npy", ["2 arrays", ".npz"]),
        ("compile model.onnx -o absent/out.so", ["absent/out."]),
        ("compile model.onnx -o out.h", ["out.h"]),
        ("compile model.onnx -o model.onnx", ["it is the model"]),
        ("grad model.onnx --wrt left", ["--output"]),
        ("grad model.onnx --wrt lift -o g.onnx", ["'lift'", "'left', 'right'"]),
        ("grad model.onnx --wrt left left -o g.onnx", ["'left'", "twice"]),
        ("grad model.onnx --of total -o g.onnx", ["'total'", "'sum', 'difference'"]),
        ("grad model.onnx --mode sideways -o g.onnx", ["sideways", "hvp"]),
        ("grad model.onnx --memory-limit 1GB -o g.onnx", ["--memory-limit", "1GB"]),
        ("grad model.onnx --memory-limit 100 -o g.onnx", ["fixed", "'batch'"]),
        ("grad model.onnx -o model.onnx", ["it is the model"]),
    ],
)
def test_wrong_usage(line: str, words: list[str]) -> None:
    assert_refused(line, *words)


def test_a_library_where_it_does_not_belong() -> None:
    minitvm("compile", "model.onnx", "-o", "model.so")
    Path("cut.so").write_bytes(Path("model.so").read_bytes()[:3000])
    assert_refused("verify model.so", "model.so", "compiled library")
    assert_refused("run model.so -i feed.npz --dim batch=2", "already compiled")
    assert_refused("bench model.so --target native", "already compiled")
    assert_refused("bench cut.so", "cut.so")


@pytest.mark.parametrize("line", ["run -i feed.npz -o out.npz", "compile -o out.so"])
def test_a_write_that_fails_halfway_keeps_the_old_file(folder: Path, line: str) -> None:
    def limit_file_size() -> None:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))

    def contents() -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}

    arguments = [*line.split(), "model.onnx"]
    minitvm(*arguments)
    before = contents()
    result = subprocess.run(
        [PROGRAM, *arguments], preexec_fn=limit_file_size, capture_output=True, check=False
    )
    assert result.returncode == 2
    assert b"cannot write 'out." in result.stderr
    assert contents() == before
