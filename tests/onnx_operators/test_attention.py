"""ONNX Runtime's attention operators, with random attributes and optional inputs, against it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx_models
import pytest
from onnx_models import single

import minitvm as mt

Case = tuple[onnx.ModelProto, dict[str, np.ndarray]]
HEADS, DEPTH = 4, 16


class Draws:
    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)

    def one_of(self, *choices: Any) -> Any:
        return choices[self.random.integers(len(choices))]

    def normal(self, *shape: int) -> np.ndarray:
        return self.random.standard_normal(shape, np.float32)

    def integers(self, low: int, high: int, *shape: int, dtype: type = np.int32) -> np.ndarray:
        return self.random.integers(low, high, shape, dtype, endpoint=True)

    def attributes(self, **values: Any) -> dict[str, Any]:
        return {name: value for name, value in values.items() if self.one_of(False, True)}

    def bias(self, batch: int, queries: int, keys: int) -> np.ndarray | None:
        shape = self.one_of(1, batch), self.one_of(1, HEADS), queries, keys
        return self.one_of(None, self.normal(*shape))

    def mask(self, batch: int, queries: int, keys: int, *more: np.ndarray) -> np.ndarray | None:
        """It keeps the first key, since a row without keys is all rounding error."""
        flags = self.integers(0, 1, batch, queries, keys)
        flags[..., 0] = 1
        lengths = self.integers(1, keys, batch)
        offsets = np.cumsum([0, *lengths], dtype=np.int32)
        with_offsets = np.concatenate([lengths, offsets, offsets])
        return self.one_of(None, None, flags, flags[:, 0], lengths, with_offsets, *more)


def case(op: str, inputs: list[Any], outputs: str = "y", **attributes: Any) -> Case:
    while inputs[-1] is None:
        inputs.pop()
    return single(f"com.microsoft.{op}", inputs, outputs, **attributes)


def projected(d: Draws) -> Case:
    batch, length, past = d.one_of(1, 2), d.one_of(1, 3), d.one_of(0, 0, 2)
    attributes = d.attributes(unidirectional=1, scale=0.3, mask_filter_value=-2.0)
    widths = [HEADS * DEPTH] * 3
    if not past and d.one_of(False, True):
        widths[2] //= 2
        attributes["qkv_hidden_sizes"] = widths
    ends_and_starts = np.repeat(np.int32([past + length, past // 2]), batch)
    inputs = [
        d.normal(batch, length, 8),
        d.normal(8, sum(widths)) / 3,
        d.normal(sum(widths)),
        d.mask(batch, length, past + length, ends_and_starts, d.integers(1, 1, batch, 1)),
        d.normal(2, batch, HEADS, past, DEPTH) if past else None,
        None if past else d.bias(batch, length, length),
    ]
    return case("Attention", inputs, "y,present" if past else "y", num_heads=HEADS, **attributes)


def multi_head(d: Draws) -> Case:
    batch, queries, keys = d.one_of(1, 2), d.one_of(1, 3), d.one_of(1, 3, 5)
    is_in_heads, value_depth = d.one_of(False, False, True), d.one_of(DEPTH, 8)
    past = 0 if is_in_heads or value_depth != DEPTH else d.one_of(0, 2)
    shapes = [
        (batch, HEADS, keys, depth) if is_in_heads else (batch, keys, HEADS * depth)
        for depth in (DEPTH, DEPTH if is_in_heads else value_depth)
    ]
    bias = d.normal(HEADS * (2 * DEPTH + (DEPTH if is_in_heads else value_depth)))
    inputs = [
        d.normal(batch, queries, HEADS * DEPTH),
        *(d.normal(*shape) for shape in shapes),
        d.one_of(None, bias),
        d.mask(batch, queries, past + keys),
        d.bias(batch, queries, past + keys),
        *(d.normal(batch, HEADS, past, DEPTH) if past else None for _ in range(2)),
    ]
    outputs = "y,k,v" if past else d.one_of("y", "y,k,v")
    attributes = d.attributes(unidirectional=1, scale=0.3, mask_filter_value=-2.0)
    return case("MultiHeadAttention", inputs, outputs, num_heads=HEADS, **attributes)


def grouped(d: Draws) -> Case:
    batch, length, past = d.one_of((2, 4, 0), (2, 1, 0), (2, 1, 5), (1, 3, 4))
    total, key_heads = past + length, d.one_of(1, 2, HEADS)
    used = d.integers(1, total, batch)
    used[0] = total
    shares_cache = d.one_of(False, False, False, True)
    room = total if shares_cache else d.one_of(past, total + 3)
    operands = [d.normal(batch, length, HEADS * DEPTH)]
    operands += [d.normal(batch, 0 if shares_cache else length, key_heads * DEPTH) for _ in "kv"]
    if not shares_cache and d.one_of(False, True):
        operands = [np.concatenate(operands, axis=2), None, None]
    has_cache = room > 0 or d.one_of(False, True)
    cache = [d.normal(batch, key_heads, room, DEPTH) if has_cache else None for _ in "kv"]

    attributes = d.attributes(scale=0.3, softcap=1.5, do_rotary=1, rotary_interleaved=1)
    attributes |= d.one_of({}, {"local_window_size": d.one_of(1, 2)}, {"causal": 0})
    attributes |= d.one_of({}, {}, {"smooth_softmax": 1})
    if length > 1 and "local_window_size" in attributes:
        # ONNX Runtime's two kernels disagree on where the window of a padding token lies.
        used[:] = total
    rotary = [None] * 3
    if "do_rotary" in attributes:
        angles = d.normal(24, DEPTH // 2)
        positions = d.one_of(None, d.integers(0, 12, batch, length, dtype=np.int64))
        rotary = [np.cos(angles), np.sin(angles), positions]
    inputs = [*operands, *cache, used - 1, np.array(total, np.int32), *rotary]
    inputs += [d.bias(batch, length, total), d.one_of(None, None, d.normal(HEADS))]
    attributes |= {"num_heads": HEADS, "kv_num_heads": key_heads}
    return case("GroupQueryAttention", inputs, "y,k,v", **attributes)


def rotary(d: Draws) -> Case:
    batch, length, turned = d.one_of(1, 2), d.one_of(1, 3), d.one_of(DEPTH, 8)
    x = d.one_of(d.normal(batch, length, HEADS * DEPTH), d.normal(batch, HEADS, length, DEPTH))
    positions = d.integers(0, 12, *d.one_of((1,), (batch, length)), dtype=np.int64)
    attributes = d.attributes(interleaved=1, num_heads=HEADS)
    if turned != DEPTH or d.one_of(False, True):
        attributes |= {"rotary_embedding_dim": turned, "num_heads": HEADS}
    angles = d.normal(24, d.one_of(turned, DEPTH) // 2)
    return case("RotaryEmbedding", [x, positions, np.cos(angles), np.sin(angles)], **attributes)


def assert_same_as_onnx_runtime(model: onnx.ModelProto, feed: dict[str, np.ndarray]) -> None:
    expected = onnx_models.onnx_runtime(model).run(None, feed)
    onnx_models.assert_close(mt.compile(model).run(feed), expected)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("make", [projected, multi_head, grouped, rotary])
def test_matches_onnx_runtime(make: Callable[[Draws], Case], seed: int) -> None:
    assert_same_as_onnx_runtime(*make(Draws(seed)))


def test_a_single_query_sees_every_key_when_the_length_is_open() -> None:
    d = Draws(0)
    model, feed = case("MultiHeadAttention", [*d.normal(3, 1, 5, 8)], num_heads=2, unidirectional=1)
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "queries"
    for queries in 1, 2:
        assert_same_as_onnx_runtime(model, feed | {"x0": d.normal(1, queries, 8)})


def test_a_padded_first_prompt_counts_on_from_its_first_position() -> None:
    d = Draws(0)
    sizes = np.int32([3, 1]), np.array(4, np.int32)
    positions = np.int64([[2, 9, 1, 1], [5, 6, 7, 8]])
    inputs = [*d.normal(3, 2, 4, 32), None, None, *sizes, *d.normal(2, 12, 8), positions]
    attributes = {"num_heads": 2, "kv_num_heads": 2, "do_rotary": 1, "local_window_size": 2}
    assert_same_as_onnx_runtime(*case("GroupQueryAttention", inputs, "y,k,v", **attributes))


@pytest.mark.parametrize("room", [4, 7])
def test_a_sliding_cache(room: int) -> None:
    d, window, total = Draws(0), 4, 0
    attributes = {"local_window_size": window, "sliding_window_cache": 1, "do_rotary": 1}
    attributes |= {"num_heads": 2, "kv_num_heads": 2}
    cache, tables = np.zeros((2, 1, 2, room, 16), np.float32), d.normal(2, 32, 8)
    for length in (3, 1, 1, 1, 2, 11, 1):
        total += length
        sizes = np.int32([total - 1]), np.array(total, np.int32)
        inputs = [*d.normal(3, 1, length, 32), *cache, *sizes, *tables]
        model, feed = case("GroupQueryAttention", inputs, "y,k,v", **attributes)
        expected = onnx_models.onnx_runtime(model).run(None, feed)
        y, *cache = mt.compile(model).run(feed)
        # The operator leaves open what lies past the positions that it keeps.
        kept = total if total <= room else window + (total - room - 1) % (room - window + 1)
        onnx_models.assert_close([y], expected[:1])
        onnx_models.assert_close(
            *([x[:, :, :kept] for x in pair] for pair in (cache, expected[1:]))
        )


def test_each_head_of_the_queries_and_keys_can_be_normalized() -> None:
    d = Draws(0)
    sizes = np.int32([3]), np.array(4, np.int32)
    inputs = [*d.normal(3, 1, 4, 32), None, None, *sizes, *[None] * 7, *d.normal(2, 16)]
    model, feed = case("GroupQueryAttention", inputs, "y", num_heads=2, kv_num_heads=2)
    for i in 0, 1:
        heads = inputs[i].reshape(1, 4, 2, 16)
        spread = np.sqrt(np.mean(heads**2, -1, keepdims=True) + np.float32(1e-6))
        inputs[i] = (heads / spread * inputs[14 + i]).reshape(1, 4, 32)
    plain, normalized = case(
        "GroupQueryAttention", inputs[:7], "y,k,v", num_heads=2, kv_num_heads=2
    )
    expected = onnx_models.onnx_runtime(plain).run(["y"], normalized)
    onnx_models.assert_close(mt.compile(model).run(feed), expected)


@pytest.mark.parametrize("apart", [0, 1])
def test_packed_operands_give_what_separate_ones_do(apart: int) -> None:
    """ONNX Runtime takes packed operands only on a GPU."""
    operands = Draws(0).normal(3, 2, 5, HEADS * DEPTH)
    model, feed = case("MultiHeadAttention", [*operands], num_heads=HEADS)
    expected = onnx_models.onnx_runtime(model).run(None, feed)
    packed = np.stack(operands[apart:].reshape(-1, 2, 5, HEADS, DEPTH), axis=3)
    model, feed = case("MultiHeadAttention", [*operands[:apart], packed], num_heads=HEADS)
    onnx_models.assert_close(mt.compile(model).run(feed), expected)


@pytest.mark.parametrize("seed", range(6))
def test_the_scores_are_an_output(seed: int) -> None:
    model, feed = multi_head(Draws(seed))
    node = model.graph.node[0]
    node.output.extend([*[""] * (3 - len(node.output)), "scores"])
    del model.graph.output[1:]
    model.graph.output.append(
        onnx.helper.make_tensor_value_info("scores", onnx.TensorProto.FLOAT, None)
    )
    expected = onnx_models.onnx_runtime(model).run(None, feed)
    y, scores = mt.compile(model).run(feed)
    # ONNX Runtime hides a future key with the lowest float, and MiniTVM with minus infinity.
    onnx_models.assert_close([y, scores.clip(-1e6)], [expected[0], expected[1].clip(-1e6)])


@pytest.mark.parametrize(("queries", "past", "beams"), [(3, 0, 2), (1, 4, 1), (1, 4, 3), (1, 7, 2)])
def test_a_shared_cache_with_beams(queries: int, past: int, beams: int) -> None:
    """This is how ONNX Runtime's exporter writes Whisper's decoder."""
    d, rows = Draws(0), 2 * beams
    cache = d.normal(2, rows, HEADS, 8, DEPTH)
    cache[..., past:, :] = 0
    inputs = [*d.normal(3, rows, queries, HEADS * DEPTH), d.normal(3 * HEADS * DEPTH), None, None]
    inputs += [*cache, np.int32([past]), d.integers(0, beams - 1, 2, beams, 8)]
    model, feed = case("MultiHeadAttention", inputs, "y,k,v", num_heads=HEADS, unidirectional=1)
    oracle = onnx_models.onnx_runtime(model)
    # ONNX Runtime needs each present bound to the memory of its past.
    binding, copies = oracle.io_binding(), {name: x.copy() for name, x in feed.items()}
    for name, x in copies.items():
        binding.bind_cpu_input(name, x)
    binding.bind_output("y")
    for name, x in zip("kv", [*copies.values()][4:6], strict=True):
        binding.bind_output(name, "cpu", 0, np.float32, x.shape, x.ctypes.data)
    oracle.run_with_iobinding(binding)
    onnx_models.assert_close(mt.compile(model).run(feed), binding.copy_outputs_to_cpu())
