"""Scales and zero points, for single tensors and from awkward data."""

import numpy as np
import pytest
from onnx_models import ModelBuilder, parsed
from quantized_models import as_proto, as_written, relative_error

import minitvm as mt
from minitvm.precision import Quantization, QuantizationParams

METHODS = ["minmax", "percentile", "entropy", "least-error"]


def there_and_back(values: np.ndarray | list[float], params: QuantizationParams) -> np.ndarray:
    return Quantization.dequantize_tensor(Quantization.quantize_tensor(values, params), params)


def test_halves_round_to_even_and_the_ends_saturate() -> None:
    values = [0.75, 1.5, 2.5, -0.5, -1.5, 1e9, -np.inf]
    integers = Quantization.quantize_tensor(values, QuantizationParams(1))
    assert (integers.dtype, integers.tolist()) == (np.int8, [1, 2, 2, 0, -2, 127, -128])
    odd = QuantizationParams(1, 3, np.uint8)
    assert Quantization.quantize_tensor(values, odd).tolist() == [4, 5, 5, 3, 1, 255, 0]


def test_the_zero_point_lies_in_the_types_own_range() -> None:
    params = Quantization().calibrate_tensor([0, 255])
    assert (params.scale, params.zero_point, params.minimum, params.maximum) == (1, -128, 0, 255)
    assert there_and_back([200], params) == [200]
    assert Quantization(dtype="uint8").calibrate_tensor([0, 255]).zero_point == 0


@pytest.mark.parametrize(("dtype", "zero_point"), [("int8", 0), ("uint8", 128)])
def test_symmetric_ranges(dtype: str, zero_point: int) -> None:
    params = Quantization(dtype=dtype, symmetric_activations=True).calibrate_tensor([-254, 3])
    assert (params.scale, params.zero_point) == (2, zero_point)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("values", [[0, 0], [5, 9], [-9, -5], [7], [1e-44, 0], [-3e38, 3e38]])
def test_the_scale_is_finite_and_zero_is_exact(method: str, values: list[float]) -> None:
    params = Quantization(calibration=method).calibrate_tensor(values)
    assert 0 < params.scale < np.inf
    assert -128 <= params.zero_point <= 127
    assert there_and_back([0], params) == [0]
    assert np.abs(np.float64(there_and_back(values, params)) - values).max() <= params.scale


def test_percentiles_are_numpys() -> None:
    values = np.random.default_rng(0).standard_normal(100_000)
    params = Quantization(calibration="percentile", percentile=99).calibrate_tensor(values)
    np.testing.assert_allclose(
        [params.minimum, params.maximum], np.percentile(values, [0.5, 99.5]), atol=3e-3
    )
    params = Quantization(calibration="percentile", percentile=99).calibrate_tensor(abs(values))
    assert params.maximum == pytest.approx(np.percentile(abs(values), 99), abs=3e-3)


def test_least_error_is_as_good_as_a_search() -> None:
    values = np.float32(np.random.default_rng(0).laplace(size=200_000))

    def error(params: QuantizationParams) -> float:
        return float(np.mean((there_and_back(values, params) - values) ** 2))

    best = min(error(QuantizationParams(reach / 127.5)) for reach in np.linspace(5, 15, 41))
    found = error(Quantization(calibration="least-error").calibrate_tensor(values))
    assert found < 1.02 * best
    assert found < error(Quantization().calibrate_tensor(values))


def test_entropy_cuts_outliers_and_nothing_else() -> None:
    random, entropy = np.random.default_rng(0), Quantization(calibration="entropy")
    params = entropy.calibrate_tensor(np.append(random.standard_normal(200_000), [60, -45]))
    assert 2.5 < params.maximum < 15
    assert -15 < params.minimum < -2.5
    assert entropy.calibrate_tensor(random.uniform(0, 1, 200_000)).maximum > 0.99


def awkward(kind: str) -> np.ndarray:
    random = np.random.default_rng(0)
    signal, is_rare = random.standard_normal(200_000), random.random(200_000) < 0.005
    biases = np.resize([0.3, 0.11, 0.8, 0.05, 1.2], len(signal))
    return np.float32(
        {
            "sparse": np.where(is_rare, signal, 0),
            "biases": np.where(is_rare, abs(signal) * 4, biases),
            "floor": np.where(is_rare, signal, -11.5),
            "hiss": np.where(random.random(len(signal)) < 0.05, signal, signal / 1000),
            "constant": np.full(100, 0.7),
            "few levels": random.choice([0.1, 0.2, 3], 10_000, p=[0.6, 0.39, 0.01]),
            "few values": signal[:40],
        }[kind]
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "kind", ["sparse", "biases", "floor", "hiss", "constant", "few levels", "few values"]
)
def test_a_quiet_majority_does_not_cost_the_loud_values(method: str, kind: str) -> None:
    values = awkward(kind)
    params = Quantization(calibration=method).calibrate_tensor(values)
    assert relative_error(there_and_back(values, params), values) < 0.035


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("silent", "hiss"), [(0.8, 0), (0.99, 0), (0.8, 1e-3)])
def test_mostly_silent_samples(method: str, silent: float, hiss: float) -> None:
    random = np.random.default_rng(1)
    w, b, v = (random.standard_normal(shape) for shape in [(24, 12), 12, (12, 5)])
    text = "(float[n,24] x) => (float[n,5] y) {h = Gemm(x, w, b) a = Relu(h) y = MatMul(a, v)}"
    x = random.standard_normal((6000, 24), np.float32)
    is_loud = random.random(len(x)) > silent
    x[~is_loud] *= hiss
    graph = mt.quantize(parsed(text, w=w, b=b / 5, v=v), {"x": x}, calibration=method)
    expected = np.maximum(x[is_loud] @ w + b / 5, 0) @ v
    assert relative_error(mt.compile(graph)(x[is_loud])[0], expected) < 0.05


def test_bad_tensors_and_parameters() -> None:
    with pytest.raises(mt.Error, match="element 1 of the tensor is nan"):
        Quantization().calibrate_tensor([1, np.nan])
    with pytest.raises(mt.Error, match="empty"):
        Quantization().calibrate_tensor([])
    with pytest.raises(mt.Error, match="scale must be positive"):
        Quantization.quantize_tensor([1], QuantizationParams(0))
    with pytest.raises(mt.Error, match="zero point 200 is outside the range of int8"):
        Quantization.quantize_tensor([1], QuantizationParams(1, 200))
    with pytest.raises(mt.Error, match="is uint8, not int8"):
        Quantization.dequantize_tensor(np.uint8([1]), QuantizationParams(1))


@pytest.mark.parametrize("mode", ["static", "dynamic"])
@pytest.mark.parametrize("groups", [16, 2, 1])
def test_a_loud_channel_leaves_a_convolution_steps_for_the_others(groups: int, mode: str) -> None:
    b, random = ModelBuilder(), np.random.default_rng(0)
    loudness = np.float32([300 if c == 11 else 1 for c in range(16)])
    weights = random.normal(size=(groups, 16 // groups, 16 // groups, 3, 3))
    weights /= loudness.reshape(groups, 1, -1, 1, 1)
    x = b.input("x", ["n", 16, 8, 8])
    model = b.model(b.node("Conv", x, b.constant(weights.reshape(16, -1, 3, 3)), group=groups))
    feed = {"x": random.standard_normal((8, 16, 8, 8), np.float32) * loudness[:, None, None]}
    (exact,) = mt.compile(model).run(feed)
    graph = mt.quantize(model, feed, mode)
    assert relative_error(mt.compile(graph).run(feed)[0], exact) < 0.03
    assert relative_error(as_written(as_proto(graph), feed)[0], exact) < 0.03
    assert (
        relative_error(mt.compile(mt.quantize(model, feed, mode, smoothing=0)).run(feed)[0], exact)
        > 0.3
    )


def test_quiet_channels_that_are_magnified_later_are_not_rounded_before_that() -> None:
    random = np.random.default_rng(0)
    loudness = np.geomspace(1e-3, 1, 16)[:, None, None]
    model = parsed(
        """(float[n,16,6,6] x) => (float[n,16,6,6] y) {
            p = Conv(x, first) q = Neg(p) r = Mul(q, gain) y = Conv(r, second) }""",
        first=random.normal(size=(16, 16, 1, 1)) * loudness[..., None],
        gain=1 / loudness,
        second=random.normal(size=(16, 16, 1, 1)),
    )
    feed = {"x": random.standard_normal((8, 16, 6, 6), np.float32)}
    actual, exact = (mt.compile(each).run(feed)[0] for each in (mt.quantize(model, feed), model))
    assert relative_error(actual, exact) < 0.03
