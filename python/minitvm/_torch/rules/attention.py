"""The rules of attention, and of the layers that PyTorch runs as one operator in inference."""

from typing import Any

from minitvm import _ops as ops
from minitvm._torch.rules.table import Call, expect, rule
from minitvm._torch.sizes import combined
from minitvm._tracing.derivatives import vjp
from minitvm._tracing.tracer import Tracer

# This `mask_type` says that a mask has a row for each sample, rather than for each query.
_PADDING_MASK = 1


def _attention(query: Any, key: Any, value: Any, how: tuple[Any, ...], **keywords: Any) -> Any:
    (dropout, is_causal), mask, scale = how, keywords["attn_mask"], keywords["scale"]
    expect(not isinstance(dropout, Tracer) and dropout == 0, "dropout")
    expect(not isinstance(scale, Tracer), "a symbolic scale")
    if key.shape[1] != query.shape[1]:
        group = combined("floordiv", query.shape[1], key.shape[1])
        key, value = (_repeat_kv(x, group, query.shape[1]) for x in (key, value))
    mask = None if mask is None else mask.astype(query.dtype)
    return ops.attention(query, key, value, mask, is_causal=is_causal, scale=scale)


def _repeat_kv(x: Any, group: Any, heads: Any) -> Any:
    copies = ops.broadcast_to(x[:, :, None], [*x.shape[:2], group, *x.shape[2:]])
    return ops.reshape(copies, [x.shape[0], heads, *x.shape[2:]])


@rule("_scaled_dot_product_flash_attention_for_cpu")
def attention(_call: Call, query: Any, key: Any, value: Any, *how: Any, **keywords: Any) -> Any:
    return _attention(query, key, value, how, **keywords), None


@rule("_scaled_dot_product_flash_attention_for_cpu_backward", unread=(4, 5))
def attention_backward(_call: Call, cotangent: Any, *operands: Any, **keywords: Any) -> Any:
    query, key, value, _result, _log_sums, *how = operands
    _, pullback = vjp(
        lambda q, k, v: _attention(q, k, v, tuple(how), **keywords), query, key, value
    )
    return pullback(cotangent)


def _heads(
    sources: list[Any], count: int, weight: Any, bias: Any, mask: Any, mask_type: int | None
) -> list[Any]:
    """Returns the queries, keys and values by head, and the mask of the keys that are seen."""
    expect(isinstance(count, int), "a symbolic number of heads")
    heads = [
        ops.reshape(x @ w.T + b, [*x.shape[:2], count, b.shape[0] // count]).transpose(0, 2, 1, 3)
        for x, w, b in zip(sources, ops.split(weight, 3), ops.split(bias, 3), strict=True)
    ]
    if mask is None:
        return [*heads, None]
    # These operators hide a key wherever the mask is not zero, even if the mask holds floats.
    return [*heads, (mask[:, None, None] if mask_type == _PADDING_MASK else mask) == 0]


def _merged(heads: list[Any], weight: Any, bias: Any) -> Any:
    by_token = ops.attention(*heads).transpose(0, 2, 1, 3)
    return ops.reshape(by_token, [*by_token.shape[:2], weight.shape[1]]) @ weight.T + bias


@rule("_native_multi_head_attention")
def multi_head_attention(call: Call, query: Any, key: Any, value: Any, *rest: Any) -> Any:
    _width, count, weight, bias, *projection, mask, gives_weights, averages, mask_type = rest
    heads = _heads([query, key, value], count, weight, bias, mask, mask_type)
    if not gives_weights:
        return _merged(heads, *projection), ops.zeros(call.shapes[1])
    queries, keys, _, seen = heads
    scores = queries @ ops.matrix_transpose(keys) * queries.shape[-1] ** -0.5
    weights = ops.softmax(scores if seen is None else ops.where(seen, scores, -float("inf")), -1)
    return _merged(heads, *projection), ops.mean(weights, 1) if averages else weights


@rule("_transformer_encoder_layer_fwd")
def encoder_layer(_call: Call, x: Any, _width: int, count: int, *rest: Any) -> Any:
    packed, projection, (uses_gelu, is_norm_first, epsilon) = rest[:2], rest[2:4], rest[4:7]
    norms, (up, up_bias, down, down_bias), masking = (rest[7:9], rest[9:11]), rest[11:15], rest[15:]
    expect(not isinstance(epsilon, Tracer), "a symbolic epsilon")

    def attend(x: Any) -> Any:
        return _merged(_heads([x] * 3, count, *packed, *masking), *projection)

    def feed_forward(x: Any) -> Any:
        return (ops.gelu if uses_gelu else ops.relu)(x @ up.T + up_bias) @ down.T + down_bias

    for layer, (scale, bias) in zip((attend, feed_forward), norms, strict=True):
        if is_norm_first:
            x = x + layer(ops.layer_norm(x, scale, bias, epsilon))
        else:
            x = ops.layer_norm(x + layer(x), scale, bias, epsilon)
    return x
