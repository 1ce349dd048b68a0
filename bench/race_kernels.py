"""The race on small things: products against NumPy's BLAS, attention, and the cost of a call."""

import timeit
from functools import partial
from pathlib import Path
from statistics import median

import contestants
import models
import native
import numpy as np
import report
import speed
import workers
from speed import Entry

# Rows, depth and columns.
SQUARE = [(1024, 1024, 1024), (2048, 2048, 2048)]
SKINNY = [(1, 1024, 1024), (7, 1024, 1024), (129, 1024, 1024), (129, 777, 333)]


def product_row(
    sizes: tuple[int, int, int], rounds: int, folder: Path, library: Path | None = None
) -> list[str]:
    """Both operands are inputs."""
    m, k, n = sizes
    model = folder / "product.txt"
    model.write_text(f"""minitvm 1 function main(%a: float32[{m}, {k}], %b: float32[{k}, {n}]) {{
        %c = contract %a, %b {{batch=0, depth=1, accumulator=float32}}
        return %c }}""")
    random = np.random.default_rng(0)
    shapes = {"a": (m, k), "b": (k, n)}
    feed = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    ours = Entry(contestants.minitvm_library if library else contestants.minitvm, library or model)
    entries = {"NumPy": Entry(contestants.numpy_product, model), "MiniTVM": ours}
    peak = speed.Peak(folder)
    theirs, result = speed.race(entries, feed, rounds, after_round=peak.measure).values()
    shares = [2 * m * k * n / median(each.times) / peak.flops for each in (result, theirs)]
    row = [f"{m} x {k} x {n}", f"{shares[0] * peak.flops / 1e9:.0f}"]
    row += [*(f"{x:.0%}" for x in shares), report.spread(result.speedups_over(theirs), "{:.2f}x")]
    return row


def product_table(rows: list[list[str]]) -> str:
    return report.table(["Product", "GFLOP/s", "Of peak", "NumPy's", "Speed-up"], rows)


def products(rounds: int, folder: Path) -> str:
    return product_table([product_row(sizes, rounds, folder) for sizes in SQUARE + SKINNY])


def _attention(
    is_causal: bool, _model: Path, feed: contestants.Feed, threads: int
) -> contestants.Run:
    import minitvm as mt

    graph = mt.jit(partial(mt.attention, is_causal=is_causal)).graph(*feed.values())
    executable = mt.compile(graph, threads=threads)
    return lambda: [executable(*feed.values())[0][:, :, -1]]  # the last query sees every key


def attention(rounds: int) -> str:
    heads, tokens, width = 8, 4096, 64
    random = np.random.default_rng(0)
    feed = {name: random.standard_normal((1, heads, tokens, width), np.float32) for name in "qkv"}
    kinds = {"Full": False, "Causal": True}
    entries = {name: Entry(partial(_attention, kind), Path(name)) for name, kind in kinds.items()}
    results = speed.race(entries, feed, rounds)
    rows = [
        [name, f"{1e3 * median(each.times):.0f}", f"{each.speedup_over(results['Full']):.2f}x"]
        for name, each in results.items()
    ]
    return report.table([f"{heads} heads of {width}, {tokens:,} tokens", "ms", "Speed-up"], rows)


def _compile_seconds(model: Path) -> float:
    import minitvm as mt

    return timeit.timeit(lambda: mt.compile(model), number=1)


def loading() -> str:
    workers.in_fresh_process(models.fetch, "resnet50")
    times = [workers.in_fresh_process(_compile_seconds, models.path("resnet50")) for _ in range(4)]
    return f"In a new process, ResNet-50 loads from the cache in {median(times[1:]):.2f} s."


def calls(folder: Path) -> str:
    import minitvm as mt

    x, weights = np.ones((1, 8), np.float32), np.eye(8, dtype=np.float32) + 1
    executable = mt.compile(mt.jit(lambda x: mt.relu(x @ weights)).graph(x))
    executable.save(library := folder / "model.so")
    program = native.build(native.BENCH / "call_time.c", folder, library)
    from_c = 1e-3 * float(native.output(program))
    from_python = 1e6 * min(timeit.repeat(lambda: executable(x), number=20000, repeat=9)) / 20000
    rows = [["C", f"{from_c:.2f}"], ["Python", f"{from_python:.2f}"]]
    table = report.table(["A call to an 8x8 layer, from", "Microseconds"], rows)
    return f"{table}\n\n{loading()}"
