"""The manual's snippets run as they are written, on small stand-ins for the files that they name.

A page's snippets run in order in one folder. Its Python ones share their variables, and start with
`mt`, `np`, a batch `x` of the model's input, and its `labels`.
"""

import os
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path
from typing import Any

import decoders
import numpy as np
import onnx
import pytest
from command import PROGRAM
from manual import PAGES, ROOT, snippets_of
from onnx_models import ModelBuilder
from PIL import Image
from sequence_models import in_file
from systems import node

import minitvm as mt

# Installing and the architecture have tests of their own.
TESTED = [page for page in PAGES if page.stem not in {"install", "architecture"}]
NOT_CODE = {"text", "ebnf", "cmake"}

# Searches are cut short, and ranks share this machine.
SHELL = f"""
minitvm() {{ if [ $1 = tune ]; then set -- "$@" --trials 2; fi; "{PROGRAM}" "$@"; }}
mpirun() {{
  shift 3; if [ $1 = tune ]; then set -- "$@" --trials 2; fi
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 command mpirun -n 2 --oversubscribe \\
    --bind-to none --mca btl self,vader --mca btl_vader_single_copy_mechanism none "{PROGRAM}" "$@"
}}
"""


def classifier(side: int) -> onnx.ModelProto:
    b = ModelBuilder()
    image = b.input("image", ["batch", 3, side, side])
    x = b.node("Conv", image, b.weight(8, 3, 3, 3), strides=[side // 4] * 2)
    x = b.node("Flatten", b.node("GlobalAveragePool", b.node("Tanh", x)))
    # The first class is far ahead, so that quantizing changes no answer.
    weight = b.constant(np.eye(3, 8), name="fc.weight")
    bias = b.constant([4, 1, 1], name="fc.bias")
    model = b.model(b.node("Gemm", x, weight, bias, transB=1, output="logits"))
    model.graph.node[-1].name = "/fc/Gemm"
    return model


def encoder() -> onnx.ModelProto:
    b = ModelBuilder()
    names = "input_ids", "attention_mask", "token_type_ids"
    ids, mask, types = (b.input(n, ["batch_size", "sequence_length"], np.int64) for n in names)
    table = b.constant(np.random.default_rng(0).normal(0, 0.3, (8000, 16)), name="embeddings")
    x = b.node("Gather", table, b.node("Add", b.node("Mul", ids, mask), types))
    return b.model(b.node("MatMul", x, b.weight(16, 16)))


def listener() -> onnx.ModelProto:
    b = ModelBuilder()
    heard = b.node("MatMul", b.input("audio", [1, 512]), b.weight(512, 8))
    state = b.node("Tanh", b.node("Add", heard, b.input("h", [1, 8])), output="next_h")
    return b.model(b.node("MatMul", state, b.weight(8, 1)), state)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder, random = tmp_path_factory.mktemp("manual"), np.random.default_rng(0)
    onnx.save(classifier(8), folder / "model.onnx")
    onnx.save(classifier(224), folder / "resnet18.onnx")
    x = random.standard_normal((64, 3, 8, 8), np.float32)
    for name in ("train", "test", "calib", "sample"):
        np.savez(folder / name, image=x, labels=np.arange(64) % 3)

    onnx.save(listener(), folder / "vad.onnx")
    onnx.save(decoders.fused(), folder / "decoder.onnx")
    np.savez(folder / "text", input_ids=decoders.tokens(40).reshape(2, 20))

    (folder / "minilm/onnx").mkdir(parents=True)
    onnx.save(encoder(), folder / "minilm/onnx/model.onnx")
    ids = random.integers(0, 8000, (8, 6))
    np.savez(folder / "sentences", input_ids=ids, attention_mask=ids**0, token_type_ids=ids * 0)
    shutil.copy(folder / "sentences.npz", folder / "review.npz")
    texts = [row[: 2 + i % 4] for i, row in enumerate(ids)]
    reviews = in_file({"input_ids": texts, "token_type_ids": [0 * text for text in texts]})
    np.savez(folder / "reviews", **reviews, labels=np.arange(8) % 2)

    for name in ("smollm", "parrot"):
        (folder / name).mkdir()
    shutil.copy(folder / "decoder.onnx", folder / "smollm/model.onnx")
    chats = [decoders.tokens(length) for length in (5, 9, 7)]
    np.savez(folder / "chats", **in_file({"input_ids": chats, "labels": chats}))

    photos = [f"photos/{part}/{name}/1.jpg" for part in ("train", "test") for name in "abc"]
    for photo in (folder / name for name in ("photo.jpg", *photos)):
        photo.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (9, 12, 3), np.uint8)).save(photo)
    (folder / "examples").symlink_to(ROOT / "examples")
    return folder


@pytest.fixture(autouse=True)
def own_copy(stand_ins: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "work", symlinks=True))


def run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def code_in(page: Path, language: str) -> list[str]:
    return [each.code for each in snippets_of(page) if each.runs and each.language == language]


@pytest.mark.parametrize("page", [*filter(snippets_of, TESTED)], ids=lambda page: page.stem)
def test_snippets_run(page: Path) -> None:
    if page.stem == "mpi" and not shutil.which("mpirun"):
        pytest.skip("Open MPI is not installed")
    data = np.load("train.npz")
    variables: dict[str, Any] = {"mt": mt, "np": np, "x": data["image"], "labels": data["labels"]}
    for language, runs, code in snippets_of(page):
        if not runs or language in {"cpp", *NOT_CODE}:
            continue
        if language == "python":
            exec(compile(code, page.name, "exec"), variables)
        elif language == "sh":
            run("bash", "-ec", SHELL + code.replace(" && ", "\n"))
        elif language == "c":
            name = code.split()[1]  # as in /* embed.c */
            assert any(f"cc {name} " in line for line in code_in(page, "sh"))
            Path(name).write_text(code)
        elif language == "js":
            Path("snippet.mjs").write_text(code)
            run(*node(), "snippet.mjs")
        elif language == "mtvm":
            y, steps = mt.compile(code.encode())(np.float32([8, -1, 4]))
            assert f"`y = [{y[0]:g}, {y[1]:g}]` and `steps = {steps}`" in page.read_text()
        else:
            assert language == "json", "a snippet needs a language that this test knows"
            assert mt.autoschedule.ScheduleConfig.from_json(code).transforms


def test_cpp_snippets_run() -> None:
    """In one program. Each sees the names of those before it on its page, and may hide them."""
    pages = [code_in(page, "cpp") for page in TESTED]
    body = "".join("".join("{\n" + code for code in codes) + "}" * len(codes) for codes in pages)
    assert "GraphBuilder" in body
    Path("manual.cpp").write_text(
        f"#include <minitvm/minitvm.h>\nusing namespace minitvm;\nint main() {{\n{body}\n}}\n"
    )
    build = PROGRAM.resolve().parents[1]
    flags = "-std=c++20", "-O0", f"-I{ROOT}/include", f"-Wl,-rpath,{build}"
    run(os.environ.get("CXX", "c++"), *flags, "manual.cpp", build / "libminitvm.so", "-o", "manual")
    run("./manual")


def test_few_snippets_are_left_out() -> None:
    """They install, download, or need Slurm, PyTorch or a GPU."""
    left_out = Counter(p.stem for p in TESTED for each in snippets_of(p) if not each.runs)
    assert left_out == {"README": 1, "recipes": 4, "mpi": 1, "pytorch": 2, "gpu": 1}


def test_the_chinese_readme_has_the_same_code_links_and_table() -> None:
    def facts(page: Path) -> list[list[str]]:
        text = page.read_text()
        return [
            [re.sub(r" +#.*", "", each.code) for each in snippets_of(page)],
            re.findall(r"\]\((?!README)(.*?)\)", text),
            re.findall(r"\| ([\d.]+x)", text),
        ]

    assert facts(ROOT / "README.zh-CN.md") == facts(ROOT / "README.md")
