"""OpenCL on a device with no float64 and low limits, which small_opencl.c makes of PoCL's."""

import math
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx_models
import onnxruntime
import pytest
import text_models
from command import minitvm

import minitvm as mt

Feed = dict[str, np.ndarray]


@pytest.fixture(scope="session")
def small_opencl_folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("opencl")
    real = subprocess.check_output(["gcc", "-print-file-name=libOpenCL.so.1"], text=True).strip()
    source = Path(__file__).with_name("small_opencl.c")
    flags = ["-shared", "-fPIC", f'-DREAL_LIBRARY="{real}"']
    subprocess.run(["gcc", *flags, source, "-o", folder / "libOpenCL.so.1"], check=True)
    return folder


@pytest.fixture(autouse=True)
def small_device(folder: Path, small_opencl_folder: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("LD_LIBRARY_PATH", str(small_opencl_folder))


def run(model: mt.Graph | onnx.ModelProto, feed: Feed) -> list[np.ndarray]:
    """This needs a process of its own, as a driver is loaded only once."""
    executable = mt.compile(model, target="opencl")
    executable.save("model.so")
    np.savez("feed.npz", **feed)
    assert "opened" in minitvm("run", "model.so", "-i", "feed.npz", "-o", "out.npz").stderr
    return [np.load("out.npz")[output.name] for output in executable.outputs]


def assert_as_in_onnx_runtime(model: onnx.ModelProto, feed: Feed) -> None:
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    for a, e in zip(run(model, feed), expected, strict=True):
        np.testing.assert_allclose(a, e, rtol=1e-5, atol=1e-5, strict=True)


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(np.float32)


def test_a_float32_model_that_finds_positions_in_float64() -> None:
    b = onnx_models.ModelBuilder()
    x, scales = b.input("x", [1, 1, "h", "w"]), b.constant([1, 1, 1.5, 0.75])
    model = b.model(*(b.node("Resize", x, "", scales, mode=mode) for mode in ("nearest", "linear")))
    assert "f64" in mt.inspect(model, "llvm", target="opencl")
    assert_as_in_onnx_runtime(model, {"x": normal(1, 1, 6, 12)})
    assert "double" not in mt.inspect(onnx_models.product(), "llvm", target="opencl")


def float64_pairs() -> Feed:
    """Edge values, any bits at all, and numbers of like sizes."""
    random = np.random.default_rng(0)

    def more() -> list[np.ndarray]:
        bits = random.integers(0, 2**64, 3000, np.uint64).view(np.float64)
        return [np.where(np.isnan(bits), 0, bits), *(random.normal(0, s, 2000) for s in (1, 30))]

    pairs = text_models.edge_pairs("float64")
    return {name: np.concatenate([edges, *more()]) for name, edges in pairs.items()}


def test_software_float64_is_exact() -> None:
    operations = text_models.exact_operations("float64")
    graph, feed = text_models.elementwise("float64", operations), float64_pairs()
    for name, a, e in zip(operations, run(graph, feed), mt.compile(graph).run(feed), strict=True):
        np.testing.assert_array_equal(a, e, name, strict=True)
        if name.split()[0] not in ("min", "max"):
            np.testing.assert_array_equal(np.signbit(a[e == 0]), np.signbit(e[e == 0]), name)


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "uint64"])
def test_software_float64_converts_exactly(dtype: str) -> None:
    is_float64 = dtype == "float64"
    graph = text_models.every_cast(dtype, ["float16", "float64"])
    if is_float64:
        graph = text_models.every_cast(dtype, [t for t in text_models.TYPES if t != "bfloat16"])
    feed = {"x": float64_pairs()["a"] if is_float64 else text_models.edge_values(dtype)}
    for a, e in zip(run(graph, feed), mt.compile(graph).run(feed), strict=True):
        np.testing.assert_array_equal(a, e, strict=True)


def test_the_functions_of_software_float64() -> None:
    unary = {name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh")}
    unary |= {"erf": np.vectorize(math.erf), "sin": np.sin, "cos": np.cos}
    operations = [*(f"{name} %a" for name in unary), "atan2 %a, %b", "pow %a, %b"]
    feed = float64_pairs()
    *results, angles, powers = run(text_models.elementwise("float64", operations), feed)
    a, b = feed["a"], feed["b"]
    with np.errstate(all="ignore"):
        for (name, function), actual in zip(unary.items(), results, strict=True):
            is_wave = name in ("sin", "cos")
            held = ~(np.isfinite(a) & (abs(a) > 1e15) & is_wave)
            least = 1e-15 if is_wave else 1e-323
            np.testing.assert_allclose(actual[held], function(a)[held], 1e-14, least, err_msg=name)
        np.testing.assert_allclose(angles, np.arctan2(a, b), 1e-14, 1e-323)
        np.testing.assert_allclose(powers, a**b, 1e-12, 1e-307)


def test_a_kernel_with_more_inputs_than_a_driver_passes() -> None:
    b = onnx_models.ModelBuilder()
    feed = {f"x{i}": normal(2, 1 + i % 3) + i for i in range(70)}
    inputs = [b.input(name, ["rows", x.shape[1]]) for name, x in feed.items()]
    model = b.model(b.node("Concat", *inputs, axis=1))
    assert "bundle" in mt.inspect(model, "llvm", target="opencl")
    assert_as_in_onnx_runtime(model, feed)


def test_weights_and_a_workspace_beyond_one_allocation() -> None:
    """Each tensor has 160 KB, so no two fit together, and several are live at once."""
    b = onnx_models.ModelBuilder()
    layers = [b.input("x", ["rows", 200])]
    for _ in range(4):
        layers.append(b.node("MatMul", layers[-1], b.weight(200, 200, scale=0.05)))
    model = b.model(b.node("Sum", *layers))
    for rows in (200, 90):
        assert_as_in_onnx_runtime(model, {"x": normal(rows, 200)})
    np.save("x.npy", normal(400, 200))
    message = minitvm("run", "model.so", "-i", "x.npy", status=2).stderr
    assert "cannot allocate 320000 bytes: the device allows 300000 in one allocation" in message


def test_ranks_take_the_devices_in_turn(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("POCL_DEVICES", "basic pthread")
    mt.compile("model.onnx", target="opencl").save("model.so")
    np.savez("feed.npz", left=normal(1, 3), right=normal(1, 3))

    def device_of(rank: int) -> str:
        monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_RANK", str(rank))
        return minitvm("run", "model.so", "-i", "feed.npz").stderr

    assert device_of(0) == device_of(2) != device_of(1)
