"""Streams, against ONNX Runtime with each run's state passed back by hand."""

from concurrent.futures import ThreadPoolExecutor

import decoders
import numpy as np
import onnx
import pytest
from onnx_models import assert_close, assert_identical, onnx_runtime, parsed

import minitvm as mt

RANDOM = np.random.default_rng(0)
WEIGHTS = {"w": RANDOM.normal(0, 0.4, (1, 32, 3)), "r": RANDOM.normal(0, 0.4, (1, 32, 8))}

# Each model takes x of [batch, steps, 3], and has its first state for a batch of 2.
MODELS = {
    "recurrent": (
        """(float[batch, steps, 3] x, float[1, batch, 8] h, float[1, batch, 8] c)
           => (y, next_h, next_c) {
             by_step = Transpose<perm=[1, 0, 2]>(x)
             y, next_h, next_c = LSTM<hidden_size=8>(by_step, w, r, "", "", h, c) }""",
        {"h": (1, 2, 8), "c": (1, 2, 8)},
    ),
    "sizes with other names": (
        """(float[batch, steps, 3] x, float[rows, 1, columns] total) => (next_total, y) {
             next_total = ReduceMax<axes=[1]>(x)
             y = Sub(x, total) }""",
        {"total": (2, 1, 3)},
    ),
    "a batch that is broadcast": (
        """(float[batch, steps, 3] x, float[rows, 1, 3] total) => (y, next_total) {
             top = ReduceMax<axes=[1]>(x)
             next_total = Add(top, total)
             y = Sub(x, next_total) }""",
        {"total": (2, 1, 3)},
    ),
    "sliding window": (
        """(float[batch, steps, 3] x, float[batch, 4, 3] tail) => (y, next_tail)
           <int64[1] start = {-4}, int64[1] end = {1000000}, int64[1] axis = {1}> {
             y = Concat<axis=1>(tail, x)
             next_tail = Slice(y, start, end, axis) }""",
        {"tail": (2, 4, 3)},
    ),
    "exchange": (
        """(float[batch, steps, 3] x, float[batch, 3] a, float[batch, 3] b) => (y, next_a, next_b) {
             mean = ReduceMean<axes=[1], keepdims=0>(x)
             next_a = Identity(b)
             next_b = Add(a, mean)
             y = Sub(next_b, b) }""",
        {"a": (2, 3), "b": (2, 3)},
    ),
    "appended": (
        """(float[batch, steps, 3] x, float[batch, seen, 3] past) => (next_past, y) {
             next_past = Concat<axis=1>(past, x)
             y = Softmax<axis=1>(next_past) }""",
        {"past": (2, 0, 3)},
    ),
    "prepended": (
        """(float[batch, steps, 3] x, float[batch, seen, 3] past) => (next_past, y) {
             next_past = Concat<axis=1>(x, past)
             y = Neg(next_past) }""",
        {"past": (2, 0, 3)},
    ),
    "as long as the last input": (
        """(float[batch, steps, 3] x, float[batch, before, 3] last) => (y, next_last) {
             y = Concat<axis=1>(last, x)
             next_last = Abs(x) }""",
        {"last": (2, 5, 3)},
    ),
}


def chunks(seed: int = 0) -> list[np.ndarray]:
    random = np.random.default_rng(seed)
    return [random.standard_normal((2, n, 3), np.float32) for n in (5, 1, 3, 20, 1, 70, 2)]


def compiled(name: str, **options) -> mt.Executable:
    text, shapes = MODELS[name]
    return mt.compile(parsed(text, **WEIGHTS), state={n: f"next_{n}" for n in shapes}, **options)


def by_hand(name: str, inputs: list[np.ndarray]) -> tuple[list[np.ndarray], dict]:
    text, shapes = MODELS[name]
    session = onnx_runtime(parsed(text, **WEIGHTS))
    state, outputs = {n: np.zeros(shape, np.float32) for n, shape in shapes.items()}, []
    for x in inputs:
        y, *nexts = session.run(["y", *(f"next_{n}" for n in state)], {"x": x, **state})
        state = dict(zip(state, nexts, strict=True))
        outputs.append(y)
    return outputs, state


def streamed(stream: mt.Stream, inputs: list[np.ndarray]) -> list[np.ndarray]:
    return [y for x in inputs for y in stream.run({"x": x})]


@pytest.mark.parametrize("target", ["native", "opencl"])
@pytest.mark.parametrize("name", MODELS)
def test_a_stream_passes_its_state_on(name, target):
    stream = compiled(name, target=target).stream()
    assert [each.name for each in stream.inputs + stream.outputs] == ["x", "y"]
    expected, state = by_hand(name, chunks())
    for _ in range(2):
        assert_close(streamed(stream, chunks()), expected)
        assert_close([stream.state[each] for each in state], list(state.values()))
        stream.reset()


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_library_goes_on_from_a_saved_state(name, tmp_path):
    first = compiled(name).stream()
    streamed(first, chunks()[:3])
    state = first.state
    kept = {each: array.copy() for each, array in state.items()}
    compiled(name).save(tmp_path / "model.so")
    second = mt.load_library(tmp_path / "model.so").stream()
    second.reset(state)
    assert_identical(streamed(second, chunks()[3:]), streamed(first, chunks()[3:]))
    assert_identical(list(state.values()), list(kept.values()))


@pytest.mark.parametrize("name", ["recurrent", "appended"])
def test_streams_of_one_executable_are_independent(name):
    executable = compiled(name)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda seed: streamed(executable.stream(), chunks(seed)), range(6))
        for seed, outputs in enumerate(results):
            assert_close(outputs, by_hand(name, chunks(seed))[0])


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("shape", [(3, 2, 3), (2, 2, 4), (2,)])
def test_a_refused_input_keeps_the_state(name, shape):
    stream = compiled(name).stream()
    outputs = streamed(stream, chunks()[:3])
    with pytest.raises(mt.Error):
        stream.run({"x": np.ones(shape, np.float32)})
    assert_close(outputs + streamed(stream, chunks()[3:]), by_hand(name, chunks())[0])


@pytest.mark.parametrize("order", ["next_sum, y", "y, next_sum"])
def test_a_failed_run_keeps_the_state_or_says_so(order):
    model = parsed(f"""(int64[1] i, float[4] sum) => ({order}) <float[4] step = {{1, 2, 3, 4}}> {{
        next_sum = Add(sum, step)
        y = Gather(next_sum, i) }}""")
    stream = mt.compile(model, state={"sum": "next_sum"}).stream()
    assert stream.run({"i": np.array([1])}) == [2]
    with pytest.raises(mt.Error, match="9") as error:
        stream.run({"i": np.array([9])})
    if "must be reset" in str(error.value):
        with pytest.raises(mt.Error, match="earlier run failed"):
            stream.run({"i": np.array([1])})
        stream.reset({"sum": np.float32([1, 2, 3, 4])})
    assert stream.run({"i": np.array([1])}) == [4]


@pytest.mark.parametrize("form", [decoders.fused, decoders.spelled_out])
def test_a_decoder_as_a_stream(form):
    model, ids = form(), decoders.tokens(50)
    pasts = [each.name for each in model.graph.input if "past" in each.name]
    state = {name: name.replace("past_key_values", "present") for name in pasts}
    stream = mt.compile(model, state=state).stream()
    whole, logits = decoders.inputs_for(model, ids), []
    for start, end in [(0, 9), (9, 10), (10, 49), (49, 50)]:
        parts = {"attention_mask": slice(end)}
        feed = {
            i.name: whole[i.name][:, parts.get(i.name, slice(start, end))] for i in stream.inputs
        }
        logits.append(stream.run(feed)[0][0])
    assert_close([np.concatenate(logits)], [decoders.logits_of(model, ids)])


@pytest.mark.parametrize("name", ["recurrent", "a batch that is broadcast", "appended"])
def test_state_in_place_is_no_output(name):
    assert [each.name for each in compiled(name).outputs] == ["y"]


def test_an_append_writes_only_what_is_new():
    model = parsed(MODELS["appended"][0])
    loops = mt.inspect(model, "optimized", state={"past": "next_past"})
    assert "update_slice" in loops
    assert "concat" not in loops


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"hh": "next_h"}, "input 'hh', which the model lacks"),
        ({"h": "next"}, "output 'next', which the model lacks"),
        ({"h": "next_h", "c": "next_h"}, "cannot replace two inputs"),
        ({"h": "y"}, "'y' is .* cannot replace the input 'h'"),
    ],
)
def test_bad_pairs_are_refused(state, message):
    with pytest.raises(mt.Error, match=message):
        mt.compile(parsed(MODELS["recurrent"][0], **WEIGHTS), state=state)


def test_bad_calls_are_refused():
    stream, zeros = compiled("recurrent").stream(), np.zeros((1, 2, 8), np.float32)
    with pytest.raises(mt.Error, match="'h' is state, so give it to reset"):
        stream.run({"x": chunks()[0], "h": zeros})
    with pytest.raises(mt.Error, match="no state named 'x'"):
        stream.reset({"x": zeros})
    with pytest.raises(mt.Error, match=r"'h' must be float32\[1, batch, 8\], not float32\[2, 8\]"):
        stream.reset({"h": zeros[0]})
    with pytest.raises(mt.Error, match="has no state"):
        mt.compile(parsed(MODELS["recurrent"][0], **WEIGHTS)).stream()


def test_an_input_with_a_default_starts_from_zeros_as_state():
    model = parsed("(float[2] x, float[2] sum) => (y, next) { next = Add(x, sum) y = Neg(next) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([5, 5]), "sum"))
    stream = mt.compile(model, state={"sum": "next"}).stream()
    assert [stream.run({"x": np.float32([1, 2])})[0].tolist() for _ in range(2)] == [
        [-1, -2],
        [-2, -4],
    ]
