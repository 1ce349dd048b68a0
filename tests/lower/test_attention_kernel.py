"""Attention is one kernel with an online softmax, which skips the keys that a mask hides."""

import dataclasses
import math
import re

import numpy as np
import onnx_models
import processors
import pytest
from attention_models import VALUE_WIDTH, Attention, assert_right, weighted

import minitvm as mt
from minitvm import autoschedule as auto

CASES = [
    Attention(5, 7),
    Attention(1, 1100),
    Attention(101, 1100),
    Attention(600, 600, causal=True),
    Attention(30, 700, causal=True),
    Attention(700, 700, causal=True, window=100),
    # The last queries' windows hold no key at all.
    Attention(700, 300, window=50),
    Attention(50, 600, heads=6, key_heads=2),
    Attention(50, 60, heads=3, key_heads=1),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_it_is_one_kernel_and_is_right(case: Attention) -> None:
    inputs = case.inputs()
    assert len(auto.kernels_of(case.model())) == 1
    assert_right(mt.compile(case.model()).run(inputs)[0], case.expected(**inputs))


@pytest.mark.parametrize("mask", [{}, {"causal": True}, {"causal": True, "window": 70}], ids=str)
def test_one_library_serves_every_length(mask: dict) -> None:
    case = Attention(0, 0, heads=4, is_dynamic=True, **mask)
    executable = mt.compile(case.model())
    for queries, keys in [(1, 1), (3, 0), (0, 3), (1, 600), (97, 256), (25, 513), (530, 530)]:
        sized = dataclasses.replace(case, queries=queries, keys=keys)
        inputs = sized.inputs()
        assert_right(executable.run(inputs)[0], sized.expected(**inputs))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_query_with_values_of_one_element(dtype: type) -> None:
    random = np.random.default_rng(0)
    q, k, v = (random.normal(size=(5, *s)).astype(dtype) for s in [(1, 8), (600, 8), (600, 1)])
    graph = mt.jit(lambda *x: mt.attention(*x)).graph(q, k, v)
    for target in processors.ALL_TARGETS:
        assert "function main" in mt.inspect(graph, "loops", target=target)
    expected = weighted(q.astype(float) @ k.mT / math.sqrt(8), v)
    assert_right(mt.compile(graph)(q, k, v)[0], expected)


def test_any_thread_count_gives_the_same_bits() -> None:
    case = Attention(300, 700, causal=True)
    one, three = (mt.compile(case.model(), threads=n).run(case.inputs()) for n in (1, 3))
    onnx_models.assert_identical(one, three)


def test_hidden_blocks_are_never_read() -> None:
    """A weight of 0 would not hide a NaN among the values."""
    case = Attention(2048, 2048, causal=True, window=100)
    inputs = case.inputs()
    expected = case.expected(**inputs)
    inputs["v"][:, :, :100] = inputs["v"][:, :, -100:] = np.nan
    [y] = mt.compile(case.model()).run(inputs)
    assert_right(y[:, :, 800:1200], expected[:, :, 800:1200])


def test_group_query_attention_skips_blocks_too() -> None:
    model = onnx_models.parsed(
        """(float[1, n, 64] q, float[1, n, 32] k, float[1, n, 32] v, int32[1] last, int32 total)
        => (float[1, n, 64] y) {
            y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>
                (q, k, v, , , last, total) }"""
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    random = np.random.default_rng(0)
    inputs = {
        name: random.standard_normal((1, 900, width), np.float32)
        for name, width in {"q": 64, "k": 32, "v": 32}.items()
    } | {"last": np.array([899], np.int32), "total": np.array(900, np.int32)}
    [expected] = onnx_models.onnx_runtime(model).run(None, inputs)
    inputs["v"][:, -100:] = np.nan
    assert_right(mt.compile(model).run(inputs)[0][:, :500], expected[:, :500])


def test_the_profile_counts_only_visible_scores() -> None:
    def flops(case: Attention) -> float:
        profile = mt.bench(mt.compile(case.model()), case.inputs(), profile=True, seconds=0)
        return sum(kernel.flops for kernel in profile.kernels)

    full = Attention(600, 600)
    assert flops(dataclasses.replace(full, causal=True)) == pytest.approx(flops(full) / 2, rel=0.1)


def test_shared_heads_are_not_repeated_in_memory() -> None:
    case = Attention(200, 2048, heads=16, key_heads=2)
    buffers = re.findall(r"float32\[([\d, ]+)\]", mt.inspect(case.model(), "loops"))
    largest = max(math.prod(map(int, shape.split(","))) for shape in buffers)
    assert largest < 2 * case.heads * case.keys * VALUE_WIDTH / 4


ENDINGS = {"plain": "p = Identity(u)", "as in PyTorch": "bad = IsNaN(u) p = Where(bad, zero, u)"}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("keys", [40, 1100])
def test_extreme_scores_give_what_a_plain_softmax_does(ending: str, keys: int) -> None:
    model = onnx_models.parsed(
        f"""(float[1, 7, {keys}] s, float[1, {keys}, 20] v) => (float[1, 7, 20] y) {{
            u = Softmax(s) {ENDINGS[ending]} y = MatMul(p, v) }}""",
        zero=0.0,
    )
    random = np.random.default_rng(0)
    s, v = random.standard_normal((1, 7, keys), "f"), random.standard_normal((1, keys, 20), "f")
    s[0, 0], s[0, 1, 3], s[0, 2, -1] = -np.inf, np.nan, np.inf
    s[0, 3, :-1], s[0, 4], s[0, 5, 1] = -np.inf, np.finfo("f").min, 1e30
    expected = weighted(s[:, 3:].astype(float), v)
    undefined = np.full((1, 3, 20), np.nan if ending == "plain" else 0)
    [kernel] = auto.kernels_of(model)
    assert "softmax=" in kernel.text()
    # The empty schedule takes in the keys one by one.
    for executable in mt.compile(model), kernel.compile(auto.ScheduleConfig()):
        inputs = [s if tuple(each.shape) == s.shape else v for each in executable.inputs]
        assert_right(executable(*inputs)[0], np.concatenate([undefined, expected], axis=1))


@pytest.mark.parametrize(
    "case",
    [Attention(70, 600, heads=4, causal=True, window=200), Attention(1, 600, heads=4)],
    ids=str,
)
def test_every_schedule_in_the_search_space_is_right(case: Attention) -> None:
    [kernel] = auto.kernels_of(case.model())
    space = auto.AutoScheduler().analyze_and_create_search_space(kernel)
    inputs = case.inputs()
    expected = case.expected(**inputs)
    for point in space.sample(8, 0):
        # The kernel gives the heads in the groups that share their keys.
        [y] = kernel.compile(space.config(point))(*inputs.values())
        assert_right(y.reshape(expected.shape), expected)
