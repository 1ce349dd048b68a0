"""Times GradBench's problems on MiniTVM, JAX and CasADi, in float64, for the manual's table.

Run it like race.py. It stops if any results differ.
"""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import report
from array_libraries import benchmark, check_agreement, duration, on_jax, on_minitvm
from contestants import Contestant
from gradbench_casadi import FORMULAS, on_casadi
from gradbench_problems import PROBLEMS, program
from gradients import interleave, ratio, started
from race import PAGE

LIBRARIES = "MiniTVM", "JAX", "CasADi"
# JAX has no reverse mode for a while_loop, which the outer derivative here goes through.
BEYOND_JAX = {"rf", "rr"}


def contestants(name: str, derivative: str | None) -> dict[str, Contestant]:
    chosen = partial(program, name=name, derivative=derivative)
    able: dict[str, Contestant] = {"MiniTVM": partial(on_minitvm, program=chosen)}
    if derivative not in BEYOND_JAX:
        able["JAX"] = partial(on_jax, program=chosen)
    if name in FORMULAS:
        able["CasADi"] = partial(on_casadi, name=name, is_derivative=derivative is not None)
    return able


def measure(name: str, rounds: int) -> Iterator[list[str]]:
    problem = PROBLEMS[name]
    entries = {
        (library, derivative): (contestant, {})
        for derivative in (None, *problem.derivatives)
        for library, contestant in contestants(name, derivative).items()
    }
    with started(Path(name), *entries.values()) as team:
        outputs = {key: worker.outputs for key, worker in zip(entries, team, strict=True)}
        # All the modes of a derivative have the same answer.
        for library, derivative in entries:
            reference = outputs["JAX", derivative and next(iter(problem.derivatives))]
            what = f"{name}'s {derivative or 'function'} on {library}"
            check_agreement(what, outputs[library, derivative], reference)
        times = dict(zip(entries, interleave(team, rounds), strict=True))

    for derivative in problem.derivatives:
        row = [name, problem.size, derivative]
        for library in LIBRARIES:
            own = times.get((library, derivative))
            row += (
                [duration(median(own)), f"{ratio(own, times[library, None]):.1f}x"]
                if own
                else ["", ""]
            )
        yield row


def main() -> None:
    rows: list[list[str]] = []
    with benchmark(__doc__, PROBLEMS) as (names, rounds):
        for name in names:
            print(f"Measuring {name}", file=sys.stderr)
            rows += measure(name, rounds)
    columns = [title for library in LIBRARIES for title in (library, "/ function")]
    table = report.table(["Problem", "Size", "Derivative", *columns], rows)
    text = f"{table}\n\n{report.setting(['jax', 'casadi'], rounds)}"
    print(text)
    if names == list(PROBLEMS):
        report.write(PAGE, text, "gradbench")


if __name__ == "__main__":
    main()
