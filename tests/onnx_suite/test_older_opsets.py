"""The backend suite tries only the newest version of most operators. Here its cases are rewritten
for each earlier one from opset 7 on, and ONNX Runtime says what they then mean."""

import collections
import copy
import dataclasses
import itertools
import re
from collections.abc import Iterator

import backend_suite
import numpy as np
import onnx
import onnx_models
import pytest
import shortfalls
from backend_suite import Case
from onnx import helper
from onnx.defs import OpSchema

from minitvm import onnx_backend

FIRST_OPSET = 7
# The attributes that later became inputs of another name.
RENAMED = {"constant_value": "value", "K": "k"}
# These mean the same in each version, and ONNX Runtime misses the suite's own expected values.
BY_THE_SUITE = "|".join(
    [
        r"averagepool_1d_dilations_same_.*",
        r"dft(_axis|_i?rfft)?_in_.*",
        r"logsoftmax_small_log_probability_float.._axis_-1_.*",
        r"mvn_zero_variance_.*",
        r"scatter(_elements|nd)_mean_.*",
        r"sce_small_loss_.*",
    ]
)
# It counts negative indices from the back already, where the specification has them out of range.
EARLY_ONE_HOT = r"onehot_(negative|out_of_range)_indices_in_opset_9"

VERSIONS = collections.defaultdict(list)
for each in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
    VERSIONS[each.domain, each.name].append(each)


def as_attribute(declared: OpSchema.Attribute, value: np.ndarray) -> onnx.AttributeProto:
    kind = int(declared.type)
    is_list = kind in (onnx.AttributeProto.INTS, onnx.AttributeProto.FLOATS)
    is_float = kind in (onnx.AttributeProto.FLOAT, onnx.AttributeProto.FLOATS)
    numbers = value.astype(float if is_float else int).ravel().tolist()
    return helper.make_attribute(declared.name, numbers if is_list else numbers[0], attr_type=kind)


def rewritten(case: Case, now: OpSchema, then: OpSchema) -> Case:
    model = copy.deepcopy(case.model)
    graph, node = model.graph, model.graph.node[0]
    values = dict(zip((info.name for info in graph.input), case.data_sets[0][0], strict=True))
    for i, formal in enumerate(now.inputs[: len(node.input)]):
        attribute = then.attributes.get(RENAMED.get(formal.name, formal.name))
        if attribute and node.input[i]:
            node.attribute.append(as_attribute(attribute, values.pop(node.input[i])))
            node.input[i] = ""
    # As Resize's `roi` once was.
    for i, formal in reversed(list(enumerate(now.inputs[: len(node.input)]))):
        is_last = i == len(node.input) - 1
        if not node.input[i] and (is_last or formal.name not in [x.name for x in then.inputs]):
            del node.input[i]
    kept = [info for info in graph.input if info.name in values]
    del graph.input[:]
    graph.input.extend(kept)
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")
    opset = max(then.since_version, FIRST_OPSET)
    model.opset_import[0].version, model.ir_version = opset, 10
    name = f"{case.name}_in_opset_{opset}"
    data = [*values.values()], case.data_sets[0][1]
    return dataclasses.replace(case, name=name, model=model, data_sets=[data])


def older_forms(case: Case) -> Iterator[Case]:
    nodes, (inputs, outputs) = case.model.graph.node, case.data_sets[0]
    is_plain = all(isinstance(x, np.ndarray) and x.dtype.kind in "biuf" for x in inputs + outputs)
    if case.kind != "node" or len(nodes) != 1 or nodes[0].domain or not is_plain:
        return
    if shortfalls.known_reason(case.name, "differs", "") or "training_dropout" in case.name:
        return
    opset = case.model.opset_import[0].version
    versions = [each for each in VERSIONS["", nodes[0].op_type] if each.since_version <= opset]
    for then, successor in itertools.pairwise(versions):
        if successor.since_version > FIRST_OPSET:
            yield rewritten(case, versions[-1], then)


def is_valid(case: Case) -> bool:
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = 10, {"": case.model.opset_import[0].version}
    try:
        onnx.checker.check_node(case.model.graph.node[0], context)
        onnx.shape_inference.infer_shapes(case.model, check_type=True, strict_mode=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def answered(case: Case) -> Case | None:
    if re.fullmatch(BY_THE_SUITE, case.name):
        return case
    if re.fullmatch(EARLY_ONE_HOT, case.name):
        return None
    inputs = case.data_sets[0][0]
    feed = {info.name: x for info, x in zip(case.model.graph.input, inputs, strict=True)}
    try:
        outputs = onnx_models.onnx_runtime(case.model).run(None, feed)
    except Exception:  # it has a class for each kind of refusal, and no base for them
        return None
    return dataclasses.replace(case, data_sets=[(inputs, outputs)])


OLDER = [form for case in backend_suite.cases() for form in older_forms(case) if is_valid(form)]
ANSWERED = filter(None, map(answered, backend_suite.sample(OLDER, 40, each_operator=False)))


@pytest.mark.parametrize("case", list(ANSWERED), ids=lambda case: case.name)
def test_has_the_meaning_of_its_version(case: Case) -> None:
    backend_suite.check(case)


@pytest.mark.parametrize(("opset", "row"), [(9, [0, 0, 0]), (11, [0, 0, 1])])
def test_a_negative_index_is_hot_from_opset_11_on(opset: int, row: list[int]) -> None:
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": {opset}]>
        main (int64[1] i) => (y) <int64 depth = {{3}}, float[2] values = {{0, 1}}> {{
            y = OneHot(i, depth, values)
        }}""")
    assert onnx_backend.run_model(model, [np.array([-1])])[0].tolist() == [row]
