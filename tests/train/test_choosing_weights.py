"""Listing weights, choosing them by their layers' names, and tying those that are stored twice."""

import numpy as np
import onnx
import pytest
from command import minitvm, minitvm_json
from onnx_models import ModelBuilder
from sequence_models import (
    BIAS,
    COPY,
    MIX,
    TABLE,
    descended,
    initial,
    padded,
    sentences,
    tagger,
    tagging_loss,
)
from training_models import assert_near, samples, weights_of

import minitvm as mt

pytestmark = pytest.mark.usefixtures("folder")


def aliases_of(model: onnx.ModelProto) -> dict[str, str]:
    return {each.name: each.alias for each in mt.load(model).weights if each.alias}


def test_weights_are_listed() -> None:
    onnx.save(model := tagger(), "model.onnx")
    listed = {each.name: tuple(each.shape) for each in mt.load(model).weights}
    assert listed.items() >= {name: w.shape for name, w in initial(model, False).items()}.items()
    assert aliases_of(model) == {MIX: "block.0.mix.weight", COPY: "head.weight"}
    lines = minitvm("inspect", "model.onnx", "--weights").stdout.splitlines()
    assert [MIX, "float64[4,", "4]", "block.0.mix.weight"] in map(str.split, lines)
    entry = {"name": COPY, "dtype": "float64", "shape": [4, 7], "alias": "head.weight"}
    assert entry in minitvm_json("inspect", "model.onnx", "--weights")["weights"]


def test_a_bias_names_its_layer_where_the_nodes_do_not() -> None:
    model = tagger()
    for i, node in enumerate(model.graph.node):
        node.name = f"node_{i}"
    assert aliases_of(model) == {MIX: "block.0.mix.weight"}


@pytest.mark.parametrize(
    ("scopes", "alias"),
    [("['', 'top', 'top.head', 'linear_7']", "top.head.weight"), ("['', 'mm']", ""), ("['a", "")],
)
def test_metadata_names_a_layer_without_a_bias(scopes: str, alias: str) -> None:
    model = tagger()
    model.graph.node[-1].name = "node_linear_7"
    model.graph.node[-1].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    assert aliases_of(model).get(COPY, "") == alias


def test_damaged_metadata_is_ignored() -> None:
    model = tagger()
    model.graph.node[-1].metadata_props.add(key="key", value="value")
    whole = model.SerializeToString()
    damaged = whole.replace(b"\x03key", b"\x7fkey")
    assert damaged != whole
    assert len(mt.load(damaged).weights) == len(mt.load(whole).weights)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"only": "block.0.*"}, {MIX, BIAS}),
        ({"only": MIX}, {MIX}),
        ({"only": "head.weight"}, {TABLE, COPY}),
        ({"freeze": "embed.*"}, {MIX, BIAS}),
        ({"freeze": "embed.*", "tie_weights": False}, {MIX, BIAS, COPY}),
    ],
)
def test_patterns_match_any_name_of_a_weight(options: dict, names: set[str]) -> None:
    assert mt.Trainer(tagger(), **options).weights().keys() == names


@pytest.mark.parametrize("is_tied", [True, False])
def test_a_table_and_its_transpose_are_trained_as_one(is_tied: bool) -> None:
    data, w = sentences(), initial(tagger(), is_tied)
    trainer = mt.Trainer(tagger(), optimizer="sgd", lr=0.5, tie_weights=is_tied)
    for _ in range(2):
        trainer.step(padded(data))
        w = descended(lambda w: tagging_loss(w, data), w, 0.5)
    trainer.graph().save("trained.onnx")
    saved = initial(onnx.load("trained.onnx"), False)
    assert_near(saved, {COPY: w[TABLE].T} | w, 1e-8)
    assert np.array_equal(saved[COPY], saved[TABLE].T) == is_tied
    assert any("stored twice" in note for note in trainer.notes) == is_tied


RANDOM = np.random.default_rng(0).normal(0, 0.5, (5, 5))


@pytest.mark.parametrize(
    ("names", "matrix", "is_tied"),
    [
        (("onnx::MatMul_8", "onnx::MatMul_9"), RANDOM, True),
        (("layers.0.fc.weight", "layers.1.fc.weight"), RANDOM, False),
        (("first", "second"), np.eye(5), False),
    ],
)
def test_matrices_that_only_start_alike_grow_apart(
    names: tuple[str, str], matrix: np.ndarray, is_tied: bool
) -> None:
    b = ModelBuilder()
    x = b.input("x", ["batch", 5])
    for name in names:
        x = b.node("Tanh", b.node("MatMul", x, b.constant(matrix, name=name)))
    mt.train(b.model(x), samples(8), optimizer="sgd", lr=0.1).save("trained.onnx")
    first, second = weights_of(onnx.load("trained.onnx")).values()
    assert abs(first - matrix).max() > 1e-3
    assert np.array_equal(first, second) == is_tied
