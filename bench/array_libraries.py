"""Lets one program be timed on MiniTVM and on JAX, in float64.

A program is written against a library `xp` that has MiniTVM's names. Each library is imported only
in the process that times it.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from contestants import THREADS, Feed, Run

TOLERANCE = 1e-9

Function = Callable[..., Any]
# Given a library, this makes a function and its arguments.
Program = Callable[[Any], tuple[Function, tuple[Any, ...]]]


def _leaves(pytree: Any) -> list[np.ndarray]:
    if isinstance(pytree, tuple | list):
        return [leaf for part in pytree for leaf in _leaves(part)]
    return [np.asarray(pytree)]


def _compiled(jit: Function, function: Function, arguments: tuple[Any, ...]) -> Run:
    """A run's first output is the seconds that compiling took, and the rest are the function's."""
    np.asarray(jit(lambda x: x + 1)(np.ones(1)))  # starts the library's compiler
    jitted, seconds = jit(function), []
    for _ in range(2):
        begin = time.perf_counter()
        _leaves(jitted(*arguments))
        seconds.append(time.perf_counter() - begin)
    compile_seconds = np.array(seconds[0] - seconds[1])
    return lambda: [compile_seconds, *_leaves(jitted(*arguments))]


def on_minitvm(_label: Path, _feed: Feed, program: Program) -> Run:
    import minitvm as mt

    return _compiled(mt.jit, *program(mt))


def on_jax(_label: Path, _feed: Feed, program: Program) -> Run:
    import jax

    jax.config.update("jax_enable_x64", True)
    xp = SimpleNamespace(**vars(jax.numpy))
    for module, names in {
        jax: "grad value_and_grad jvp jacfwd jacrev hessian vmap",
        jax.lax: "scan cond while_loop fori_loop",
        jax.nn: "logsumexp log_softmax sigmoid softplus",
    }.items():
        vars(xp).update({name: getattr(module, name) for name in names.split()})
    function, arguments = program(xp)
    return _compiled(jax.jit, function, jax.device_put(arguments))


def check_agreement(
    what: str,
    ours: Sequence[np.ndarray],
    theirs: Sequence[np.ndarray],
    tolerance: float = TOLERANCE,
) -> None:
    """Stops unless the outputs of two runs differ by only this share of their largest elements."""
    for a, b in zip(ours[1:], theirs[1:], strict=True):
        if (
            a.size != b.size
            or not np.abs(a.ravel() - b.ravel()).max() <= tolerance * np.abs(b).max()
        ):
            raise SystemExit(f"{what}: the results differ")


def duration(seconds: float) -> str:
    return f"{1e3 * seconds:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


@contextmanager
def benchmark(description: str | None, names: Collection[str]) -> Iterator[tuple[list[str], int]]:
    """Gives the command line's names and rounds. The workers get two cores and an empty cache."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(names)}")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="default: %(default)s")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in names]:
        parser.error(f"'{unknown[0]}' is not one of {', '.join(names)}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MINITVM_CACHE"] = folder
        yield arguments.names or list(names), arguments.rounds
