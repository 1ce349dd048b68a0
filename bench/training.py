"""Measures training, and writes its tables in docs/performance.md.

Run it like race.py, with Debian's dataset-fashion-mnist installed. It stops if the contestants'
losses disagree.
"""

import argparse
import os
import sys
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import mean, median

import models
import numpy as np
import onnx
import report
import training_contestants as timed
import workers
from contestants import THREADS, Contestant, Feed
from gradients import interleave, ratio, started
from race import PAGE

CNN_BATCH, RESNET_BATCH, MINILM_BATCH = 64, 16, 8
BFLOAT16_TOLERANCE = 2e-2
EPOCHS, SEEDS = 2, 3
PRECISIONS = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}

Team = dict[str, Contestant]


def step_table(title: str, model: Path, batch: Feed, teams: dict[str, Team], rounds: int) -> str:
    """There is a team for each precision, starting with float32. MiniTVM is the first of each."""
    entries = [(precision, name) for precision, team in teams.items() for name in team]
    with started(model, *((teams[each][name], batch) for each, name in entries)) as running:
        for (precision, name), worker in zip(entries, running, strict=True):
            tolerance = models.TOLERANCE if precision == "float32" else BFLOAT16_TOLERANCE
            what = f"the loss of {name} in {precision}"
            models.check(what, worker.outputs, running[0].outputs, tolerance)
        times = dict(zip(entries, interleave(running, rounds), strict=True))

    def speedup(precision: str, name: str) -> str:
        ours = times[precision, "MiniTVM"]
        if name != "MiniTVM":
            return f"{ratio(times[precision, name], ours):.2f}x"
        is_narrow = precision != "float32"
        return f"{ratio(times['float32', name], ours):.2f}x its float32" if is_narrow else ""

    rows = [
        [name, each, f"{1e3 * median(times[each, name]):.1f}", speedup(each, name)]
        for each, name in entries
    ]
    return report.table([title, "Precision", "ms", "MiniTVM's speed-up"], rows)


def measure_cnn(rounds: int) -> str:
    import fashion_mnist

    batch = {name: x[:CNN_BATCH] for name, x in fashion_mnist.read("t10k").items()}
    team = {
        "MiniTVM": timed.cnn_minitvm,
        "PyTorch eager": timed.cnn_eager,
        "PyTorch channels-last": timed.cnn_channels_last,
        "PyTorch Inductor": timed.cnn_inductor,
        "JAX": timed.cnn_jax,
    }
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(fashion_mnist.untrained(), model := Path(folder) / "fashion.onnx")
        title = f"Fashion-MNIST CNN, Adam, batch {CNN_BATCH}"
        return step_table(title, model, batch, {"float32": team}, rounds)


def resnet_batch() -> Feed:
    rng = np.random.default_rng(0)
    return {
        "image": rng.standard_normal((RESNET_BATCH, *models.IMAGE_SHAPE[1:]), np.float32),
        "labels": rng.integers(0, 1000, RESNET_BATCH, np.int64),
    }


def measure_resnet(rounds: int) -> str:
    team = {
        "MiniTVM": timed.resnet_minitvm,
        "PyTorch eager": timed.resnet_eager,
        "PyTorch channels-last": timed.resnet_channels_last,
        "PyTorch Inductor": timed.resnet_inductor,
    }
    with tempfile.TemporaryDirectory() as folder:
        workers.in_fresh_process(timed.export_resnet, model := Path(folder) / "resnet18.onnx")
        title = f"{models.title('resnet18')}, SGD with momentum, batch {RESNET_BATCH}"
        return step_table(title, model, resnet_batch(), {"float32": team}, rounds)


def minilm_batch() -> Feed:
    rng = np.random.default_rng(0)
    ids = rng.integers(1000, 30000, (MINILM_BATCH, models.TOKENS), np.int64)
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
        "labels": rng.standard_normal((MINILM_BATCH, 384), np.float32) / 4,
    }


def measure_minilm(rounds: int) -> str:
    workers.in_fresh_process(models.fetch, "minilm")
    team = {
        "MiniTVM": timed.minilm_minitvm,
        "PyTorch eager": timed.minilm_eager,
        "PyTorch Inductor": timed.minilm_inductor,
        "JAX": timed.minilm_jax,
    }
    narrow = {name: partial(who, bfloat16=True) for name, who in team.items() if name != "JAX"}
    title = f"{models.title('minilm')}, AdamW, batch {MINILM_BATCH}"
    teams = {"float32": team, "bfloat16": narrow}
    return step_table(title, models.path("minilm"), minilm_batch(), teams, rounds)


def train_cnn(precision: str, seed: int) -> float:
    """The test accuracy in per cent, as ONNX Runtime finds it."""
    import fashion_mnist
    import onnxruntime

    import minitvm as mt

    data, test = fashion_mnist.read("train"), fashion_mnist.read("t10k")
    options = {"lr": timed.CNN_LR, "precision": precision, "seed": seed, "threads": THREADS}
    trained = mt.train(fashion_mnist.untrained(seed), data, epochs=EPOCHS, quiet=True, **options)
    with tempfile.TemporaryDirectory() as folder:
        trained.save(path := Path(folder) / "trained.onnx")
        session = onnxruntime.InferenceSession(path)
    logits = [session.run(None, {"image": part})[0] for part in np.split(test["image"], 100)]
    return 100 * np.mean(np.concatenate(logits).argmax(axis=1) == test["labels"])


def measure_accuracy(_rounds: int) -> str:
    rows = []
    for precision, name in PRECISIONS.items():
        accuracies = [workers.in_fresh_process(train_cnn, precision, seed) for seed in range(SEEDS)]
        each = ", ".join(f"{accuracy:.2f}" for accuracy in accuracies)
        rows.append([name, f"{mean(accuracies):.2f}%", each])
    title = f"Fashion-MNIST, {EPOCHS} epochs"
    return report.table([title, "Test accuracy", "By seed"], rows)


MEASUREMENTS = {
    "cnn": measure_cnn,
    "resnet18": measure_resnet,
    "minilm": measure_minilm,
    "accuracy": measure_accuracy,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASUREMENTS, help="default: all")
    parser.add_argument("--rounds", type=int, default=7, metavar="N", help="default: %(default)s")
    parser.add_argument("--no-write", action="store_true", help="only print the tables")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")

    machine = f"{report.processor()}, {THREADS} threads, untuned."
    against_peers = (
        f"{machine} PyTorch {version('torch')}; JAX {version('jax')}.\n"
        f"Medians of {arguments.rounds} interleaved rounds."
    )
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MINITVM_CACHE"] = folder
        for name in arguments.only or MEASUREMENTS:
            print(f"Measuring {name}", file=sys.stderr)
            setting = machine if name == "accuracy" else against_peers
            results = f"{setting}\n\n{MEASUREMENTS[name](arguments.rounds)}"
            print(results)
            if not arguments.no_write:
                report.write(PAGE, results, f"training-{name}")


if __name__ == "__main__":
    main()
