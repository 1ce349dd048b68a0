"""Measures MiniTVM beside its peers, and writes the tables in docs/performance.md.

Run it with the Python that setup.sh prints, and the minitvm package on PYTHONPATH.
Exits with 1 if an output is wrong or depends on the thread count. A missed target is only shown.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import footprint
import models
import native
import report
import speed
import workers

PAGE = native.BENCH.parent / "docs/performance.md"
PRODUCT = "product"
EVERYTHING = [*models.NAMES, PRODUCT]
FOOTPRINT_MODEL = "resnet50"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models",
        nargs="+",
        choices=EVERYTHING,
        default=EVERYTHING,
        metavar="NAME",
        help=f"some of {', '.join(EVERYTHING)}; only a run of all of them rewrites the page",
    )
    parser.add_argument("--rounds", type=int, default=15, metavar="N", help="default: %(default)s")
    parser.add_argument("--no-write", action="store_true", help="only print the tables")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def measure(chosen: list[str], rounds: int, folder: Path) -> tuple[list[str], list[speed.Race]]:
    """Returns the tables, and the races behind them."""
    races: dict[str, list[speed.Race]] = {}
    for name in models.NAMES:
        if name in chosen:
            workers.in_fresh_process(models.fetch, name)  # keeps PyTorch's threads out of here
            print(f"Racing {models.title(name)}", file=sys.stderr)
            races[name] = speed.race_model(name, rounds)
    tables = [report.model_table(races)] if races else []

    if PRODUCT in chosen:
        print("Racing the matrix product", file=sys.stderr)
        product, peak = speed.race_product(rounds, folder)
        races[PRODUCT] = [product]
        tables.append(report.product_table(product, peak))

    if FOOTPRINT_MODEL in chosen:
        print("Measuring compile time, memory and size", file=sys.stderr)
        cost = footprint.measure(models.path(FOOTPRINT_MODEL), folder)
        tables.append(report.footprint_table(FOOTPRINT_MODEL, cost))
    return tables, [each[0] for each in races.values()]


def main() -> int:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as folder:
        # An empty cache holds no tuning records, and no code from an earlier build.
        os.environ["MINITVM_CACHE"] = f"{folder}/cache"
        tables, races = measure(arguments.models, arguments.rounds, Path(folder))

    results = "\n\n".join([report.setting(arguments.rounds), *tables])
    print(results)
    if not arguments.no_write and set(arguments.models) == set(EVERYTHING):
        report.write(PAGE, results)
    return 0 if all(race.identical for race in races) else 1


if __name__ == "__main__":
    sys.exit(main())
