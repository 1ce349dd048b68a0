"""Checks and times saved GPU libraries beside PyTorch.

    gpu.py save FOLDER     where MiniTVM and the ONNX exporter are installed
    gpu.py race FOLDER     where the GPU is, with only this file, NumPy and PyTorch

The networks are defined here, with seeded weights, so that both steps make the same ones. Each step
goes on after a library has failed, and then exits with 1. A wrong output is a failure, and a missed
target is only shown.
"""

import argparse
import ctypes
import functools
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

# Rows, depth and columns.
PRODUCTS = [(1024, 1024, 1024), (4096, 4096, 4096), (128, 384, 1536), (197, 3072, 770)]
NETWORKS = ["resnet50", "minilm"]
SMALL_PRODUCTS = [(64, 64, 64), (9, 1024, 12)]
SMALL_NETWORKS = ["resnet_small", "minilm_small"]
TYPES = {"float32": 1, "int64": 7, "float16": 10}
ROUNDS = 15
# An idle GPU lowers its clock, and takes a while to raise it again.
WARM_UP_SECONDS = 0.5
MOST_KERNELS = 64


class Bottleneck(nn.Module):
    def __init__(self, before: int, width: int, stride: int) -> None:
        super().__init__()
        self.path = nn.Sequential(
            *(normed(before, width, 1), nn.ReLU(), normed(width, width, 3, stride), nn.ReLU()),
            normed(width, 4 * width, 1),
        )
        self.skip = nn.Identity() if before == 4 * width else normed(before, 4 * width, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.relu(self.path(x) + self.skip(x))


def normed(before: int, after: int, size: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(before, after, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after))


def resnet(stages: list[tuple[int, int]]) -> nn.Module:
    layers, before = [normed(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width, count in stages:
        for block in range(count):
            layers.append(Bottleneck(before, width, 2 if block == 0 and width > 64 else 1))
            before = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(before, 1000))


class MiniLM(nn.Module):
    def __init__(self, words: int, length: int, depth: int) -> None:
        super().__init__()
        self.words = nn.Embedding(words, 384)
        self.positions = nn.Parameter(torch.empty(length, 384))
        layers = (
            nn.TransformerEncoderLayer(384, 12, 1536, activation="gelu", batch_first=True)
            for _ in range(depth)
        )
        self.layers = nn.Sequential(nn.LayerNorm(384), *layers)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.layers(self.words(tokens) + self.positions)


def network(name: str) -> tuple[nn.Module, np.ndarray]:
    random = np.random.RandomState(0)  # whose numbers are the same in every version
    is_small = name.endswith("small")
    if name.startswith("resnet"):
        stages = [(64, 1)] if is_small else [(64, 3), (128, 4), (256, 6), (512, 3)]
        side = 32 if is_small else 224
        module, x = resnet(stages), random.standard_normal((1, 3, side, side)).astype(np.float32)
    else:
        words, length, depth = (100, 16, 1) if is_small else (30522, 128, 6)
        module, x = MiniLM(words, length, depth), random.randint(0, words, (1, length))
    for weight in module.parameters():
        if weight.ndim > 1:
            values = random.standard_normal(weight.shape) / np.sqrt(weight[0].numel())
        else:
            values = random.uniform(0.5, 1, weight.shape)
        weight.data = torch.from_numpy(values).float()
    return module.eval(), x


def start_apart(name: str, job: Callable[[], object]) -> multiprocessing.Process:
    """A kernel that faults ruins CUDA for its whole process, so each job gets one of its own.

    A fork spares it the import of PyTorch, and is safe as long as the parent never starts CUDA.
    """
    process = multiprocessing.get_context("fork").Process(target=job, name=name, daemon=True)
    process.start()
    return process


def succeeds(process: multiprocessing.Process, seconds: float | None = None) -> bool:
    process.join(seconds)
    if process.exitcode != 0:
        cause = f"took over {seconds:g} s" if process.is_alive() else f"status {process.exitcode}"
        print(f"| {process.name} | FAILED: {cause} |", flush=True)
        process.kill()
        process.join()
    return process.exitcode == 0


def save_library(path: Path, target: str) -> None:
    import minitvm as mt

    if path.stem.startswith("float"):
        dtype, m, k, n = path.stem.split("_")
        model = f"""minitvm 1 function main(%a: {dtype}[{m}, {k}], %b: {dtype}[{k}, {n}]) {{
            %sums = contract %a, %b {{batch=0, depth=1, accumulator=float32}}
            %c = cast %sums {{to={dtype}}}
            return %c }}""".encode()
    else:
        module, x = network(path.stem)
        model = torch.onnx.export(module, (torch.from_numpy(x),), verbose=False).model_proto
    mt.compile(model, target=target).save(path)
    print(f"Saved {path.name}", flush=True)


def save(folder: Path, target: str, is_small: bool) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    sizes, networks = (SMALL_PRODUCTS, SMALL_NETWORKS) if is_small else (PRODUCTS, NETWORKS)
    products = [f"float{bits}_{m}_{k}_{n}" for bits in (32, 16) for m, k, n in sizes]
    processes = [
        start_apart(name, functools.partial(save_library, folder / f"{name}.so", target))
        for name in products + networks
    ]
    results = [succeeds(process) for process in processes]
    return all(results)


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("type", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * 16),
    )


class Table(ctypes.Structure):
    """A library's `minitvm_library`."""

    pointer = ctypes.c_void_p
    _fields_ = (
        ("version", ctypes.c_int64),
        ("program", pointer),
        ("create", ctypes.CFUNCTYPE(pointer, ctypes.c_int, pointer, ctypes.c_size_t)),
        ("destroy", ctypes.CFUNCTYPE(None, pointer)),
        ("run", ctypes.CFUNCTYPE(ctypes.c_int, pointer, pointer, pointer)),
        ("error", ctypes.CFUNCTYPE(ctypes.c_char_p, pointer)),
        ("profile", ctypes.CFUNCTYPE(None, pointer, pointer)),
    )


class Library:
    def __init__(self, path: Path, inputs: list[np.ndarray], like: np.ndarray) -> None:
        self.path, self.output = path, np.empty_like(like)
        self._table = Table.in_dll(ctypes.CDLL(str(path.resolve())), "minitvm_library")
        self._context = self._table.create(0, None, 0)
        self._inputs = (Tensor * len(inputs))(*map(self._view, inputs))
        self._outputs = (Tensor * 1)(self._view(self.output))

    @staticmethod
    def _view(array: np.ndarray) -> Tensor:
        return Tensor(array.ctypes.data, TYPES[array.dtype.name], array.ndim, array.shape)

    def run(self) -> None:
        if self._table.run(self._context, self._inputs, self._outputs) != 0:
            raise SystemExit(f"{self.path}: {self._table.error(self._context).decode()}")

    def kernel_seconds(self) -> float:
        """The device's events time each kernel. A product has several if its sums are split."""
        calls_nanoseconds_flops = np.zeros((MOST_KERNELS, 3), np.int64)
        self._table.profile(self._context, calls_nanoseconds_flops.ctypes.data)
        self.run()
        self._table.profile(self._context, None)
        return 1e-9 * calls_nanoseconds_flops[:, 1].sum()


def clocked(run: Callable[[], object]) -> float:
    begin = time.perf_counter()
    run()
    return time.perf_counter() - begin


def by_events(run: Callable[[], object]) -> float:
    begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    # While the GPU is kept busy, Python queues the work, so its own time is not counted.
    torch.cuda._sleep(1_000_000)
    begin.record()
    run()
    end.record()
    end.synchronize()
    return 1e-3 * begin.elapsed_time(end)


def compare(
    library: Library,
    expected: np.ndarray,
    timers: tuple[Callable[[], float], Callable[[], float]],
    target: float | None,
    rounds: int,
) -> bool:
    for timer in timers:
        timer()  # which loads the kernels, or chooses among them
    warm = time.perf_counter() + WARM_UP_SECONDS
    while time.perf_counter() < warm:
        for timer in timers:
            timer()
    times = [[timer() for timer in timers] for _ in range(rounds)]
    ours, theirs = (statistics.median(column) for column in zip(*times, strict=True))
    # An element near zero is the sum of terms that cancel, so the usual size is added to its own.
    size = np.abs(np.float64(expected))
    error = (np.abs(np.float64(library.output) - expected) / (size + size.mean())).max()
    is_right = bool(error < (2e-3 if expected.dtype == np.float16 else 1e-4))
    speed = theirs / ours
    verdict = "" if target is None else f"{target}x: {'met' if speed >= target else 'missed'}"
    print(
        f"| {library.path.stem} | {1e3 * ours:.3f} | {1e3 * theirs:.3f} | {speed:.2f}x "
        f"| {verdict} | {error:.1e}{'' if is_right else ', WRONG'} |",
        flush=True,
    )
    return is_right


def race_product(path: Path, device: str, rounds: int) -> bool:
    dtype, *sizes = path.stem.split("_")
    m, k, n = map(int, sizes)
    random = np.random.RandomState(0)
    arrays = [random.standard_normal(shape).astype(dtype) for shape in [(m, k), (k, n)]]
    a, b = (torch.from_numpy(array).to(device) for array in arrays)
    expected = (a @ b).cpu().numpy()
    library = Library(path, arrays, expected)
    timer = by_events if device == "cuda" else clocked
    timers = library.kernel_seconds, lambda: timer(lambda: a @ b)
    return compare(library, expected, timers, 0.7 if dtype == "float32" else None, rounds)


def race_network(path: Path, device: str, rounds: int) -> bool:
    """From the host's memory to the host's memory, on both sides."""
    module, x = network(path.stem)
    module.to(device)

    def eager() -> np.ndarray:
        return module(torch.from_numpy(x).to(device)).cpu().numpy()

    expected = eager()
    library = Library(path, [x], expected)
    return compare(
        library, expected, (lambda: clocked(library.run), lambda: clocked(eager)), 1, rounds
    )


def race_library(path: Path, device: str, rounds: int) -> None:
    # By default PyTorch may round float32 factors to TF32, and add float16 in float16.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cudnn.benchmark = True
    race_it = race_product if path.stem.startswith("float") else race_network
    with torch.inference_mode():
        sys.exit(0 if race_it(path, device, rounds) else 1)


def print_heading(device: str, rounds: int) -> None:
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no CUDA device")
    name = torch.cuda.get_device_name() if device == "cuda" else device
    print(f"{name}; PyTorch {torch.__version__}. Medians of {rounds} interleaved rounds.\n")
    print("| Library | MiniTVM, ms | PyTorch, ms | Speed | Target | Error |")
    print("|---" * 6 + "|", flush=True)


def race(folder: Path, device: str, rounds: int, seconds: float) -> bool:
    libraries = sorted(folder.glob("*.so"))
    if not libraries:
        raise SystemExit(f"{folder} holds no libraries: run `gpu.py save` first")
    if not succeeds(start_apart("PyTorch", functools.partial(print_heading, device, rounds))):
        return False
    jobs = {path.stem: functools.partial(race_library, path, device, rounds) for path in libraries}
    results = [succeeds(start_apart(name, job), seconds) for name, job in jobs.items()]
    return all(results)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("step", choices=["save", "race"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", default="cuda", help="MiniTVM's, to save for")
    parser.add_argument("--device", default="cuda", help="PyTorch's, to race on")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    parser.add_argument("--small", action="store_true", help="save small products and networks")
    parser.add_argument("--seconds", type=float, default=60, help="the limit of a library's race")
    given = parser.parse_args()
    if given.step == "save":
        is_well = save(given.folder, given.target, given.small)
    else:
        is_well = race(given.folder, given.device, given.rounds, given.seconds)
    sys.exit(0 if is_well else 1)
