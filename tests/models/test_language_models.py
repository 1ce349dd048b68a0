"""Real exporters' decoders against transformers. Needs bench/setup.sh's environment."""

import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import language_files
import numpy as np
import onnx_models
import pytest
import torch
import transformers
from onnx_models import assert_close
from quantized_models import relative_error

import minitvm as mt

SIZES = {
    "vocab_size": 512,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.08,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
ARCHITECTURES = {
    "llama": {"tie_word_embeddings": True},
    "qwen2": {},
    "qwen3": {"head_dim": 64},
    "gemma2": {"head_dim": 32, "sliding_window": 40},
}
IDS = np.random.default_rng(0).integers(3, 512, 330)


def saved(architecture: str, folder: Path) -> torch.nn.Module:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(architecture, **SIZES, **ARCHITECTURES[architecture])
    module = transformers.AutoModelForCausalLM.from_config(config).eval()
    module.save_pretrained(folder)
    for file in language_files.checkpoint(language_files.SMOLLM).glob("tokenizer*"):
        shutil.copy(file, folder)
    return module


def in_pieces(model: Path, **options) -> np.ndarray:
    lm = mt.LanguageModel(model, **options)
    return np.concatenate([lm.feed(each, True) for each in np.split(IDS, [1, 300, 301, 302])])


def in_transformers(module: torch.nn.Module) -> np.ndarray:
    with torch.no_grad():
        return module(torch.tensor(IDS[None])).logits[0].numpy()


def in_onnx_runtime(model: Path) -> np.ndarray:
    session = onnx_models.onnx_runtime(model)
    feed = {"input_ids": IDS[None], "attention_mask": IDS[None] ** 0}
    width = mt.LanguageModel(model).executable.inputs[-1].shape[-1]
    for each in session.get_inputs()[2:]:
        feed[each.name] = np.zeros((1, each.shape[1], len(IDS), width), np.float32)
    return session.run(["logits"], feed)[0][0]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_what_genai_builds(architecture, tmp_path):
    module = saved(architecture, tmp_path)
    exact, rounded = (language_files.genai(str(tmp_path), each) for each in ("fp32", "int4"))
    assert_close([in_pieces(exact)], [in_onnx_runtime(exact)], 1e-3)
    assert relative_error(in_pieces(exact), in_transformers(module)) < 1e-3
    assert relative_error(in_pieces(rounded), in_onnx_runtime(rounded)) < 0.05


class Step(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids, mask, *past):
        cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
        logits = self.model(ids, attention_mask=mask, past_key_values=cache).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.parametrize("architecture", ["llama", "qwen3", "gemma2"])
def test_what_pytorch_exports(architecture, dynamo, tmp_path):
    """The inputs and outputs keep the names that the exporter makes up."""
    module = saved(architecture, tmp_path)
    module.set_attn_implementation("eager")
    pasts = [torch.zeros(2, 2, 5, module.config.head_dim) for _ in range(4)]
    arguments = torch.ones(2, 3, dtype=torch.long), torch.ones(2, 8, dtype=torch.long), *pasts
    axes = [{0: "batch", 1: "new"}, {0: "batch", 1: "total"}, *[{0: "batch", 2: "past"}] * 4]
    names = ["ids", "mask", *(f"past_{i}" for i in range(4))]
    options = (
        {"dynamic_shapes": (*axes[:2], tuple(axes[2:]))}
        if dynamo
        else {"input_names": names, "dynamic_axes": dict(zip(names, axes, strict=True))}
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Step(module).eval(), arguments, tmp_path / "m.onnx", dynamo=dynamo, **options
        )
    assert relative_error(in_pieces(tmp_path / "m.onnx"), in_transformers(module)) < 1e-4


@pytest.mark.parametrize("model", [language_files.SMOLLM, "distilbert/distilgpt2"])
def test_what_optimum_exports(model):
    file = language_files.optimum(model, "text-generation-with-past") / "model.onnx"
    assert relative_error(in_pieces(file), in_transformers(language_files.in_pytorch(model))) < 1e-4


def test_the_chat_answers_as_transformers_does():
    question = "What is the capital of France?"
    folder = language_files.genai(language_files.SMOLLM, "fp32").parent
    example = [sys.executable, onnx_models.ROOT / "examples/chat.py", folder, "--temperature", "0"]
    lines = f"{question}\nAnd of Spain?\n"
    written = subprocess.run(example, input=lines, stdout=subprocess.PIPE, text=True, check=True)

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    module, messages = language_files.in_pytorch(language_files.SMOLLM), []
    for line in lines.splitlines():
        messages.append({"role": "user", "content": line})
        ids = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        text = module.generate(**ids, max_new_tokens=512, do_sample=False)
        answer = tokenizer.decode(text[0, ids["input_ids"].shape[1] :], skip_special_tokens=True)
        assert f"> {answer}\n" in written.stdout
        messages.append({"role": "assistant", "content": answer})
