"""Races a language model in int4 against GenAI and llama.cpp, for docs/performance.md.

Run it like race.py, with Debian's jargon-text installed. It exits with 1 if the greedy text in
float32 is not that of transformers.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

import language_contestants as runtimes
import language_files as files
import native
import numpy as np
import report
import workers
from contestants import THREADS
from language_contestants import MAX_LENGTH

PAGE = native.BENCH.parent / "docs/performance.md"
CASES = {
    "A step after 64 tokens": (runtimes.steps, 64),
    "A step after 2,048": (runtimes.steps, 2048),
    "A prompt of 512": (runtimes.prompts, 512),
}


def own_int4(model: str, folder: Path) -> Path:
    import minitvm as mt

    target = folder / "int4.onnx"
    if not target.exists():
        data = {"input_ids": files.texts(model)["calibration"]}
        mt.quantize(files.genai(model, "fp32"), data, "weight-only", weight_bits=4).save(target)
    return target


def saved_library(source: Path, folder: Path) -> Path:
    import minitvm as mt

    mt.LanguageModel(source, MAX_LENGTH).save(folder / "language_model.so")
    return folder / "language_model.so"


def cache_bytes(library: Path, length: int) -> int:
    """What so many tokens take in the cache. Each layer has keys and values of one size."""
    import minitvm as mt

    caches = [each for each in mt.load_library(library).inputs if each.name.startswith("cache:")]
    _, heads, _, width = next(each for each in caches if len(each.shape) == 4).shape
    return len(caches) * int(heads) * int(width) * caches[0].dtype.itemsize * length


def speed_table(model: str, folder: Path, rounds: int) -> str:
    library = workers.in_fresh_process(saved_library, files.genai(model, "int4"), folder)
    q4_0 = workers.in_fresh_process(files.gguf_q4_0, model)
    entries: dict[str, tuple[runtimes.Opener, Path]] = {
        "MiniTVM": (runtimes.MiniTVM, library),
        "GenAI": (runtimes.GenAI, files.genai(model, "int4")),
        "llama.cpp": (runtimes.LlamaCpp, q4_0),
        "With flash attention": (partial(runtimes.LlamaCpp, has_flash_attention=True), q4_0),
    }
    read_peak = native.build(native.BENCH / "read_peak.c", folder, "-march=native", "-pthread")
    text = workers.in_fresh_process(files.texts, model)["calibration"].ravel()
    rows = []
    for title, (case, length) in CASES.items():
        times: dict[str, list[float]] = {name: [] for name in entries}
        bandwidths = []
        with ExitStack() as stack:
            feed = {"prompt": text[:length]}
            running = [
                (name, stack.enter_context(workers.start(partial(case, opener), file, feed)))
                for name, (opener, file) in entries.items()
            ]
            for _ in range(rounds):
                for name, worker in running:
                    times[name].append(worker.take_turn())
                bandwidths.append(float(native.output(read_peak, str(THREADS))))
                running.reverse()
        ours, *peers = map(np.array, times.values())
        is_step = case is runtimes.steps
        read = native.weight_bytes(library) + cache_bytes(library, length + runtimes.STEPS // 2)
        share = f"{median(read / ours / bandwidths):.0%} of {median(bandwidths) / 1e9:.0f} GB/s"
        rates = [f"{(1 if is_step else length) / median(each):.0f}" for each in times.values()]
        speedup = report.spread(min(peers, key=np.median) / ours, "{:.2f}x")
        rows.append([title, *rates, speedup, share if is_step else ""])
    header = ["Tokens a second", *entries, "Over the fastest peer", "Memory bandwidth used"]
    return report.table(header, rows)


def start_table(model: str, folder: Path, rounds: int) -> str:
    library = workers.in_fresh_process(saved_library, files.genai(model, "int4"), folder)
    program = native.build(native.BENCH / "first_token.c", folder, library)
    weights, rows = native.weight_bytes(library), []
    for length in (64, MAX_LENGTH - 1):
        seconds, peaks = [], []
        for _ in range(rounds if length == 64 else 1):
            begin = time.perf_counter()
            peaks.append(int(native.output(program, str(THREADS), str(length)).split()[1]))
            seconds.append(time.perf_counter() - begin)
        sizes = max(peaks), weights, cache_bytes(library, length + 1)
        rows.append([f"{length:,}", f"{median(seconds):.2f}", *(f"{n / 1e6:.0f}" for n in sizes)])
    header = ["Tokens in the prompt", "Seconds to the first token", "Peak memory, MB"]
    return report.table([*header, "Weights, MB", "Cache in use, MB"], rows)


Predictor = Callable[[np.ndarray], np.ndarray]


def predictors(model: str, folder: Path) -> Iterator[tuple[str, int, Predictor]]:
    """Gives each contestant's title, its weights' size and its logits. The float model is first."""
    import minitvm as mt

    def in_minitvm(source: Path) -> tuple[int, Predictor]:
        library = saved_library(source, folder)
        executable = mt.load_library(library)
        return native.weight_bytes(library), lambda row: mt.LanguageModel(executable).feed(
            row, True
        )

    def in_llama_cpp(row: np.ndarray) -> np.ndarray:
        peer.rewind(0)
        return peer.logits(row.tolist(), len(row))

    yield "Float32", *in_minitvm(files.genai(model, "fp32"))
    yield "`minitvm quantize`", *in_minitvm(own_int4(model, folder))
    q4_0 = files.gguf_q4_0(model)
    peer = runtimes.LlamaCpp(q4_0)
    yield "llama.cpp's Q4_0, with an importance matrix", q4_0.stat().st_size, in_llama_cpp
    yield "GenAI's int4, run by MiniTVM", *in_minitvm(files.genai(model, "int4"))


def _accuracy_table(model: str, folder: Path) -> str:
    import torch

    texts = files.texts(model)
    del texts["calibration"]
    rows: list[list[str]] = []
    exact: dict[str, float] = {}
    for title, size, predict in predictors(model, folder):
        rows.append([title, f"{size / 1e6:.1f}"])
        for name, sequences in texts.items():
            losses = [
                torch.nn.functional.cross_entropy(
                    torch.tensor(predict(row)[:-1]), torch.tensor(row[1:])
                )
                for row in sequences
            ]
            perplexity = float(np.exp(np.mean(losses)))
            rise = perplexity / exact.setdefault(name, perplexity) - 1
            rows[-1].append(f"{perplexity:.2f}" + (f" ({rise:+.1%})" if rise else ""))
    return report.table(["Perplexity", "Weights, MB", *(f"On {name}" for name in texts)], rows)


def check_greedy_text(model: str) -> None:
    import torch

    import minitvm as mt

    ours, theirs = mt.LanguageModel(files.genai(model, "fp32")), files.in_pytorch(model)
    for prompt in files.texts(model)["calibration"][:4, :40]:
        ours.reset()
        text = theirs.generate(torch.tensor(prompt[None]), max_new_tokens=100, do_sample=False)
        expected = text[0, len(prompt) :].tolist()
        if list(ours.generate(prompt, len(expected))) != expected:
            raise SystemExit("the greedy text in float32 is not that of transformers")


def accuracy_table(model: str, folder: Path, _rounds: int) -> str:
    workers.in_fresh_process(check_greedy_text, model)
    return workers.in_fresh_process(_accuracy_table, model, folder)


TABLES = {"speed": speed_table, "start": start_table, "accuracy": accuracy_table}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=files.SMOLLM, help="of Llama's architecture")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--rounds", type=int, default=9, metavar="N", help="default: %(default)s")
    parser.add_argument("--folder", type=Path, help="keeps MiniTVM's quantized model for next time")
    parser.add_argument("--no-write", action="store_true", help="only print the tables")
    arguments = parser.parse_args()

    peers = ["onnxruntime-genai", "llama-cpp-python"]
    with tempfile.TemporaryDirectory() as temporary:
        os.environ["MINITVM_CACHE"] = f"{temporary}/cache"
        folder = (arguments.folder or Path(temporary)).resolve()
        folder.mkdir(exist_ok=True)
        for name in arguments.only:
            results = TABLES[name](arguments.model, folder, arguments.rounds)
            if name == "speed":
                results += f"\n\n{report.setting(peers, arguments.rounds)}"
            print(results, flush=True)
            if not arguments.no_write:
                report.write(PAGE, results, f"language {name}")


if __name__ == "__main__":
    main()
