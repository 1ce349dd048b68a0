"""The graphs that the golden files describe, each chosen for a rule of fusion or scheduling.

Sizes matter, since they choose among the rules, but the values of weights do not show in the files.
"""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import helper, numpy_helper

import minitvm as mt

GRAPHS: dict[str, Callable[[], mt.Graph]] = {}


def golden(function: Callable[[], mt.Graph]) -> Callable[[], mt.Graph]:
    """Registers a function that makes a graph. Its name is the name of the graph's folder."""
    GRAPHS[function.__name__] = function
    return function


def onnx_graph(text: str) -> mt.Graph:
    """Parses ONNX's text. An input whose name starts with a capital becomes a weight."""
    header = '<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} main {text}")
    random = np.random.default_rng(0)
    for weight in [each for each in model.graph.input if each.name[0].isupper()]:
        tensor = weight.type.tensor_type
        dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        shape = [dim.dim_value for dim in tensor.shape.dim]
        values = random.integers(1, 128, shape) if dtype.kind in "iu" else random.random(shape)
        model.graph.initializer.append(numpy_helper.from_array(values.astype(dtype), weight.name))
        model.graph.input.remove(weight)
    return mt.load(model)


# ---- Products


@golden
def product_square() -> mt.Graph:
    """Neither factor is a weight, so each task packs its own panels."""
    return onnx_graph("(float[384, 384] a, float[384, 384] b) => (y) { y = MatMul(a, b) }")


@golden
def product_bias_relu() -> mt.Graph:
    """The weight is packed at compile time and prefetched. The bias and ReLU are the epilogue."""
    return onnx_graph("""(float[128, 768] x, float[768, 512] W, float[512] B) => (y) {
        product = MatMul(x, W)
        biased = Add(product, B)
        y = Relu(biased)
    }""")


@golden
def product_open_rows() -> mt.Graph:
    """The number of rows is known only at run time, and the columns do not fill the last tile."""
    return onnx_graph("(float[rows, 256] x, float[256, 100] W) => (y) { y = MatMul(x, W) }")


@golden
def product_of_coarse_pixels() -> mt.Graph:
    """The pixels are the rows, not the batch, though a 32nd of a likely height is only 1."""
    return onnx_graph("""(float[n, 64, h, w] x, float[64, 64] W) => (y) {
        coarse = MaxPool<kernel_shape = [32, 32], strides = [32, 32]>(x)
        pixels = Transpose<perm = [0, 2, 3, 1]>(coarse)
        y = MatMul(pixels, W)
    }""")


@golden
def product_one_row() -> mt.Graph:
    """A decoding step multiplies one row by a weight."""
    return onnx_graph("(float[1, 512] x, float[512, 1024] W) => (y) { y = MatMul(x, W) }")


@golden
def product_streamed() -> mt.Graph:
    """One row meets a large matrix that is an input, which is read in whole rows, unpacked."""
    return onnx_graph("(float[1, 2048] x, float[2048, 2048] b) => (y) { y = MatMul(x, b) }")


@golden
def product_matrix_vector() -> mt.Graph:
    """The vectors lie along the reduction."""
    return onnx_graph("(float[512, 1024] a, float[1024] x) => (y) { y = MatMul(a, x) }")


@golden
def product_batched() -> mt.Graph:
    """Each small product is a task, which reads its factors where they lie."""
    return onnx_graph("(float[32, 16, 64] a, float[32, 64, 32] b) => (y) { y = MatMul(a, b) }")


@golden
def product_transposed() -> mt.Graph:
    """Both factors are transposed, so the rows are packed as well as the columns."""
    return onnx_graph("""(float[512, 256] a, float[384, 512] b) => (y) {
        y = Gemm<transA = 1, transB = 1>(a, b)
    }""")


@golden
def product_deep() -> mt.Graph:
    """A small result of a long reduction is cut into parts, which tasks share."""
    return onnx_graph("(float[48, 8192] a, float[8192, 64] b) => (y) { y = MatMul(a, b) }")


@golden
def product_any_size() -> mt.Graph:
    """No size is known, so every loop has a tail and the sum may be long."""
    return onnx_graph("(float[m, k] a, float[k, n] b) => (y) { y = MatMul(a, b) }")


# ---- Convolutions and pooling. Images are channels-last, as they are inside a network.


def channels_last(inputs: str, nodes: str) -> mt.Graph:
    """The nodes read `x` and write `y`, which are channels-first, as ONNX has them."""
    return onnx_graph(f"""({inputs}) => (result) {{
        x = Transpose<perm = [0, 3, 1, 2]>(image)
        {nodes}
        result = Transpose<perm = [0, 2, 3, 1]>(y)
    }}""")


@golden
def conv_direct() -> mt.Graph:
    """There are too few channels for Winograd's method. The batch norm folds into the weights."""
    return channels_last(
        """float[1, 28, 28, 16] image, float[32, 16, 3, 3] W,
           float[32] Scale, float[32] Shift, float[32] Mean, float[32] Variance""",
        """sums = Conv<pads = [1, 1, 1, 1]>(x, W)
           normal = BatchNormalization(sums, Scale, Shift, Mean, Variance)
           y = Relu(normal)""",
    )


@golden
def conv_pointwise() -> mt.Graph:
    """The pixels fuse into the rows of one product, whose epilogue adds the residual."""
    return channels_last(
        "float[1, 28, 28, 128] image, float[128, 128, 1, 1] W, float[128] B",
        "sums = Conv(x, W, B) y = Add(sums, x)",
    )


@golden
def conv_strided() -> mt.Graph:
    """A stride rules out Winograd's method, and the batch is known only at run time."""
    return channels_last(
        "float[batch, 28, 28, 64] image, float[128, 64, 3, 3] W",
        "y = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, W)",
    )


@golden
def conv_winograd() -> mt.Graph:
    """Winograd's method, with the direct fallback for a tile that it could spoil."""
    return channels_last(
        "float[1, 28, 28, 64] image, float[64, 64, 3, 3] W, float[64] B",
        "sums = Conv<pads = [1, 1, 1, 1]>(x, W, B) y = Relu(sums)",
    )


@golden
def conv_winograd_small() -> mt.Graph:
    """A small image takes smaller tiles, or the direct method, as the vectors get wider."""
    return channels_last(
        "float[1, 8, 8, 128] image, float[128, 128, 3, 3] W",
        "y = Conv<pads = [1, 1, 1, 1]>(x, W)",
    )


@golden
def conv_separable() -> mt.Graph:
    """A depthwise convolution follows the rule for windows, and a pointwise one reads it."""
    return channels_last(
        "float[1, 56, 56, 96] image, float[96, 1, 3, 3] D, float[96] B, float[24, 96, 1, 1] W",
        """sums = Conv<pads = [1, 1, 1, 1], group = 96>(x, D, B)
           active = Relu(sums)
           y = Conv(active, W)""",
    )


@golden
def conv_transposed() -> mt.Graph:
    """A transposed convolution doubles the size of an image."""
    return channels_last(
        "float[1, 14, 14, 32] image, float[32, 16, 4, 4] W",
        "y = ConvTranspose<pads = [1, 1, 1, 1], strides = [2, 2]>(x, W)",
    )


@golden
def conv_stem() -> mt.Graph:
    """A network's first layers read a channels-first image, and the pooling stays channels-last."""
    return onnx_graph("""(float[1, 3, 64, 64] image, float[32, 3, 7, 7] W) => (y) {
        sums = Conv<pads = [3, 3, 3, 3], strides = [2, 2]>(image, W)
        active = Relu(sums)
        pooled = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1], strides = [2, 2]>(active)
        y = Transpose<perm = [0, 2, 3, 1]>(pooled)
    }""")


@golden
def pool_average() -> mt.Graph:
    """A network's last layers average a convolution's pixels."""
    return channels_last(
        "float[1, 7, 7, 64] image, float[256, 64, 1, 1] W",
        "sums = Conv(x, W) y = GlobalAveragePool(sums)",
    )


# ---- Rows


@golden
def softmax() -> mt.Graph:
    """The maximum, the exponentials and their sum are stages of one kernel."""
    return onnx_graph("(float[64, 1000] x) => (y) { y = Softmax(x) }")


@golden
def layer_norm() -> mt.Graph:
    """The residual sum and both statistics share a kernel, which takes short rows in groups."""
    return onnx_graph("""(float[128, 192] x, float[128, 192] skip, float[192] Scale, float[192] B)
    => (y) {
        total = Add(x, skip)
        y = LayerNormalization(total, Scale, B)
    }""")


@golden
def rms_norm() -> mt.Graph:
    """The number of rows is known only at run time."""
    return onnx_graph("""(float[rows, 2048] x, float[2048] Scale) => (y) {
        y = RMSNormalization(x, Scale)
    }""")


@golden
def sum_long() -> mt.Graph:
    """Long sums, of everything and of columns, run in blocks with Kahan's compensation."""
    return onnx_graph("""(float[100000, 64] x) => (total, columns) <int64[1] down = {0}> {
        total = ReduceSum<keepdims = 0>(x)
        columns = ReduceSum<keepdims = 0>(x, down)
    }""")


# ---- Attention


@golden
def attention() -> mt.Graph:
    """Both products and the softmax are one kernel, whose tasks take a few rows of the scores."""
    return onnx_graph("""
    (float[1, 4, 128, 64] q, float[1, 4, 128, 64] k, float[1, 4, 128, 64] v) => (y) {
        y = Attention(q, k, v)
    }""")


@golden
def attention_causal() -> mt.Graph:
    """The mask is causal, and the length is known only at run time."""
    return onnx_graph("""(float[1, 4, n, 64] q, float[1, 4, n, 64] k, float[1, 4, n, 64] v) => (y) {
        y = Attention<is_causal = 1>(q, k, v)
    }""")


@golden
def attention_grouped() -> mt.Graph:
    """In a decoding step, four heads of queries share each head of keys and values."""
    return onnx_graph("""(float[1, 8, 1, 64] q, float[1, 2, n, 64] k, float[1, 2, n, 64] v) => (y) {
        y = Attention(q, k, v)
    }""")


# ---- Narrow types


@golden
def int8_product() -> mt.Graph:
    """Bytes are multiplied by each target's dot product, and the epilogue quantizes again."""
    return onnx_graph("""(uint8[64, 256] x, int8[256, 128] W, float[128] Scales) => (y)
    <float scale = {0.5}, uint8 zero = {3}> {
        reals = DequantizeLinear(x, scale, zero)
        weights = DequantizeLinear<axis = 1>(W, Scales)
        product = MatMul(reals, weights)
        y = QuantizeLinear(product, scale, zero)
    }""")


@golden
def int8_product_of_inputs() -> mt.Graph:
    """Neither factor is a weight, and the signs need offsets on x86."""
    return onnx_graph("(int8[32, 64] a, int8[64, 48] b) => (y) { y = MatMulInteger(a, b) }")


@golden
def int8_conv() -> mt.Graph:
    """A dense convolution feeds a depthwise one, whose image is padded with its zero point."""
    return onnx_graph("""(uint8[1, 16, 16, 32] image, int8[64, 32, 3, 3] W, int8[64, 1, 3, 3] D,
                          float[64] Scales) => (result) <float scale = {0.5}, uint8 zero = {3}> {
        x = Transpose<perm = [0, 3, 1, 2]>(image)
        reals = DequantizeLinear(x, scale, zero)
        dense = DequantizeLinear<axis = 0>(W, Scales)
        sums = Conv(reals, dense)
        bytes = QuantizeLinear(sums, scale, zero)
        hidden = DequantizeLinear(bytes, scale, zero)
        depthwise = DequantizeLinear<axis = 0>(D, Scales)
        filtered = Conv<pads = [1, 1, 1, 1], group = 64>(hidden, depthwise)
        y = QuantizeLinear(filtered, scale, zero)
        result = Transpose<perm = [0, 2, 3, 1]>(y)
    }""")


@golden
def int4_weights() -> mt.Graph:
    """The weights stay packed in memory, and the product decodes them."""
    return onnx_graph("""(float[rows, 512] x, uint8[256, 16, 16] W, float[4096] Scales) => (y) {
        y = com.microsoft.MatMulNBits<K = 512, N = 256, bits = 4, block_size = 32>(x, W, Scales)
    }""")


@golden
def bfloat16_storage() -> mt.Graph:
    """The rows are widened before the product, and the weight inside it."""
    return onnx_graph("""(bfloat16[32, 256] x, bfloat16[256, 128] W, bfloat16[128] B) => (y) {
        product = MatMul(x, W)
        y = Add(product, B)
    }""")


# ---- Elementwise work and movement


@golden
def elementwise() -> mt.Graph:
    """A value with two users is stored, unless it only scales what is in memory anyway."""
    return onnx_graph("""(float[n, 4096] x) => (a, b, c) <float half = {0.5}> {
        shared = Tanh(x)
        scaled = Mul(x, half)
        a = Add(scaled, shared)
        b = Sub(scaled, x)
        c = Mul(shared, x)
    }""")


@golden
def gather() -> mt.Graph:
    """An embedding is looked up, and the positions are added in the same kernel."""
    return onnx_graph("""(int64[batch, 16] tokens, float[1000, 64] Table, float[16, 64] Positions)
    => (y) {
        embedded = Gather(Table, tokens)
        y = Add(embedded, Positions)
    }""")


@golden
def concat_transpose() -> mt.Graph:
    """A concatenation is inlined, and a transpose is done in strips."""
    return onnx_graph("""(float[256, 96] a, float[256, 32] b) => (joined, turned) {
        both = Concat<axis = 1>(a, b)
        joined = Relu(both)
        turned = Transpose(a)
    }""")


@golden
def scatter_cumsum() -> mt.Graph:
    """Both have ordered axes, and the scatter updates its target where it lies."""
    return onnx_graph("""(float[64, 32] x, int64[8, 1] places, float[8, 32] rows) => (y)
    <int64 down = {0}> {
        sums = CumSum(x, down)
        y = ScatterND(sums, places, rows)
    }""")


# ---- Training and control


@golden
def gradient_dense() -> mt.Graph:
    """A dense layer's gradients are two transposed products and a sum of columns."""
    model = onnx_graph("""(float[64, 128] x, float[128, 96] w, float[96] b) => (y) {
        product = MatMul(x, w)
        biased = Add(product, b)
        y = Tanh(biased)
    }""")
    return mt.gradient(model)


@golden
def gradient_conv() -> mt.Graph:
    """A strided convolution's gradients, for its image and for its filter."""
    model = channels_last(
        "float[8, 16, 16, 16] image, float[32, 16, 3, 3] w",
        "sums = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w) y = Relu(sums)",
    )
    return mt.gradient(model)


@golden
def gradient_conv_winograd() -> mt.Graph:
    """Both gradients use Winograd's method, as does the convolution, whose filter is an input."""
    model = channels_last(
        "float[8, 16, 16, 64] image, float[64, 64, 3, 3] w",
        "sums = Conv<pads = [1, 1, 1, 1]>(x, w) y = Relu(sums)",
    )
    return mt.gradient(model)


@golden
def gradient_attention() -> mt.Graph:
    """The forward pass is online. The backward one makes the scores again, a head to each task."""
    model = onnx_graph("""(float[2, 4, 64, 32] q, float[2, 4, 64, 32] k, float[2, 4, 64, 32] v)
    => (y) {
        mixed = Attention(q, k, v)
        y = Tanh(mixed)
    }""")
    return mt.gradient(model)


@golden
def gradient_large_epilogue() -> mt.Graph:
    """An activation's slope is too large for the cache, so each tile prefetches its own part."""
    return onnx_graph("""(float[1024, 96] g, float[96, 768] w, float[1024, 768] slope) => (y) {
        product = MatMul(g, w)
        y = Mul(product, slope)
    }""")


@golden
def adam_update() -> mt.Graph:
    """An optimizer's step has three outputs, and the last is made of the other two."""
    return onnx_graph("""(float[256, 256] w, float[256, 256] g, float[256, 256] m,
                          float[256, 256] v, float rate) => (next_w, next_m, next_v)
    <float beta1 = {0.9}, float rest1 = {0.1}, float beta2 = {0.999}, float rest2 = {0.001},
     float epsilon = {1e-8}> {
        old_m = Mul(m, beta1)
        new_m = Mul(g, rest1)
        next_m = Add(old_m, new_m)
        square = Mul(g, g)
        old_v = Mul(v, beta2)
        new_v = Mul(square, rest2)
        next_v = Add(old_v, new_v)
        root = Sqrt(next_v)
        safe_root = Add(root, epsilon)
        direction = Div(next_m, safe_root)
        step = Mul(direction, rate)
        next_w = Sub(w, step)
    }""")


@golden
def loop() -> mt.Graph:
    """A recurrent layer is a loop in the host program, with a carry and a stacked output."""
    return onnx_graph("""(float[1, 64] start, float[steps, 1, 64] xs, float[64, 64] W)
    => (last, states) {
        last, states = Scan<num_scan_inputs = 1, body = step(float[1, 64] h, float[1, 64] x)
        => (float[1, 64] next, float[1, 64] shown) {
            product = MatMul(h, W)
            total = Add(product, x)
            next = Tanh(total)
            shown = Identity(next)
        }>(start, xs)
    }""")


# ---- Products of bfloat16


def with_bfloat16_factors(graph: mt.Graph) -> mt.Graph:
    config = mt.precision.PrecisionConfig(mt.precision.PrecisionPolicy.AUTO_MIXED, target="znver4")
    return mt.precision.MixedPrecisionConverter(config).convert_graph(graph)


@golden
def bf16_residual() -> mt.Graph:
    """The first product's epilogue stores the stream both as it is and rounded."""
    return with_bfloat16_factors(
        onnx_graph("""(float[64, 128] x, float[128, 128] V, float[128, 128] W) => (y) {
            first = MatMul(x, V)
            stream = Add(x, first)
            second = MatMul(stream, W)
            y = Add(stream, second)
        }""")
    )


@golden
def bf16_attention() -> mt.Graph:
    """The number of keys is odd, so the epilogue adds the last one's product."""
    return with_bfloat16_factors(
        onnx_graph("""(float[1, 2, 49, 32] q, float[1, 2, 49, 32] k, float[1, 2, 49, 32] v) => (y) {
            y = Attention(q, k, v)
        }""")
    )
