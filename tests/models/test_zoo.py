"""Real models against ONNX Runtime, each compiled once. Needs bench/setup.sh's environment."""

import subprocess
import sys
from pathlib import Path

import models
import numpy as np
import onnx
import onnx_models
import pytest
import zoo
from onnx import helper

import minitvm as mt

MASK_RCNN = "maskrcnn_resnet50_fpn"


def assert_same_speech(actual: list[np.ndarray], expected: list[np.ndarray]) -> None:
    """An error follows the loudness around it, which pauses put well above the typical sample."""
    for a, e in zip(actual, expected, strict=True):
        assert a.dtype == e.dtype
        allowed = np.minimum(onnx_models.allowed_errors(e, 4e-4), 1e-4 * np.abs(e).max())
        onnx_models.assert_within(a, e, allowed)


def assert_same_as_onnx_runtime(path: Path, feeds: list[zoo.Feed]) -> None:
    compare = assert_same_speech if path.stem == "piper" else onnx_models.assert_close
    # With its rewrites, ONNX Runtime is itself over the tolerance from float64 on Piper.
    session, oracle = mt.InferenceSession(path), onnx_models.onnx_runtime(path, as_written=True)
    for feed in feeds:
        compare(session.run(None, feed), oracle.run(None, feed))


@pytest.mark.parametrize("name", [name for name in zoo.ENTRIES if name != MASK_RCNN])
def test_matches_onnx_runtime(name: str) -> None:
    assert_same_as_onnx_runtime(zoo.path(name), zoo.ENTRIES[name].feeds())


def pasted(logits: np.ndarray, box: np.ndarray, picture: tuple[int, ...]) -> np.ndarray:
    """Stretches a mask and its border of zeros over a box. Only the positions are in float32."""
    mask = np.pad(1 / (1 + np.exp(-logits.astype(float))), 1)
    centre, half = (box[2:] + box[:2]) / 2, (box[2:] - box[:2]) / 2 * (len(mask) / len(logits))
    for first, last, size in zip(
        *np.int64([centre - half, centre + half]), picture[::-1], strict=True
    ):
        steps = np.arange(size) - first
        places = np.float32((steps + 0.5) * mask.shape[1] / (last - first + 1)) - 0.5
        rows = [np.interp(places, np.arange(len(row)), row) for row in mask]
        mask = np.where((steps >= 0) & (steps <= last - first), rows, 0).T
    return mask.astype(np.float32)


def test_mask_rcnn() -> None:
    """ONNX Runtime's Sigmoid and Resize round too coarsely to judge a mask's faint pixels. So it
    judges the masks' logits, and NumPy judges what is made from those.
    """
    model = onnx.load(zoo.path(MASK_RCNN))
    sigmoid = next(node for node in model.graph.node if node.name == "/roi_heads/Sigmoid")
    model.graph.output.add(name=sigmoid.input[0])
    session = mt.InferenceSession(model.SerializeToString())
    oracle = onnx_models.onnx_runtime(model, as_written=True)
    for feed in zoo.ENTRIES[MASK_RCNN].feeds():
        boxes, labels, scores, masks, logits = session.run(None, feed)
        expected = oracle.run(None, feed)
        onnx_models.assert_close([boxes, labels, scores, logits], [*expected[:3], expected[4]])
        wanted = [pasted(logits[i, labels[i]], box, masks.shape[2:]) for i, box in enumerate(boxes)]
        onnx_models.assert_close([masks[:, 0]], [np.stack(wanted)])
        np.testing.assert_allclose(masks, expected[3], rtol=0, atol=1e-4)


def kokoro_on_both(name: str) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Gives the wave and the pitch. Kokoro takes the phases of frequencies that are silent, which
    rounding alone decides, and it rounds each phoneme's length. Both are taken from ONNX Runtime.
    """
    models.fetch(name)
    model, feed = onnx.load(models.path(name)), zoo.phonemes_for_kokoro(30)
    generator = "/decoder/decoder/generator"
    cuts = {f"{generator}/Concat_3_output_0": "phases", "/encoder/Round_output_0": "lengths"}
    pitch = f"{generator}/f0_upsamp/Resize_output_0"
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in (pitch, *cuts))
    results = onnx_models.onnx_runtime(model).run(None, feed)
    for node in model.graph.node:
        node.input[:] = [cuts.get(name, name) for name in node.input]
    for given, value in zip(cuts.values(), results[2:], strict=True):
        model.graph.input.append(helper.make_tensor_value_info(given, 1, value.shape))
        feed[given] = value
    return mt.compile(model).run(feed)[:2], results[:2]


def test_kokoro() -> None:
    models.check("Kokoro", *kokoro_on_both("kokoro"))


def test_kokoro_in_int8_sounds_as_it_does_in_onnx_runtime() -> None:
    """A last bit can move a byte by a whole step, so the waves are compared by their spectra."""
    from scipy.signal import welch

    waves = [outputs[0][0] for outputs in kokoro_on_both("kokoro_int8")]
    ours, theirs = (10 * np.log10(welch(wave, nperseg=64)[1]) for wave in waves)
    assert np.ptp(theirs) > 20
    assert np.abs(ours - theirs).max() < 3


def test_a_decoder_with_a_cache() -> None:
    models.fetch(models.DECODER)
    feeds = [models.decoder_inputs(*sizes) for sizes in ((1, 6, 0), (1, 1, 6), (3, 2, 17))]
    assert_same_as_onnx_runtime(models.path(models.DECODER), feeds)


def test_the_example_writes_what_pytorch_does() -> None:
    import transformers

    models.fetch(models.DECODER)
    prompt = "The capital of France is"
    example = [sys.executable, onnx_models.ROOT / "examples/generate_text.py"]
    arguments = [*example, models.path(models.DECODER), prompt]
    written = subprocess.run(arguments, stdout=subprocess.PIPE, text=True, check=True).stdout
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    ids = tokenizer(prompt, return_tensors="pt")
    expected = models.decoder().model.generate(**ids, max_new_tokens=30, do_sample=False)
    assert written == tokenizer.decode(expected[0]) + "\n"


def test_a_model_that_onnx_runtime_has_optimized(tmp_path: Path) -> None:
    from onnxruntime.transformers import optimizer

    models.fetch("minilm")
    path = tmp_path / "optimized.onnx"
    optimizer.optimize_model(str(models.path("minilm"))).save_model_to_file(str(path))
    fused = {node.op_type for node in onnx.load(path).graph.node if node.domain}
    assert fused >= {"Attention", "BiasGelu", "SkipLayerNormalization"}
    feed = models.inputs("minilm") | {"attention_mask": (np.arange(128) < 100)[None].astype(int)}
    assert_same_as_onnx_runtime(path, [feed])


def test_weights_of_over_two_gigabytes_behind_links(tmp_path: Path) -> None:
    """Laid out as in a Hugging Face cache."""
    rows, width = 2**19 + 3, 1024
    table = np.memmap(tmp_path / "blob", np.float32, "w+", shape=(rows, width))
    chosen = np.array([0, rows // 2, rows - 1])
    table[chosen] = zoo.normal(3, width)
    table.flush()
    weight = onnx.TensorProto(name="table", data_type=onnx.TensorProto.FLOAT, dims=table.shape)
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="model.onnx_data")
    ids = helper.make_tensor_value_info("ids", onnx.TensorProto.INT64, ["n"])
    node = helper.make_node("Gather", ["table", "ids"], ["y"])
    graph = helper.make_graph([node], "rows", [ids], [onnx.ValueInfoProto(name="y")], [weight])
    (tmp_path / "graph").write_bytes(helper.make_model(graph).SerializeToString())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/model.onnx").symlink_to("../graph")
    (tmp_path / "snapshot/model.onnx_data").symlink_to("../blob")
    onnx_models.assert_identical(
        mt.compile(tmp_path / "snapshot/model.onnx")(chosen), [table[chosen]]
    )
