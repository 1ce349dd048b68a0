"""Low-rank adapters, over float and quantized weights."""

import decoders
import numpy as np
import onnx
import pytest
from command import minitvm
from onnx_models import ModelBuilder, onnx_runtime
from onnxruntime import quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from sequence_models import (
    COPY,
    MIX,
    TABLE,
    cross_entropy,
    descended,
    in_file,
    initial,
    sentences,
    tagger,
    tagging_loss,
)
from training_models import assert_near, assert_same_bits, perceptron, samples, weights_of

import minitvm as mt

pytestmark = pytest.mark.usefixtures("folder")

DATA = samples(40, np.float32)


def saved(trainer: mt.Trainer) -> onnx.ModelProto:
    trainer.graph().save("trained.onnx")
    onnx.checker.check_model("trained.onnx")
    return onnx.load("trained.onnx")


def loss_in_onnx_runtime(model: onnx.ModelProto) -> float:
    session = onnx_runtime(model, as_written=True)
    return cross_entropy(session.run(None, {"x": DATA["x"]})[0], DATA["labels"])


def ops_of(model: onnx.ModelProto) -> list[str]:
    return [node.op_type for node in model.graph.node]


def test_the_adapters_follow_their_gradients_and_merge() -> None:
    data, base = sentences(), initial(tagger(), False)

    def merged(w: dict) -> dict:
        layers = {MIX: "block.0.mix", COPY: "head"}
        return base | {
            name: base[name] + 1.5 * w[f"{layer}.lora_a"] @ w[f"{layer}.lora_b"]
            for name, layer in layers.items()
        }

    trainer = mt.Trainer(tagger(), lora=2, lora_alpha=3, optimizer="sgd", lr=0.5)
    w = trainer.weights()
    assert_near(merged(w), base, 0)
    for _ in range(3):
        trainer.step(data)
        w = descended(lambda w: tagging_loss(merged(w), data), w, 0.5)
    assert_near(trainer.weights(), w, 1e-8)
    model = saved(trainer)
    assert_near(initial(model, False), merged(w), 1e-8)
    assert [node.name for node in model.graph.node] == [node.name for node in tagger().graph.node]


def products(kind: str) -> onnx.ModelProto:
    b = ModelBuilder()
    x, w = b.input("x", ["batch", 5]), b.weight(5, 5)
    if kind == "gemm":
        x = b.node("Gemm", x, w, b.weight(5), transB=1)
    elif kind == "scaled gemm":
        x = b.node("Gemm", x, w, b.weight(5), transB=1, alpha=0.5, beta=2.0)
    elif kind == "transposed":
        x = b.node("MatMul", x, b.node("Transpose", w))
    elif kind == "shared":
        x = b.node("MatMul", b.node("Tanh", b.node("MatMul", x, w)), w)
    elif kind == "also looked up":
        x = b.node("Add", b.node("MatMul", x, w), b.node("Gather", w, b.constant(2, np.int64)))
    elif kind == "float16":
        half = b.node("Cast", x, to=onnx.TensorProto.FLOAT16)
        x = b.node("MatMul", half, b.constant(np.arange(25).reshape(5, 5) / 40, np.float16))
        x = b.node("Cast", x, to=onnx.TensorProto.FLOAT)
    return b.model(b.node("MatMul", b.node("Relu", x), b.weight(5, 3)))


@pytest.mark.parametrize("merges", [True, False])
@pytest.mark.parametrize(
    "kind", ["gemm", "scaled gemm", "transposed", "shared", "also looked up", "float16"]
)
def test_the_saved_model_is_the_trained_one(kind: str, merges: bool) -> None:
    trainer = mt.Trainer(products(kind), lora=2, lora_alpha=4, lr=0.03, merge_lora=merges)
    tolerance = 2e-3 if kind == "float16" else 1e-5
    losses = trainer.fit(DATA, epochs=20, quiet=True).losses
    assert losses[0] == pytest.approx(loss_in_onnx_runtime(products(kind)), rel=tolerance)
    assert losses[-1] < 0.8 * losses[0]
    assert len(trainer.weights()) == 4
    model = saved(trainer)
    assert loss_in_onnx_runtime(model) == pytest.approx(trainer.step(DATA), rel=tolerance)
    assert any("lora" in name for name in weights_of(model)) != merges


def wide() -> onnx.ModelProto:
    b = ModelBuilder()
    x = b.input("x", ["batch", 5])
    for shape in (5, 32), (32, 32):
        x = b.node("Relu", b.node("Add", b.node("MatMul", x, b.weight(*shape)), b.weight(32)))
    return b.model(b.node("MatMul", x, b.weight(32, 3, scale=0.1)))


def quantized(how: str) -> onnx.ModelProto:
    class Reader(quantization.CalibrationDataReader):
        batches = iter([{"x": DATA["x"]}])

        def get_next(self) -> dict | None:
            return next(self.batches, None)

    onnx.save(wide(), "float.onnx")
    if how == "dynamic":
        quantization.quantize_dynamic(
            "float.onnx", "int8.onnx", per_channel=True, reduce_range=True
        )
    elif how in ("QDQ", "QOperator"):
        layout = quantization.QuantFormat[how]
        quantization.quantize_static("float.onnx", "int8.onnx", Reader(), layout, reduce_range=True)
    else:
        mode = how.removeprefix("own ")
        mt.quantize("float.onnx", {"x": DATA["x"]}, mode=mode, smoothing=0).save("int8.onnx")
    return onnx.load("int8.onnx")


@pytest.mark.parametrize("how", ["dynamic", "QDQ", "own static", "own weight-only"])
def test_gradients_pass_through_quantized_layers(how: str) -> None:
    def stepped(model: onnx.ModelProto) -> list[np.ndarray]:
        trainer = mt.Trainer(model, lora=3, optimizer="sgd")
        trainer.step(DATA)
        return [w for name, w in trainer.weights().items() if name.endswith("lora_b")]

    for ours, theirs in zip(stepped(quantized(how)), stepped(wide()), strict=True):
        assert np.linalg.norm(ours - theirs) < 0.2 * np.linalg.norm(theirs)


@pytest.mark.parametrize("how", ["dynamic", "QDQ", "own static", "own dynamic", "own weight-only"])
def test_a_quantized_model_stays_so_unless_it_is_merged(how: str) -> None:
    model = quantized(how)
    for merges in None, True:
        trainer = mt.Trainer(model, lora=3, lr=0.01, merge_lora=merges)
        losses = [trainer.step(DATA) for _ in range(15)]
        assert losses[-1] < losses[0] - 0.1
        assert sum(w.any() for w in trainer.weights().values()) == 6
        result = saved(trainer)
        assert loss_in_onnx_runtime(result) == pytest.approx(trainer.step(DATA), abs=0.02)
        matrices = [w for w in weights_of(result).values() if w.shape == (32, 32)]
        assert [w.dtype.kind == "f" for w in matrices] == [bool(merges)]


def test_integers_that_stop_the_gradient_are_refused() -> None:
    b = ModelBuilder()
    x = b.node("MatMul", b.input("x", ["batch", 5]), b.weight(5, 3))
    scale, zero = b.constant(0.1), b.constant(0, np.int8)
    moved = b.node("Identity", b.node("QuantizeLinear", x, scale, zero))
    model = b.model(b.node("Add", x, b.node("DequantizeLinear", moved, scale, zero)))
    with pytest.raises(mt.Error, match=r"no gradient passes through .* 'QuantizeLinear_1'"):
        mt.Trainer(model, lora=2)
    with pytest.raises(mt.Error, match="lora needs a MatMul"):
        mt.Trainer(quantized("QOperator"), lora=2)


@pytest.mark.parametrize(("bits", "merges"), [(0, None), (4, None), (4, True)])
def test_a_decoder_with_adapters_generates(bits: int, merges: bool | None) -> None:
    model = decoders.fused(bits=bits, accuracy_level=1)
    row = decoders.tokens(8)
    trainer = mt.Trainer(model, loss="next-token", lora=4, lr=0.02, merge_lora=merges)
    assert len(trainer.weights()) == 2 * 7 * decoders.LAYERS, "the last layer has no adapter"
    trainer.fit({"input_ids": row[None]}, epochs=30, quiet=True)
    result = saved(trainer)
    loss = cross_entropy(decoders.logits_of(result, row)[:-1].astype(float), row[1:])
    assert loss == pytest.approx(trainer.step({"input_ids": row[None]}), abs=1e-4)
    assert list(mt.LanguageModel(result, 16).generate(row[:1], 7)) == list(row[1:])
    assert ops_of(result).count("MatMulNBits") == (0 if not bits else 1 if merges else 15)


def test_patterns_choose_the_products_and_a_new_head_is_trained_whole() -> None:
    trainer = mt.Trainer(tagger(), lora=1, only="block.*")
    assert trainer.weights().keys() == {"block.0.mix.lora_a", "block.0.mix.lora_b"}
    trainer = mt.Trainer(wide(), lora=2, classes=3, freeze="constant0", lr=0.03)
    adapted = {"constant2.lora_a", "constant2.lora_b", "new_head.weight"}
    assert trainer.weights().keys() == adapted
    trainer.fit(DATA, epochs=5, quiet=True)
    assert loss_in_onnx_runtime(saved(trainer)) == pytest.approx(trainer.step(DATA), rel=1e-5)


def test_adapters_that_were_kept_apart_can_be_trained_on() -> None:
    options = {"optimizer": "sgd", "lr": 0.5}
    first = mt.Trainer(mt.quantize(wide(), mode="weight-only"), lora=2, lora_alpha=6, **options)
    first.step(DATA)
    second = mt.Trainer(saved(first), only="*.lora_?", **options)
    assert second.step(DATA) == pytest.approx(first.step(DATA), rel=1e-6)
    assert_near(second.weights(), first.weights(), 1e-6)


def test_a_new_head_can_be_frozen() -> None:
    trainer = mt.Trainer(wide(), lora=2, classes=3, freeze=["constant0", "new_head.*"])
    assert trainer.weights().keys() == {"constant2.lora_a", "constant2.lora_b"}


def test_adapters_are_stacked_and_never_adapted() -> None:
    model, names = tagger(), set()
    for stem in "head", "head_2", "head_3":
        trainer = mt.Trainer(model, lora=1, merge_lora=False, only="head*")
        assert trainer.weights().keys() == {f"{stem}.lora_a", f"{stem}.lora_b"}
        model, names = saved(trainer), names | trainer.weights().keys()
    assert mt.Trainer(model, only="*.lora_?").weights().keys() == names


@pytest.mark.parametrize("merges", [False, True])
def test_adapters_beside_four_bit_floats(merges: bool) -> None:
    model = wide()
    for i, node in enumerate(model.graph.node):
        node.name = f"/layer{i}/{node.op_type}"
    quantizer = MatMulBnb4Quantizer(model, MatMulBnb4Quantizer.NF4, 16)
    quantizer.process()
    model = quantizer.model.model
    assert "layer0.weight_absmax" in [each.alias for each in mt.load(model).weights]
    trainer = mt.Trainer(model, lora=2, merge_lora=merges, lr=0.03)
    before = trainer.step(DATA)
    assert before == pytest.approx(loss_in_onnx_runtime(model), rel=1e-5)
    result = saved(trainer)
    assert ("MatMulBnb4" in ops_of(result)) != merges
    assert loss_in_onnx_runtime(result) == pytest.approx(trainer.step(DATA), rel=1e-5)
    assert loss_in_onnx_runtime(result) < before


def test_the_command_resumes_and_keeps_external_weights_outside() -> None:
    onnx.save(tagger(), "model.onnx", save_as_external_data=True, size_threshold=100)
    np.savez("data.npz", **in_file(sentences()))

    def run(epochs: int, name: str) -> dict:
        flags = "--lora", "40", "--no-merge-lora", "--batch-size", "4", "--epochs", str(epochs)
        minitvm("train", "model.onnx", "--data", "data.npz", *flags, "--resume", "-o", name)
        return weights_of(onnx.load(name))

    run(1, "a.onnx")
    assert_same_bits(run(2, "a.onnx"), w := run(2, "b.onnx"))
    assert w["head.lora_b"].any()
    np.testing.assert_array_equal(w[TABLE], initial(tagger())[TABLE])
    stored = onnx.load("b.onnx", load_external_data=False).graph.initializer
    assert "head.lora_b" in [each.name for each in stored if each.external_data]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"lora": 0}, "lora must be at least 1"),
        ({"lora_alpha": 2}, "lora_alpha needs the rank"),
        ({"lora": 2, "only": "*.b"}, r"'\*.b' matches no matrix of a product; .* 'first.w'"),
        ({"lora": 2, "freeze": "*"}, "no product to adapt"),
    ],
)
def test_bad_options_are_refused(options: dict, words: str) -> None:
    with pytest.raises(mt.Error, match=words):
        mt.Trainer(perceptron(), **options)
