"""A model that was read from ONNX is saved as it was read."""

from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest
from onnx import TensorProto, helper, numpy_helper

import minitvm as mt

pytestmark = pytest.mark.usefixtures("folder")


def annotated_model() -> onnx.ModelProto:
    """With tensors in every place that one can be, and fields that the importer does not read."""
    random = np.random.default_rng(0)

    def tensor(name: str) -> TensorProto:
        return numpy_helper.from_array(random.standard_normal(400, np.float32), name)

    def info(name: str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, [400])

    add = helper.make_node("Add", ["b", "inner"], ["c"])
    branch = helper.make_graph([add], "branch", [], [info("c")], [tensor("inner")])
    nodes = [
        helper.make_node("Constant", [], ["k"], value=tensor("k")),
        helper.make_node("Mul", ["x", "w"], ["a"], name="scale", doc_string="scales"),
        helper.make_node("Add", ["a", "k"], ["b"]),
        helper.make_node("If", ["flag"], ["y"], then_branch=branch, else_branch=branch),
    ]
    initializers = [tensor("w"), tensor("unused"), numpy_helper.from_array(np.array(True), "flag")]
    initializers[0].doc_string = "a weight"
    graph = helper.make_graph(nodes, "annotated", [info("x")], [info("y")], initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {"licence": "none"})
    return model


def test_every_field_survives() -> None:
    mt.load(annotated_model()).save("saved.onnx")
    assert onnx.load("saved.onnx") == annotated_model()


def test_external_data_is_written_beside_the_new_file() -> None:
    Path("old").mkdir()
    onnx.save(annotated_model(), "old/m.onnx", save_as_external_data=True, convert_attribute=True)
    graph = mt.load("old/m.onnx")
    for file in Path("old").iterdir():
        file.unlink()
    graph.save("saved.onnx")

    assert Path("saved.onnx.data").stat().st_size == 1600
    feed = {"x": np.arange(400, dtype=np.float32)}
    actual = onnx_models.onnx_runtime(Path("saved.onnx")).run(None, feed)
    np.testing.assert_allclose(actual, mt.compile(annotated_model()).run(feed), rtol=1e-6)


def test_dropout_in_training_mode_is_saved_without_the_seed_input() -> None:
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [4]) for name in "xy")
    mode = numpy_helper.from_array(np.array(True), "mode")
    node = helper.make_node("Dropout", ["x", "", "mode"], ["y"], name="drop")
    model = helper.make_model(helper.make_graph([node], "g", [x], [y], [mode]))
    mt.load(model).save("saved.onnx")
    assert onnx.load("saved.onnx") == model
