"""Seeded ONNX models that are shaped like real networks, and ONNX Runtime's verdict on them."""

import os
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from network_builder import Value
from network_layers import WIDTHS, Layers
from onnx_models import Feed, allowed_errors, assert_within, onnx_runtime

MOVES = [Layers.concatenation, Layers.gate, Layers.crop, Layers.padding, Layers.rearrangement]
EXACT = [*MOVES, Layers.residual, Layers.residual, Layers.dense, Layers.gram]
ROUNDING = [
    *[Layers.activation, Layers.normalization] * 2,
    *[Layers.softmax, Layers.reduction, Layers.scale_or_shift, Layers.distances],
]
# For each family, the layers whose results are exact on quantized values, and then the others.
FAMILIES = {
    "image": (
        [*[Layers.convolution] * 7, Layers.pool, Layers.pool, Layers.shuffle_channels],
        [Layers.transposed_convolution, Layers.squeeze_and_excite, Layers.upsample],
    ),
    "sequence": (
        [*[Layers.dense] * 3, Layers.convolution],
        [*[Layers.attention] * 3, Layers.recurrent, Layers.einsum],
    ),
}
HEADS = [Layers.vocabulary, Layers.best, Layers.threshold, Layers.detections]


def seeds(sample: int, everything: int) -> range:
    """The first `sample`, or `everything` under MINITVM_TEST_ALL, or those of MINITVM_TEST_SEED."""
    if chosen := os.environ.get("MINITVM_TEST_SEED"):
        first, _, last = chosen.partition("-")
        return range(int(first), int(last or first) + 1)
    return range(everything if os.environ.get("MINITVM_TEST_ALL") else sample)


@dataclass
class Network:
    model: onnx.ModelProto
    # There is one feed for each setting of the open sizes.
    feeds: list[Feed]
    is_quantized: bool
    # These name the first input, and the outputs that are differentiable functions of it.
    source: str
    features: list[str]

    def assert_like_onnx_runtime(self, run: Callable[[Feed], Sequence[np.ndarray]]) -> None:
        """Compares each element. A quantized network must agree exactly."""
        session = onnx_runtime(self.model, as_written=True)
        for feed in self.feeds:
            expected, nudged = session.run(None, feed), session.run(None, self._nudged(feed))
            for got, wanted, near in zip(run(feed), expected, nudged, strict=True):
                if self.is_quantized or wanted.dtype != np.float32:
                    np.testing.assert_array_equal(got, wanted, strict=True)
                    continue
                # Some networks amplify rounding, by about as much as they amplify the nudge.
                noise = allowed_errors(near - wanted, 10)
                # Where terms cancel, the error follows their size. That is at least about 1 here.
                floor = 1e-5 * (1 + np.minimum(allowed_errors(wanted, 1), np.abs(wanted).mean()))
                assert got.dtype == wanted.dtype
                assert_within(got, wanted, 1e-4 * np.abs(wanted) + floor + noise)

    def _nudged(self, feed: Feed) -> Feed:
        x = feed[self.source]
        nudge = np.random.default_rng(0).uniform(-1e-6, 1e-6, x.shape).astype(np.float32)
        return {**feed, self.source: x + x * nudge}


def _first_input(layers: Layers, family: str) -> Value:
    def extent(name: str, *fixed: int) -> int | str:
        return name if len(layers.settings) > 1 and layers.chance(0.7) else layers.pick(*fixed)

    batch = extent("batch", 1, 1, 2, 3, 8)
    if family == "sequence":
        return layers.input(
            [batch, extent("height", 1, 2, 7, 16, 27, 65, 130), layers.pick(*WIDTHS)]
        )
    sides = layers.pick(*[["height", "width"]] * 8, ["width"], ["batch", "height", "width"])
    largest = (1, 2, 5, 7) if len(sides) == 3 else (1, 2, 5, 7, 8, 13, 14, 20, 28, 33)
    return layers.input([batch, layers.pick(*WIDTHS), *(extent(side, *largest) for side in sides)])


def network(seed: int, may_quantize: bool = True) -> Network:
    draw = random.Random(seed)
    settings = [
        {"batch": 2, "height": draw.randint(8, 19), "width": draw.randint(8, 19)},
        {"batch": 1, "height": draw.choice([1, 1, 3, 6]), "width": draw.choice([1, 4, 7])},
        {
            "batch": draw.choice([1, 3]),
            "height": draw.randint(20, 35),
            "width": draw.randint(2, 30),
        },
    ][: draw.choice([1, 3])]
    family = draw.choice(list(FAMILIES))
    layers = Layers(settings, draw.getrandbits(32), draw.random() < 0.25 and may_quantize)
    exact, rounding = FAMILIES[family]
    menu = exact + EXACT + ([] if layers.is_quantized else rounding + ROUNDING)

    values = layers.values
    while not values:
        with layers.attempt():
            values.append(layers.node("Identity", layers.rounded(_first_input(layers, family))))
    depth = draw.randint(3, 9)
    while len(values) <= depth:
        with layers.attempt():
            x = values[-1] if draw.random() < 0.8 else draw.choice(values)
            values.append(layers.rounded(draw.choice(menu)(layers, x)))

    read = {name for node in layers.nodes for name in node.input}
    features = [value for value in values[:-1] if value.name not in read] + values[-1:]
    outputs = list(features)
    if draw.random() < 0.3:
        heads = [Layers.integer_product, Layers.threshold] if layers.is_quantized else HEADS
        with layers.attempt():
            outputs.append(draw.choice(heads)(layers, values[-1]))

    feeds = [
        {x.name: layers.numbers.standard_normal(x.shapes[i], np.float32) for x, _ in layers.inputs}
        for i in range(len(settings))
    ]
    source = layers.inputs[0][0].name
    names = [value.name for value in features]
    return Network(layers.model(outputs), feeds, layers.is_quantized, source, names)
