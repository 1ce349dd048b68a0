"""Decoders run as language models, against ONNX Runtime's logits for the whole sequence."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import decoders
import numpy as np
import onnx
import onnx_models
import pytest
from decoders import POSITIONS, VOCABULARY, logits_of, tokens
from onnx_models import assert_close, assert_identical
from processors import running_on

import minitvm as mt

FORMS = {
    "fused": decoders.fused,
    "spelled out": decoders.spelled_out,
    "no mask": partial(decoders.spelled_out, has_mask=False),
    "stacked": partial(decoders.spelled_out, is_stacked=True),
}
# These cross the chunks of a prompt, the panels of the keys and the parts of a step's keys.
PIECES = [1, 1, 5, 30, 1, 300, 1, 2, 256, 1, 1]


def fed_in_pieces(model: mt.LanguageModel, ids: np.ndarray) -> np.ndarray:
    pieces = np.split(ids, np.cumsum(PIECES)[:-1])
    return np.concatenate([model.feed(piece, all_positions=True) for piece in pieces])


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """That of the worst position."""
    return (np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()


@pytest.fixture(scope="module")
def compiled() -> mt.Executable:
    return mt.LanguageModel(decoders.fused(), max_length=40).executable


@pytest.fixture
def lm(compiled: mt.Executable) -> mt.LanguageModel:
    return mt.LanguageModel(compiled)


@pytest.mark.parametrize("form", FORMS)
def test_pieces_give_the_logits_of_the_whole(form):
    model, ids = FORMS[form](), tokens(sum(PIECES))
    lm, expected = mt.LanguageModel(model), logits_of(model, ids)
    assert (lm.max_length, lm.vocabulary_size) == (POSITIONS, VOCABULARY)
    assert_close([fed_in_pieces(lm, ids)], [expected])
    assert lm.length == len(ids)
    lm.reset()
    assert_close([lm.feed(ids)], [expected[-1]])


@pytest.mark.parametrize("slides", [False, True])
def test_a_window(slides):
    ids = tokens(sum(PIECES))
    lm, expected = mt.LanguageModel(decoders.fused(20, slides)), logits_of(decoders.fused(20), ids)
    assert_close([fed_in_pieces(lm, ids)], [expected])
    lm.rewind(100)
    assert_close([lm.feed(ids[100:101])], [expected[100]])


@running_on("native", "x86-64-v3", "x86-64")
@pytest.mark.parametrize(("bits", "level", "most"), [(4, 4, 0.05), (8, 4, 0.05), (4, 0, 0.003)])
def test_quantized_weights_stay_near_float_arithmetic(target, bits, level, most):
    ids = tokens(sum(PIECES))
    expected = logits_of(decoders.fused(bits=bits, accuracy_level=1), ids)
    lm = mt.LanguageModel(decoders.fused(bits=bits, accuracy_level=level), target=target)
    assert relative_error(fed_in_pieces(lm, ids), expected) < most


@pytest.mark.parametrize("form", ["fused", "spelled out"])
def test_a_model_in_float16(form):
    ids = tokens(sum(PIECES))
    logits = fed_in_pieces(mt.LanguageModel(FORMS[form](dtype=np.float16)), ids)
    assert logits.dtype == np.float32
    assert relative_error(logits, logits_of(FORMS[form](), ids)) < 0.01


@pytest.mark.parametrize("precision", ["fp16", "bf16", "auto", "int8"])
def test_a_lower_precision(precision):
    model, ids = decoders.fused(), tokens(sum(PIECES))
    logits = fed_in_pieces(mt.LanguageModel(model, precision=precision), ids)
    assert 0 < relative_error(logits, logits_of(model, ids)) < 0.1


@pytest.mark.parametrize("bits", [0, 4])
def test_on_a_gpu(bits):
    ids = tokens(12)
    lm = mt.LanguageModel(decoders.fused(bits=bits), max_length=16, target="opencl")
    logits = np.concatenate([lm.feed(piece, True) for piece in np.split(ids, [7, 8])])
    expected = logits_of(decoders.fused(bits=bits, accuracy_level=1), ids)
    assert relative_error(logits, expected) < (0.05 if bits else 1e-5)


def test_the_bits_do_not_depend_on_the_threads():
    model, ids = decoders.fused(bits=4), tokens(sum(PIECES))
    one, three = (fed_in_pieces(mt.LanguageModel(model, threads=n), ids) for n in (1, 3))
    assert_identical([one], [three])


@pytest.mark.parametrize(("bits", "dtype"), [(0, np.float32), (4, np.float16)])
def test_the_cache_is_narrow_if_the_weights_are(bits, dtype):
    inputs = mt.LanguageModel(decoders.fused(bits=bits)).executable.inputs
    assert {each.dtype for each in inputs if "past_key" in each.name} == {np.dtype(dtype)}


@pytest.mark.parametrize("form", ["fused", "spelled out"])
def test_a_step_neither_copies_nor_repeats_the_cache(form):
    kernels = mt.inspect(FORMS[form](), "kernels", language_model=True)
    outputs = re.findall(r"^  output .*", kernels, re.MULTILINE)
    assert outputs
    assert [line for line in outputs if "tokens +" in line or "+ tokens" in line] == []


@pytest.mark.parametrize("bits", [0, 4])
def test_tied_embeddings_are_stored_once(bits, monkeypatch, tmp_path):
    sizes = []
    for vocabulary in (4099, 8195):
        monkeypatch.setattr(decoders, "VOCABULARY", vocabulary)
        mt.LanguageModel(decoders.fused(bits=bits)).save(tmp_path / "model.so")
        sizes.append((tmp_path / "model.so").stat().st_size)
    bits_for_a_weight = 8 * (sizes[1] - sizes[0]) / (4096 * decoders.WIDTH)
    assert "pad" not in mt.inspect(decoders.fused(bits=bits), "optimized", language_model=True)
    assert bits_for_a_weight == pytest.approx(bits + 1 if bits else 32, rel=0.15)


def test_greedy_text_is_that_of_the_float_model(lm):
    prompt = tokens(5).tolist()
    text = prompt + list(lm.generate(prompt, max_new_tokens=20))
    assert lm.length == len(text) == 25
    assert text[5:] == logits_of(decoders.fused(), text)[4:-1].argmax(1).tolist()


def test_a_stop_token_is_left_out_and_generating_goes_on(lm):
    whole = list(lm.generate(tokens(5), 12, temperature=3, seed=1))
    assert whole[6] not in whole[:6]
    lm.reset()
    assert list(lm.generate(tokens(5), 12, temperature=3, seed=1, stop=[whole[6]])) == whole[:6]
    assert lm.length == 11
    expected = logits_of(decoders.fused(), [*tokens(5), *whole[:6]])[-1].argmax()
    assert list(lm.generate(max_new_tokens=1)) == [expected]


def test_rewinding_forgets(lm):
    ids, others = tokens(30), tokens(4, seed=1)
    lm.feed(ids)
    lm.rewind(9)
    with pytest.raises(mt.Error, match="feed a token first"):
        list(lm.generate(max_new_tokens=1))
    assert_close([lm.feed(others)], [logits_of(decoders.fused(), [*ids[:9], *others])[-1]])


def test_forgotten_positions_leave_no_trace():
    """A masked score still multiplies its value, so a NaN that lay beyond the end would show."""
    model = decoders.fused()
    (table,) = (w for w in model.graph.initializer if w.name == model.graph.node[6].input[0])
    rows = onnx.numpy_helper.to_array(table).copy()
    rows[7] = np.nan
    table.CopyFrom(onnx.numpy_helper.from_array(rows, table.name))
    lm = mt.LanguageModel(model)
    clean = [lm.feed([1, 2, 3]), lm.feed([4])]
    assert np.isnan(lm.feed([7] * 300)).all()
    lm.reset()
    assert_identical([lm.feed([1, 2, 3]), lm.feed([4])], clean)
    assert np.isfinite(clean).all()


def test_sequences_share_an_executable(compiled):
    def text(seed: int) -> list[int]:
        return list(mt.LanguageModel(compiled).generate(tokens(3, seed), 30, 1, seed=seed))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(text, range(8))) == list(map(text, range(8)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda lm: lm.feed(tokens(31)), "too many tokens: 31 after 10 .* max_length of 40"),
        (lambda lm: lm.feed([1, VOCABULARY]), "203 is outside the vocabulary of 203"),
        (lambda lm: lm.feed([-1]), "-1 is outside the vocabulary"),
        (lambda lm: lm.feed([]), "no tokens"),
        (lambda lm: lm.feed([1.5]), "must be a 64-bit integer"),
        (lambda lm: lm.feed("text"), "sequence of token ids"),
        (lambda lm: lm.feed(np.ones((1, 2), int)), "one axis"),
        (lambda lm: lm.rewind(11), "cannot rewind to 11"),
        (lambda lm: lm.rewind(-1), "cannot rewind to -1"),
        (lambda lm: lm.generate([1], -1), "max_new_tokens"),
        (lambda lm: lm.generate([1], 3, temperature=-1), "temperature"),
        (lambda lm: lm.generate([1], 3, temperature=np.nan), "temperature"),
        (lambda lm: lm.generate([1], 3, top_k=0), "top_k"),
        (lambda lm: lm.generate([1], 3, top_p=1.5), "top_p"),
        (lambda lm: lm.generate([1, 999], 3), "outside the vocabulary"),
        (lambda lm: lm.generate(tokens(31), 3), "too many tokens"),
        (lambda lm: lm.generate(tokens(28), 3), "too many tokens: a prompt of 28 and 3 new"),
    ],
)
def test_a_refused_call_keeps_the_sequence(lm, call, message):
    ids = tokens(11)
    lm.feed(ids[:10])
    with pytest.raises(mt.Error, match=message):
        call(lm)
    assert lm.length == 10
    assert_close([lm.feed(ids[10:])], [logits_of(decoders.fused(), ids)[-1]])


@pytest.mark.parametrize("edit", [lambda lm: lm.rewind(1), lambda lm: lm.generate([9], 5)])
def test_an_iterator_does_not_go_on_with_another_sequence(lm, edit):
    first = lm.generate([1, 2], 8)
    next(first)
    edit(lm)
    with pytest.raises(mt.Error, match="cannot go on"):
        next(first)


def test_an_interrupted_prompt_is_not_appended():
    lm = mt.LanguageModel(decoders.with_attention(), max_length=100_002, threads=1)
    expected = lm.feed([1, 2]).argmax()
    prompt = np.ones(100_000, np.int64)  # which takes seconds
    # This timer counts the processor's time, so it cannot fire before the work begins.
    signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    with pytest.raises(KeyboardInterrupt):
        lm.feed(prompt)
    assert lm.length == 2
    assert list(lm.generate(max_new_tokens=1)) == [expected]


@pytest.mark.parametrize("precision", ["fp16", "bf16", "int8"])
def test_a_narrow_table_of_positions_still_limits_the_length(precision):
    assert mt.LanguageModel(decoders.spelled_out(), precision=precision).max_length == POSITIONS


def test_what_is_no_decoder_is_refused(compiled):
    with pytest.raises(mt.Error, match=r"not a decoder.*no output extends an input"):
        mt.LanguageModel(onnx_models.transformer())
    model = decoders.fused()
    model.graph.input.append(onnx.helper.make_tensor_value_info("pixels", 1, [1, 3]))
    with pytest.raises(mt.Error, match=r"not a decoder.*'pixels'"):
        mt.LanguageModel(model)
    with pytest.raises(mt.Error, match="not compiled as a language model"):
        mt.LanguageModel(mt.compile(onnx_models.product()))
    with pytest.raises(mt.Error, match="max_length"):
        mt.LanguageModel(decoders.fused(), max_length=0)
    with pytest.raises(mt.Error, match="max_length cannot change"):
        mt.LanguageModel(compiled, max_length=50)
    with pytest.raises(mt.Error, match="LanguageModel"):
        compiled.stream()
    with pytest.raises(mt.Error, match="LanguageModel"):
        compiled.run({})
