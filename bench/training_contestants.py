"""The training steps that training.py times. Each runs in a process of its own.

A run is one step on the same batch, and gives its loss. All start from the same weights.
"""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import models
import numpy as np
from contestants import THREADS, Feed, Run
from gradient_contestants import read_weights

sys.path.append(str(Path(__file__).parents[1] / "examples"))  # for fashion_mnist

CNN_LR, RESNET_LR, MINILM_LR = 1e-3, 1e-4, 2e-5
MOMENTUM = 0.9
ADAMW_DECAY = 0.01
# So that the first loss that is reported depends on the gradients and the optimizer.
EARLIER_STEPS = 3
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MINILM_LAYERS, MINILM_HEADS = 6, 12

Step = Callable[[Feed], float]


def _runner(step: Step, batch: Feed) -> Run:
    for _ in range(EARLIER_STEPS):
        step(batch)
    return lambda: [np.float32([step(batch)])]


def _channels_last(x: Any) -> Any:
    import torch

    return x.to(memory_format=torch.channels_last) if x.ndim == 4 else x


def _unchanged(x: Any) -> Any:
    return x


def _torch_step(
    loss_of: Callable[..., Any], optimizer: Any, convert: Callable[[Any], Any] = _unchanged
) -> Step:
    import torch

    torch.set_num_threads(THREADS)

    def step(batch: Feed) -> float:
        optimizer.zero_grad()
        loss = loss_of(**{name: convert(torch.from_numpy(x)) for name, x in batch.items()})
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def _jax_step(loss_of: Callable[..., Any], weights: Feed, lr: float, decay: float = 0) -> Step:
    """AdamW, in one compiled function that updates its state in place."""
    import jax

    def advance(state: Any, count: Any, batch: Feed) -> Any:
        weights = {name: slots[0] for name, slots in state.items()}
        loss, gradients = jax.value_and_grad(loss_of)(weights, **batch)

        def updated(g: Any, weight: Any, mean: Any, square: Any) -> Any:
            mean, square = 0.9 * mean + 0.1 * g, 0.999 * square + 0.001 * g * g
            spread = jax.numpy.sqrt(square / (1 - 0.999**count)) + 1e-8
            return weight * (1 - lr * decay) - lr / (1 - 0.9**count) * mean / spread, mean, square

        return {name: updated(g, *state[name]) for name, g in gradients.items()}, loss

    compiled = jax.jit(advance, donate_argnums=0)
    state = {name: tuple(map(jax.numpy.array, (w, 0 * w, 0 * w))) for name, w in weights.items()}
    count = 0.0

    def step(batch: Feed) -> float:
        nonlocal state, count
        count += 1
        state, loss = jax.block_until_ready(compiled(state, count, batch))
        return float(loss)

    return step


# ---- The network of examples/fashion_mnist.py, with Adam


def cnn_minitvm(model: Path, batch: Feed) -> Run:
    import minitvm as mt

    return _runner(mt.Trainer(model, lr=CNN_LR, threads=THREADS).step, batch)


def cnn_torch_step(model: Path, channels_last: bool = False, inductor: bool = False) -> Step:
    import torch
    from torch.nn import functional

    arranged = _channels_last if channels_last else _unchanged
    weights = [arranged(torch.from_numpy(w)).requires_grad_() for w in read_weights(model).values()]

    def loss_of(image: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        x = functional.max_pool2d(functional.conv2d(image, *weights[:2], padding=1).relu(), 2)
        x = functional.max_pool2d(functional.conv2d(x, *weights[2:4], padding=1).relu(), 2)
        x = functional.linear(x.flatten(1), *weights[4:6]).relu()
        return functional.cross_entropy(functional.linear(x, *weights[6:]), labels)

    optimizer = torch.optim.Adam(weights, CNN_LR, fused=True)
    return _torch_step(torch.compile(loss_of) if inductor else loss_of, optimizer, arranged)


def cnn_eager(model: Path, batch: Feed) -> Run:
    return _runner(cnn_torch_step(model), batch)


def cnn_channels_last(model: Path, batch: Feed) -> Run:
    return _runner(cnn_torch_step(model, channels_last=True), batch)


def cnn_inductor(model: Path, batch: Feed) -> Run:
    return _runner(cnn_torch_step(model, channels_last=True, inductor=True), batch)


def cnn_jax(model: Path, batch: Feed) -> Run:
    import jax
    from jax import lax

    def loss_of(w: Feed, image: Any, labels: Any) -> Any:
        x = image.transpose(0, 2, 3, 1)
        for layer in "conv1", "conv2":
            layouts = "NHWC", "OIHW", "NHWC"
            x = lax.conv_general_dilated(
                x, w[f"{layer}_weight"], (1, 1), "SAME", None, None, layouts
            )
            x = jax.nn.relu(x + w[f"{layer}_bias"])
            x = lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        x = x.transpose(0, 3, 1, 2).reshape(len(x), -1)
        x = jax.nn.relu(x @ w["dense1_weight"].T + w["dense1_bias"])
        scores = jax.nn.log_softmax(x @ w["dense2_weight"].T + w["dense2_bias"])
        return -jax.numpy.take_along_axis(scores, labels[:, None], axis=1).mean()

    return _runner(_jax_step(loss_of, read_weights(model), CNN_LR), batch)


# ---- ResNet-18, with momentum. Its batch norms use the batch's statistics, and update their own


def export_resnet(model: Path) -> None:
    import torch

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            models.module("resnet18"),
            (torch.zeros(models.IMAGE_SHAPE),),
            model,
            input_names=["image"],
            dynamic_axes={"image": {0: "batch"}},
            do_constant_folding=False,  # which would fold the batch norms away
            dynamo=False,
        )


def resnet_minitvm(model: Path, batch: Feed) -> Run:
    import minitvm as mt

    trainer = mt.Trainer(model, optimizer="sgd", lr=RESNET_LR, momentum=MOMENTUM, threads=THREADS)
    return _runner(trainer.step, batch)


def _resnet_torch(batch: Feed, channels_last: bool = False, inductor: bool = False) -> Run:
    import torch

    module = models.module("resnet18").train()
    if channels_last:
        module = module.to(memory_format=torch.channels_last)

    def loss_of(image: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(module(image), labels)

    optimizer = torch.optim.SGD(module.parameters(), RESNET_LR, MOMENTUM, fused=True)
    arranged = _channels_last if channels_last else _unchanged
    step = _torch_step(torch.compile(loss_of) if inductor else loss_of, optimizer, arranged)
    return _runner(step, batch)


def resnet_eager(_model: Path, batch: Feed) -> Run:
    return _resnet_torch(batch)


def resnet_channels_last(_model: Path, batch: Feed) -> Run:
    return _resnet_torch(batch, channels_last=True)


def resnet_inductor(_model: Path, batch: Feed) -> Run:
    return _resnet_torch(batch, channels_last=True, inductor=True)


# ---- All of MiniLM, with AdamW, towards given embeddings. Its ONNX file has no dropout, so none do


def _embedding_loss(tokens: Any, labels: Any) -> Any:
    return ((tokens.mean(1) - labels) ** 2).mean()


def minilm_minitvm(model: Path, batch: Feed, bfloat16: bool = False) -> Run:
    import minitvm as mt

    trainer = mt.Trainer(
        model,
        loss=_embedding_loss,
        optimizer="adamw",
        lr=MINILM_LR,
        precision="bf16" if bfloat16 else "fp32",
        threads=THREADS,
    )
    return _runner(trainer.step, batch)


def _minilm() -> Any:
    import transformers

    return transformers.BertModel.from_pretrained(MINILM, add_pooling_layer=False).eval()


def _minilm_torch(batch: Feed, inductor: bool, bfloat16: bool) -> Run:
    import torch

    module = _minilm()

    def loss_of(labels: torch.Tensor, **inputs: torch.Tensor) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            tokens = module(**inputs).last_hidden_state
        return _embedding_loss(tokens.float(), labels)

    optimizer = torch.optim.AdamW(module.parameters(), MINILM_LR, fused=True)
    return _runner(_torch_step(torch.compile(loss_of) if inductor else loss_of, optimizer), batch)


def minilm_eager(_model: Path, batch: Feed, bfloat16: bool = False) -> Run:
    return _minilm_torch(batch, inductor=False, bfloat16=bfloat16)


def minilm_inductor(_model: Path, batch: Feed, bfloat16: bool = False) -> Run:
    return _minilm_torch(batch, inductor=True, bfloat16=bfloat16)


def minilm_jax(_model: Path, batch: Feed) -> Run:
    import jax

    def loss_of(
        w: Feed, input_ids: Any, attention_mask: Any, token_type_ids: Any, labels: Any
    ) -> Any:
        def dense(name: str, x: Any) -> Any:
            return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

        def norm(name: str, x: Any) -> Any:
            x = jax.nn.standardize(x, epsilon=1e-12)
            return x * w[f"{name}.LayerNorm.weight"] + w[f"{name}.LayerNorm.bias"]

        x = w["embeddings.word_embeddings.weight"][input_ids]
        x += w["embeddings.token_type_embeddings.weight"][token_type_ids]
        x = norm("embeddings", x + w["embeddings.position_embeddings.weight"][: x.shape[1]])
        for layer in (f"encoder.layer.{i}" for i in range(MINILM_LAYERS)):
            heads = (
                dense(f"{layer}.attention.self.{name}", x).reshape(*x.shape[:2], MINILM_HEADS, -1)
                for name in ("query", "key", "value")
            )
            y = jax.nn.dot_product_attention(*heads, mask=attention_mask[:, None, None] > 0)
            y = dense(f"{layer}.attention.output.dense", y.reshape(x.shape))
            x = norm(f"{layer}.attention.output", x + y)
            y = jax.nn.gelu(dense(f"{layer}.intermediate.dense", x), approximate=False)
            x = norm(f"{layer}.output", x + dense(f"{layer}.output.dense", y))
        return _embedding_loss(x, labels)

    weights = {name: w.detach().numpy() for name, w in _minilm().named_parameters()}
    return _runner(_jax_step(loss_of, weights, MINILM_LR, ADAMW_DECAY), batch)
