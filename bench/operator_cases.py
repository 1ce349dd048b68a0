"""A model of one node for each operator, at a size that real models have, times a scale."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike

MS = "com.microsoft."
_RANDOM = np.random.default_rng(0)


@dataclass
class Weight:
    """An input that the model holds as an initializer."""

    value: np.ndarray


@dataclass
class Case:
    op: str
    inputs: tuple[np.ndarray | Weight | None, ...]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1
    opset: int = 23


def node(op: str, *inputs: Any, outputs: int = 1, version: int = 23, **attributes: Any) -> Case:
    """An input that is neither an array nor None is a constant."""
    given = tuple(x if x is None or isinstance(x, np.ndarray | Weight) else k(x) for x in inputs)
    return Case(op, given, attributes, outputs, version)


def k(value: ArrayLike, dtype: Any = None) -> Weight:
    array = np.asarray(value, dtype)
    return Weight(array.astype(np.float32) if array.dtype == np.float64 else array)


def f(*shape: int) -> np.ndarray:
    return _RANDOM.standard_normal(shape, np.float32)


def u(*shape: int) -> np.ndarray:
    return _RANDOM.random(shape, np.float32)


def w(*shape: int) -> Weight:
    return Weight(f(*shape) / np.float32(max(shape) ** 0.5))


def ints(high: int, *shape: int, dtype: Any = np.int64) -> np.ndarray:
    return _RANDOM.integers(0, high, shape).astype(dtype)


def bytes_of(*shape: int) -> np.ndarray:
    return ints(256, *shape, dtype=np.uint8)


def signed(*shape: int) -> Weight:
    return Weight(ints(127, *shape, dtype=np.int8) - np.int8(63))


def boxes(count: int, room: float, side: float) -> np.ndarray:
    corner = u(count, 2) * room
    return np.concatenate([corner, corner + side * (0.5 + u(count, 2))], 1)


def graph(text: str) -> onnx.GraphProto:
    return onnx.parser.parse_graph(text)


Maker = Callable[[int], Case]
CASES: dict[str, Maker] = {}
Q = (0.05, k(128, np.uint8))  # a scale and a zero point
QW = (0.002, k(0, np.int8))


def add(*makers: Maker, **named: Maker) -> None:
    """A case is named after its operator, or by its keyword."""
    CASES.update({make(1).op.removeprefix(MS): make for make in makers})
    CASES.update({name.replace("_", " "): make for name, make in named.items()})


def each(names: str, make: Callable[[str, int], Case], note: str = "") -> None:
    for op in names.split():
        CASES[f"{op.removeprefix(MS)} {note}".strip()] = lambda s, op=op: make(op, s)


def tokens(s: int, width: int = 768) -> np.ndarray:
    return f(1, 128 * s, width)


def image(s: int, channels: int = 64, side: int = 56) -> np.ndarray:
    return f(s, channels, side, side)


# ---- Elementwise
each(
    "Abs Asinh Atan Ceil Celu Cos Cosh Dropout Elu Erf Exp Floor Gelu HardSigmoid HardSwish "
    "Identity IsInf IsNaN LeakyRelu Mish Neg Reciprocal Relu Round Selu Shrink Sigmoid Sign "
    "Sin Sinh Softplus "
    f"Softsign Tanh ThresholdedRelu Softmax LogSoftmax Hardmax LpNormalization {MS}FastGelu "
    f"{MS}QuickGelu",
    lambda op, s: node(op, tokens(s)),
)
each("Acos Asin Atanh Log Sqrt Tan", lambda op, s: node(op, u(128 * s, 768) * 0.9 + 0.01))
each("Exp Log Sin Cos Tanh", lambda op, s: node(op, u(128 * s, 768).astype(float) + 1), "float64")
each(
    "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul Sub Sum",
    lambda op, s: node(op, tokens(s), tokens(s)),
)
each(
    "Add Mul Div Mod", lambda op, s: node(op, *(ints(99, 128 * s, 768) + 1 for _ in "ab")), "int64"
)
each("And Or Xor", lambda op, s: node(op, tokens(s) > 0, tokens(s) > 0))
each("BitwiseAnd BitwiseOr BitwiseXor", lambda op, s: node(op, *(bytes_of(128 * s, 768),) * 2))
add(
    lambda s: node("Acosh", u(128 * s, 768) * 9 + 1),
    lambda s: node("BitShift", bytes_of(128 * s, 768), k(3, np.uint8), direction="RIGHT"),
    lambda s: node("BitwiseNot", bytes_of(128 * s, 768)),
    lambda s: node("Cast", tokens(s), to=onnx.TensorProto.FLOAT16),
    lambda s: node("CastLike", bytes_of(128 * s, 768), 0.0),
    lambda s: node("Clip", tokens(s), 0.0, 6.0),
    lambda s: node("Mod", tokens(s), u(1, 128 * s, 768) + 0.1, fmod=1),
    lambda s: node("Not", tokens(s) > 0),
    lambda s: node("Pow", u(128 * s, 768), f(128 * s, 768)),
    lambda s: node("PRelu", image(s), w(64, 1, 1)),
    lambda s: node("Swish", tokens(s), version=24),
    lambda s: node("Where", tokens(s) > 0, tokens(s), tokens(s)),
    lambda s: node(f"{MS}BiasGelu", tokens(s), w(768)),
    Cast_to_int64=lambda s: node("Cast", tokens(s) * 99, to=onnx.TensorProto.INT64),
    Pow_of_integers=lambda s: node("Pow", ints(9, 128 * s, 768), ints(5, 128 * s, 768)),
    Softmax_of_channels=lambda s: node("Softmax", image(s, 21, 128), axis=1),
    Softmax_of_pairs=lambda s: node("Softmax", f(20000 * s, 2)),
)

# ---- Reductions and ordering
REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare"
each(
    " ".join(f"Reduce{name}" for name in REDUCTIONS.split()),
    lambda op, s: node(op, u(128 * s, 768) / 50 + 0.99, [1]),
)
each("ReduceSum ReduceMax", lambda op, s: node(op, f(1000 * s, 256), [0]), "of columns")
each("ReduceSum ReduceMax", lambda op, s: node(op, f(30000 * s, 3), [1]), "of short rows")
each("ArgMax ArgMin", lambda op, s: node(op, f(4 * s, 32000), axis=1))
add(
    lambda s: node("CumSum", f(128 * s, 768), 1),
    lambda s: node("CumProd", u(128 * s, 768) / 50 + 0.99, 1, version=26),
    lambda s: node("TopK", f(1, 151936 * s), [50], outputs=2),
    lambda s: node("Unique", ints(5000 * s, 20000 * s), outputs=4),
    lambda s: node("NonZero", f(128 * s, 768) > 1),
    lambda s: node("Compress", f(8400 * s, 84), f(8400 * s) > 1, axis=0),
    lambda s: node(
        "NonMaxSuppression",
        boxes(8400 * s, 999, 50)[None],
        u(1, 80, 8400 * s) ** 400,
        [100],
        [0.5],
        [0.25],
    ),
    ArgMax_of_channels=lambda s: node("ArgMax", image(s, 21, 128), axis=1),
    CumSum_of_a_vector=lambda s: node("CumSum", u(50000 * s), 0),
    CumSum_of_columns=lambda s: node("CumSum", f(128 * s, 768), 0),
    TopK_of_many_rows=lambda s: node("TopK", f(128 * s, 1000), [5], outputs=2),
    TopK_of_experts=lambda s: node("TopK", f(512 * s, 64), [2], outputs=2),
    TopK_of_all=lambda s: node("TopK", f(1, 20000 * s), [20000 * s], outputs=2),
    Unique_rows=lambda s: node("Unique", ints(20, 5000 * s, 3), axis=0, outputs=4),
    NonMaxSuppression_of_proposals=lambda s: node(
        "NonMaxSuppression", boxes(1000 * s, 800, 99)[None], u(1, 1, 1000 * s), [1000], [0.7]
    ),
)

# ---- Products, convolutions and pooling
WINDOW = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
each("AveragePool LpPool MaxPool", lambda op, s: node(op, image(s), **WINDOW))
each(
    "GlobalAveragePool GlobalLpPool GlobalMaxPool",
    lambda op, s: node(op, image(s, 1024, 7), version=21),
)
add(
    lambda s: node("Det", f(1000 * s, 4, 4)),
    lambda s: node("Einsum", f(s, 12, 128, 64), f(s, 12, 128, 64), equation="bhid,bhjd->bhij"),
    lambda s: node("Gemm", f(16 * s, 768), w(1000, 768), w(1000), transB=1),
    lambda s: node("MatMul", tokens(s), w(768, 768)),
    lambda s: node("Conv", image(s), w(64, 64, 3, 3), pads=[1] * 4),
    lambda s: node(
        "ConvTranspose", image(s, 64, 28), w(64, 32, 4, 4), strides=[2, 2], pads=[1] * 4
    ),
    lambda s: node("Col2Im", f(s, 32 * 9, 32 * 32), [32, 32], [3, 3], pads=[1] * 4),
    lambda s: node("DeformConv", image(s, 64, 28), w(64, 64, 3, 3), image(s, 18, 28), pads=[1] * 4),
    lambda s: node(
        "MaxUnpool",
        image(s, 64, 28),
        4 * np.arange(s * 64 * 784).reshape(s, 64, 28, 28),
        kernel_shape=[2, 2],
        strides=[2, 2],
    ),
    lambda s: node(f"{MS}FusedConv", image(s), w(64, 64, 1, 1), activation="Relu"),
    lambda s: node(f"{MS}FusedGemm", f(16 * s, 768), w(768, 768), w(768), activation="Relu"),
    lambda s: node(f"{MS}FusedMatMul", f(s, 12, 128, 64), f(s, 12, 128, 64), transB=1, alpha=0.5),
    Conv_depthwise=lambda s: node("Conv", image(s), w(64, 1, 3, 3), pads=[1] * 4, group=64),
    Conv_of_sound=lambda s: node("Conv", f(1, 128, 1000 * s), w(128, 128, 7), dilations=[3]),
    Conv_as_an_STFT=lambda s: node("Conv", f(1, 1, 16000 * s), w(514, 1, 512), strides=[160]),
    ConvTranspose_as_an_inverse_STFT=lambda s: node(
        "ConvTranspose", f(1, 514, 50 * s), w(514, 1, 1024), strides=[256]
    ),
    ConvTranspose_of_a_long_hop=lambda s: node(
        "ConvTranspose", f(1, 514, 50 * s), w(514, 1, 1200), strides=[300]
    ),
    MaxPool_with_indices=lambda s: node("MaxPool", image(s), outputs=2, **WINDOW),
    Col2Im_as_overlap_add=lambda s: node(
        "Col2Im", f(1, 1024, 100 * s), [1, 768 + 25600 * s], [1, 1024], strides=[1, 256]
    ),
)

# ---- Normalization
add(
    lambda s: node("BatchNormalization", image(s), w(64), w(64), w(64), k(u(64) + 1)),
    lambda s: node("GroupNormalization", image(s), w(64), w(64), num_groups=32),
    lambda s: node("InstanceNormalization", image(s), w(64), w(64)),
    lambda s: node("LayerNormalization", tokens(s), w(768), w(768)),
    lambda s: node("LRN", image(s), size=5),
    lambda s: node("MeanVarianceNormalization", image(s)),
    lambda s: node("RMSNormalization", tokens(s), w(768)),
    lambda s: node("SimplifiedLayerNormalization", tokens(s), w(768)),
    lambda s: node(f"{MS}SkipLayerNormalization", tokens(s), tokens(s), w(768), w(768)),
    lambda s: node(f"{MS}SkipSimplifiedLayerNormalization", tokens(s), tokens(s), w(768)),
    lambda s: node(
        f"{MS}EmbedLayerNormalization",
        ints(999, s, 128, dtype=np.int32),
        None,
        w(999, 768),
        w(128, 768),
        None,
        w(768),
        w(768),
        outputs=2,
    ),
)

# ---- Rearranging and indexing
each("Flatten", lambda op, s: node(op, image(s)))
each("Squeeze Unsqueeze", lambda op, s: node(op, tokens(s), [0]))
add(
    lambda s: node("CenterCropPad", image(s), [48, 64], axes=[2, 3]),
    lambda s: node("Concat", image(s), image(s), axis=1),
    lambda s: node("ConstantOfShape", np.array([128 * s, 768])),
    lambda s: node("DepthToSpace", image(s), blocksize=2, mode="CRD"),
    lambda s: node("Expand", f(128 * s, 1), [1, 768]),
    lambda s: node("EyeLike", f(128 * s, 768)),
    lambda s: node("Pad", image(s), [0, 0, 1, 1] * 2),
    lambda s: node("Range", 0, np.array(100000 * s), 1),
    lambda s: node("Reshape", tokens(s), [-1, 12, 64]),
    lambda s: node("Slice", image(s), [0, 0], [56, 56], [2, 3], [2, 2]),
    lambda s: node("SpaceToDepth", image(s), blocksize=2),
    lambda s: node("Split", tokens(s, 2304), axis=2, num_outputs=3, outputs=3),
    lambda s: node("Tile", f(128 * s, 96), [2, 4]),
    lambda s: node("Transpose", image(s), perm=[0, 2, 3, 1]),
    lambda s: node("Gather", w(9999, 768), ints(9999, 128 * s)),
    lambda s: node("GatherElements", f(128 * s, 768), ints(768, 128 * s, 768), axis=1),
    lambda s: node("GatherND", f(64, 64, 128), ints(64, 1000 * s, 2)),
    lambda s: node("OneHot", ints(1000, 128 * s), 1000, [0.0, 1.0]),
    lambda s: node("ReverseSequence", f(128, 4 * s, 256), ints(128, 4 * s) + 1),
    lambda s: node(
        "ScatterElements",
        f(1000 * s, 64),
        ints(1000, 2000 * s, 64),
        f(2000 * s, 64),
        reduction="add",
    ),
    lambda s: node("ScatterND", f(2000 * s, 64), 2 * np.arange(1000 * s)[:, None], f(1000 * s, 64)),
    lambda s: node("TensorScatter", f(s, 8, 256, 64), f(s, 8, 16, 64), ints(99, s), version=24),
    lambda s: node("Trilu", f(s, 384, 384)),
    Concat_of_coordinates=lambda s: node("Concat", f(25000 * s, 2), f(25000 * s, 2), axis=1),
    Gather_of_columns=lambda s: node("Gather", f(128 * s, 768), ints(768, 384), axis=1),
    Pad_by_reflection=lambda s: node("Pad", image(s), [0, 0, 3, 3] * 2, mode="reflect"),
    Transpose_of_heads=lambda s: node("Transpose", f(s, 128, 12, 64), perm=[0, 2, 1, 3]),
    Transpose_of_a_matrix=lambda s: node("Transpose", f(128 * s, 768)),
    Transpose_of_pixels=lambda s: node("Transpose", bytes_of(s, 224, 224, 3), perm=[0, 3, 1, 2]),
)

# ---- Resizing, detection and signals
TWICE = [1.0, 1.0, 2.0, 2.0]
each("BlackmanWindow HammingWindow HannWindow", lambda op, s: node(op, np.array(4096 * s)))
add(
    lambda s: node("AffineGrid", f(1, 2, 3), [1, 3, 128 * s, 128]),
    lambda s: node("GridSample", image(s, 32), u(s, 56, 56, 2) * 2 - 1),
    lambda s: node("Resize", image(s, 64, 28), None, TWICE, mode="linear"),
    lambda s: node("Upsample", image(s, 64, 28), TWICE, version=9),
    lambda s: node(
        "RoiAlign",
        image(1, 256, 64),
        boxes(20 * s, 45, 12),
        ints(1, 20 * s),
        output_height=7,
        output_width=7,
        version=21,
        sampling_ratio=2,
    ),
    lambda s: node(
        "MaxRoiPool",
        image(1, 256, 64),
        np.pad(boxes(20 * s, 45, 12), [(0, 0), (1, 0)]),
        pooled_shape=[7, 7],
        version=21,
    ),
    lambda s: node("DFT", f(100 * s, 512, 1), onesided=1),
    lambda s: node("STFT", f(1, 16000 * s, 1), 160, k(np.hanning(400)), 400),
    lambda s: node("MelWeightMatrix", 80, np.array(512 * s), 16000, 0.0, 8000.0),
    DFT_of_any_length=lambda s: node("DFT", f(1, 4096 if s == 1 else 32768, 2)),
    DFT_of_a_prime_length=lambda s: node("DFT", f(1, 4099 if s == 1 else 40961, 2)),
    Resize_to_the_nearest=lambda s: node("Resize", image(s, 64, 28), None, TWICE),
    Resize_cubic=lambda s: node("Resize", image(s, 3, 224), None, TWICE, mode="cubic"),
    Resize_of_pixels=lambda s: node(
        "Resize", bytes_of(s, 480, 640, 3), None, None, [224, 224], axes=[1, 2], mode="linear"
    ),
    Resize_with_antialiasing=lambda s: node(
        "Resize", f(s, 3, 480, 640), None, None, [224, 224], axes=[2, 3], mode="linear", antialias=1
    ),
    RoiAlign_adaptive=lambda s: node(
        "RoiAlign",
        image(1, 256, 64),
        boxes(20 * s, 45, 12),
        ints(1, 20 * s),
        output_height=7,
        output_width=7,
        version=21,
    ),
)

# ---- Attention, recurrence, loops and sequences
each(
    "RNN",
    lambda op, s: node(op, f(32 * s, 1, 256), w(1, 256, 256), w(1, 256, 256), hidden_size=256),
)
each(
    "GRU",
    lambda op, s: node(op, f(32 * s, 1, 256), w(1, 768, 256), w(1, 768, 256), hidden_size=256),
)
each(
    "LSTM",
    lambda op, s: node(op, f(32 * s, 1, 256), w(1, 1024, 256), w(1, 1024, 256), hidden_size=256),
)
STEP = "g (float[256] a, float[256] x) => (float[256] b, float[256] y) { b = Add(a, x) y = Neg(b) }"
TURN = """g (int64 i, bool c, float[256] a) => (bool d, float[256] b, float[256] y) {
    d = Identity(c) b = Tanh(a) y = Neg(b) }"""
add(
    lambda s: node("Attention", *(f(s, 12, 128, 64) for _ in "qkv")),
    lambda s: node("RotaryEmbedding", f(s, 12, 128, 64), f(s, 128, 32), f(s, 128, 32)),
    lambda s: node(f"{MS}MultiHeadAttention", *(f(s, 128, 768) for _ in "qkv"), num_heads=12),
    lambda s: node(
        f"{MS}GroupQueryAttention",
        f(s, 128, 768),
        f(s, 128, 256),
        f(s, 128, 256),
        None,
        None,
        np.full(s, 127, np.int32),
        k(128, np.int32),
        num_heads=12,
        kv_num_heads=4,
        outputs=3,
    ),
    lambda s: node("Scan", f(256), f(100 * s, 256), body=graph(STEP), num_scan_inputs=1, outputs=2),
    lambda s: node("Loop", np.array(100 * s), True, f(256), body=graph(TURN), outputs=2),
    lambda s: node("SplitToSequence", f(32 * s, 768)),
    Attention_with_its_projection=lambda s: node(
        f"{MS}Attention", f(s, 128, 384), w(384, 1152), w(1152), num_heads=6
    ),
)

# ---- Random numbers and losses
each(
    "Bernoulli RandomNormalLike RandomUniformLike",
    lambda op, s: node(op, u(128 * s, 768), version=21),
)
each("RandomNormal RandomUniform", lambda op, s: node(op, shape=[128 * s, 768], version=21))
each(
    "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss",
    lambda op, s: node(op, f(128 * s, 1000), ints(1000, 128 * s)),
)
add(lambda s: node("Multinomial", f(s, 32000), sample_size=4, version=21))

# ---- Quantization
each(
    f"{MS}QLinearAdd {MS}QLinearMul", lambda op, s: node(op, *(bytes_of(s, 64, 56, 56), *Q) * 2, *Q)
)
each(
    f"{MS}QLinearSigmoid {MS}QLinearLeakyRelu {MS}QLinearGlobalAveragePool",
    lambda op, s: node(op, bytes_of(s, 64, 56, 56), *Q, *Q),
)
add(
    lambda s: node("QuantizeLinear", tokens(s), *Q),
    lambda s: node("DequantizeLinear", bytes_of(128 * s, 768), *Q),
    lambda s: node("DynamicQuantizeLinear", tokens(s), outputs=3),
    lambda s: node("MatMulInteger", bytes_of(128 * s, 768), signed(768, 768), Q[1]),
    lambda s: node("QLinearMatMul", bytes_of(128 * s, 768), *Q, signed(768, 768), *QW, *Q),
    lambda s: node("ConvInteger", bytes_of(s, 64, 28, 28), signed(64, 64, 3, 3), Q[1]),
    lambda s: node("QLinearConv", bytes_of(s, 64, 28, 28), *Q, signed(64, 64, 3, 3), *QW, *Q),
    lambda s: node(f"{MS}QGemm", bytes_of(16 * s, 768), *Q, signed(768, 768), *QW, None, *Q),
    lambda s: node(f"{MS}QLinearAveragePool", bytes_of(s, 64, 56, 56), *Q, *Q, **WINDOW),
    lambda s: node(
        f"{MS}QLinearSoftmax",
        bytes_of(128 * s, 768),
        *Q,
        1 / 256,
        k(0, np.uint8),
        axis=-1,
        opset=13,
    ),
    lambda s: node(f"{MS}QLinearConcat", 0.1, Q[1], *(bytes_of(s, 64, 56, 56), *Q) * 2, axis=1),
    lambda s: node(f"{MS}DynamicQuantizeMatMul", tokens(s), signed(768, 768), *QW),
    lambda s: node(
        f"{MS}MatMulIntegerToFloat", bytes_of(128 * s, 768), signed(768, 768), Q[0], QW[0], Q[1]
    ),
    lambda s: node(
        f"{MS}DynamicQuantizeLSTM",
        f(32 * s, 1, 256),
        signed(1, 256, 1024),
        signed(1, 256, 1024),
        *[None] * 5,
        *([0.001], k([0], np.int8)) * 2,
        hidden_size=256,
    ),
    lambda s: node(
        f"{MS}MatMulNBits",
        f(4 * s, 1024),
        k(bytes_of(1024, 32, 16)),
        w(1024, 32),
        K=1024,
        N=1024,
        bits=4,
        block_size=32,
        accuracy_level=4,
    ),
    lambda s: node(
        f"{MS}GatherBlockQuantized",
        k(bytes_of(9999, 384)),
        ints(9999, 128 * s),
        w(9999, 24),
        block_size=32,
    ),
)
