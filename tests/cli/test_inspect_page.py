"""`minitvm inspect --html`, and the suggestions for mistyped words."""

import itertools
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import onnx_models
import pytest
from command import minitvm, refusal

import minitvm as mt


def picture(page: str, description: str) -> ElementTree.Element:
    (svg,) = re.findall(rf'<svg[^>]*aria-label="{description}.*?</svg>', page, re.DOTALL)
    return ElementTree.fromstring(svg)


def test_the_page_shows_every_kernel_and_needs_no_other_file(folder: Path) -> None:
    onnx.save(onnx_models.cnn(), "model.onnx")
    minitvm("inspect", "model.onnx", "--dim", "batch=2", "--html", "page.html")
    page = (folder / "page.html").read_text()
    kernels = mt.bench("model.onnx", dims={"batch": 2}, profile=True, seconds=0).kernels

    graph = picture(page, "The kernels")
    links = [link.get("href") for link in graph.iter("a")]
    assert sorted(links) == sorted(f"#{kernel.name}" for kernel in kernels)
    assert all(f'id="{link[1:]}"' in page for link in links)
    # A chain, and the residual connection.
    assert len(graph.findall("path")) == len(kernels)
    assert len(picture(page, "GFLOP/s").findall("circle")) >= 5
    assert "vectorize" in page
    assert not re.search(r'<script|src=|href="[^#]', page)

    sides = ("x", "y", "width", "height")
    boxes = [[float(box.get(side)) for side in sides] for box in picture(page, "The workspace")]
    assert len(boxes) >= 5
    for a, b in itertools.combinations(boxes, 2):
        overlaps = [min(a[i] + a[i + 2], b[i] + b[i + 2]) - max(a[i], b[i]) for i in (0, 1)]
        assert min(overlaps) < 0.2


def test_the_page_names_the_model_and_its_slowest_nodes_and_counts_the_heap(folder: Path) -> None:
    b = onnx_models.ModelBuilder()
    x = b.input("x", [300, 300])
    kept = b.node("Compress", x, b.input("keep", [300], bool), axis=0)
    order = b.node_with_outputs("TopK", [kept, b.constant([300], "int64")], ["sorted", "order"])
    onnx.save(b.model(b.node("ReduceMax", b.node("MatMul", order[0], x))), "a<b>.onnx")
    np.savez("inputs.npz", x=np.random.default_rng(0).random((300, 300), "f"), keep=[True] * 300)
    minitvm("inspect", "a<b>.onnx", "--input", "inputs.npz", "--html", "page.html")
    page = (folder / "page.html").read_text()
    assert "<title>Report on a&lt;b&gt;.onnx</title>" in page
    assert re.search(r"and [1-9][\d.]* [kKM]i?B on the heap", page)
    listed = page[page.index("The slowest launches") :].partition("</table>")[0]
    assert "TopK_1" in listed
    shares = [float(share) for share in re.findall(r"([\d.]+)%", listed)]
    assert shares == sorted(shares, reverse=True)
    assert sum(shares) > 90


def test_a_target_that_cannot_run_here_gets_a_page_without_times() -> None:
    page = mt.inspect(onnx_models.product(), "html", target="aarch64")
    assert "not timed: the model was compiled for another architecture" in page
    assert "k0_contract" in page


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize(
    ("words", "meant"),
    [
        ("complie model.onnx", "compile"),
        ("compile model.onnx --ouput model.so", "--output"),
        ("bench model.onnx --thread=2", "--threads"),
        ("bench model.onnx --target opnecl", "opencl"),
        ("bench model.onnx --dim Batch=2", "batch"),
        ("bench model.onnx --shape lefr=1x3", "left"),
        ("inspect model.onnx --stage kernel", "kernels"),
        ("tune model.onnx --algorithm anealing", "annealing"),
        ("grad model.onnx --wrt rigth -o grad.onnx", "right"),
        ("bench model.onnx --dim width=2", None),
        ("bench model.onnx --frobnicate", None),
    ],
)
def test_a_slip_gets_a_suggestion(words: str, meant: str | None) -> None:
    suggested = re.findall(r"Did you mean '(.*)'\?", refusal(*words.split()))
    assert suggested == ([meant] if meant else [])
