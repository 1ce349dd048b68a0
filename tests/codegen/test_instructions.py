"""Each target's assembly has the instructions that make it fast, and none that the target lacks.

Nothing here is run, so every host checks every target.
"""

import re

import pytest
import text_models

import minitvm as mt

CPU_TARGETS = ["x86-64", "x86-64-v3", "x86-64-v4", "aarch64"]
STACK_OPERAND = re.compile(r"\(%rsp|\[sp")


def assembly(main: str, target: str) -> str:
    return mt.inspect(text_models.graph(main), "asm", target=target)


def product(rows: int | str, left: str = "float32", right: str = "float32") -> str:
    accumulator = "int32" if "int" in left else "float32"
    return f"""(%a: {left}[{rows}, 256], %b: {right}[256, 192]) {{
        %y = contract %a, %b {{accumulator={accumulator}}}
        return %y }}"""


def hottest_loop(text: str, instruction: str) -> str:
    """Among the blocks that jump back to their own start, the one with most of the instruction."""
    blocks = re.findall(r"^(\.LBB\w+):.*\n((?:\t.*\n)*\t.*\s\1\n)", text, re.MULTILINE)
    loops = [body for _, body in blocks]
    return max(loops, key=lambda body: len(re.findall(instruction, body)))


def assert_tile_stays_in_registers(text: str, instruction: str) -> None:
    """The instruction's group is its accumulator. Eight hide the latency of two pipelines."""
    loop = hottest_loop(text, instruction)
    assert len(set(re.findall(instruction, loop))) >= 8, loop
    vector_lines = [line for line in loop.splitlines() if re.search(r"mm\d|\b[qv]\d", line)]
    assert not [line for line in vector_lines if STACK_OPERAND.search(line)], loop


@pytest.mark.parametrize("rows", [96, "n"])
@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("x86-64-v3", r"vfmadd\d+ps\s.*(%ymm\d+)\n"),
        ("x86-64-v4", r"vfmadd\d+ps\s.*(%zmm\d+)\n"),
        ("aarch64", r"fmla\s+(v\d+)\.4s"),
    ],
)
def test_a_product_runs_on_full_width_multiply_adds_in_registers(
    target: str, instruction: str, rows: int | str
) -> None:
    assert_tile_stays_in_registers(assembly(product(rows), target), instruction)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("alderlake", r"vpdpbusd\s.*(%ymm\d+)\n"),
        ("cascadelake", r"vpdpbusd\s.*(%zmm\d+)\n"),
        ("aarch64", r"sdot\s+(v\d+)\.4s"),
    ],
)
def test_a_product_of_bytes_runs_on_dot_products_in_registers(
    target: str, instruction: str
) -> None:
    assert_tile_stays_in_registers(assembly(product(96, "uint8", "int8"), target), instruction)


@pytest.mark.parametrize(
    ("target", "lacking"),
    [
        ("x86-64", r"^\tv\w+\s|ymm"),
        ("ivybridge", r"vfmadd|vpmaddwd\s.*ymm"),
        ("x86-64-v3", r"zmm|mm(1[6-9]|[23]\d)|%k\d|vpdpbusd"),
        ("x86-64-v4", r"vpdpbusd"),
        ("cortex-a72", r"[su]dot"),
    ],
)
def test_a_target_gets_no_instruction_that_it_lacks(target: str, lacking: str) -> None:
    for main in (product(8), product(8, "uint8", "int8")):
        assert not re.search(lacking, assembly(main, target), re.MULTILINE)


@pytest.mark.parametrize(
    ("target", "load", "store"),
    [
        # Without AVX-512 a tail is stored in pieces, down to one element.
        ("x86-64-v3", r"vmaskmovps\s+\S*\(.*\), %ymm", r"vmov(ss|d)\s+%xmm\d+, \S*\("),
        ("x86-64-v4", r"\), %zmm\d+ \{%k\d\}", r"vmovups\s+%zmm\d+, \S*\(.*\) \{%k\d\}"),
    ],
)
def test_only_a_row_that_may_have_a_tail_is_masked(target: str, load: str, store: str) -> None:
    def negation(length: int | str) -> str:
        return assembly(f"(%x: float32[{length}]) {{ %y = neg %x return %y }}", target)

    for pattern in (load, store):
        assert re.search(pattern, negation("n"))
        assert not re.search(pattern, negation(1024))


@pytest.mark.parametrize("target", CPU_TARGETS)
def test_common_functions_are_inline(target: str) -> None:
    def calls(dtype: str) -> set[str]:
        graph = text_models.elementwise(dtype, ["exp %a", "log %a", "tanh %a", "erf %a"])
        text = mt.inspect(graph, "asm", target=target, dims={"n": 64})
        return set(re.findall(r"\b(exp|log|tanh|erf)f?(?:@\w+.*)?$", text, re.MULTILINE))

    assert calls("float32") == set()
    assert calls("float64") == set()


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4", "aarch64"])
def test_a_multiplication_and_an_addition_are_each_rounded(target: str) -> None:
    """There is no fast-math, so only a sum of products or a mul_add may fuse them."""
    fused = re.compile(r"vfmadd|fmla|fmadd")
    start = "(%a: float32[64], %b: float32[64]) {"
    assert not fused.search(
        assembly(f"{start} %m = mul %a, %b %y = add %m, %a return %y }}", target)
    )
    assert fused.search(assembly(f"{start} %y = mul_add %a, %b, %a return %y }}", target))


@pytest.mark.parametrize(
    ("target", "widen", "narrow"),
    [("x86-64-v3", "vcvtph2ps", "vcvtps2ph"), ("aarch64", "fcvtl", "fcvtn")],
)
def test_float16_is_converted_by_vector_instructions(target: str, widen: str, narrow: str) -> None:
    text = assembly("(%x: float16[64]) { %y = mul %x, %x return %y }", target)
    assert widen in text
    assert narrow in text
