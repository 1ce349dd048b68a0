"""Measures the back end of `torch.compile`, and writes its table in docs/performance.md.

Run it like race.py. Each contestant starts with empty caches, and it stops if their results
disagree.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

import models
import numpy as np
import report
from contestants import THREADS, Feed, Run
from gradients import interleave, ratio, started
from race import PAGE

BFLOAT16_TOLERANCE = 2e-2
# With these steps before it, the loss that is compared depends on the gradients.
EARLIER_STEPS = 3
MOLECULES, ATOMS, FEATURES, RADII, INTERACTIONS = 32, 21, 64, 32, 3

# A workload is given the function that compiles a module, and returns one step.
Compile = Callable[[Any], Any]
Step = Callable[[], Any]


def _training(loss_of: Step, optimizer: Any) -> Step:
    def step() -> Any:
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
        return loss

    return step


def minilm_step(compiled: Compile, bfloat16: bool = False) -> Step:
    import torch
    import transformers

    name = "sentence-transformers/all-MiniLM-L6-v2"
    module = transformers.BertModel.from_pretrained(name, add_pooling_layer=False).eval()
    ids, targets = torch.randint(1000, 30000, (8, models.TOKENS)), torch.randn(8, 384) / 4
    fast = compiled(module)

    def loss_of() -> Any:
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            tokens = fast(input_ids=ids, attention_mask=torch.ones_like(ids)).last_hidden_state
        return ((tokens.float().mean(1) - targets) ** 2).mean()

    return _training(loss_of, torch.optim.AdamW(module.parameters(), 2e-5, fused=True))


def resnet_step(compiled: Compile) -> Step:
    import torch

    module = models.module("resnet18").train().to(memory_format=torch.channels_last)
    images = torch.randn(16, *models.IMAGE_SHAPE[1:]).to(memory_format=torch.channels_last)
    labels, fast = torch.randint(1000, (16,)), compiled(module)
    return _training(
        lambda: torch.nn.functional.cross_entropy(fast(images), labels),
        torch.optim.SGD(module.parameters(), 1e-4, 0.9, fused=True),
    )


def resnet_inference(compiled: Compile) -> Step:
    import torch

    fast, image = compiled(models.module("resnet18").eval()), torch.randn(models.IMAGE_SHAPE)
    return torch.no_grad()(lambda: fast(image))


def _potential() -> Any:
    """Returns a network of continuous-filter convolutions, from positions to energies."""
    import torch
    from torch import nn

    def perceptron(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Linear(inputs, FEATURES), nn.SiLU(), nn.Linear(FEATURES, outputs))

    class Potential(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embedding = nn.Embedding(10, FEATURES)
            self.filters = nn.ModuleList(perceptron(RADII, FEATURES) for _ in range(INTERACTIONS))
            self.updates = nn.ModuleList(perceptron(FEATURES, FEATURES) for _ in self.filters)
            self.energy = perceptron(FEATURES, 1)

        def forward(self, elements: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
            offsets = positions[:, :, None] - positions[:, None]
            distances = (offsets.square().sum(-1, keepdim=True) + 1e-6).sqrt()
            basis = (-10 * (distances - torch.linspace(0, 5, RADII)) ** 2).exp()
            cutoff = 0.5 + 0.5 * (distances.clamp(max=5) * (torch.pi / 5)).cos()
            x = self.embedding(elements)
            for filter_, update in zip(self.filters, self.updates, strict=True):
                x = x + update((x[:, None] * filter_(basis) * cutoff).sum(2))
            return self.energy(x).sum((1, 2))

    return Potential()


def force_matching_step(compiled: Compile) -> Step:
    import torch

    module = _potential()
    elements, fast = torch.randint(10, (MOLECULES, ATOMS)), compiled(module)
    positions, forces = 1.5 * torch.randn(2, MOLECULES, ATOMS, 3)
    energies = torch.randn(MOLECULES)

    def loss_of() -> Any:
        varied = positions.clone().requires_grad_()
        predicted = fast(elements, varied)
        (slopes,) = torch.autograd.grad(predicted.sum(), varied, create_graph=True)
        return (slopes + forces).square().mean() + 0.01 * (predicted - energies).square().mean()

    return _training(loss_of, torch.optim.Adam(module.parameters(), 1e-4, fused=True))


WORKLOADS: dict[str, tuple[str, Callable[[Compile], Step]]] = {
    "minilm": ("MiniLM step, 8 by 128 tokens", minilm_step),
    "minilm-bf16": ("The same, autocast to bfloat16", partial(minilm_step, bfloat16=True)),
    "resnet18": ("ResNet-18 step, 16 images, channels-last", resnet_step),
    "forces": ("Force-matching step", force_matching_step),
    "inference": ("ResNet-18 inference, one image", resnet_inference),
}


def contestant(workload: str, backend: str, _label: Path, _feed: Feed) -> Run:
    """A run gives its result, and the seconds of the first step, which are mostly compiling."""
    import torch

    from minitvm import _torch

    torch.set_num_threads(THREADS)
    torch.manual_seed(0)
    compile_with = {
        "MiniTVM": partial(torch.compile, backend=_torch.backend),
        "Inductor": torch.compile,
        "Eager": lambda module: module,
    }
    step = WORKLOADS[workload][1](compile_with[backend])
    begin = time.perf_counter()
    step()
    first = np.float32(time.perf_counter() - begin)
    for _ in range(EARLIER_STEPS):
        step()
    return lambda: [step().detach().numpy(), first]


def measure(workload: str, rounds: int) -> list[str]:
    # Inductor refuses a double backward.
    backends = ["MiniTVM", "Eager"] + ([] if workload == "forces" else ["Inductor"])
    entries = [(partial(contestant, workload, backend), {}) for backend in backends]
    with tempfile.TemporaryDirectory() as folder:
        # Inductor keeps its precompiled headers under TMPDIR, wherever its cache is.
        os.environ.update(MINITVM_CACHE=folder, TORCHINDUCTOR_CACHE_DIR=folder, TMPDIR=folder)
        with started(Path(workload), *entries) as team:
            tolerance = BFLOAT16_TOLERANCE if "bf16" in workload else models.TOLERANCE
            for backend, worker in zip(backends, team, strict=True):
                models.check(backend, worker.outputs[:1], team[1].outputs[:1], tolerance)
            ours, *others = interleave(team, rounds)
    speedups = [f"{ratio(times, ours):.2f}x" for times in others]
    compiling = [f"{worker.outputs[1]:.1f} s" for worker in team[::2]]
    title, milliseconds = WORKLOADS[workload][0], f"{1e3 * median(ours):.1f}"
    return [title, milliseconds, *[*speedups, "refused"][:2], *compiling]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, help="print these, and write none")
    parser.add_argument("--rounds", type=int, default=7, metavar="N", help="default: %(default)s")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")

    rows = []
    for workload in arguments.only or WORKLOADS:
        print(f"Measuring {workload}", file=sys.stderr)
        rows.append(measure(workload, arguments.rounds))
    header = ["Workload", "ms", "Against eager", "Against Inductor", "First call", "Inductor's"]
    results = (
        f"{report.processor()}, {THREADS} threads, untuned. PyTorch {version('torch')}.\n"
        f"Medians of {arguments.rounds} interleaved rounds.\n\n{report.table(header, rows)}"
    )
    print(results)
    if not arguments.only:
        report.write(PAGE, results, "torch-compile")


if __name__ == "__main__":
    main()
