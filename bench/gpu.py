"""Checks and times saved GPU libraries beside PyTorch.

    gpu.py save FOLDER     where MiniTVM and the ONNX exporter are installed
    gpu.py race FOLDER     where the GPU is, with only this file, NumPy and PyTorch

The networks are defined here, with seeded weights, so that both steps make the same ones. `race`
exits with 1 if an output is wrong. A missed target is only shown.
"""

import argparse
import ctypes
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
TYPES = {"float32": 1, "int64": 7, "float16": 10}
ROUNDS = 15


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


def resnet50() -> nn.Module:
    layers, before = [normed(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width, count in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for block in range(count):
            layers.append(Bottleneck(before, width, 2 if block == 0 and width > 64 else 1))
            before = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(before, 1000))


class MiniLM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(30522, 384), nn.Parameter(torch.empty(128, 384))
        layers = (
            nn.TransformerEncoderLayer(384, 12, 1536, activation="gelu", batch_first=True)
            for _ in range(6)
        )
        self.layers = nn.Sequential(nn.LayerNorm(384), *layers)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.layers(self.words(tokens) + self.positions)


def network(name: str) -> tuple[nn.Module, np.ndarray]:
    random = np.random.RandomState(0)  # whose numbers are the same in every version
    module = resnet50() if name == "resnet50" else MiniLM()
    for weight in module.parameters():
        if weight.ndim > 1:
            values = random.standard_normal(weight.shape) / np.sqrt(weight[0].numel())
        else:
            values = random.uniform(0.5, 1, weight.shape)
        weight.data = torch.from_numpy(values).float()
    image, tokens = random.standard_normal((1, 3, 224, 224)), random.randint(0, 30522, (1, 128))
    return module.eval(), image.astype(np.float32) if name == "resnet50" else tokens


def save(folder: Path, target: str) -> None:
    import minitvm as mt

    folder.mkdir(parents=True, exist_ok=True)
    for dtype in ("float32", "float16"):
        for m, k, n in PRODUCTS:
            text = f"""minitvm 1 function main(%a: {dtype}[{m}, {k}], %b: {dtype}[{k}, {n}]) {{
                %sums = contract %a, %b {{batch=0, depth=1, accumulator=float32}}
                %c = cast %sums {{to={dtype}}}
                return %c }}"""
            mt.compile(text.encode(), target=target).save(folder / f"{dtype}_{m}_{k}_{n}.so")
    for name in ("resnet50", "minilm"):
        module, x = network(name)
        model = torch.onnx.export(module, (torch.from_numpy(x),), verbose=False).model_proto
        mt.compile(model, target=target).save(folder / f"{name}.so")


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
        """By the device's events, for a library of one kernel."""
        calls_nanoseconds_flops = np.zeros(3, np.int64)
        self._table.profile(self._context, calls_nanoseconds_flops.ctypes.data)
        self.run()
        self._table.profile(self._context, None)
        return 1e-9 * calls_nanoseconds_flops[1]


def clocked(run: Callable[[], object]) -> float:
    begin = time.perf_counter()
    run()
    return time.perf_counter() - begin


def by_events(run: Callable[[], object]) -> float:
    begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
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
    times = [[timer() for timer in timers] for _ in range(rounds + 1)][1:]
    ours, theirs = (statistics.median(column) for column in zip(*times, strict=True))
    error = np.abs(np.float64(library.output) - expected).max() / np.abs(expected).max()
    is_right = bool(error < (2e-3 if expected.dtype == np.float16 else 1e-4))
    speed = theirs / ours
    verdict = "" if target is None else f"{target}x: {'met' if speed >= target else 'missed'}"
    print(
        f"| {library.path.stem} | {1e3 * ours:.3f} | {1e3 * theirs:.3f} | {speed:.2f}x "
        f"| {verdict} | {error:.1e}{'' if is_right else ', WRONG'} |"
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


def race(folder: Path, device: str, rounds: int) -> int:
    libraries = sorted(folder.glob("*.so"))
    if not libraries:
        raise SystemExit(f"{folder} holds no libraries: run `gpu.py save` first")
    if device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no CUDA device")
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    name = torch.cuda.get_device_name() if device == "cuda" else device
    print(f"{name}; PyTorch {torch.__version__}. Medians of {rounds} interleaved rounds.\n")
    print(
        "| Library | MiniTVM, ms | PyTorch, ms | Speed | Target | Error |",
        "|---" * 6 + "|",
        sep="\n",
    )
    with torch.inference_mode():
        results = [
            (race_product if path.stem.startswith("float") else race_network)(path, device, rounds)
            for path in libraries
        ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("step", choices=["save", "race"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", default="cuda", help="MiniTVM's, to save for")
    parser.add_argument("--device", default="cuda", help="PyTorch's, to race on")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    given = parser.parse_args()
    if given.step == "save":
        save(given.folder, given.target)
    else:
        sys.exit(race(given.folder, given.device, given.rounds))
