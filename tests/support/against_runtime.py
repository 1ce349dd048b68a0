"""Runs a model in a session and in ONNX Runtime, whatever the kinds of its inputs and outputs."""

from typing import Any

import numpy as np
import onnx
import onnx_models
from onnx import helper

import minitvm as mt


def one_node(
    operator: str, *inputs: np.ndarray, version: int = 4, **attributes: Any
) -> onnx.ModelProto:
    """The inputs have the arrays' types and ranks. `version` is the opset of ai.onnx.ml."""
    domain, _, name = operator.rpartition(".")
    declared = [
        helper.make_tensor_value_info(
            f"x{i}", helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim
        )
        for i, x in enumerate(inputs)
    ]
    node = helper.make_node(name, [x.name for x in declared], ["y"], domain=domain, **attributes)
    graph = helper.make_graph([node], "test", declared, [helper.make_empty_tensor_value_info("y")])
    opsets = {"": 20, "ai.onnx.ml": version, "com.microsoft": 1}
    imports = [helper.make_opsetid(*each) for each in opsets.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=10)


def assert_same(actual: Any, expected: Any) -> None:
    assert type(actual) is type(expected)
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        assert_same(np.array([actual[key] for key in expected]), np.array([*expected.values()]))
    elif expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-4, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def checked_results(model: onnx.ModelProto, *inputs: Any) -> list[Any]:
    """The session's results, which must be ONNX Runtime's."""
    session, oracle = mt.InferenceSession(model), onnx_models.onnx_runtime(model)
    assert [x.type for x in session.get_inputs()] == [x.type for x in oracle.get_inputs()]
    assert [y.type for y in session.get_outputs()] == [y.type for y in oracle.get_outputs()]
    feed = {x.name: value for x, value in zip(oracle.get_inputs(), inputs, strict=True)}
    results = session.run(None, feed)
    assert_same(results, oracle.run(None, feed))
    return results
