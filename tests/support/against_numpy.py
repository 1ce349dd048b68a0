"""Holds traced expressions to NumPy and SciPy. Many share a compile, as that is what takes time.

An expression calls its library `m`. One for which NumPy has no such name reads "ours <=> theirs".
"""

import os
import re
import warnings
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import scipy.special

import minitvm as mt

# MINITVM_SEED tries other arrays, axes and types than the usual ones.
SEED = int(os.environ.get("MINITVM_SEED", "0"))
REFERENCE = SimpleNamespace(**{**vars(scipy.special), **vars(np)})
TOLERANCES = {2: 4e-3, 4: 2e-5, 8: 1e-12}

Arrays = dict[str, np.ndarray]


def cases(text: str) -> list[str]:
    """Expressions are separated by semicolons or lines. A line may also start with its "<=>"."""
    return [each.strip() for each in re.split(r";|\n(?! *<=>)", text) if each.strip()]


def leaves_of(result: Any) -> list[Any]:
    return list(result) if isinstance(result, tuple | list) else [result]


def evaluate(text: str, library: Any, variables: dict[str, Any]) -> list[Any]:
    try:
        code = text.split("<=>")[0 if library is mt else -1].strip()
        return leaves_of(eval(code, {"m": library, "np": np, **variables}))
    except Exception as error:
        error.add_note(f"in {text}")
        raise


def mismatch(actual: np.ndarray, expected: Any, floor: float, exact: bool) -> str | None:
    expected = np.asarray(expected)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{actual.shape} is not {expected.dtype}{expected.shape}"
    if actual.dtype.kind != "f" or exact:
        same = (actual == expected) | ((actual != actual) & (expected != expected))
    else:
        tolerance, tiny = TOLERANCES[actual.itemsize], np.finfo(actual.dtype).tiny
        same = np.isclose(actual, expected, tolerance, max(floor * tolerance, tiny), equal_nan=True)
    if exact and actual.dtype.kind == "f":
        same &= (np.signbit(actual) == np.signbit(expected)) | np.isnan(expected)
    wrong = np.flatnonzero(~same)[:4]
    return f"at {wrong}, {actual.flat[wrong]} is not {expected.flat[wrong]}" if wrong.size else None


def agree(
    expressions: Sequence[str],
    *samples: Arrays,
    sizes: dict[str, tuple[Any, ...]] | None = None,
    floor: float = 1,
    exact: bool = False,
    **constants: Any,
) -> None:
    """Compiles once, with these named `sizes` if any, and runs on every sample.

    The error of a result below `floor` is measured against `floor`.
    """
    names = sorted(samples[0])
    types = [
        mt.ArrayType((sizes or {}).get(n, samples[0][n].shape), samples[0][n].dtype) for n in names
    ]

    def traced(*arrays: Any) -> list[Any]:
        variables = {**constants, **dict(zip(names, arrays, strict=True))}
        return [evaluate(text, mt, variables) for text in expressions]

    run, faults = mt.compile(mt.jit(traced).graph(*types)), []
    for sample in samples:
        results = iter(run(*[sample[name] for name in names]))
        for text in expressions:
            with warnings.catch_warnings(action="ignore"):
                for expected in evaluate(text, REFERENCE, {**constants, **sample}):
                    if fault := mismatch(next(results), expected, floor, exact):
                        faults.append(f"{text}: {fault}")
        assert next(results, None) is None
    assert not faults, "\n".join(faults)
