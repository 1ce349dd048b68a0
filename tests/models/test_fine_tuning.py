"""Fine-tuning text models, against PyTorch. Needs bench/setup.sh's environment."""

from pathlib import Path
from typing import Any

import language_files
import models
import numpy as np
import pytest
import torch
import transformers
from torch.nn import functional

import minitvm as mt

LENGTHS = 11, 3, 7, 9


def sentences(words: int) -> tuple[list[np.ndarray], torch.Tensor, torch.Tensor]:
    """Samples of different lengths, and their padded rows and mask."""
    rows = [np.random.default_rng(n).integers(1, words, n) for n in LENGTHS]
    ids = torch.tensor(np.array([np.pad(row, (0, max(LENGTHS) - len(row))) for row in rows]))
    return rows, ids, (ids > 0).long()


def assert_same_losses(trainer: mt.Trainer, batch: dict, optimizer: Any, loss: Any) -> None:
    losses = []
    for _ in range(4):
        optimizer.zero_grad()
        (value := loss()).backward()
        optimizer.step()
        losses.append(value.item())
    np.testing.assert_allclose([trainer.step(batch) for _ in losses], losses, 1e-4)
    assert losses[-1] < 0.95 * losses[0]


def leaves(trainer: mt.Trainer) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(w, requires_grad=True) for name, w in trainer.weights().items()}


def adapt(layer: torch.nn.Module, w: dict, name: str, columns: slice = slice(None)) -> None:
    a, b = w[f"{name}.lora_a"], w[f"{name}.lora_b"]
    layer.register_forward_hook(lambda _, x, y: y + 2 * x[0] @ a @ b[:, columns])


def test_minilm_with_a_head_and_adapters() -> None:
    models.fetch("minilm")
    trainer = mt.Trainer(models.path("minilm"), classes=2, lora=4, lora_alpha=8)
    folder = language_files.checkpoint("sentence-transformers/all-MiniLM-L6-v2")
    module = transformers.AutoModel.from_pretrained(folder).eval().requires_grad_(False)
    w = leaves(trainer)
    for name, layer in module.encoder.named_modules(prefix="encoder"):
        if isinstance(layer, torch.nn.Linear):
            adapt(layer, w, name)
    (rows, ids, mask), labels = sentences(30000), torch.tensor([0, 1, -100, 1])

    def loss() -> torch.Tensor:
        tokens = module(ids, mask).last_hidden_state
        mean = (tokens * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return functional.cross_entropy(mean @ w["new_head.weight"] + w["new_head.bias"], labels)

    batch = {"input_ids": rows, "token_type_ids": [0 * x for x in rows], "labels": labels.numpy()}
    assert_same_losses(trainer, batch, torch.optim.Adam(w.values()), loss)


def test_smollm_with_adapters() -> None:
    path = language_files.genai(language_files.SMOLLM, "fp32")
    trainer = mt.Trainer(path, loss="next-token", lora=4, lora_alpha=8)
    module, w = language_files.in_pytorch(language_files.SMOLLM), leaves(trainer)
    # GenAI's builder joins these three matrices.
    parts = {"q_proj": slice(0, 576), "k_proj": slice(576, 768), "v_proj": slice(768, 960)}
    for name, layer in module.requires_grad_(False).model.named_modules(prefix="model"):
        if isinstance(layer, torch.nn.Linear):
            block, _, own = name.replace("self_attn", "attn").rpartition(".")
            joined = f"{block}.{'qkv_proj' if own in parts else own}.MatMul"
            adapt(layer, w, joined, parts.get(own, slice(None)))
    rows, ids, mask = sentences(40000)

    def loss() -> torch.Tensor:
        return module(ids, attention_mask=mask, labels=ids.where(mask > 0, -100)).loss

    assert_same_losses(trainer, {"input_ids": rows}, torch.optim.Adam(w.values()), loss)


@pytest.mark.filterwarnings("ignore")
def test_embeddings_that_pytorch_exports_twice(tmp_path: Path) -> None:
    class Logits(transformers.GPT2LMHeadModel):
        def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
            return super().forward(ids, attention_mask=mask, use_cache=False).logits

    torch.manual_seed(0)
    sizes = {"vocab_size": 300, "n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 16}
    module = Logits(transformers.GPT2Config(**sizes, attn_implementation="eager")).eval()
    # The exporter would merge the biases and gains that start out equal.
    for parameter in module.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    (rows, ids, mask), names = sentences(300), ["input_ids", "attention_mask"]
    axes = {name: {0: "batch", 1: "length"} for name in names}
    path = tmp_path / "gpt2.onnx"
    torch.onnx.export(module, (ids, mask), path, input_names=names, dynamic_axes=axes, dynamo=False)
    trainer = mt.Trainer(path, loss="next-token", optimizer="sgd", lr=0.3)
    assert any("stored twice" in note for note in trainer.notes)

    def loss() -> torch.Tensor:
        labels = ids.where(mask > 0, -100)[:, 1:]
        return functional.cross_entropy(module(ids, mask)[:, :-1].transpose(1, 2), labels)

    optimizer = torch.optim.SGD(module.parameters(), 0.3)
    assert_same_losses(trainer, {"input_ids": rows}, optimizer, loss)
