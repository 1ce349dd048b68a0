"""Small models, and programs that use their libraries."""

import numpy as np
import onnx
import onnx_models
from onnx_models import Feed, ModelBuilder

import minitvm as mt


def layers(scale: float = 0.1) -> onnx.ModelProto:
    """Its weights are packed, transformed for Winograd's method, and read as they are."""
    b = ModelBuilder()
    x = b.node("Conv", b.input("x", [1, 32, 16, 16]), b.weight(48, 32, 3, 3), pads=[1] * 4)
    x = b.node("Sin", b.node("Add", x, b.weight(48, 1, 1)))
    x = b.node("Flatten", b.node("MaxPool", x, kernel_shape=[4, 4], strides=[4, 4]))
    return b.model(b.node("MatMul", x, b.weight(768, 70, scale=scale)))


FEED: Feed = {"x": np.random.default_rng(1).standard_normal((1, 32, 16, 16), np.float32)}


def expected(model: onnx.ModelProto) -> list[np.ndarray]:
    return onnx_models.onnx_runtime(model).run(None, FEED)


def integer_product() -> onnx.ModelProto:
    weights = np.random.default_rng(0).integers(-128, 128, (96, 40), np.int8)
    return onnx_models.parsed("(uint8[12, 96] x) => (y) { y = MatMulInteger(x, w) }", w=weights)


BYTES: Feed = {"x": np.random.default_rng(1).integers(0, 256, (12, 96), np.uint8)}


def noise() -> onnx.ModelProto:
    return onnx_models.parsed("(float[4] x) => (y) { n = RandomNormalLike(x) y = Add(x, n) }")


def lookup() -> onnx.ModelProto:
    table = np.float32([10, 20, 30])
    return onnx_models.parsed("(int64[1] i) => (y) { y = Gather(table, i) }", table=table)


def simulation(batch):
    """A graph with loops on scalars, batched and not, a factorization and random numbers."""

    def settle(x, push):
        def step(y, _):
            return y + 0.1 * mt.sin(y[::-1]) + 0.01 * push[mt.argmax(y)], None

        return mt.sum(mt.scan(step, x, None, 20)[0] ** 2)

    def outputs(states, seed):
        key = mt.random.key(seed)
        swing = mt.grad(lambda x: mt.sum(mt.fori_loop(0, 9, lambda _, y: mt.cos(y[::-1] * x), x)))
        gram = states.T @ states + mt.eye(3)
        first = mt.grad(settle)(states[0], mt.random.normal(key, (3,)))
        return mt.vmap(swing)(states), mt.linalg.solve(gram, first), mt.random.bits(key, (5,))

    feed = {"states": np.random.default_rng(0).standard_normal((21, 3)), "seed": np.array(7)}
    return mt.jit(outputs).graph(mt.ArrayType((batch, 3), "float64"), feed["seed"]), feed
