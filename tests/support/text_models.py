"""Graphs in the text form, and awkward elements to run them on."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np

import minitvm as mt

FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
TYPES = ["bool", *INTEGERS, *FLOATS]


def graph(main: str) -> mt.Graph:
    """`main` is the entry function from its parameters on, followed by any other functions."""
    return mt.load(f"minitvm 1 function main{main}".encode())


def edge_values(dtype: str) -> np.ndarray:
    """The type's extremes, those of narrower types, and values that round badly if done twice."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        powers = [2**bits + nudge for bits in (3, 6, 7, 15, 31, 63) for nudge in (-1, 0)]
        near_ties = [2**30 + 2**22 + 1, 2**60 + 2**52 + 1, 2**60 + 2**36 + 1]
        numbers = [sign * n % 2**64 for n in [0, 1, 2, 33, *powers, *near_ties] for sign in (1, -1)]
        return np.unique(np.array(numbers, np.uint64).astype(dtype))
    limits = ml_dtypes.finfo(dtype)
    extremes = [limits.smallest_subnormal, limits.smallest_normal, limits.max, np.inf]
    near_ties = [1 + 2.0**-11 + 2.0**-40, 1 + 2.0**-8 + 2.0**-40]
    sizes = [0, 0.5, 1, 1.5, 2.5, 128, 255.5, 65520, 2.0**31, 2.0**63, 2.0**64, *near_ties]
    magnitudes = np.array([*sizes, *map(float, extremes)])
    with np.errstate(over="ignore"):
        return np.concatenate([magnitudes, -magnitudes, [np.nan]]).astype(dtype)


def edge_pairs(dtype: str) -> dict[str, np.ndarray]:
    values = edge_values(dtype)
    return {"a": np.repeat(values, len(values)), "b": np.tile(values, len(values))}


def exact_operations(dtype: str) -> list[str]:
    """The operations that have one right answer for this type, on %a and %b."""
    unary, binary = [], ["min", "max", "equal", "less", "less_equal"]
    if dtype != "bool":
        unary += ["neg", "abs"]
        binary += ["add", "sub", "mul", "div", "rem"]
    if dtype in FLOATS:
        unary += ["floor", "ceil", "round", "sqrt"]
    else:
        unary += ["not"]
        binary += ["and", "or", "xor"]
    ternary = ["select %less, %a, %b"]
    if dtype in INTEGERS:
        binary += ["shift_left", "shift_right"]
        ternary += ["mul_add %a, %b, %a"]
    return [*(f"{op} %a" for op in unary), *(f"{op} %a, %b" for op in binary), *ternary]


def elementwise(dtype: str, operations: Sequence[str]) -> mt.Graph:
    """Each result is named after its operation."""
    names = [f"%{operation.split()[0]}" for operation in operations]
    nodes = "\n".join(f"{name} = {op}" for name, op in zip(names, operations, strict=True))
    return graph(f"(%a: {dtype}[n], %b: {dtype}[n]) {{ {nodes}\n return {', '.join(names)} }}")


def every_cast(dtype: str, targets: Sequence[str] = TYPES) -> mt.Graph:
    nodes = "\n".join(f"%to_{to} = cast %x {{to={to}}}" for to in targets)
    return graph(
        f"(%x: {dtype}[n]) {{ {nodes} return {', '.join(f'%to_{to}' for to in targets)} }}"
    )


def assert_within_ulps(actual: np.ndarray, expected: np.ndarray, ulps: int) -> None:
    assert actual.dtype == expected.dtype
    limits = ml_dtypes.finfo(actual.dtype)
    np.testing.assert_allclose(
        actual.astype(np.float64),
        expected.astype(np.float64),
        rtol=ulps * float(limits.eps),
        atol=ulps * float(limits.smallest_subnormal),
    )
