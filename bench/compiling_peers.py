"""The peers that compile or convert a model first. Each keeps what it builds, which is slow."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import models
import numpy as np
from contestants import THREADS, Feed, Run

FOLDER = models.FOLDER.with_name("peers")


def compile_seconds(model: Path, package: str) -> float:
    """Of the first build, which found no cache."""
    return float(_place(model, package).with_suffix(".seconds").read_text())


def _place(model: Path, package: str) -> Path:
    FOLDER.mkdir(parents=True, exist_ok=True)
    return FOLDER / f"{package}-{version(package)}-{models.name_of(model)}.built"


def _built(model: Path, package: str, build: Callable[[Path], object]) -> Path:
    place = _place(model, package)
    if not (note := place.with_suffix(".seconds")).exists():
        begin = time.perf_counter()
        build(place)
        note.write_text(str(time.perf_counter() - begin))
    return place


def _with_shapes(model: Path, feed: Feed) -> object:
    import onnx

    proto = onnx.load(model)
    for info in proto.graph.input:
        for dim, size in zip(info.type.tensor_type.shape.dim, feed[info.name].shape, strict=True):
            dim.dim_value = size
    return proto


def inductor(model: Path, feed: Feed, threads: int = THREADS) -> Run:
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(_place(model, "torch"))
    # As an option of torch.compile it comes too late: tracing has made the weights inputs by then.
    os.environ["TORCHINDUCTOR_FREEZING"] = "1"
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    module = torch.compile(models.module(models.name_of(model)), options={"cpp_wrapper": True})
    arguments = [torch.from_numpy(array) for array in feed.values()]
    _built(model, "torch", lambda _: module(*arguments))
    return lambda: [module(*arguments).numpy()]


def ncnn(model: Path, feed: Feed, threads: int = THREADS) -> Run:
    import ncnn

    def build(place: Path) -> None:
        import pnnx
        import torch

        place.mkdir(exist_ok=True)
        module = models.module(models.name_of(model))
        torch.jit.trace(module, tuple(map(torch.from_numpy, feed.values()))).save(
            place / "model.pt"
        )
        types = {"float32": "f32", "int64": "i64"}
        shapes = ",".join(f"{list(x.shape)}{types[x.dtype.name]}" for x in feed.values())
        command = [pnnx.EXEC_PATH, "model.pt", f"inputshape={shapes.replace(' ', '')}", "fp16=0"]
        subprocess.run(command, cwd=place, check=True, capture_output=True)

    place = _built(model, "pnnx", build)
    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_bf16_storage = False
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    files = place / "model.ncnn"
    if net.load_param(f"{files}.param") or net.load_model(f"{files}.bin"):
        raise SystemExit("it cannot load what pnnx made of the model")
    # ncnn has neither a batch axis nor 64-bit integers.
    batch = next(iter(feed.values())).shape.index(1)
    arrays = [x.squeeze(batch) for x in feed.values()]
    arrays = [x.astype(np.int32) if x.dtype == np.int64 else x for x in arrays]

    def run() -> list[np.ndarray]:
        with net.create_extractor() as extractor:
            for i, array in enumerate(arrays):
                extractor.input(f"in{i}", ncnn.Mat(array).clone())
            return [np.expand_dims(np.array(extractor.extract("out0")[1]), batch)]

    return run


def iree(model: Path, feed: Feed, threads: int = THREADS) -> Run:
    import iree.runtime

    def build(place: Path) -> None:
        import iree.compiler
        import onnx

        with tempfile.TemporaryDirectory() as folder:
            fixed, imported = Path(folder, "model.onnx"), Path(folder, "model.mlir")
            onnx.save(_with_shapes(model, feed), fixed)
            importer = [sys.executable, "-m", "iree.compiler.tools.import_onnx"]
            subprocess.run([*importer, fixed, "--opset-version", "20", "-o", imported], check=True)
            flags = [
                "--iree-llvmcpu-target-cpu=host",
                "--iree-opt-level=O3",
                "--iree-opt-data-tiling",
                "--iree-global-opt-use-im2col-for-convs",
                "--iree-llvmcpu-stack-allocation-limit=131072",
            ]
            iree.compiler.compile_file(
                str(imported),
                target_backends=["llvm-cpu"],
                extra_args=flags,
                output_file=str(place),
            )

    place = _built(model, "iree-base-compiler", build)
    iree.runtime.flags.parse_flags(f"--task_topology_group_count={threads}")
    module = iree.runtime.load_vm_flatbuffer_file(
        str(place), driver="local-task" if threads > 1 else "local-sync"
    )
    main = module[module.vm_module.function_names[0].removesuffix("$async")]
    return lambda: [np.asarray(main(*feed.values()))]
