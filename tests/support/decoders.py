"""Small decoders, spelled as each exporter spells them, and ONNX Runtime's logits for them."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx_models import ModelBuilder, onnx_runtime, parsed

VOCABULARY, WIDTH, HIDDEN, LAYERS = 203, 96, 160, 2
HEADS, KV_HEADS, HEAD_WIDTH = 6, 2, 16
POSITIONS = 700
MICROSOFT = {"domain": "com.microsoft"}


def packed(integers: np.ndarray, bits: int) -> np.ndarray:
    """Packs each row into bytes, the lowest bits first."""
    count = 8 // bits
    padded = np.pad(integers, [(0, 0), (0, -integers.shape[1] % count)])
    fields = padded.reshape(len(integers), -1, count) << (bits * np.arange(count))
    return fields.sum(-1).astype(np.uint8)


class DecoderBuilder(ModelBuilder):
    """With `bits`, each matrix is random integers in blocks of 32."""

    def __init__(self, bits: int = 0, accuracy_level: int = 4, dtype: type = np.float32) -> None:
        super().__init__()
        self.bits, self.accuracy_level, self.dtype = bits, accuracy_level, dtype
        self.presents: list[str] = []
        self.table = self.matrix(VOCABULARY, WIDTH, 0.3)

    def floats(self, value: object) -> str:
        return self.constant(value, self.dtype)

    def ints(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def matrix(self, rows: int, columns: int, scale: float) -> list[np.ndarray]:
        if not self.bits:
            return [self._random.normal(0, scale, (rows, columns))]
        integers = self._random.integers(1, 2**self.bits, (rows, columns))
        steps = self._random.uniform(2, 4, (rows, columns // 32)) * scale / 2**self.bits
        return [packed(integers, self.bits), steps]

    def embedding(self, tokens: str) -> str:
        if not self.bits:
            return self.node("Gather", self.floats(self.table[0]), tokens)
        operands = self.constant(self.table[0], np.uint8), tokens, self.floats(self.table[1])
        blocks = {"bits": self.bits, "block_size": 32}
        return self.node("GatherBlockQuantized", *operands, **blocks, **MICROSOFT)

    def product(self, x: str, matrix: list[np.ndarray], output: str = "") -> str:
        if not self.bits:
            return self.node("MatMul", x, self.floats(matrix[0].T), output=output)
        columns, blocks = matrix[1].shape
        integers = self.constant(matrix[0].reshape(columns, blocks, -1), np.uint8)
        sizes = {"K": 32 * blocks, "N": columns, "bits": self.bits, "block_size": 32}
        return self.node(
            "MatMulNBits",
            *(x, integers, self.floats(matrix[1])),
            output=output,
            accuracy_level=self.accuracy_level,
            **sizes,
            **MICROSOFT,
        )

    def linear(self, x: str, before: int, after: int) -> str:
        return self.product(x, self.matrix(after, before, before**-0.5))

    def norm(self, x: str) -> str:
        # With gains of one sign, tied embeddings would always predict the token just read.
        gain = self.floats(self._random.normal(1, 0.1, WIDTH) * (-1) ** np.arange(WIDTH))
        return self.node("LayerNormalization", x, gain)

    def mlp(self, x: str) -> str:
        gate, up = (self.linear(x, WIDTH, HIDDEN) for _ in range(2))
        gated = self.node("Mul", self.node("Mul", gate, self.node("Sigmoid", gate)), up)
        return self.linear(gated, HIDDEN, WIDTH)

    def past(self, layer: int, part: str) -> str:
        shape = ["batch", KV_HEADS, "past", HEAD_WIDTH]
        return self.input(f"past_key_values.{layer}.{part}", shape, self.dtype)

    def decoder(self, x: str, attend) -> onnx.ModelProto:
        """`attend` takes the layer's number and its queries, keys and values."""
        for layer in range(LAYERS):
            normed = self.norm(x)
            qkv = [self.linear(normed, WIDTH, n * HEAD_WIDTH) for n in (HEADS, KV_HEADS, KV_HEADS)]
            x = self.node("Add", x, self.linear(attend(layer, *qkv), WIDTH, WIDTH))
            x = self.node("Add", x, self.mlp(self.norm(x)))
        logits = self.product(self.norm(x), self.table, "logits")
        model = self.model(logits, *self.presents)
        # ONNX cannot infer the types after another domain's operators.
        for output, like in zip(
            model.graph.output[1:], self._inputs[-len(self.presents) :], strict=True
        ):
            output.type.CopyFrom(like.type)
            output.type.tensor_type.shape.dim[-2].dim_param = "total"
        element = like.type.tensor_type.elem_type
        shape = ["batch", "sequence", VOCABULARY]
        model.graph.output[0].type.CopyFrom(onnx.helper.make_tensor_type_proto(element, shape))
        return model


def fused(window: int = -1, slides: bool = False, **options) -> onnx.ModelProto:
    """As ONNX Runtime GenAI's builder writes it: attention is one node, which rotates too.

    If the cache slides, it holds only the window.
    """
    b = DecoderBuilder(**options)
    tokens = b.input("input_ids", ["batch", "sequence"], np.int64)
    mask = b.input("attention_mask", ["batch", "total"], np.int64)
    last = b.node("Sub", b.node("ReduceSum", mask, b.ints(1), keepdims=0), b.ints(1))
    total = b.node("Gather", b.node("Shape", mask), b.constant(1, np.int64))
    lengths = [b.node("Cast", each, to=onnx.TensorProto.INT32) for each in (last, total)]
    angles = np.outer(np.arange(POSITIONS), 1e4 ** -np.linspace(0, 1, HEAD_WIDTH // 2))
    tables = b.floats(np.cos(angles)), b.floats(np.sin(angles))

    def attend(layer: int, *qkv: str) -> str:
        pasts = [b.past(layer, part) for part in ("key", "value")]
        outputs = [f"mixed.{layer}", f"present.{layer}.key", f"present.{layer}.value"]
        b.presents += outputs[1:]
        return b.node_with_outputs(
            "GroupQueryAttention",
            [*qkv, *pasts, *lengths, *tables, "", "", ""],
            outputs,
            num_heads=HEADS,
            kv_num_heads=KV_HEADS,
            do_rotary=1,
            local_window_size=window,
            sliding_window_cache=int(slides),
            softcap=0.0,
            **MICROSOFT,
        )[0]

    return b.decoder(b.embedding(tokens), attend)


def spelled_out(is_stacked: bool = False, has_mask: bool = True, **options) -> onnx.ModelProto:
    """As Optimum and PyTorch write it: the cache is concatenated, and repeated for each head.

    A stacked cache has a layer's keys and values in one tensor.
    """
    b = DecoderBuilder(**options)
    tokens = b.input("input_ids", ["batch", "sequence"], np.int64)
    mask = b.input("attention_mask", ["batch", "total"], np.int64) if has_mask else ""
    positions = b.input("position_ids", ["batch", "sequence"], np.int64)
    zero, one, two = (b.constant(n, np.int64) for n in range(3))

    def by_head(x: str) -> str:
        split = b.node("Reshape", x, b.ints(0, 0, -1, HEAD_WIDTH))
        return b.node("Transpose", split, perm=[0, 2, 1, 3])

    def repeated(x: str) -> str:
        copies = b.ints(1, 1, HEADS // KV_HEADS, 1, 1)
        wide = b.node("Expand", b.node("Unsqueeze", x, b.ints(2)), copies)
        return b.node("Reshape", wide, b.ints(0, HEADS, -1, HEAD_WIDTH))

    def presents(layer: int, added: list[str]) -> list[str]:
        if not is_stacked:
            names = [f"present.{layer}.{part}" for part in ("key", "value")]
            b.presents += names
            return [
                b.node("Concat", b.past(layer, name.rpartition(".")[2]), x, axis=-2, output=name)
                for name, x in zip(names, added, strict=True)
            ]
        past = b.input(f"past_{layer}", [2, "batch", KV_HEADS, "past", HEAD_WIDTH], b.dtype)
        both = [
            b.node("Concat", b.node("Gather", past, index), x, axis=-2)
            for index, x in zip((zero, one), added, strict=True)
        ]
        lifted = [b.node("Unsqueeze", x, b.ints(0)) for x in both]
        b.presents.append(b.node("Concat", *lifted, axis=0, output=f"present_{layer}"))
        return both

    def attend(layer: int, *qkv: str) -> str:
        queries, *added = map(by_head, qkv)
        keys, values = presents(layer, added)
        total = b.node("Gather", b.node("Shape", keys), two)
        first = b.node("Sub", total, b.node("Gather", b.node("Shape", tokens), one))
        rows = b.node("Unsqueeze", b.node("Range", first, total, one), b.ints(1))
        seen = b.node("LessOrEqual", b.node("Range", zero, total, one), rows)
        if has_mask:
            flags = b.node("Cast", mask, to=onnx.TensorProto.BOOL)
            seen = b.node("And", seen, b.node("Unsqueeze", flags, b.ints(1, 2)))
        columns = b.node("Transpose", repeated(keys), perm=[0, 1, 3, 2])
        scores = b.node("Mul", b.node("MatMul", queries, columns), b.floats(HEAD_WIDTH**-0.5))
        bias = b.node("Where", seen, b.floats(0), b.floats(np.finfo(b.dtype).min))
        mixed = b.node("MatMul", b.node("Softmax", b.node("Add", scores, bias)), repeated(values))
        return b.node("Reshape", b.node("Transpose", mixed, perm=[0, 2, 1, 3]), b.ints(0, 0, -1))

    places = b.floats(np.random.default_rng(1).normal(0, 0.3, (POSITIONS, WIDTH)))
    return b.decoder(
        b.node("Add", b.embedding(tokens), b.node("Gather", places, positions)), attend
    )


def tokens(count: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).integers(0, VOCABULARY, count)


def inputs_for(model: onnx.ModelProto, ids: Sequence[int]) -> dict[str, np.ndarray]:
    """The inputs that run one whole sequence from an empty cache."""
    row = np.array([ids], np.int64)
    known = {"input_ids": row, "attention_mask": row**0, "position_ids": np.indices(row.shape)[1]}

    def empty(tensor: onnx.TypeProto.Tensor) -> np.ndarray:
        shape = [size.dim_value or int(size.dim_param == "batch") for size in tensor.shape.dim]
        return np.zeros(shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))

    return {
        each.name: known[each.name] if each.name in known else empty(each.type.tensor_type)
        for each in model.graph.input
    }


def logits_of(model: onnx.ModelProto, ids: Sequence[int]) -> np.ndarray:
    (logits,) = onnx_runtime(model).run(["logits"], inputs_for(model, ids))
    return logits[0].astype(np.float32)


def with_fixed_logits(logits: Sequence[float]) -> onnx.ModelProto:
    """A decoder that gives the same logits whatever it reads."""
    b = ModelBuilder()
    table = b.constant(np.tile(logits, (len(logits), 1)))
    rows = b.node("Gather", table, b.input("ids", [1, "sequence"], np.int64), output="logits")
    past = b.input("past", [1, "past", len(logits)])
    return b.model(rows, b.node("Concat", past, rows, axis=1, output="present"))


def with_attention(
    inputs: str = "", places: str = "Identity(counted)", scores: str = "", outputs: str = "logits"
) -> onnx.ModelProto:
    """One layer, with further inputs. These may give the `places` and the masked `scores`.

    By default the model counts the positions itself, and its scores are `causal`.
    """
    random = np.random.default_rng(0)
    text = f"""(int64[1, new] ids, float[1, old, 8] past {inputs and ","} {inputs})
      => ({outputs}, present) {{
        shape = Shape(past)
        first = Gather(shape, one)
        words = Gather(table, ids)
        longer = Concat<axis=1>(past, words)
        next_shape = Shape(longer)
        total = Gather(next_shape, one)
        counted = Range(first, total, one)
        offsets = Sub(counted, first)
        places = {places}
        reals = Cast<to=1>(places)
        column = Unsqueeze(reals, last)
        waves = Sin(column)
        x = Add(words, waves)
        present = Concat<axis=1>(past, x)
        keys = Transpose<perm=[0, 2, 1]>(present)
        raw = MatMul(x, keys)
        all = Range(zero, total, one)
        rows = Unsqueeze(counted, last)
        is_later = Greater(all, rows)
        causal = Where(is_later, low, raw)
        {scores or "scores = Identity(causal)"}
        weights = Softmax(scores)
        features = MatMul(weights, present)
        logits = MatMul(features, head) }}"""
    numbers = {"zero": 0, "one": 1, "last": [-1], "low": -1e9, "none": 0.0, "whole": 1.0}
    return parsed(
        text, table=random.normal(size=(30, 8)), head=random.normal(size=(8, 30)), **numbers
    )
