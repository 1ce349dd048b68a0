"""Small ONNX models for tests, and ONNX Runtime's answers to them."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

Feed = Mapping[str, np.ndarray]
Shape = Sequence[int | str]

ROOT = Path(__file__).resolve().parents[2]
DIGITS = ROOT / "examples/digits"


class ModelBuilder:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._inputs: list[onnx.ValueInfoProto] = []
        self._weights: list[onnx.TensorProto] = []
        self._nodes: list[onnx.NodeProto] = []

    def input(self, name: str, shape: Shape, dtype: DTypeLike = np.float32) -> str:
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32, name: str = "") -> str:
        name = name or f"constant{len(self._weights)}"
        self._weights.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def weight(self, *shape: int, scale: float = 0.3, mean: float = 0.0) -> str:
        return self.constant(self._random.normal(mean, scale, shape))

    def node(self, op: str, *inputs: str, output: str = "", **attributes: object) -> str:
        """The node is named after its op and position, such as `Relu_2`."""
        output = output or f"{op}_{len(self._nodes)}_output"
        return self.node_with_outputs(op, inputs, [output], **attributes)[0]

    def node_with_outputs(
        self, op: str, inputs: Sequence[str], outputs: Sequence[str], **attributes: object
    ) -> Sequence[str]:
        name = f"{op}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(op, inputs, outputs, name, **attributes))
        return outputs

    def model(self, *outputs: str) -> onnx.ModelProto:
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self._nodes, "test", self._inputs, results, self._weights)
        opsets = {"": 17} | {node.domain: 1 for node in self._nodes if node.domain}
        imports = [helper.make_opsetid(*each) for each in opsets.items()]
        model = helper.make_model(graph, opset_imports=imports, ir_version=8)
        return onnx.shape_inference.infer_shapes(model)


def single(
    op: str,
    inputs: Sequence[np.ndarray | None],
    outputs: str = "y",
    opset: int = 21,
    **attributes: Any,
) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """A model of one node whose floats have any size along their first axis, and its feed."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    feed = {name: x for name, x in zip(names, inputs, strict=True) if x is not None}
    domain, _, op = op.rpartition(".")
    node = helper.make_node(op, names, outputs.split(","), domain=domain, **attributes)
    declared = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            [None, *x.shape[1:]] if name == "x0" and x.ndim > 1 else x.shape,
        )
        for name, x in feed.items()
    ]
    results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], op, declared, results)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def parsed(text: str, **weights: ArrayLike) -> onnx.ModelProto:
    """From ONNX's text, with those of the weights that it names. Their floats become float32."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> test {text}')
    for name in sorted(set(weights) & set(re.findall(r"\w+", text))):
        value = np.asarray(weights[name])
        value = value.astype(np.float32) if value.dtype.kind == "f" else value
        model.graph.initializer.append(numpy_helper.from_array(value, name))
    return model


def sum_and_difference() -> onnx.ModelProto:
    b = ModelBuilder()
    left, right = b.input("left", ["batch", 3]), b.input("right", ["batch", 3])
    total = b.node("Add", left, right, output="sum")
    return b.model(total, b.node("Sub", left, right, output="difference"))


def identity(dtype: DTypeLike, shape: Shape) -> onnx.ModelProto:
    b = ModelBuilder()
    return b.model(b.node("Identity", b.input("x", shape, dtype), output="y"))


def product() -> onnx.ModelProto:
    b = ModelBuilder()
    return b.model(b.node("MatMul", b.input("a", ["m", "k"]), b.input("b", ["k", "n"]), output="c"))


def with_unknown_ops() -> onnx.ModelProto:
    b = ModelBuilder()
    x = b.node("Relu", b.node("Frobnicate", b.input("x", [2])))
    return b.model(b.node("Transmogrify", x))


def cnn() -> onnx.ModelProto:
    """A stem, a residual block, an inverted bottleneck and a classifier, with awkward sizes."""
    b = ModelBuilder()

    def convolve(
        x: str, before: int, after: int, size: int, stride: int = 1, groups: int = 1
    ) -> str:
        kernel = b.weight(
            after, before // groups, size, size, scale=(groups / before) ** 0.5 / size
        )
        x = b.node("Conv", x, kernel, pads=[size // 2] * 4, strides=[stride] * 2, group=groups)
        scale, variance = (b.weight(after, scale=0.1, mean=1) for _ in range(2))
        return b.node("BatchNormalization", x, scale, b.weight(after), b.weight(after), variance)

    x = b.node("Relu", convolve(b.input("image", ["batch", 3, 45, 38]), 3, 20, 7, stride=2))
    x = b.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    inner = convolve(b.node("Relu", convolve(x, 20, 20, 3)), 20, 20, 3)
    x = b.node("Relu", b.node("Add", x, inner))
    x = b.node("Clip", convolve(x, 20, 52, 1), b.constant(0), b.constant(6))
    features = convolve(convolve(x, 52, 52, 3, stride=2, groups=52), 52, 17, 1)
    x = b.node("Flatten", b.node("GlobalAveragePool", features))
    logits = b.node("Gemm", x, b.weight(10, 17), b.weight(10), transB=1, output="logits")
    return b.model(logits, features)


def cnn_inputs(batch: int) -> Feed:
    return {"image": np.random.default_rng(batch).standard_normal((batch, 3, 45, 38), np.float32)}


def transformer() -> onnx.ModelProto:
    """An embedding and one encoder block, spelled out as exporters do, for any batch and length."""
    b = ModelBuilder()
    width, heads = 48, 4

    def ints(*values: int) -> str:
        return b.constant(values, np.int64)

    def linear(x: str, before: int, after: int) -> str:
        weight = b.weight(before, after, scale=before**-0.5)
        return b.node("Add", b.node("MatMul", x, weight), b.weight(after))

    def add_and_normalize(x: str, update: str) -> str:
        total = b.node("Add", x, update)
        return b.node("LayerNormalization", total, b.weight(width, mean=1), b.weight(width))

    def gelu(x: str) -> str:
        erf = b.node("Erf", b.node("Div", x, b.constant(2**0.5)))
        return b.node("Mul", b.node("Mul", x, b.node("Add", erf, b.constant(1))), b.constant(0.5))

    tokens = b.input("tokens", ["batch", "sequence"], np.int64)
    mask = b.input("mask", ["batch", "sequence"], np.int64)
    x = b.node("Gather", b.weight(100, width, scale=1), tokens)

    by_head = b.node("Concat", b.node("Shape", tokens), ints(heads, width // heads), axis=0)
    query, key, value = (
        b.node("Transpose", b.node("Reshape", linear(x, width, width), by_head), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    scores = b.node("Mul", b.node("MatMul", query, key), b.constant((width // heads) ** -0.5))
    visible = b.node("Cast", b.node("Unsqueeze", mask, ints(1, 2)), to=onnx.TensorProto.BOOL)
    weights = b.node("Softmax", b.node("Where", visible, scores, b.constant(-1e9)))
    mixed = b.node("Transpose", b.node("MatMul", weights, value), perm=[0, 2, 1, 3])
    x = add_and_normalize(x, linear(b.node("Reshape", mixed, ints(0, 0, width)), width, width))
    return b.model(add_and_normalize(x, linear(gelu(linear(x, width, 100)), 100, width)))


def transformer_inputs(batch: int, length: int) -> Feed:
    random = np.random.default_rng(length)
    return {"tokens": random.integers(0, 100, (batch, length)), "mask": padding_mask(batch, length)}


def padding_mask(batch: int, length: int) -> np.ndarray:
    """Each row is shorter than the one before."""
    return (np.arange(length) < np.linspace(length, 1, batch)[:, None]).astype(np.int64)


def write_test_data(folder: Path, inputs: Feed, outputs: Feed) -> None:
    folder.mkdir(parents=True)
    for stem, arrays in (("input", inputs), ("output", outputs)):
        for number, (name, array) in enumerate(arrays.items()):
            onnx.save_tensor(numpy_helper.from_array(array, name), folder / f"{stem}_{number}.pb")


def onnx_runtime(
    model: onnx.ModelProto | Path, *, as_written: bool = False
) -> onnxruntime.InferenceSession:
    """`as_written` runs the model node for node. Its rewrites can make ONNX Runtime a poor judge:
    they add rounding errors, and choose integer kernels that saturate on some processors."""
    options = onnxruntime.SessionOptions()
    if as_written:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # A sweep makes thousands of sessions, whose pools would spin against the other workers.
        options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = model if isinstance(model, Path) else model.SerializeToString()
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def _medians(rows: np.ndarray) -> np.ndarray:
    """The lower median of each row's magnitudes that are not zero, as a column."""
    length, counts = rows.shape[1], np.count_nonzero(rows, axis=1, keepdims=True)
    return np.take_along_axis(np.sort(rows), length - 1 - counts // 2, axis=1)


def allowed_errors(expected: np.ndarray, tolerance: float) -> np.ndarray:
    """How far each element may be from `expected`. compare.h has the same rule, and its reasons."""
    sizes = np.nan_to_num(np.abs(np.asarray(expected, np.float64)), posinf=0)
    if sizes.size == 0:
        return sizes
    rows = sizes.reshape(-1, sizes.shape[-1] if sizes.ndim else 1)
    is_long = np.count_nonzero(rows, axis=1, keepdims=True) >= 16
    typical = np.where(is_long, _medians(rows), _medians(rows.reshape(1, -1)))
    return tolerance * np.minimum(rows + 2 * typical, sizes.max()).reshape(sizes.shape)


def assert_within(actual: np.ndarray, expected: np.ndarray, allowed: ArrayLike) -> None:
    """Each element has its own allowed error. NaN equals NaN, and an infinity only itself."""
    assert actual.shape == expected.shape
    a, e, most = np.broadcast_arrays(*(np.asarray(x, float) for x in (actual, expected, allowed)))
    with np.errstate(invalid="ignore"):
        is_wrong = ~((np.abs(a - e) <= most) | (a == e) | (np.isnan(a) & np.isnan(e)))
    if is_wrong.any():
        at = tuple(np.argwhere(is_wrong)[0].tolist())
        raise AssertionError(
            f"element {at} is {a[at]}, not within {most[at]:.3g} of {e[at]}; "
            f"{is_wrong.sum()} of {e.size} are wrong"
        )


def assert_close(
    actual: Sequence[np.ndarray], expected: Sequence[np.ndarray], tolerance: float = 1e-4
) -> None:
    """Integers must be equal, and floats within their `allowed_errors`."""
    assert [(a.dtype, a.shape) for a in actual] == [(e.dtype, e.shape) for e in expected]
    for a, e in zip(actual, expected, strict=True):
        assert 0 < np.abs(e).max() < np.inf, "zeros or an overflow would agree by accident"
        if e.dtype.kind in "biu":
            np.testing.assert_array_equal(a, e)
        else:
            assert_within(a, e, allowed_errors(e, tolerance))


def assert_identical(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> None:
    assert [(a.dtype, a.shape) for a in actual] == [(e.dtype, e.shape) for e in expected]
    for a, e in zip(actual, expected, strict=True):
        assert a.tobytes() == e.tobytes()
