"""The layers of which random networks are made. Each draws its own sizes and attributes."""

import random
from collections.abc import Sequence
from math import log2, prod

import numpy as np
from network_builder import NetworkBuilder, Value, require
from onnx import TensorProto, numpy_helper

# The extents lie on both sides of every vector's and tile's width.
WIDTHS = [1, 2, 3, 4, 7, 8, 12, 16, 17, 24, 31, 32, 32, 33, 40, 48, 64, 64, 72, 100, 130]
ACTIVATIONS = [
    "Relu",
    "Relu",
    "Gelu",
    "Sigmoid",
    "Tanh",
    "HardSwish",
    "LeakyRelu",
    "Elu",
    "Softplus",
    "Abs",
    "Erf",
    "Sin",
]
MOST_MULTIPLICATIONS = 6e7


class Layers(NetworkBuilder):
    """In a quantized network every scale is a power of two, so that its float sums are exact."""

    def __init__(self, settings: Sequence[dict[str, int]], seed: int, is_quantized: bool) -> None:
        super().__init__(settings)
        self.is_quantized = is_quantized
        self.values: list[Value] = []
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)

    # ---- Parts of layers

    def pick(self, *options: object) -> object:
        return self.random.choice(options)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def axis(self, x: Value) -> int:
        return self.pick(x.rank - 1, self.random.randrange(x.rank))

    def weight(self, shape: Sequence[int], depth: int = 1, channel_axis: int = 0) -> Value:
        require(prod(shape) < 500_000)
        normal = self.numbers.standard_normal(shape, np.float32)
        if not self.is_quantized:
            return self.constant(normal / depth**0.5)
        dtype, middle = self.pick((np.int8, 0), (np.int8, 0), (np.uint8, 128))
        channels = self.pick([], [shape[channel_axis]])
        levels = self.pick(
            np.clip(np.rint(normal * 40), -127, 127), np.where(normal < 0, -128, 127)
        )
        scale = 2.0 ** (self.numbers.integers(-7, -5, channels) - round(log2(depth) / 2))
        zero = middle + self.chance(0.2) * self.numbers.integers(-4, 5, channels)
        stored = self.constant(levels + middle, dtype), self.constant(scale)
        return self.node("DequantizeLinear", *stored, self.constant(zero, dtype), axis=channel_axis)

    def bias(self, count: int) -> Value:
        return self.constant(self.numbers.integers(-32, 33, count) / 32)

    def quantizer(self) -> tuple[Value, Value]:
        dtype, low = self.pick((np.uint8, 0), (np.int8, -128))
        zero = low + self.pick(0, 128, 128, self.random.randrange(256))
        return self.constant(2.0 ** self.pick(-5, -4, -3)), self.constant(zero, dtype)

    def rounded(self, x: Value) -> Value:
        if not self.is_quantized:
            return x
        scale, zero = self.quantizer()
        return self.node(
            "DequantizeLinear", self.node("QuantizeLinear", x, scale, zero), scale, zero
        )

    def reshaped(self, x: Value, *shape: int) -> Value:
        y = self.node("Reshape", x, self.ints(*shape))
        require(list(map(prod, x.shapes)) == list(map(prod, y.shapes)))
        return y

    def swapped(self, x: Value) -> Value:
        require(x.rank >= 2)
        return self.node("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])

    def projected(self, x: Value, width: int) -> Value:
        depth = x.fixed(-1)
        require(x.size() * width < MOST_MULTIPLICATIONS)
        return self.node("MatMul", x, self.weight([depth, width], depth, 1))

    def twin(self, x: Value, free_axis: int | None = None) -> Value:
        """Picks an earlier value that has the shape of `x`, but for one axis."""

        def form(value: Value) -> list[list[int]]:
            return [[d * (i != free_axis) for i, d in enumerate(s)] for s in value.shapes]

        return self.pick(*(value for value in self.values if form(value) == form(x)))

    # ---- Images

    def convolution(self, x: Value) -> Value:
        axes, before = range(x.rank - 2), x.fixed(1)
        require(1 <= len(axes) <= 3)
        divisors = [d for d in range(1, before + 1) if before % d == 0]
        groups = self.pick(1, 1, 1, before, self.pick(*divisors))
        after = self.pick(*WIDTHS) if groups == 1 else groups * self.pick(1, 1, 2, 5)
        side = self.pick(1, 3, 3, None)
        window = [side or self.pick(1, 2, 3, 4, 5, 7) for _ in axes]
        is_strided, is_dilated = self.chance(0.3), self.chance(0.15)
        strides = [self.pick(1, 2, 2, 3) if is_strided else 1 for _ in axes]
        dilations = [self.pick(1, 2, 3) if is_dilated else 1 for _ in axes]
        same = [k // 2 * d for k, d in zip(window, dilations, strict=True)] * 2
        pads = self.pick(same, same, [0] * len(same), [self.pick(0, 1, 2) for _ in same])
        for i in axes:
            reach = (window[i] - 1) * dilations[i]
            require(x.least(2 + i) + pads[i] + pads[len(axes) + i] > reach)
        depth = before // groups * prod(window)
        require(x.size() / before * after * depth < MOST_MULTIPLICATIONS)
        filters = self.weight([after, before // groups, *window], depth)
        biases = [self.bias(after)] * self.chance(0.7)
        how = {"strides": strides, "dilations": dilations, "pads": pads, "group": groups}
        y = self.node("Conv", x, filters, *biases, **how)
        return self.node("Relu", y) if self.chance(0.4) else y

    def transposed_convolution(self, x: Value) -> Value:
        axes, before = range(x.rank - 2), x.fixed(1)
        require(1 <= len(axes) <= 2 and x.size() < 20_000)
        groups, after = self.pick((1, self.pick(*WIDTHS[:12])), (before, 1))
        window, strides = (
            [self.pick(*some) for _ in axes] for some in ([1, 2, 3, 4], [1, 2, 2, 3])
        )
        how = {
            "strides": strides,
            "pads": [self.pick(0, (k - 1) // 2) for k in window] * 2,
            "output_padding": [self.random.randrange(stride) for stride in strides],
        }
        filters = self.weight([before, after, *window], before)
        return self.node(
            "ConvTranspose", x, filters, self.bias(groups * after), group=groups, **how
        )

    def pool(self, x: Value) -> Value:
        axes = range(x.rank - 2)
        require(1 <= len(axes) <= 3)
        window = [self.pick(2, 2, 3, 3, 5) for _ in axes]
        pads = [self.pick(0, k // 2) for k in window]
        require(all(x.least(2 + i) + 2 * pads[i] >= window[i] for i in axes))
        how = {"kernel_shape": window, "strides": [self.pick(1, 2) for _ in axes], "pads": pads * 2}
        if self.is_quantized or self.chance(0.5):
            return self.node("MaxPool", x, **how)
        return self.node("AveragePool", x, count_include_pad=self.pick(0, 1), **how)

    def squeeze_and_excite(self, x: Value) -> Value:
        require(x.rank >= 3)
        pooled = self.node(self.pick("GlobalAveragePool", "GlobalMaxPool"), x)
        return self.pick(pooled, self.node("Mul", x, self.node("Sigmoid", pooled)))

    def upsample(self, x: Value) -> Value:
        require(x.rank == 4)
        if self.chance(0.3):
            require(x.fixed(1) % 4 == 0)
            return self.node("DepthToSpace", x, blocksize=2, mode=self.pick("CRD", "DCR"))
        scales = self.constant([1, 1, self.pick(1, 2, 4), 2])
        return self.node("Resize", x, None, scales, mode=self.pick("nearest", "linear"))

    def shuffle_channels(self, x: Value) -> Value:
        require(x.rank >= 3 and x.fixed(1) % 2 == 0)
        halves = self.reshaped(x, 0, 2, x.fixed(1) // 2, -1)
        mixed = self.node("Transpose", halves, perm=[0, 2, 1, 3])
        return self.node("Reshape", mixed, self.shape_of(x))

    # ---- Sequences

    def dense(self, x: Value) -> Value:
        width = self.pick(*WIDTHS, 200, 384)
        if self.chance(0.2):
            depth = x.fixed(-2)
            require(x.size() * width < MOST_MULTIPLICATIONS)
            return self.node("MatMul", self.weight([width, depth], depth), x)
        if self.chance(0.3):
            rows = self.node("Flatten", x, axis=self.pick(min(1, x.rank - 1), x.rank - 1))
            weight = self.weight([width, rows.fixed(1)], rows.fixed(1))
            return self.node("Gemm", rows, weight, self.bias(width), transB=1)
        return self.node("Add", self.projected(x, width), self.bias(width))

    def gram(self, x: Value) -> Value:
        pair = [x, self.swapped(self.pick(x, self.twin(x)))]
        self.random.shuffle(pair)
        require(x.size() * max(x.most(-1), x.most(-2)) < MOST_MULTIPLICATIONS)
        return self.node("Mul", self.node("MatMul", *pair), self.constant(1 / 64))

    def distances(self, x: Value) -> Value:
        """Compares every row with every other, in one of the three ways that people spell it."""
        require(x.rank >= 2 and x.size() * x.most(-2) < 2e6)
        last = self.ints(-1)
        way = self.pick("cosine", "expanded", "broadcast")
        if way == "cosine":
            lengths = self.node("Add", self.node("ReduceL2", x, last), self.constant(0.1))
            units = self.node("Div", x, lengths)
            return self.node("MatMul", units, self.swapped(units))
        if way == "expanded":
            squares = self.node("ReduceSumSquare", x, last)
            both = self.node("Add", squares, self.swapped(squares))
            cross = self.node("Mul", self.node("MatMul", x, self.swapped(x)), self.constant(2))
            # For long rows that are alike, the difference alone would be nothing but rounding.
            scale = self.node("Add", both, self.constant(1))
            return self.node("Div", self.node("Sub", both, cross), scale)
        gaps = self.node("Sub", *(self.node("Unsqueeze", x, self.ints(a)) for a in (-2, -3)))
        return self.node("ReduceMean", self.node("Mul", gaps, gaps), last, keepdims=0)

    def attention(self, x: Value) -> Value:
        require(x.rank == 3)
        heads, depth = self.pick(1, 2, 3, 4), self.pick(1, 6, 8, 16, 40, 64)
        memory = self.twin(x, 1)

        def by_head(source: Value, order: list[int]) -> Value:
            split = self.reshaped(self.projected(source, heads * depth), 0, 0, heads, depth)
            return self.node("Transpose", split, perm=order)

        scores = self.node("MatMul", by_head(x, [0, 2, 1, 3]), by_head(memory, [0, 2, 3, 1]))
        scores = self.node("Mul", scores, self.constant(depth**-0.5))
        if self.chance(0.5):
            fill = numpy_helper.from_array(np.float32([self.pick(-np.inf, -1e9)]))
            hidden = self.node("ConstantOfShape", self.shape_of(scores, 2), value=fill)
            scores = self.node(
                "Add", scores, self.node("Trilu", hidden, self.constant(1, np.int64))
            )
        mixed = self.node("MatMul", self.node("Softmax", scores), by_head(memory, [0, 2, 1, 3]))
        return self.reshaped(self.node("Transpose", mixed, perm=[0, 2, 1, 3]), 0, 0, heads * depth)

    def recurrent(self, x: Value) -> Value:
        require(x.rank == 3 and x.most(1) < 150)
        op, gates = self.pick(("LSTM", 4), ("GRU", 3))
        direction, count = self.pick(("forward", 1), ("reverse", 1), ("bidirectional", 2))
        width = self.pick(1, 5, 16, 24)
        weights = (self.weight([count, gates * width, n], 2 * n) for n in (x.fixed(2), width))
        steps = self.node("Transpose", x, perm=[1, 0, 2])
        y = self.node(op, steps, *weights, hidden_size=width, direction=direction)
        return self.reshaped(self.node("Transpose", y, perm=[2, 0, 1, 3]), 0, 0, count * width)

    def einsum(self, x: Value) -> Value:
        require(x.rank == 3)
        equation = self.pick("btk,khd->bhtd", "btk,hkd->dtb", "btk,hdk->bth", "btk,hdk->kbh")
        extents = {"k": x.fixed(2), "h": self.pick(1, 2, 5), "d": self.pick(1, 7, 16)}
        weight = self.weight([extents[index] for index in equation[4:7]], x.fixed(2))
        y = self.node("Einsum", x, weight, equation=equation)
        # ONNX infers only the rank.
        sizes = [extents | dict(zip("btk", shape, strict=True)) for shape in x.shapes]
        shapes = tuple(tuple(each[index] for index in equation[9:]) for each in sizes)
        return Value(y.name, y.element, shapes)

    # ---- Any value

    def activation(self, x: Value) -> Value:
        return self.node(self.pick(*ACTIVATIONS), x)

    def normalization(self, x: Value) -> Value:
        op = self.pick("Layer", "Layer", "Instance", "Batch", "Rms") + "Normalization"
        if op == "RmsNormalization":
            mean = self.node("ReduceMean", self.node("Mul", x, x), self.ints(self.axis(x)))
            return self.node(
                "Div", x, self.node("Sqrt", self.node("Add", mean, self.constant(0.01)))
            )
        require(op == "LayerNormalization" or x.rank >= 3)
        count = x.fixed(-1 if op == "LayerNormalization" else 1)
        operands = [self.weight([count]), self.bias(count)]
        if op == "BatchNormalization":
            operands += [self.bias(count), self.constant(self.numbers.uniform(0.5, 2, count))]
        return self.node(op, x, *operands, epsilon=0.01)

    def softmax(self, x: Value) -> Value:
        return self.node(self.pick("Softmax", "LogSoftmax"), x, axis=self.axis(x))

    def reduction(self, x: Value) -> Value:
        if self.chance(0.15):
            axis = self.axis(x)
            sums = self.node("CumSum", x, self.constant(axis, np.int64))
            return self.node("Div", sums, self.constant(x.most(axis)))
        op = "Reduce" + self.pick("Mean", "Mean", "Max", "Min", "L2", "LogSumExp")
        axes = sorted({self.axis(x), self.axis(x)})
        if len(axes) < x.rank and self.chance(0.4):
            return self.node(op, x, self.ints(*axes), keepdims=0)
        return self.node("Sub", x, self.node(op, x, self.ints(*axes)))

    def residual(self, x: Value) -> Value:
        return self.node(self.pick("Add", "Add", "Add", "Sub", "Mul", "Max"), x, self.twin(x))

    def scale_or_shift(self, x: Value) -> Value:
        shape = [x.fixed(i) if x.is_fixed(i) and self.chance(0.5) else 1 for i in range(x.rank)]
        return self.node(self.pick("Add", "Mul", "Min", "PRelu"), x, self.weight(shape))

    def concatenation(self, x: Value) -> Value:
        axis = self.pick(min(1, x.rank - 1), self.axis(x))
        return self.node(
            "Concat", x, *(self.twin(x, axis) for _ in range(self.pick(1, 2))), axis=axis
        )

    def gate(self, x: Value) -> Value:
        axis = self.axis(x)
        require(x.fixed(axis) % 2 == 0)
        a, b = self.results("Split", 2, x, axis=axis, num_outputs=2)
        return self.node("Mul", a, self.node("Relu" if self.is_quantized else "Sigmoid", b))

    def crop(self, x: Value) -> Value:
        axis = self.axis(x)
        if self.chance(0.3):
            indices = self.numbers.integers(-x.least(axis), x.least(axis), self.pick(1, 5, 20))
            return self.node("Gather", x, self.ints(*indices), axis=axis)
        bounds = self.pick((0, -1, 1), (1, 2**62, 1), (0, 2**62, 2), (-1, -(2**62), -1), (2, 19, 3))
        start, end, step = map(self.ints, bounds)
        return self.node("Slice", x, start, end, self.ints(axis), step)

    def padding(self, x: Value) -> Value:
        pads = [self.pick(0, 1, 2) * (i >= x.rank - 2) for i in range(x.rank)] * 2
        mode = self.pick("constant", "edge", "reflect")
        require(mode != "reflect" or all(pads[i] < x.least(i) for i in range(x.rank)))
        return self.node("Pad", x, self.ints(*pads), mode=mode)

    def rearrangement(self, x: Value) -> Value:
        if self.chance(0.5):
            return self.node("Transpose", x, perm=self.random.sample(range(x.rank), x.rank))
        kept = [0] * self.random.randrange(x.rank)
        return self.reshaped(x, *kept, *self.pick([-1], [-1], [2, -1], [-1, 4], [1, -1]))

    # ---- Heads, whose results no layer reads

    def vocabulary(self, x: Value) -> Value:
        """Makes a few long rows, as the last layer of a language model does."""
        flat = self.node("Flatten", x, axis=min(1, x.rank - 1))
        rows = self.node("Slice", flat, self.ints(0, 0), self.ints(3, 4))
        logits = self.projected(rows, self.pick(3001, 32000, 50257))
        return self.pick(self.softmax, self.normalization, self.best)(logits)

    def best(self, x: Value) -> Value:
        """Gives elements and not their indices, which rounding could change."""
        axis = self.axis(x)
        if self.chance(0.3):
            return self.results("TopK", 2, x, self.ints(min(x.least(axis), 5)), axis=axis)[0]
        index = self.node(self.pick("ArgMax", "ArgMin"), x, axis=axis)
        return self.node("GatherElements", x, index, axis=axis)

    def threshold(self, x: Value) -> Value:
        # Comparing an input keeps rounding from changing the answer.
        x = x if self.is_quantized else self.inputs[0][0]
        element = self.pick(TensorProto.BOOL, TensorProto.UINT8, TensorProto.INT8)
        flags = self.node("Cast", self.node("Greater", x, self.constant(2)), to=element)
        axes = self.pick([self.axis(x)], range(x.rank))
        return self.node(self.pick("ReduceMax", "ReduceMin"), flags, self.ints(*axes))

    def detections(self, _: Value) -> Value:
        count, classes = self.pick(10, 70, 300, 2100), self.pick(1, 3, 20)
        boxes, scores = self.input([1, count, 4]), self.input([1, classes, count])
        limits = self.ints(self.pick(3, 10)), self.constant([0.5])
        return self.node("NonMaxSuppression", boxes, scores, *limits)

    def integer_product(self, x: Value) -> Value:
        scale, zero = self.quantizer()
        levels = self.node("QuantizeLinear", x, scale, zero)
        depth = self.pick(1, 2, 3, 4, 5, 8)
        narrow = self.node("Slice", levels, self.ints(0), self.ints(depth), self.ints(-1))
        # ONNX Runtime's sums saturate on some processors if the weights take all eight bits.
        weight = self.numbers.integers(-63, 64, [narrow.fixed(-1), self.pick(*WIDTHS, 200)])
        return self.node("MatMulInteger", narrow, self.constant(weight, np.int8), zero)
