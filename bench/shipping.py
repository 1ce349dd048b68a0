"""Compares portable libraries with native ones, and WebAssembly with its engine's peak.

Usage: shipping.py [portable | wasm] [NAME...], with the Python that setup.sh prints.
"""

import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import contestants
import models
import native
import numpy as np
import report
import workers

import minitvm as mt

sys.path.append(str(native.BENCH.parent / "tests/support"))
import browser
import systems

PAGE = native.BENCH.parent / "docs/performance.md"
ROUNDS = 15
COMPILES = 3
WASM_NAMES = ["resnet18", "mobilenetv2", "minilm"]
TARGETS = ("native", "portable")


def compile_seconds(name: str, target: str, library: Path) -> float:
    """The time of the whole command, with an empty cache."""
    command = Path(mt.__file__).parent / "bin/minitvm"
    with tempfile.TemporaryDirectory() as cache:
        os.environ["MINITVM_CACHE"] = cache
        begin = time.perf_counter()
        native.output(
            command, "compile", "-q", models.path(name), "--target", target, "-o", library
        )
        return time.perf_counter() - begin


def first_run_seconds(library: Path, feed: contestants.Feed) -> float:
    run = contestants.minitvm_library(library, feed)
    begin = time.perf_counter()
    run()
    return time.perf_counter() - begin


def portable_row(name: str, folder: Path) -> list[str]:
    feed, libraries = models.inputs(name), [folder / f"{target}.so" for target in TARGETS]
    pairs = list(zip(TARGETS, libraries, strict=True))
    compiles = np.median(
        [[compile_seconds(name, *pair) for pair in pairs] for _ in range(COMPILES)], axis=0
    )
    firsts = [workers.in_fresh_process(first_run_seconds, each, feed) for each in libraries]
    with (
        workers.start(contestants.minitvm_library, libraries[0], feed) as own,
        workers.start(contestants.minitvm_library, libraries[1], feed) as portable,
    ):
        models.check(name, portable.outputs, own.outputs)
        ratios = [portable.take_turn() / own.take_turn() for _ in range(ROUNDS)]
    sizes = [library.stat().st_size / 1e6 for library in libraries]
    return [
        models.title(name),
        report.spread(ratios, "{:.2f}"),
        f"{sizes[1]:.1f} / {sizes[0]:.1f} = {sizes[1] / sizes[0]:.2f}",
        f"{compiles[1]:.1f} / {compiles[0]:.1f} = {compiles[1] / compiles[0]:.1f}",
        f"{firsts[1] * 1e3:.0f} / {firsts[0] * 1e3:.0f}",
    ]


def peak_module(variant: str, folder: Path) -> list[int]:
    flags = ["--target=wasm32", "-O2", "-msimd128", "-nostdlib", "-Wl,--no-entry,--export=work"]
    flags += ["-mrelaxed-simd"] * (variant == "relaxed-simd")
    native.output("clang-19", *flags, native.BENCH / "wasm_peak.c", "-o", folder / "peak.wasm")
    return list((folder / "peak.wasm").read_bytes())


def race_in(engine: str, variant: str, folder: Path) -> Any:
    race = f"import('./wasm_race.mjs').then((m) => m.race('{variant}', {ROUNDS}))"
    if engine == "Node":
        (folder / "main.mjs").write_text(f"console.log(JSON.stringify(await {race}))")
        return json.loads(native.output(*systems.node(), folder / "main.mjs"))
    (folder / "index.html").write_text("<p>loaded")
    with browser.opened(folder / "index.html") as page:
        while page.text("p") != "loaded":
            time.sleep(0.05)
        return page.value(race)


def wasm_row(name: str, folder: Path) -> list[str]:
    feed, here = models.inputs(name), mt.compile(models.path(name))
    operations = sum(kernel.flops for kernel in mt.bench(here, feed, profile=True).kernels)
    mt.compile(models.path(name), target="wasm32").save(
        folder / "model.wasm", external_weights=True
    )
    arrays = {key: {"data": x.ravel().tolist(), "shape": x.shape} for key, x in feed.items()}
    peaks = {variant: peak_module(variant, folder) for variant in systems.WASM_VARIANTS}
    (folder / "data.mjs").write_text(f"export const [feed, peaks] = {json.dumps([arrays, peaks])};")
    shutil.copy(native.BENCH / "wasm_race.mjs", folder)

    def cell(engine: str, variant: str) -> str:
        found = race_in(engine, variant, folder)
        models.check(name, [np.array(found["output"])], [here.run(feed)[0].ravel()])
        share = operations / found["seconds"] / found["peak"]
        return f"{found['seconds'] * 1e3:.1f} ms, {share:.0%} of {found['peak'] / 1e9:.0f}"

    code = sum((folder / f"model.{ending}").stat().st_size for ending in ("wasm", "mjs"))
    cells = [
        cell(engine, each) for engine in ("Node", "Chromium") for each in systems.WASM_VARIANTS
    ]
    return [models.title(name), f"{code / 1e3:.0f}", *cells]


def main() -> None:
    engines = [f"{e}, {variant}" for e in ("Node", "Chromium") for variant in systems.WASM_VARIANTS]
    parts = {
        "portable": (
            portable_row,
            models.NAMES,
            ["Model", "Time of a run", "File, MB", "Compiling, s", "First run, ms"],
        ),
        "wasm": (wasm_row, WASM_NAMES, ["Model", "Code and loader, KB", *engines]),
    }
    chosen, names = sys.argv[1:2] or parts, sys.argv[2:]
    for part in chosen:
        row_of, usual, header = parts[part]
        rows = []
        for name in names or usual:
            models.fetch(name)
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                rows.append(row_of(name, Path(folder)))
        text = f"{report.setting([], ROUNDS)} {ROUNDS} rounds.\n\n{report.table(header, rows)}"
        print(text)
        if not names:
            report.write(PAGE, text, part)


if __name__ == "__main__":
    main()
