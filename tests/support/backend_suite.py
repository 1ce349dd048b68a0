"""The cases of ONNX's backend suite, and what MiniTVM makes of them."""

import copy
import functools
import os
import re
import warnings
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_models
from onnx import numpy_helper
from onnx.backend.test import loader
from onnx.backend.test.runner import Runner

import minitvm as mt
from minitvm import onnx_backend

KINDS = ("node", "simple", "pytorch-converted", "pytorch-operator")
DOCUMENTED = set(re.findall(r"\w+", (onnx_models.ROOT / "docs/onnx.md").read_text()))

# The names of cases whose expected values MiniTVM does not give.
ROUNDING = "|".join(
    [
        r"logsoftmax_small_log_probability_.*_expanded.*",
        r"dft_inverse(_opset19)?",
        r"geglu(_approximate_none)?(_expanded)?",
        r"attention_4d_causal_fp16_expanded",
    ]
)
RANDOM = r"bernoulli.*|training_dropout(_default)?(_mask)?"
DISPUTED = r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


@dataclass
class Case:
    kind: str
    name: str
    model: onnx.ModelProto
    data_sets: list[tuple[list[Any], list[Any]]]
    rtol: float
    atol: float


def _array(value: Any) -> Any:
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def _read(folder: Path, stem: str, declared: Any) -> list[Any]:
    def read(number: int) -> Any:
        data = (folder / f"{stem}_{number}.pb").read_bytes()
        if declared[number].type.HasField("sequence_type"):
            return numpy_helper.to_list(onnx.SequenceProto.FromString(data))
        if declared[number].type.HasField("optional_type"):
            return numpy_helper.to_optional(onnx.OptionalProto.FromString(data))
        return numpy_helper.to_array(onnx.TensorProto.FromString(data))

    return [read(number) for number in range(len(list(folder.glob(f"{stem}_*.pb"))))]


def _case(kind: str, test: Any) -> Case:
    if test.model is not None:
        model = test.model
        sets = [([*map(_array, given)], [*map(_array, wanted)]) for given, wanted in test.data_sets]
    else:
        model = onnx.load(Path(test.model_dir) / "model.onnx")
        sets = [
            (_read(each, "input", model.graph.input), _read(each, "output", model.graph.output))
            for each in sorted(Path(test.model_dir).glob("test_data_set_*"))
        ]
    return Case(kind, test.name.removeprefix("test_"), model, sets, test.rtol, test.atol)


@functools.cache
def cases() -> list[Case]:
    """The cases of the installed version of ONNX, which may not have every kind."""
    kinds = [kind for kind in KINDS if kind == "node" or (Path(loader.DATA_DIR) / kind).exists()]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = [_case(kind, test) for kind in kinds for test in loader.load_model_tests(kind=kind)]
    return sorted(found, key=lambda case: (KINDS.index(case.kind), case.name))


def sample(chosen: list[Case], one_in: int, each_operator: bool = True) -> list[Case]:
    """A fixed share of them and the first case of each operator; all with MINITVM_TEST_ALL."""
    if os.environ.get("MINITVM_TEST_ALL"):
        return chosen
    nodes = [(case.model.graph.node, case.name) for case in reversed(chosen) if each_operator]
    firsts = {each[0].op_type: name for each, name in nodes if len(each) == 1}.values()
    return [c for c in chosen if c.name in firsts or zlib.crc32(c.name.encode()) % one_in == 0]


def with_constants(case: Case, varying: list[int]) -> onnx.ModelProto:
    """The model with all other inputs as initializers."""
    model = copy.deepcopy(case.model)
    declared = list(model.graph.input)
    del model.graph.input[:]
    for i, (info, value) in enumerate(zip(declared, case.data_sets[0][0], strict=True)):
        if i in varying:
            model.graph.input.append(info)
        else:
            model.graph.initializer.append(numpy_helper.from_array(value, info.name))
    return model


def has_plain_tensors(case: Case) -> bool:
    inputs, outputs = case.data_sets[0]
    plain = all(isinstance(x, np.ndarray) and x.dtype.isbuiltin == 1 for x in inputs + outputs)
    numbers = plain and all(x.dtype.kind in "biuf" for x in inputs + outputs)
    declared = [info for info in case.model.graph.input if info.type.HasField("tensor_type")]
    return numbers and len(inputs) == len(declared)


def is_compiled_ahead(case: Case) -> bool:
    exceptional = "|".join([ROUNDING, RANDOM, DISPUTED, "training_dropout.*"])
    supported = {node.op_type for node in case.model.graph.node} <= DOCUMENTED
    return supported and has_plain_tensors(case) and not re.fullmatch(exceptional, case.name)


def fixed(case: Case) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    """The model with its settings, such as axes and shapes, as constants, and its other inputs."""
    inputs = case.data_sets[0][0]
    varying = [i for i, x in enumerate(inputs) if x.ndim > 1 or (x.ndim and x.dtype.kind == "f")]
    model = with_constants(case, varying)
    return model, {info.name: inputs[i] for info, i in zip(model.graph.input, varying, strict=True)}


def assert_similar(case: Case, expected: list[Any], actual: Any) -> None:
    """By the suite's own rule."""
    assert len(actual) == len(expected)
    for wanted, given in zip(expected, actual, strict=True):
        if isinstance(wanted, list):
            assert isinstance(given, list)
            assert_similar(case, wanted, given)
        elif wanted is None:
            assert given is None
        else:
            Runner.assert_similar_outputs([wanted], [given], case.rtol, case.atol)


def check(case: Case) -> None:
    """Compiles and runs it. Raises mt.Error if it is refused, and AssertionError if it differs."""
    prepared = onnx_backend.prepare(case.model)
    for inputs, expected in case.data_sets:
        assert_similar(case, expected, prepared.run(inputs))


def outcome(case: Case) -> tuple[str, str]:
    try:
        check(case)
    except mt.Error as error:
        return "refused", str(error)
    except AssertionError as error:
        return "differs", str(error)
    return "passed", ""
