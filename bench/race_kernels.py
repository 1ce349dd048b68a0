"""The race on small things: one product against NumPy's BLAS, and the cost of a call."""

import timeit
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
LARGE = [(1024, 1024, 1024), (2048, 2048, 2048)]
SKINNY = [(1, 1024, 1024), (7, 1024, 1024), (129, 1024, 1024), (129, 777, 333)]
PEAK_TARGET = 0.9


def product_row(
    sizes: tuple[int, int, int], rounds: int, folder: Path, library: Path | None = None
) -> tuple[list[str], float, float]:
    """Also gives the share of the peak, and the speed-up. Both operands are inputs."""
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
    return row, shares[0], result.speedup_over(theirs)


def product_table(rows: list[list[str]]) -> str:
    return report.table(["Product", "GFLOP/s", "Of peak", "NumPy's", "Speed-up", "Target"], rows)


def products(rounds: int, folder: Path) -> str:
    rows = []
    for sizes in LARGE + SKINNY:
        row, share, speedup = product_row(sizes, rounds, folder)
        large = report.target(f"{PEAK_TARGET:.0%} of peak", share >= PEAK_TARGET)
        rows.append([*row, large if sizes in LARGE else report.target("1x", speedup >= 1)])
    return product_table(rows)


def _compile_seconds(model: Path) -> float:
    import minitvm as mt

    return timeit.timeit(lambda: mt.compile(model), number=1)


def loading() -> str:
    workers.in_fresh_process(models.fetch, "resnet50")
    times = [workers.in_fresh_process(_compile_seconds, models.path("resnet50")) for _ in range(4)]
    seconds = median(times[1:])
    verdict = report.target("under 0.5 s", seconds < 0.5)
    return f"In a new process, ResNet-50 loads from the cache in {seconds:.2f} s ({verdict})."


def calls(folder: Path) -> str:
    import minitvm as mt

    x, weights = np.ones((1, 8), np.float32), np.eye(8, dtype=np.float32) + 1
    executable = mt.compile(mt.jit(lambda x: mt.relu(x @ weights)).graph(x))
    executable.save(library := folder / "model.so")
    flags = "-I", folder, library, f"-Wl,-rpath,{folder}"
    from_c = 1e-3 * float(native.output(native.build(native.BENCH / "call_time.c", folder, *flags)))
    from_python = 1e6 * min(timeit.repeat(lambda: executable(x), number=20000, repeat=9)) / 20000
    rows = [
        [name, f"{time:.2f}", report.target(f"under {limit}", time < limit)]
        for name, time, limit in [("C", from_c, 2), ("Python", from_python, 10)]
    ]
    table = report.table(["A call to an 8x8 layer, from", "Microseconds", "Target"], rows)
    return f"{table}\n\n{loading()}"
