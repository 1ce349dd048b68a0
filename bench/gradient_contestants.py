"""What gradients.py times. Each runs in a process of its own, and returns a list of arrays."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from contestants import THREADS, Feed, Run

BATCH = 8
LAYERS = 64
# While a segment is run again, the inputs of those before it are kept, so later ones are shorter.
SEGMENTS = (11, 10, 9, 8, 7, 6, 5, 4, 3, 1)
STEP = 0.01


def compiled(fun: Callable[..., Any], *arguments: Any) -> Any:
    import minitvm as mt

    return mt.compile(mt.jit(fun).graph(*arguments), threads=THREADS)


def _runner(fun: Callable[..., Any], *arrays: np.ndarray) -> Run:
    executable = compiled(fun, *arrays)
    return lambda: executable(*arrays)


# ---- Pretrained models


def read_weights(model: Path) -> Feed:
    import onnx

    tensors = {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(model).graph.initializer}
    return {name: x.copy() for name, x in tensors.items() if x.dtype == np.float32 and x.ndim}


def _model_runner(model: Path, feed: Feed, transform: Callable[..., Any]) -> Run:
    """The feed holds the inputs, the weights, and a `probe` that weighs the outputs in the loss."""
    import onnx

    import minitvm as mt

    proto = onnx.load(model)
    for port in (*proto.graph.input, *proto.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = BATCH
    graph = mt.load(proto)
    given = {info.name for info in graph.inputs} | {"probe"}
    weights = [name for name in feed if name not in given]

    def loss(values: list[Any], others: Feed) -> Any:
        inputs = {name: x for name, x in others.items() if name != "probe"}
        return mt.sum(
            graph(**inputs, **dict(zip(weights, values, strict=True)))[0] * others["probe"]
        )

    def flat(*arrays: Any) -> Any:
        named = dict(zip(feed, arrays, strict=True))
        return transform(loss)([named.pop(name) for name in weights], named)

    return _runner(flat, *feed.values())


def model_loss(model: Path, feed: Feed) -> Run:
    return _model_runner(model, feed, lambda loss: loss)


def model_gradient(model: Path, feed: Feed) -> Run:
    import minitvm as mt

    return _model_runner(model, feed, mt.value_and_grad)


# ---- A loop with a small state: pendulums, pushed by a force at each step


def _swing(library: Any, stiffness: Any, angle: Any, speed: Any, force: Any) -> Any:
    speed = speed + STEP * (force - stiffness * library.sin(angle) - 0.1 * speed)
    return angle + STEP * speed, speed


def _scanned_loss(library: Any, scan: Callable[..., Any]) -> Callable[..., Any]:
    def loss(stiffness: Any, start: Any, forces: Any) -> Any:
        def step(state: Any, force: Any) -> Any:
            return _swing(library, stiffness, *state, force), None

        (angle, _), _ = scan(step, (start, 0 * start), forces)
        return library.sum(angle**2)

    return loss


def loop_minitvm(_label: Path, feed: Feed) -> Run:
    import minitvm as mt

    return _runner(mt.value_and_grad(_scanned_loss(mt, mt.scan)), *feed.values())


def while_minitvm(_label: Path, feed: Feed) -> Run:
    """The same sum by a `while`, which cannot know how much it will save."""
    import minitvm as mt

    def scan(step: Callable[..., Any], first: Any, forces: Any) -> Any:
        def body(state: Any) -> Any:
            return state[0] + 1, step(state[1], forces[state[0]])[0]

        return mt.while_loop(lambda state: state[0] < len(forces), body, (0, first))[1], None

    return _runner(mt.value_and_grad(_scanned_loss(mt, scan)), *feed.values())


def loop_jax(_label: Path, feed: Feed) -> Run:
    import jax

    jax.config.update("jax_enable_x64", True)
    gradient = jax.jit(jax.value_and_grad(_scanned_loss(jax.numpy, jax.lax.scan)))
    arrays = [jax.device_put(x) for x in feed.values()]
    return lambda: [np.asarray(x) for x in gradient(*arrays)]


def loop_pytorch(_label: Path, feed: Feed) -> Run:
    import torch

    torch.set_num_threads(THREADS)
    stiffness, start, forces = map(torch.from_numpy, feed.values())
    stiffness.requires_grad_()

    def run() -> list[np.ndarray]:
        state = start, 0 * start
        for force in forces:
            state = _swing(torch, stiffness, *state, force)
        loss = torch.sum(state[0] ** 2)
        return [loss.detach().numpy(), torch.autograd.grad(loss, stiffness)[0].numpy()]

    return run


# ---- A deep network


def deep_network(checkpoints: bool) -> Callable[..., Any]:
    import minitvm as mt

    def layers(x: Any, weights: list[Any]) -> Any:
        for weight in weights:
            x = mt.tanh(x @ weight)
        return x

    def loss(weights: list[Any], x: Any) -> Any:
        for size in SEGMENTS:
            x = (mt.checkpoint(layers) if checkpoints else layers)(x, weights[:size])
            weights = weights[size:]
        return mt.mean(x**2)

    return lambda x, *weights: mt.value_and_grad(loss)(list(weights), x)


def deep_plain(_label: Path, feed: Feed) -> Run:
    return _runner(deep_network(checkpoints=False), *feed.values())


def deep_checkpointed(_label: Path, feed: Feed) -> Run:
    return _runner(deep_network(checkpoints=True), *feed.values())
