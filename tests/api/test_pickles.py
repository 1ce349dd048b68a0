"""Pickles load, including those that version 0.1.0 wrote."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import minitvm as mt

OLD = Path(__file__).with_name("objects-0.1.0.pickle").read_bytes()


@pytest.mark.parametrize("pickled_again", [False, True])
def test_objects_load_whole(pickled_again: bool) -> None:
    objects = pickle.loads(OLD)
    if pickled_again:
        objects = pickle.loads(pickle.dumps(objects))
    longer = mt.Tree({"x": 0.0}, objects["tree"])
    assert mt.jit(lambda tree: tree)(longer).to_list() == [{"x": 0}, {"x": 1}, {"x": 2}]
    assert objects["array_type"] == mt.ArrayType(("n", 2), "float32")
    assert objects["converter"].config == mt.precision.PrecisionConfig.named("bf16")
    assert objects["options"].intra_op_num_threads == 3
    assert objects["jitted"](np.float32(3)) == 9
    names = "compile sum tanh cond grad conv train quantize tune closure custom_vjp"
    others = [mt.precision.LossScaler, mt.autoschedule.kernels_of]
    assert objects["functions"] == [getattr(mt, name) for name in names.split()] + others
