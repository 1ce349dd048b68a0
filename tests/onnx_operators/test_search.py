"""BeamSearch, WhisperBeamSearch, GreedySearch and Sampling generate what ONNX Runtime does."""

from typing import Any

import numpy as np
import onnx
import onnx_models
import pytest
from against_runtime import assert_same
from search_models import END, PAD, VOCABULARY, WHISPER_TOKENS, gpt, search, t5, whisper

import minitvm as mt

Feed = dict[str, np.ndarray]
BEAM_OUTPUTS = "sequences,sequences_scores"


def ints(*values: Any) -> np.ndarray:
    return np.array(values, np.int32)


def floats(*values: Any) -> np.ndarray:
    return np.array(values, np.float32)


def text_feed(seed: int) -> Feed:
    """The prompts are padded on the left."""
    random = np.random.default_rng(seed)
    batch, length = random.integers(1, 4), random.integers(1, 5)
    tokens = random.integers(END + 1, VOCABULARY, (batch, length), np.int32)
    tokens[np.arange(length) < random.integers(0, length, (batch, 1))] = PAD
    return {
        "input_ids": tokens,
        "max_length": ints(length + random.integers(3, 12)),
        "min_length": ints(length + random.integers(0, 3)),
        "repetition_penalty": floats(random.choice([0.8, 1, 1.5])),
        "vocab_mask": (random.random(VOCABULARY) < 0.9).astype(np.int32),
        "prefix_vocab_mask": (random.random((batch, VOCABULARY)) < 0.7).astype(np.int32),
    }


def beam_feed(seed: int) -> Feed:
    return text_feed(seed) | {
        "num_beams": ints(1 + seed % 4),
        "num_return_sequences": ints(1 + seed % 4 * (seed % 3) // 2),
        "length_penalty": floats([1, 0.5, 2, 0, -1][seed % 5]),
    }


def speech_feed(seed: int) -> Feed:
    feed, random = beam_feed(seed), np.random.default_rng(seed)
    batch = len(feed["input_ids"])
    return feed | {
        "input_ids": random.standard_normal((batch, 8, 5), np.float32),
        "decoder_input_ids": np.tile(ints(6, 8, 14)[: 1 + seed % 3], (batch, 1)),
        "max_length": feed["max_length"] + 3,
        "logits_processor": ints(seed % 7 > 1),
        "temperature": floats(random.choice([1, 1.3])),
    }


def with_own_mask(feed: Feed) -> Feed:
    mask = np.ones_like(feed["input_ids"])
    mask[:, 1:-1:2] = 0
    return feed | {"attention_mask": mask}


def checked_sequences(
    model: onnx.ModelProto, feeds: list[Feed], like: onnx.ModelProto | None = None
) -> list[np.ndarray]:
    """The rows that the model generates. ONNX Runtime must get them too, from it or from `like`."""
    session, oracle = mt.InferenceSession(model), onnx_models.onnx_runtime(like or model)
    rows = []
    for feed in feeds:
        results, expected = session.run(None, feed), oracle.run(None, feed)
        if len(expected) == 1:
            # GreedySearch and Sampling leave the rest unwritten once every sequence has ended.
            given = feed["input_ids"].shape[1]
            rest = expected[0][:, given:]
            rest[:, np.logical_or.accumulate((rest == PAD).all(axis=0))] = PAD
        assert_same(results, expected)
        rows += list(results[0].reshape(-1, results[0].shape[-1]))
    # The comparison means little unless some sequences end early and some do not.
    assert {bool(row[-1] == PAD) for row in rows} == {False, True}
    return rows


@pytest.mark.parametrize(
    "attributes",
    [
        gpt(has_init_decoder=True) | {"no_repeat_ngram_size": 2},
        t5(encoder_decodes=False) | {"early_stopping": 1},
        t5(encoder_decodes=True) | {"no_repeat_ngram_size": 1},
    ],
    ids=["gpt", "t5", "t5 whose encoder decodes"],
)
def test_beam_search(attributes: dict[str, Any]) -> None:
    feeds = [beam_feed(seed) for seed in range(100)]
    checked_sequences(search("BeamSearch", feeds[0], BEAM_OUTPUTS, **attributes), feeds)


def test_the_scores_of_every_step() -> None:
    feed = with_own_mask(beam_feed(2)) | {"max_length": ints(7), "min_length": ints(6)}
    model = search("BeamSearch", feed, BEAM_OUTPUTS + ",scores", **gpt())
    results = mt.InferenceSession(model).run(None, feed)
    assert_same(results, onnx_models.onnx_runtime(model).run(None, feed))


def test_whisper_with_and_without_timestamps() -> None:
    feeds = [speech_feed(seed) for seed in range(100)]
    model = search("WhisperBeamSearch", feeds[0], BEAM_OUTPUTS, **whisper(), early_stopping=1)
    rows = checked_sequences(model, feeds)
    kinds = {tuple(row[3:7] >= WHISPER_TOKENS["beginning_timestamp_token_id"]) for row in rows}
    assert (False, True, True, False) in kinds


def test_a_shared_buffer_with_cache_indirection_changes_no_result() -> None:
    """Only ONNX Runtime's GPU code keeps that table, so it gets the model with a plain cache."""
    feeds = [speech_feed(seed) for seed in range(40)]
    shared, plain = (
        search("WhisperBeamSearch", feeds[0], BEAM_OUTPUTS, **whisper(form), early_stopping=1)
        for form in (True, False)
    )
    checked_sequences(shared, feeds, plain)


def test_the_probability_of_no_speech() -> None:
    """ONNX Runtime computes it only on a GPU, but it follows from the first step's scores."""
    rules = {"vocab_mask", "prefix_vocab_mask", "logits_processor", "temperature"}
    feed = {name: x for name, x in speech_feed(2).items() if name not in rules}
    ours, theirs = (
        search("WhisperBeamSearch", feed, outputs, **whisper())
        for outputs in ("sequences,,,,silence", BEAM_OUTPUTS + ",scores")
    )
    scores = onnx_models.onnx_runtime(theirs).run(None, feed)[2]
    expected = np.exp(scores[0, :, 0, WHISPER_TOKENS["no_speech_token_id"]])
    np.testing.assert_allclose(mt.InferenceSession(ours).run(None, feed)[1], expected, 1e-4)


def test_greedy_search() -> None:
    feeds = [with_own_mask(text_feed(seed)) for seed in range(60)]
    model = search("GreedySearch", feeds[0], "sequences", **gpt(), no_repeat_ngram_size=3)
    checked_sequences(model, feeds)


@pytest.mark.parametrize("options", [{"min_tokens_to_keep": 3}, {"custom": 1, "temperature": 1.5}])
def test_sampling_draws_the_same_tokens_from_a_seed(options: dict[str, Any]) -> None:
    feeds = [text_feed(seed) | {"seed": ints(seed * 7919)} for seed in range(60)]
    checked_sequences(
        search("Sampling", feeds[0], "sequences", **gpt(), top_p=0.7, **options), feeds
    )


def test_the_presence_penalty_lowers_the_tokens_in_its_mask() -> None:
    feed = {"input_ids": ints([9, 8]), "max_length": ints(3)}
    feed["presence_mask"] = np.zeros((1, VOCABULARY), np.int32)
    model = search("Sampling", feed, "sequences,logits_", **gpt(), top_p=1.0, presence_penalty=2.0)
    session, mask = mt.InferenceSession(model), ints(np.arange(VOCABULARY) % 2)
    plain, lowered = (session.run(None, each)[1] for each in (feed, feed | {"presence_mask": mask}))
    np.testing.assert_allclose(plain - lowered, 2 * mask, atol=1e-5)


def test_bad_settings_are_reported() -> None:
    feed = beam_feed(1)
    attributes = gpt(has_init_decoder=True) | {"no_repeat_ngram_size": 2}
    session = mt.InferenceSession(search("BeamSearch", feed, BEAM_OUTPUTS, **attributes))
    for change, message in [
        ({"num_beams": ints(0)}, "num_beams is 0"),
        ({"num_return_sequences": ints(3)}, "2 beams cannot give 3 sequences"),
        ({"max_length": ints(1)}, "the prompt has . tokens"),
        ({"repetition_penalty": floats(0)}, "repetition_penalty must be above 0"),
        ({"input_ids": feed["input_ids"] + VOCABULARY}, "out of range"),
    ]:
        with pytest.raises(mt.Error, match=message):
            session.run(None, feed | change)
    with pytest.raises(mt.Error, match="'encoder' is missing"):
        mt.compile(
            search("BeamSearch", feed, "sequences", **gpt(), model_type=1, decoder_start_token_id=1)
        )
