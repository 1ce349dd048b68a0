"""What the backend suite leaves out, against ONNX Runtime, NumPy or ml_dtypes."""

from typing import Any

import backend_suite
import finite_differences
import ml_dtypes
import numpy as np
import onnx
import onnx_models
import pytest
from onnx import helper
from onnx_models import single

import minitvm as mt
from minitvm import onnx_backend

RANDOM = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32)


def ints(*values: Any, dtype: type = np.int32) -> np.ndarray:
    return np.array(values, dtype)


def run(op: str, *inputs: np.ndarray, **attributes: Any) -> np.ndarray:
    model, feed = single(op, list(inputs), opset=onnx.defs.onnx_opset_version(), **attributes)
    return onnx_backend.run_model(model, feed)[0]


def case(op: str, *inputs: np.ndarray | None, **options: Any) -> Any:
    return pytest.param(*single(op, list(inputs), **options), id=op.rpartition(".")[2])


def recurrent(op: str, gates: int, *more: np.ndarray, **options: Any) -> Any:
    weights = normal(2, gates * 5, 3), normal(2, gates * 5, 5), normal(2, gates * 10)
    lengths, first = ints(6, 2, 1, 4), normal(2, 4, 5)
    options |= {"direction": "bidirectional", "hidden_size": 5}
    return case(op, normal(6, 4, 3), *weights, lengths, first, *more, **options)


def grouped(length: int, past: int, used: list[int], *more: Any, **options: Any) -> Any:
    operands = normal(len(used), length, 64), *(normal(len(used), length, 32) for _ in range(2))
    cache = (normal(len(used), 2, past, 16) for _ in range(2))
    sizes = ints(*used) - 1, np.array(max(used), np.int32)
    options |= {"outputs": "y,k,v", "num_heads": 4, "kv_num_heads": 2}
    return case(MS + "GroupQueryAttention", *operands, *cache, *sizes, *more, **options)


MS = "com.microsoft."
X = normal(2, 5, 8)
VECTORS = normal(8), normal(8), normal(8)
MASK = ints([1, 1, 1, 0, 0], [1, 1, 1, 1, 1])
ANGLES = np.cos(normal(12, 8)), np.sin(normal(12, 8))
BOXES = np.array([[0, 1, 1, 6, 5], [1, 0, 2.5, 20, 9], [1, 3, 3, 3, 3]], np.float32)
CORNERS = RANDOM.uniform(0, 1, (2, 40, 4)).astype(np.float32)
SAME_AS_ONNX_RUNTIME = [
    recurrent(
        "RNN", 1, outputs="y,h", activations=["LeakyRelu", "Softsign"], activation_alpha=[0.2]
    ),
    recurrent("GRU", 3, outputs="y,h", clip=1.5),
    recurrent("GRU", 3, outputs="y,h", linear_before_reset=1),
    recurrent("LSTM", 4, normal(2, 4, 5), normal(2, 15), outputs="y,h,c", clip=2.0),
    recurrent("LSTM", 4, outputs="y,h,c", input_forget=1),
    case("MaxRoiPool", normal(2, 3, 8, 9), BOXES, pooled_shape=[2, 3], spatial_scale=0.7),
    case(
        "RoiAlign", normal(2, 3, 8, 9), BOXES[:, 1:], ints(0, 1, 1, dtype=np.int64), output_height=3
    ),
    case(
        "NonMaxSuppression",
        CORNERS,
        normal(2, 3, 40),
        ints(7, dtype=np.int64),
        ints(0.2, dtype=np.float32),
    ),
    case("GridSample", normal(2, 3, 4, 5), 2 * normal(2, 6, 7, 2), padding_mode="reflection"),
    case("GridSample", normal(2, 3, 4, 5), normal(2, 6, 7, 2), mode="cubic", align_corners=1),
    case("Trilu", normal(2, 3, 4), upper=0),
    case("Det", normal(3, 6, 6)),
    case(
        "Unique",
        RANDOM.integers(0, 2, (30, 3)).astype(np.float32),
        outputs="y,i,j,n",
        axis=0,
        sorted=0,
    ),
    case("BatchNormalization", X, *np.abs(normal(4, 5, 8)), spatial=0, opset=8),
    case("SimplifiedLayerNormalization", X, VECTORS[0]),
    case(MS + "Gelu", X),
    case(MS + "BiasGelu", X, VECTORS[0]),
    case(MS + "FastGelu", X, VECTORS[0]),
    case(MS + "QuickGelu", X),
    case(MS + "FusedMatMul", X, normal(2, 3, 8), transB=1, alpha=0.5),
    case(MS + "FusedMatMul", normal(5, 2, 8), normal(2, 5, 3), transA=1, transBatchA=1),
    case(
        MS + "FusedGemm",
        X[0],
        normal(8, 8),
        VECTORS[0],
        activation="LeakyRelu",
        activation_alpha=0.1,
    ),
    case(
        MS + "FusedConv",
        X,
        normal(4, 5, 3),
        normal(4),
        normal(2, 4, 6),
        activation="Clip",
        activation_params=[0.0, 2.0],
    ),
    case(MS + "SkipLayerNormalization", X, normal(2, 5, 8), *VECTORS, outputs="y,,,sum"),
    case(
        MS + "SkipSimplifiedLayerNormalization", X, normal(2, 5, 8), VECTORS[0], outputs="y,,,sum"
    ),
    case(
        MS + "EmbedLayerNormalization",
        MASK + 3,
        MASK,
        normal(9, 8),
        normal(7, 8),
        normal(2, 8),
        *VECTORS[:2],
        MASK,
        outputs="y,n,sum",
    ),
    case(MS + "Attention", X, normal(8, 24), normal(24), ints(3, 5), num_heads=2),
    case(MS + "Attention", X, normal(8, 24), normal(24), ints(4, 5, 1, 2), num_heads=2),
    case(
        MS + "Attention",
        X,
        normal(8, 20),
        normal(20),
        MASK,
        None,
        normal(1, 2, 5, 5),
        num_heads=2,
        qkv_hidden_sizes=[8, 8, 4],
    ),
    case(
        MS + "Attention",
        X,
        normal(8, 24),
        normal(24),
        None,
        normal(2, 2, 2, 3, 4),
        outputs="y,present",
        num_heads=2,
        unidirectional=1,
    ),
    case(
        MS + "MultiHeadAttention", X, *normal(2, 2, 5, 8), normal(24), MASK, num_heads=2, scale=0.3
    ),
    case(MS + "MultiHeadAttention", X, *normal(2, 2, 2, 7, 4), num_heads=2),
    case(
        MS + "MultiHeadAttention",
        X,
        *normal(2, 2, 5, 8),
        None,
        None,
        None,
        *normal(2, 2, 2, 3, 4),
        outputs="y,k,v",
        num_heads=2,
        unidirectional=1,
    ),
    case(MS + "RotaryEmbedding", normal(2, 5, 32), ints(3, dtype=np.int64), *ANGLES),
    case(
        MS + "RotaryEmbedding", normal(2, 2, 5, 16), MASK.astype(np.int64), *ANGLES, interleaved=1
    ),
    grouped(5, 0, [5, 5], *ANGLES, do_rotary=1),
    grouped(1, 6, [7, 4], *ANGLES, do_rotary=1, rotary_interleaved=1),
    grouped(3, 6, [9], local_window_size=4, softcap=2.0),
]


@pytest.mark.parametrize(("model", "feed"), SAME_AS_ONNX_RUNTIME)
def test_matches_onnx_runtime(model: onnx.ModelProto, feed: dict) -> None:
    expected = onnx_models.onnx_runtime(model).run(None, feed)
    onnx_models.assert_close(mt.InferenceSession(model).run(None, feed), expected)


SMOOTH = [
    backend_suite.Case("node", each.id, model, [([*feed.values()], [])], 0, 0)
    for each in SAME_AS_ONNX_RUNTIME
    if each.id not in ("NonMaxSuppression", "Unique")
    for model, feed in [each.values]
]


@pytest.mark.parametrize("case", backend_suite.sample(SMOOTH, 5, False), ids=lambda c: c.name)
def test_gradient_matches_finite_differences(case: backend_suite.Case) -> None:
    inputs, outputs = case.data_sets[0]
    outputs += onnx_backend.run_model(case.model, inputs)
    finite_differences.check(case)


def test_operators_that_onnx_runtime_has_only_for_gpus() -> None:
    bias, scale = VECTORS[:2]
    assert np.allclose(run(MS + "BiasAdd", X, bias, X), 2 * X + bias, atol=1e-6)
    value, gate = np.split(X + bias, 2, axis=-1)
    assert np.allclose(run(MS + "BiasSplitGelu", X, bias), value * run("Gelu", gate), atol=1e-6)
    groups = X.reshape(2, 5, 2, 4)
    normed = (groups - groups.mean((1, 3), keepdims=True)) / groups.std((1, 3), keepdims=True)
    actual = run(MS + "GroupNorm", X, scale, bias, groups=2, activation=0, epsilon=0.0)
    assert np.allclose(actual, normed.reshape(X.shape) * scale + bias, atol=1e-5)


@pytest.mark.parametrize("length", [1, 67, 400, 8192])
def test_fourier_transforms_of_any_length(length: int) -> None:
    x = np.random.default_rng(length).standard_normal((2, length, 2))
    expected = np.fft.fft(x[..., 0] + 1j * x[..., 1])
    spectrum = run("DFT", x)
    assert np.allclose(spectrum[..., 0] + 1j * spectrum[..., 1], expected, rtol=0, atol=1e-10)
    assert np.allclose(run("DFT", spectrum, inverse=1), x, rtol=0, atol=1e-12)


SMALL_FLOATS = [
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e5m2fnuz,
    ml_dtypes.float4_e2m1fn,
    ml_dtypes.float6_e2m3fn,
    ml_dtypes.float6_e3m2fn,
]
HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16)


@pytest.mark.parametrize("dtype", SMALL_FLOATS)
def test_every_float16_is_narrowed_and_widened_as_by_ml_dtypes(dtype: type) -> None:
    numbers = HALVES[~np.isnan(HALVES)]
    expected = numbers.astype(dtype)
    narrow = run("Cast", numbers, to=helper.np_dtype_to_tensor_dtype(expected.dtype), saturate=0)
    assert narrow.tobytes() == expected.tobytes()
    wide = run("Cast", narrow, to=onnx.TensorProto.FLOAT)
    np.testing.assert_array_equal(wide, expected.astype(np.float32))


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint2, ml_dtypes.float6_e2m3fn])
def test_weights_that_share_bytes_are_read_and_saved(dtype: type, tmp_path: Any) -> None:
    b = onnx_models.ModelBuilder()
    weight = np.arange(-4, 3).astype(dtype)
    model = b.model(b.node("Cast", b.constant(weight, dtype), to=onnx.TensorProto.FLOAT))
    assert mt.compile(model)()[0].tolist() == weight.astype(np.float32).tolist()
    mt.load(model).save(tmp_path / "saved.onnx")
    assert onnx.load(tmp_path / "saved.onnx").graph.initializer == model.graph.initializer


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_bit_casts_keep_every_number(dtype: type) -> None:
    info = np.finfo(dtype)
    powers = np.ldexp(dtype(1), np.arange(info.minexp - info.nmant, info.maxexp))
    anything = np.frombuffer(np.random.default_rng(0).bytes(8000), dtype)
    x = np.concatenate([anything, powers, np.nextafter(powers, 0)])
    x = np.append(x[~np.isnan(x)], np.array([-0.0, np.inf, -np.inf, info.max], dtype))
    bits = x.view(f"i{x.itemsize}")
    for given, wanted in ((x, bits), (bits, x)):
        result = run("BitCast", given, to=helper.np_dtype_to_tensor_dtype(wanted.dtype))
        assert result.tobytes() == wanted.tobytes()
    with pytest.raises(mt.Error, match="the bits of NaN"):
        run("BitCast", x * np.nan, to=helper.np_dtype_to_tensor_dtype(bits.dtype))


def test_random_operators_have_their_distributions() -> None:
    def draws(op: str, x: np.ndarray, **attributes: Any) -> np.ndarray:
        model, feed = single(op, [x], **attributes)
        return mt.compile(model).run(feed)[0]

    like = np.full(100_000, 0.3, np.float32)
    uniform = draws("RandomUniformLike", like, low=2.0, high=6.0)
    assert np.allclose(np.quantile(uniform, [0, 0.25, 0.5, 1]), [2, 3, 4, 6], atol=0.03)
    gaussian = draws("RandomNormalLike", like, mean=1.0, scale=2.0)
    assert np.allclose(np.quantile(gaussian, [0.02275, 0.5, 0.84134]), [-3, 1, 3], atol=0.06)
    assert abs(draws("Bernoulli", like).mean() - 0.3) < 0.006
    logits = np.log(np.array([[1, 2, 7]], np.float32))
    classes = draws("Multinomial", logits, sample_size=100_000)
    assert np.allclose(np.bincount(classes[0]) / 100_000, [0.1, 0.2, 0.7], atol=0.006)


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("NegativeLogLikelihoodLoss", [normal(2, 3), ints(0, 3, dtype=np.int64)]),
        ("RoiAlign", [normal(1, 1, 4, 4), normal(1, 4), ints(1, dtype=np.int64)]),
        ("MaxUnpool", [normal(1, 1, 1), ints([[-1]], dtype=np.int64)]),
        ("ReverseSequence", [normal(3, 1), ints(4, dtype=np.int64)]),
        ("TensorScatter", [normal(1, 4, 2), normal(1, 2, 2), ints(3, dtype=np.int64)]),
    ],
)
def test_an_index_out_of_range_is_an_error(op: str, inputs: list[np.ndarray]) -> None:
    with pytest.raises(mt.Error, match="is out of range"):
        run(op, *inputs, **({"kernel_shape": [2]} if op == "MaxUnpool" else {}))
