"""Each convention for a decoder's mask and positions gives the same logits, or is refused."""

import numpy as np
import pytest
from decoders import with_attention
from onnx_models import assert_close, onnx_runtime

import minitvm as mt

IDS = np.random.default_rng(0).integers(0, 30, 12)
ADD_BIAS = "scores = Add(raw, bias)"

CONVENTIONS = [
    {"inputs": "int64[1, new] position_ids", "places": "Identity(position_ids)"},
    {"inputs": "int32[new] cache_position", "places": "Identity(cache_position)"},
    {"inputs": "int64[1] start_pos", "places": "Add(start_pos, offsets)"},
    {"inputs": "int64 start_pos", "places": "Add(start_pos, offsets)"},
    {"inputs": "float[1, new, keys] mask", "scores": "scores = Add(mask, raw)"},
    {"inputs": "float[new, keys] mask", "scores": "scores = Add(raw, mask)"},
    {"inputs": "float[1, keys] mask", "scores": "scores = Add(causal, mask)"},
    {"inputs": "float[1, new, keys] mask", "scores": f"bias = Mul(mask, low) {ADD_BIAS}"},
    {"inputs": "float[1, new, keys] mask", "scores": f"bias = Log(mask) {ADD_BIAS}"},
    {
        "inputs": "float[1, new, keys] attention_mask",
        "scores": f"hides = Sub(whole, attention_mask) bias = Mul(hides, low) {ADD_BIAS}",
    },
    {"inputs": "bool[new, keys] mask", "scores": "scores = Where(mask, raw, low)"},
    {"inputs": "bool[1, new, keys] attn_mask", "scores": "scores = Where(attn_mask, low, raw)"},
    {"inputs": "bool[1, new, keys] mask", "scores": f"bias = Where(mask, low, none) {ADD_BIAS}"},
    {
        "inputs": "bool[1, keys] key_padding_mask",
        "scores": "hides = Or(key_padding_mask, is_later) scores = Where(hides, low, raw)",
    },
    {
        "inputs": "int64[1, keys] mask",
        "scores": "hides = Equal(mask, zero) scores = Where(hides, low, causal)",
    },
]


@pytest.mark.parametrize("parts", CONVENTIONS, ids=lambda parts: " ".join(parts.values()))
def test_a_convention(parts):
    feed = {"ids": IDS[None], "past": np.zeros((1, 0, 8), np.float32)}
    (expected,) = onnx_runtime(with_attention()).run(["logits"], feed)
    lm = mt.LanguageModel(with_attention(**parts))
    logits = [lm.feed(piece, all_positions=True) for piece in np.split(IDS, [5, 6])]
    assert_close([np.concatenate(logits)], [expected[0]])


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"inputs": "int64[1, new] segment_ids"}, "its input 'segment_ids' is int64"),
        ({"inputs": "int64[1, new] purposes"}, "its input 'purposes' is int64"),
        ({"inputs": "float[rows, keys] mask"}, "could be samples or queries"),
        (
            {"inputs": "float[1, keys] mask", "scores": "scores = Mul(causal, mask)"},
            "unclear which values of its mask 'mask' hide",
        ),
        ({"outputs": "features, raw"}, "'features', 'raw' could be its logits"),
    ],
)
def test_what_would_be_a_guess_is_refused(parts, message):
    with pytest.raises(mt.Error, match=message):
        mt.LanguageModel(with_attention(**parts))
