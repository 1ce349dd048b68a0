"""Training against PyTorch's. Needs bench/setup.sh's environment, and dataset-fashion-mnist."""

from pathlib import Path
from typing import Any

import models
import numpy as np
import onnx
import pytest
import torch
import training
import training_contestants as contestants
from torch.nn import functional
from training_models import assert_near, batches, images, regularised, weights_of

import minitvm as mt


def test_the_first_losses_on_fashion_mnist(tmp_path: Path) -> None:
    import fashion_mnist

    onnx.save(fashion_mnist.untrained(), model := tmp_path / "fashion.onnx")
    data = fashion_mnist.read("train")
    first = [{name: x[64 * i : 64 * (i + 1)] for name, x in data.items()} for i in range(20)]
    ours = list(map(mt.Trainer(model).step, first))
    np.testing.assert_allclose(ours, list(map(contestants.cnn_torch_step(model), first)), 0, 1e-3)
    assert ours[-1] < 0.75 * ours[0]


def test_fine_tuning_minilm() -> None:
    models.fetch("minilm")
    model, batch = models.path("minilm"), {k: x[:2] for k, x in training.minilm_batch().items()}
    batch["attention_mask"][1, 100:] = 0
    runs = contestants.minilm_minitvm(model, batch), contestants.minilm_eager(model, batch)
    ours, theirs = np.float32([[run() for _ in range(3)] for run in runs]).reshape(2, 3)
    np.testing.assert_allclose(ours, theirs, 1e-4)
    assert ours[2] < 0.99 * ours[0]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        ("Adam", {"weight_decay": 0.1}),
        ("AdamW", {}),
    ],
)
def test_optimizers_with_clipping_a_schedule_and_batch_norm(
    kind: str, options: dict[str, Any]
) -> None:
    model, steps = regularised(), 8
    (dropout,) = (node for node in model.graph.node if node.op_type == "Dropout")
    dropout.op_type = "Identity"  # the two draw different numbers
    w = {name: torch.from_numpy(x) for name, x in weights_of(model).items()}
    del w[dropout.input.pop()]
    trained = [w[name].requires_grad_() for name in ("conv", "norm.scale", "norm.bias", "head")]
    optimizer = getattr(torch.optim, kind)(trained, lr=0.02, **options)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    options = options | {"schedule": "cosine", "decay_steps": steps, "clip_norm": 0.5}
    trainer = mt.Trainer(model, optimizer=kind.lower(), lr=0.02, **options)

    for batch in batches(images(16 * steps), 16):
        x = functional.conv2d(torch.from_numpy(batch["x"]), w["conv"])
        x = functional.batch_norm(x, w["norm.mean"], w["norm.variance"], *trained[1:3], True)
        loss = functional.cross_entropy(
            x.relu().flatten(1) @ w["head"], torch.from_numpy(batch["labels"])
        )
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 0.5)
        optimizer.step()
        schedule.step()
        assert trainer.step(batch) == pytest.approx(loss.item(), 1e-5)
    assert_near(trainer.weights(), {name: x.detach().numpy() for name, x in w.items()}, 2e-5)
