"""Times scientific programs on MiniTVM and on JAX, in float64, and writes the table in the manual.

Run it like race.py. It stops if the two libraries' results differ.
"""

import sys
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import report
from array_libraries import TOLERANCE, benchmark, check_agreement, duration, on_jax, on_minitvm
from gradients import interleave, ratio, started
from race import PAGE
from scientific_programs import PROGRAMS

HEADER = ["Program", "Run", "JAX's run", "Speed-up", "Compile", "JAX's compile", "Speed-up"]
# Its steps follow an error estimate that nearly cancels. Changing the last bit of an argument moves
# JAX's own derivative in the eighth digit.
TOLERANCES = {"adaptive_jvp": 1e-6}


def measure(name: str, rounds: int) -> list[float]:
    """Gives the figures in the order of the table's columns."""
    entries = [(partial(who, program=PROGRAMS[name]), {}) for who in (on_minitvm, on_jax)]
    with started(Path(name), *entries) as team:
        check_agreement(name, team[0].outputs, team[1].outputs, TOLERANCES.get(name, TOLERANCE))
        ours, theirs = interleave(team, rounds)
    compiling, jax_compiling = (float(worker.outputs[0]) for worker in team)
    running = [median(ours), median(theirs), ratio(theirs, ours)]
    return [*running, compiling, jax_compiling, jax_compiling / compiling]


def row(name: str, figures: list[float]) -> list[str]:
    return [name, *(f"{x:.2f}x" if i % 3 == 2 else duration(x) for i, x in enumerate(figures))]


def main() -> None:
    results = {}
    with benchmark(__doc__, PROGRAMS) as (names, rounds):
        for name in names:
            print(f"Measuring {name}", file=sys.stderr)
            results[name] = measure(name, rounds)
    results["Geometric mean"] = [*map(geometric_mean, zip(*results.values(), strict=True))]
    table = report.table(HEADER, [row(name, figures) for name, figures in results.items()])
    text = f"{table}\n\n{report.setting(['jax'], rounds)}"
    print(text)
    if names == list(PROGRAMS):
        report.write(PAGE, text, "scientific")


if __name__ == "__main__":
    main()
