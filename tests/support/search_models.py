"""Tiny language models inside search operators, in the forms that ONNX Runtime's tools write."""

import re
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

VOCABULARY, END, PAD = 80, 5, 0
# Whisper's special tokens follow the end of the text, and its timestamps follow those.
WHISPER_TOKENS = {
    "decoder_start_token_id": 6,
    "translate_token_id": 7,
    "transcribe_token_id": 8,
    "start_of_lm_token_id": 9,
    "no_speech_token_id": 10,
    "no_timestamps_token_id": 11,
    "beginning_timestamp_token_id": 12,
}
INPUTS = {
    "BeamSearch": "input_ids max_length min_length num_beams num_return_sequences length_penalty "
    "repetition_penalty vocab_mask prefix_vocab_mask attention_mask decoder_input_ids "
    "logits_processor cross_qk_layer_head extra_decoding_ids temperature",
    "GreedySearch": "input_ids max_length min_length repetition_penalty vocab_mask "
    "prefix_vocab_mask attention_mask presence_mask seed",
}
INPUTS |= {"WhisperBeamSearch": INPUTS["BeamSearch"], "Sampling": INPUTS["GreedySearch"]}

LOGITS = f"float[b, s, {VOCABULARY}] logits"
PREDICT = "y = Add(x, mixed)  z = MatMul(y, head)  logits = Add(z, odds)"
PROJECT = "q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)"
REMEMBER = """
    keys = MatMul(encoder_hidden_states, wk)  values = MatMul(encoder_hidden_states, wv)
    split_keys = Reshape(keys, in_heads)  split_values = Reshape(values, in_heads)
    present_key_cross_0 = Transpose<perm = [0, 2, 1, 3]>(split_keys)
    present_value_cross_0 = Transpose<perm = [0, 2, 1, 3]>(split_values)"""


def caches(time: str, kind: str) -> str:
    return ", ".join(
        f"float[b, 2, {time}_{kind}, 4] {time}_{part}_{kind}_0" for part in ("key", "value")
    )


def cross_attention(time: str, mask: str) -> str:
    return f"""recalled = Add(x, own)
        mixed = com.microsoft.MultiHeadAttention<num_heads = 2>(
            recalled, {time}_key_cross_0, {time}_value_cross_0, "", {mask}) {PREDICT}"""


def gpt(has_init_decoder: bool = False) -> dict[str, Any]:
    text = f"""decoder (int32[b, s] input_ids, int32[b, s] position_ids, int32[b, t] attention_mask,
                        float[2, b, 2, p, 4] past_0)
            => ({LOGITS}, float[2, b, 2, t, 4] present_0) {{
        words = Gather(embedding, input_ids)  places = Gather(positions, position_ids)
        x = Add(words, places)
        mixed, present_0 = com.microsoft.Attention<num_heads = 2, unidirectional = 1>(
            x, qkv, qkv_bias, attention_mask, past_0)
        {PREDICT} }}"""
    graphs = {"decoder": text}
    if has_init_decoder:
        # It has other weights, so that a test can tell which of the two ran.
        graphs["init_decoder"] = text.replace("(y, head)", "(y, other_head)")
    return {name: onnx.parser.parse_graph(text) for name, text in graphs.items()}


def _decoder(more_inputs: str, mask: str, buffer: str = "") -> onnx.GraphProto:
    attend = 'MultiHeadAttention<num_heads = 2>(q, k, v, "", "", "", {0})'
    past = "Shape<start = 2, end = 3>(past_key_self_0)"
    if buffer:
        past = "Identity(past_sequence_length)"
        attend = """DecoderMaskedMultiHeadAttention<num_heads = 2, past_present_share_buffer = 1>(
            q, k, v, "", "", {0}, {1})"""
    attend = attend.format("past_key_self_0, past_value_self_0", re.sub(r"\w+\[.*?]", "", buffer))
    return onnx.parser.parse_graph(f"""
        decoder (int32[b, 1] input_ids, {more_inputs} {caches("past", "self")},
                 {caches("past", "cross")} {buffer and ", " + buffer})
            => ({LOGITS}, {caches("present", "self")}) {{
        at = {past}  words = Gather(embedding, input_ids)  place = Gather(positions, at)
        x = Add(words, place)  {PROJECT}
        own, present_key_self_0, present_value_self_0 = com.microsoft.{attend}
        {cross_attention("past", mask)} }}""")


def _encoder_and_first_step(inputs: str, encode: str, mask: str) -> onnx.GraphProto:
    return onnx.parser.parse_graph(f"""
        encoder ({inputs}, int32[b, s] decoder_input_ids)
            => ({LOGITS}, float[b, e, 8] encoder_hidden_states, {caches("present", "self")},
                {caches("present", "cross")}) {{
        encoder_hidden_states = {encode}  {REMEMBER}
        x = Gather(embedding, decoder_input_ids)  {PROJECT}
        own, present_key_self_0, present_value_self_0 =
            com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>(q, k, v)
        {cross_attention("present", mask)} }}""")


def t5(encoder_decodes: bool) -> dict[str, Any]:
    """The tools used to put the decoder's first step in the encoder."""
    mask = "encoder_attention_mask"
    inputs = f"int32[b, e] encoder_input_ids, int32[b, e] {mask}"
    encode = "Gather(embedding, encoder_input_ids)"
    encoder = onnx.parser.parse_graph(f"""encoder ({inputs}) => ({caches("present", "cross")}) {{
        encoder_hidden_states = {encode}  {REMEMBER} }}""")
    hidden = "float[b, e, 8] encoder_hidden_states," if encoder_decodes else ""
    return {
        "model_type": 1,
        "decoder_start_token_id": 1,
        "encoder": _encoder_and_first_step(inputs, encode, mask) if encoder_decodes else encoder,
        "decoder": _decoder(f"int32[b, e] {mask}, {hidden}", mask),
    }


def whisper(shares_buffer: bool = False) -> dict[str, Any]:
    buffer = "int32[1] past_sequence_length, int32[1] beam_width, int32[n, w, m] cache_indirection"
    encode = "Transpose<perm = [0, 2, 1]>(encoder_input_ids)"
    return WHISPER_TOKENS | {
        "model_type": 2,
        "encoder": _encoder_and_first_step("float[b, 8, e] encoder_input_ids", encode, '""'),
        "decoder": _decoder("", '""', buffer if shares_buffer else ""),
    }


def _weights() -> list[onnx.TensorProto]:
    random = np.random.default_rng(0)
    shapes = {"embedding": (VOCABULARY, 8), "positions": (32, 8), "qkv": (8, 24), "qkv_bias": (24,)}
    shapes |= dict.fromkeys(["head", "other_head"], (8, VOCABULARY))
    shapes |= dict.fromkeys(["wq", "wk", "wv"], (8, 8))
    weights = {name: random.normal(0, 0.6, shape).astype("f") for name, shape in shapes.items()}
    # Some sequences should end early, and Whisper's few words must hold up against its timestamps.
    weights["odds"] = 3.5 * (np.arange(VOCABULARY) <= END).astype("f")
    weights["odds"][PAD] = -30
    return [
        numpy_helper.from_array(value, name)
        for name, value in (weights | {"in_heads": np.array([0, 0, 2, 4])}).items()
    ]


def search(
    op: str, feed: dict[str, np.ndarray], outputs: str, **attributes: Any
) -> onnx.ModelProto:
    """A model of one search, which has the inputs in `feed`. An empty output is left out."""
    inputs = [name if name in feed else "" for name in INPUTS[op].split()]
    while not inputs[-1]:
        inputs.pop()
    attributes |= {"eos_token_id": END, "pad_token_id": PAD}
    node = helper.make_node(op, inputs, outputs.split(","), domain="com.microsoft", **attributes)
    declared = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            x.shape if x.ndim == 1 else [None] * x.ndim,
        )
        for name, x in feed.items()
    ]
    results = [
        helper.make_tensor_value_info(name, 6 if name == "sequences" else 1, None)
        for name in filter(None, node.output)
    ]
    # The subgraphs share the embedding, and each has its own copies of the other weights.
    embedding, *weights = _weights()
    for inner in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        used = {name for each in inner.node for name in each.input}
        inner.initializer.extend(weight for weight in weights if weight.name in used)
    graph = helper.make_graph([node], "search", declared, results, [embedding])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)
