"""Makes the files of a language model that each contestant runs, each only when it is missing."""

import ctypes
import gzip
import os
import subprocess
import sys
import venv
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import models
import numpy as np

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SEQUENCE = 512
CALIBRATION_SEQUENCES = 64
JUDGED_SEQUENCES = 32
JARGON_FILE = Path("/usr/share/doc/jargon-text/jargon.txt.gz")
# An exporter would load the system's C++ library first, which may be too old for this PyTorch.
EXPORTING = {**os.environ, "LD_LIBRARY_PATH": f"{sys.prefix}/lib"}

# The names that llama.cpp gives to the tensors of the Llama architecture.
GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "lm_head": "output",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


def folder(model: str) -> Path:
    path = Path(model) if Path(model).is_dir() else models.FOLDER / model.replace("/", "--")
    path.mkdir(parents=True, exist_ok=True)
    return path


def checkpoint(model: str) -> Path:
    """`model` is a name on the Hugging Face Hub, or a folder."""
    from huggingface_hub import snapshot_download

    if Path(model).is_dir():
        return Path(model)
    return Path(snapshot_download(model, allow_patterns=["*.json", "*.txt", "model*.safetensors"]))


def in_pytorch(model: str) -> Any:
    import torch
    import transformers

    load = transformers.AutoModelForCausalLM.from_pretrained
    return load(checkpoint(model), dtype=torch.float32).eval()


def texts(model: str) -> dict[str, np.ndarray]:
    """Rows of token ids. The first are to calibrate on, and share no sequence with the others."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(checkpoint(model) / "tokenizer.json"))

    def sequences(text: str) -> np.ndarray:
        ids = np.array(tokenizer.encode(" ".join(text.split())).ids)
        rows = ids[: len(ids) // SEQUENCE * SEQUENCE].reshape(-1, SEQUENCE)
        return np.random.default_rng(0).permutation(rows)

    jargon = sequences(gzip.decompress(JARGON_FILE.read_bytes()).decode())
    return {
        "calibration": jargon[:CALIBRATION_SEQUENCES],
        "the Jargon File": jargon[-JUDGED_SEQUENCES:],
        "Python's reference": sequences(" ".join(topics.values()))[:JUDGED_SEQUENCES],
    }


def genai(model: str, precision: str) -> Path:
    """The model as ONNX Runtime GenAI's builder writes it, in "fp32" or "int4"."""
    target = folder(model) / f"genai-{precision}"
    if not (target / "genai_config.json").exists():
        builder = [sys.executable, "-P", "-m", "onnxruntime_genai.models.builder", "-e", "cpu"]
        files = ["-i", checkpoint(model), "-o", target, "-c", folder(model) / "scratch"]
        subprocess.run([*builder, *files, "-p", precision], check=True, env=EXPORTING)
    return target / "model.onnx"


def optimum(model: str, task: str) -> Path:
    """The folder that Optimum exports. It needs an older transformers, and so its own packages."""
    environment, target = models.FOLDER.with_name("optimum-env"), folder(model) / "optimum"
    if not (environment / "bin/optimum-cli").exists():
        venv.create(environment, system_site_packages=True, symlinks=True, with_pip=True)
        subprocess.run([environment / "bin/pip", "install", "-q", "optimum-onnx"], check=True)
    if not target.exists():
        export = [environment / "bin/optimum-cli", "export", "onnx", "--task", task]
        files = ["--model", checkpoint(model), target.with_suffix(".part")]
        subprocess.run([*export, *files], check=True, env=EXPORTING)
        target.with_suffix(".part").replace(target)
    return target


def gguf_name(name: str) -> str:
    for ours, theirs in GGUF_NAMES.items():
        name = name.replace(ours, theirs)
    return name


def gguf_float(model: str) -> Path:
    """The weights in llama.cpp's format, without a vocabulary. It needs the Llama architecture."""
    import gguf

    target = folder(model) / "float32.gguf"
    if target.exists():
        return target
    module = in_pytorch(model)
    config = module.config
    writer = gguf.GGUFWriter(target.with_suffix(".part"), "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_rope_dimension_count(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    for name, parameter in module.named_parameters():
        array = parameter.detach().numpy()
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp rotates neighbours, where transformers rotates a head's two halves.
            halves = array.reshape(-1, 2, config.head_dim // 2, array.shape[1])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        writer.add_tensor(gguf_name(name), array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target.with_suffix(".part").replace(target)


def importance_matrix(model: str) -> dict[str, np.ndarray]:
    """The mean square of each input of each layer, as llama.cpp's own tool collects it."""
    import torch

    module, rows = in_pytorch(model).model, texts(model)["calibration"]
    means: dict[str, np.ndarray] = {}
    for name, layer in module.named_modules(prefix="model"):
        if isinstance(layer, torch.nn.Linear):
            mean = means[gguf_name(f"{name}.weight")] = np.zeros(layer.in_features, np.float32)

            def add(_: Any, inputs: Any, mean: np.ndarray = mean) -> None:
                mean += inputs[0].square().mean((0, 1)).numpy() / len(rows)

            layer.register_forward_pre_hook(add)
    with torch.no_grad():
        for row in rows:
            module(torch.from_numpy(row[None]))
    return means


def gguf_q4_0(model: str) -> Path:
    import llama_cpp

    target = folder(model) / "q4_0.gguf"
    if target.exists():
        return target
    means = importance_matrix(model)
    entry = llama_cpp.llama_model_imatrix_data
    floats = ctypes.POINTER(ctypes.c_float)
    entries = [entry(name.encode(), x.ctypes.data_as(floats), x.size) for name, x in means.items()]
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0
    # The list ends with an entry of zeros.
    settings.imatrix = (entry * (len(entries) + 1))(*entries)
    staged = target.with_suffix(".part")
    if llama_cpp.llama_model_quantize(bytes(gguf_float(model)), bytes(staged), settings):
        raise SystemExit("llama.cpp could not quantize the model")
    return staged.replace(target)
