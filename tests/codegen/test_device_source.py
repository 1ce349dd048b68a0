"""The source of GPU kernels, in OpenCL C and in CUDA C++. No driver or toolkit is needed."""

import re
import subprocess

import pytest
import text_models

import minitvm as mt

PRODUCT = "(%a: {0}[256, 256], %b: {0}[256, 256]) {{ %y = contract %a, %b return %y }}"
WORDS = {
    "opencl": ["__kernel", "get_local_id(0)", "get_group_id(0)", "__local ", "barrier("],
    "cuda": ["__global__", "threadIdx.x", "blockIdx.x", "__shared__", "__syncthreads()"],
}
BLOCK_SIZE = re.compile(r"(?:reqd_work_group_size|__launch_bounds__)\((\d+)")
SHARED_ARRAY = re.compile(r"(?:__local|__shared__ \S+) [fiu](\d+) \w+\[(\d+)\]")


def device_source(main: str, target: str) -> str:
    return mt.inspect(text_models.graph(main), "llvm", target=target)


@pytest.mark.parametrize(("target", "other"), [("opencl", "cuda"), ("cuda", "opencl")])
def test_a_product_is_written_in_its_own_dialect_alone(target: str, other: str) -> None:
    source = device_source(PRODUCT.format("float32"), target)
    assert [word for word in WORDS[target] if word not in source] == []
    assert [word for word in WORDS[other] if word in source] == []


@pytest.mark.parametrize("target", WORDS)
def test_elementwise_work_needs_no_shared_memory_or_barrier(target: str) -> None:
    source = device_source("(%x: float32[n]) { %y = tanh %x return %y }", target)
    kernel, _, _, shared, barrier = WORDS[target]
    assert source.count(kernel) == 1
    assert shared not in source
    assert barrier not in source


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("target", "threads", "kilobytes"), [("opencl", 256, 32), ("cuda", 1024, 48)]
)
def test_a_block_fits_every_device(target: str, threads: int, kilobytes: int, dtype: str) -> None:
    source = device_source(PRODUCT.format(dtype), target)
    assert 1 < max(map(int, BLOCK_SIZE.findall(source))) <= threads
    shared = sum(int(bits) // 8 * int(count) for bits, count in SHARED_ARRAY.findall(source))
    assert 0 < shared <= kilobytes << 10


@pytest.mark.parametrize(("dtype", "call"), [("float16", "mma_f16("), ("bfloat16", "mma_bf16(")])
def test_only_a_gpu_with_tensor_cores_is_asked_to_use_them(dtype: str, call: str) -> None:
    main = PRODUCT.format(dtype)
    assert call in device_source(main, "sm_80")
    assert call not in device_source(main, "sm_61")
    assert call not in device_source(main, "opencl")


@pytest.mark.parametrize("extensions", ["+cl_khr_fp64", "-all"])
def test_the_opencl_source_is_plain_opencl_1_2(extensions: str) -> None:
    """PoCL, which runs the other tests, accepts later versions too and always has float64."""
    main = """(%a: float32[m, k], %b: float32[k, 64], %wide: float64[m], %half: float16[m]) {
        %product = contract %a, %b
        %largest = reduce %product {combiner=max, axes=[1]}
        %root = sqrt %wide
        %square = mul %half, %half
        return %largest, %root, %square }"""
    command = ["clang-19", "-x", "cl", "-cl-std=CL1.2", "--target=spir64", "-fsyntax-only"]
    command += ["-Xclang", f"-cl-ext={extensions}", "-"]
    subprocess.run(command, input=device_source(main, "opencl"), text=True, check=True)
