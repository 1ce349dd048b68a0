"""Decoders in blocks of few bits: the file, the report, and what the data gains."""

import decoders
import numpy as np
import onnx
import pytest
from command import minitvm, minitvm_json
from decoders import logits_of, tokens
from onnx_models import ModelBuilder
from quantized_models import as_proto, relative_error

import minitvm as mt

DATA = {"input_ids": np.stack([tokens(40, seed) for seed in range(12)])}


def quantized(model: onnx.ModelProto, data: dict | None = DATA, **settings):
    settings = {"mode": "weight-only", "weight_bits": 4, **settings}
    return mt.precision.Quantization(**settings).quantize(model, data)


def log_probabilities(model: onnx.ModelProto) -> np.ndarray:
    logits = np.stack([logits_of(model, row) for row in DATA["input_ids"]]).astype(float)
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def with_table_read_through_a_transpose(model: onnx.ModelProto) -> onnx.ModelProto:
    """GenAI's builder ties the embeddings in this way."""
    (lookup,) = (node for node in model.graph.node if node.input[1:] == ["input_ids"])
    (table,) = (weight for weight in model.graph.initializer if weight.name == lookup.input[0])
    model.graph.initializer.remove(table)
    head = model.graph.node[-1].input[1]
    model.graph.node.insert(0, onnx.helper.make_node("Transpose", [head], [table.name], "tie"))
    return model


FORMS = {
    "fused": decoders.fused,
    "spelled out": decoders.spelled_out,
    "transposed table": lambda: with_table_read_through_a_transpose(decoders.fused()),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_report_agrees_with_onnx_runtime(form):
    model = FORMS[form]()
    report = quantized(model)
    saved = as_proto(report.graph)
    exact, rounded = log_probabilities(model), log_probabilities(saved)

    def perplexity(logs: np.ndarray) -> float:
        return np.exp(-np.take_along_axis(logs[:, :-1], DATA["input_ids"][:, 1:, None], 2).mean())

    assert report.before.perplexity == pytest.approx(perplexity(exact), rel=1e-4)
    assert report.after.perplexity == pytest.approx(perplexity(rounded), rel=0.02)
    divergence = (np.exp(exact) * (exact - rounded)).sum(-1).mean()
    assert report.divergence == pytest.approx(divergence, rel=0.05)
    assert 0 < divergence < 0.3

    tables = [w for w in saved.graph.initializer if decoders.VOCABULARY in w.dims]
    assert sorted(w.data_type for w in tables) == [onnx.TensorProto.UINT8, onnx.TensorProto.FLOAT16]
    ids = DATA["input_ids"][0]
    lm = mt.LanguageModel(saved)
    assert lm.max_length == decoders.POSITIONS
    logits = lm.feed(ids, all_positions=True)
    assert relative_error(logits, logits_of(saved, ids)) < 0.04


@pytest.mark.parametrize(
    ("settings", "most_error"),
    [
        ({"weight_bits": 8, "block_size": 32}, 0.04),
        ({"weight_bits": 8}, 0.04),
        ({"weight_bits": 6, "block_size": 16}, 0.1),
        ({"weight_bits": 3}, 0.6),
        ({"symmetric_weights": False}, 0.3),
        ({"dtype": "uint8"}, 0.3),
        ({"block_size": 64}, 0.35),
        ({"block_size": 24}, 0.3),
        ({"mode": "dynamic", "weight_bits": 8}, 0.06),
        ({"mode": "static", "weight_bits": 8}, 0.1),
    ],
)
@pytest.mark.parametrize("form", ["spelled out", "transposed table"])
def test_other_settings(form, settings, most_error):
    model, ids = FORMS[form](), DATA["input_ids"][0]
    saved = as_proto(quantized(model, **settings).graph)
    expected = logits_of(model, ids)
    for logits in logits_of(saved, ids), mt.LanguageModel(saved).feed(ids, all_positions=True):
        assert relative_error(logits, expected) < most_error


def test_padding_counts_for_nothing():
    ids = DATA["input_ids"]
    padded = {"input_ids": np.pad(ids, [(0, 0), (3, 2)], constant_values=-100)}
    padded["attention_mask"] = padded["input_ids"] != -100
    plain, masked = (quantized(decoders.fused(), data) for data in (DATA, padded))
    assert masked.after.perplexity == plain.after.perplexity


def test_a_budget_is_one_of_agreement_on_the_next_token():
    report = quantized(decoders.fused(), max_drop=15, prefer_size=True)
    assert report.is_within_budget
    assert 85 <= report.agreement < 100
    assert quantized(decoders.fused()).agreement < 85


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"input_ids": np.full((2, 5), 203)}, "sample 0 holds the token id 203"),
        ({"input_ids": np.ones((2, 1), int)}, "fewer than two tokens"),
        ({"input_ids": np.ones((2, 701), int)}, "sample 0 has 701 tokens.* at most 700"),
        ({"tokens": np.ones((2, 5), int)}, "input_ids"),
    ],
)
def test_bad_data_is_refused(data, message):
    with pytest.raises(mt.Error, match=message):
        quantized(decoders.fused(), data)


@pytest.mark.usefixtures("folder")
def test_the_command():
    onnx.save(decoders.fused(), "model.onnx")
    np.savez("text.npz", **DATA)
    command = (
        "quantize",
        "model.onnx",
        "--mode",
        "weight-only",
        "--weight-bits",
        "4",
        "-o",
        "4.onnx",
    )
    with_data = minitvm_json(*command, "--data", "text.npz")
    assert with_data["divergence"] > 0
    assert (
        f"{with_data['after']['perplexity']:.3f}" in minitvm(*command, "--data", "text.npz").stdout
    )
    without = minitvm_json(*command)
    assert without["divergence"] is None
    assert without["after"]["bytes"] < without["before"]["bytes"] / 4


def correlated_rows(count: int, seed: int) -> np.ndarray:
    """Sixteen causes explain most of 128 inputs, of which a few are far larger than the rest."""
    fixed, random = np.random.default_rng(0), np.random.default_rng(seed)
    rows = random.normal(size=(count, 16)) @ fixed.normal(size=(16, 128))
    return np.float32((rows + random.normal(size=(count, 128))) * fixed.lognormal(0, 1, 128))


def test_data_lessens_the_error_on_other_samples():
    b = ModelBuilder()
    model = b.model(b.node("MatMul", b.input("x", ["n", 128]), b.weight(128, 50)))
    x = correlated_rows(200, 1)
    blind, informed = (
        relative_error(mt.compile(quantized(model, data).graph)(x)[0], mt.compile(model)(x)[0])
        for data in (None, {"x": correlated_rows(4000, 2)})
    )
    assert informed < 0.6 * blind


def test_the_most_sensitive_layer_is_kept_wider():
    b = ModelBuilder()
    x = b.input("x", ["n", 128])
    parts = [b.node("MatMul", x, b.weight(128, 8, scale=30 if i == 2 else 1)) for i in range(5)]
    model, data = b.model(b.node("Sum", *parts)), {"x": correlated_rows(64, 1)}
    reports = [quantized(model, data, wide_share=share) for share in (0, 0.2)]
    wide = [[each.node for each in r.layers if each.type == "int8 weights"] for r in reports]
    assert wide == [[], ["MatMul_2"]]
    assert 100 - reports[1].agreement < 0.5 * (100 - reports[0].agreement)
