"""A model's names and a user's paths stay text, in whatever language they are written out."""

import json
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest
from command import minitvm, minitvm_json, refusal
from onnx_models import assert_close

import minitvm as mt

pytestmark = pytest.mark.usefixtures("folder")

# Each piece would end a comment, a string or an element, or be taken for a format.
ODD = "*/ #error /* *\\\n/ *??/\n/ \"); '); DROP TABLE trials; -- </td><script>&amp; %s%n {} ß"
X = np.random.default_rng(0).standard_normal((8, 40), np.float32)


def layer(name: str) -> onnx.ModelProto:
    b = onnx_models.ModelBuilder()
    weight = b.constant(np.random.default_rng(1).normal(size=(40, 24)), name=f"w{name}")
    product = b.node("MatMul", b.input(f"x{name}", [f"n{name}", 40]), weight)
    model = b.model(b.node("Relu", product, output=f"y{name}"))
    for node in model.graph.node:
        node.name += name
    return model


@pytest.fixture(autouse=True)
def odd_model(folder: Path) -> None:
    onnx.save(layer(ODD), "odd.onnx")
    np.save("x.npy", X)
    np.savez("data.npz", **{f"x{ODD}": X, "labels": np.arange(8)})


def expected() -> list[np.ndarray]:
    return onnx_models.onnx_runtime(layer("")).run(None, {"x": X})


def assert_only_text(page: str) -> None:
    tags, texts = [], []

    class Parser(HTMLParser):
        def handle_starttag(self, tag: str, attrs: object) -> None:
            tags.append(tag)

        def handle_data(self, data: str) -> None:
            texts.append(data)

    Parser().feed(Path(page).read_text())
    assert "script" not in tags
    assert any(ODD in text for text in texts)


def test_in_a_library_and_its_header() -> None:
    minitvm("compile", "odd.onnx", "-o", "odd.so")
    Path("main.c").write_text(
        '#include <stdio.h>\n#include "odd.h"\n'
        "int main(void) { return fputs(odd_info()->inputs[0].name, stdout) < 0; }\n"
    )
    subprocess.run(
        ["cc", "-std=c99", "-Wall", "-Werror", "main.c", "odd.so", "-Wl,-rpath,$ORIGIN"], check=True
    )
    assert subprocess.check_output("./a.out", text=True) == f"x{ODD}"
    library = mt.load_library("odd.so")
    assert_close(library.run({f"x{ODD}": X}), expected())
    with pytest.raises(mt.Error) as error:
        library(X.T)
    assert f"input 'x{ODD}'" in str(error.value)
    assert "[40, 8]" in str(error.value)


def test_in_the_text_form_and_in_exported_models() -> None:
    mt.load("odd.onnx").save("odd.txt")
    mt.load("odd.txt").save("again.onnx")
    executable = mt.compile("again.onnx")
    assert executable.inputs[0].shape[0] == f"n{ODD}"
    assert_close(executable.run({f"x{ODD}": X}), expected())


def test_in_records_and_reports() -> None:
    flags = "--database", "it's a?#%41.db"
    minitvm("tune", "odd.onnx", *flags, "--trials", "2", "--budget", "1h", "--html", "tune.html")
    minitvm("tune", *flags, "--export", "records.json")
    assert Path(flags[1]).exists()
    assert json.loads(Path("records.json").read_text())["trials"]
    assert_only_text("tune.html")
    minitvm("quantize", "odd.onnx", "--data", "data.npz", "-o", "q.onnx", "--html", "q.html")
    assert_only_text("q.html")


def test_bytes_that_are_not_text() -> None:
    Path("odd.onnx").write_bytes(layer("@@@").SerializeToString().replace(b"@@@", b"\xff(\xc3"))
    (output,) = minitvm_json("run", "odd.onnx", "-i", "x.npy")["outputs"]
    assert_close([np.float32(output["values"]).reshape(8, 24)], expected())
    assert_close(mt.compile("odd.onnx")(X), expected())


def test_a_name_that_c_would_cut_short_is_refused() -> None:
    onnx.save(layer("\0tail"), "odd.onnx")
    assert "null character" in refusal("run", "odd.onnx", "-i", "x.npy")


@pytest.mark.parametrize("name", ["größe 模型", "-a 'b' \"c\" $d;*%s{}", "\udcff"], ids=ascii)
def test_any_path(name: str, monkeypatch: pytest.MonkeyPatch) -> None:
    path = Path(name).absolute() / name
    path.parent.mkdir()
    monkeypatch.setenv("MINITVM_CACHE", f"{path}.cache")
    Path("odd.onnx").rename(f"{path}.onnx")
    Path("x.npy").rename(f"{path}.npy")
    minitvm("compile", f"{path}.onnx", "-o", f"{path}.so")
    minitvm("run", f"{path}.so", "-i", f"{path}.npy", "-o", f"{path}.out.npy")
    assert_close([np.load(f"{path}.out.npy")], expected())
    subprocess.run(["cc", "-fsyntax-only", "-Werror", f"{path}.h"], check=True)
    assert_close(mt.compile(f"{path}.onnx")(X), expected())
    assert_close(mt.load_library(f"{path}.so")(X), expected())


def test_in_a_gpus_source_and_the_page_of_a_model() -> None:
    assert "DROP TABLE" not in mt.inspect("odd.onnx", "llvm", target="opencl")
    assert_close(mt.compile("odd.onnx", target="opencl")(X), expected())
    minitvm("inspect", "odd.onnx", "--html", "page.html")
    assert_only_text("page.html")
