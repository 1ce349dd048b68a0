"""InferenceSession and the rest of the stand-in for ONNX Runtime. Scripts run on both."""

import copy
import importlib.metadata
import json
import queue
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx_models
import onnxruntime
import pytest

import minitvm as mt

pytestmark = pytest.mark.usefixtures("folder")

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def script(ort: object, path: Path) -> list[object]:
    """As one written for ONNX Runtime goes."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.enable_mem_pattern = False
    options.add_free_dimension_override_by_name("unused", 3)
    session = ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    session.set_providers(["CPUExecutionProvider"])
    meta = session.get_modelmeta()
    feed = {"left": np.ones((2, 3), np.float32), "right": [[1, 2, 3], [4, 5, 6]]}
    return [
        [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()],
        (meta.producer_name, meta.graph_name, meta.version, meta.custom_metadata_map),
        session.get_providers(),
        session.get_overridable_initializers(),
        session.get_session_options().intra_op_num_threads,
        [y.tolist() for y in session.run(None, feed)],
        [y.tolist() for y in session.run(["difference"], feed, ort.RunOptions())],
    ]


def test_a_script_for_onnx_runtime_runs_as_it_is(tmp_path: Path) -> None:
    model = copy.deepcopy(onnx_models.sum_and_difference())
    model.producer_name, model.model_version = "test", 3
    onnx.helper.set_model_props(model, {"names": "cat, dog"})
    onnx.save(model, tmp_path / "model.onnx")
    assert script(mt, tmp_path / "model.onnx") == script(onnxruntime, tmp_path / "model.onnx")


def test_a_session_names_what_is_wrong() -> None:
    session = mt.InferenceSession(onnx_models.sum_and_difference().SerializeToString())
    with pytest.raises(mt.Error, match="no output named 'total'"):
        session.run(["total"], {})
    with pytest.raises(mt.Error, match="no input named 'middle'"):
        session.run(None, {"middle": X})


def with_bindings(ort: object) -> list[object]:
    session = ort.InferenceSession("model.onnx")
    left, total = X.copy(), np.zeros_like(X)
    right = ort.OrtValue.ortvalue_from_numpy(np.ones_like(X))
    binding = session.io_binding()
    binding.bind_input("left", "cpu", 0, np.float32, left.shape, left.ctypes.data)
    binding.bind_ortvalue_input("right", right)
    binding.bind_output("sum", "cpu", 0, np.float32, total.shape, total.ctypes.data)
    binding.bind_output("difference")
    seen = []
    for _ in range(2):
        session.run_with_iobinding(binding)
        seen += [total.tolist(), [y.tolist() for y in binding.copy_outputs_to_cpu()]]
        left += 1
        right.update_inplace(X * X)
    value = binding.get_outputs()[1]
    (again,) = session.run_with_ort_values(["sum"], {"left": value, "right": right})
    facts = (value.shape(), value.data_type(), value.element_type(), value.device_name())
    return [*seen, facts, value.is_tensor(), value.tensor_size_in_bytes(), again.numpy().tolist()]


def with_options(ort: object) -> list[object]:
    options = ort.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession("model.onnx", options, [("CPUExecutionProvider", {})])
    answers = queue.Queue()
    feed = {"left": X, "right": X}
    session.run_async(None, feed, lambda *answer: answers.put(answer), "mine")
    outputs, mine, error = answers.get(timeout=60)
    names = "enable_cpu_mem_arena enable_profiling inter_op_num_threads log_severity_level"
    return [
        [getattr(session.get_session_options(), name) for name in names.split()],
        int(options.graph_optimization_level),
        options.get_session_config_entry("session.intra_op.allow_spinning"),
        session.get_provider_options(),
        session._model_path,
        ([y.tolist() for y in outputs], mine, error),
    ]


def with_a_scalar_in_a_vector(ort: object) -> list[object]:
    model = onnx_models.parsed("(float[n] x, int64 k) => (y) { f = Cast<to = 1>(k) y = Mul(x, f) }")
    session = ort.InferenceSession(model.SerializeToString())
    return [session.run(None, {"x": X[1], "k": k})[0].tolist() for k in (np.array([2]), [3])]


@pytest.mark.parametrize("program", [with_bindings, with_options, with_a_scalar_in_a_vector])
def test_more_scripts_give_the_same(program: object) -> None:
    assert program(mt) == program(onnxruntime)


def test_an_output_does_not_overrun_the_memory_that_is_bound_to_it() -> None:
    session, small = mt.InferenceSession("model.onnx"), np.zeros((1, 3), np.float32)
    binding = session.io_binding()
    for name in ("left", "right"):
        binding.bind_cpu_input(name, X)
    binding.bind_output("sum", "cpu", 0, np.float32, small.shape, small.ctypes.data)
    with pytest.raises(mt.Error, match="the output 'sum'"):
        session.run_with_iobinding(binding)
    assert not small.any()


def test_a_session_takes_a_saved_library() -> None:
    mt.compile("model.onnx").save("model.so")
    session, original = mt.InferenceSession("model.so"), mt.InferenceSession("model.onnx")
    assert session.get_inputs() == original.get_inputs()
    assert session.run(["sum"], {"left": X, "right": X})[0].tolist() == (2 * X).tolist()


CLIENT = """
import importlib.metadata, importlib.util, json, numpy as np
import onnxruntime as ort
from onnxruntime.capi import _pybind_state
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, NoSuchFile
from onnxruntime.quantization import QuantType

def error_of(call):
    try:
        call()
    except (Fail, InvalidArgument, NoSuchFile) as error:
        return type(error).__name__

session, x = ort.InferenceSession("model.onnx"), np.ones((2, 3), np.float32)
print(json.dumps([
    type(session).__module__.partition(".")[0],
    importlib.util.find_spec("onnxruntime") is not None,
    ort.__version__ == importlib.metadata.version("onnxruntime"),
    _pybind_state.get_device(),
    QuantType.QInt8.name,
    error_of(lambda: ort.InferenceSession("missing.onnx")),
    error_of(lambda: session.run(None, {"left": x, "right": x[:, :2]})),
    error_of(lambda: session.run(None, {"left": x, "right": x.astype(int)})),
    error_of(lambda: session.run(["total"], {"left": x, "right": x})),
    session.run(None, {"left": x, "right": x})[0].tolist(),
]))
"""


def test_it_stands_in_for_the_whole_package() -> None:
    def printed(first: str) -> list[object]:
        return json.loads(subprocess.check_output([sys.executable, "-c", first + CLIENT]))

    ours, theirs = printed("import minitvm; minitvm.install_as_onnxruntime()"), printed("")
    assert (ours[0], theirs[0]) == ("minitvm", "onnxruntime")
    assert ours[1:] == theirs[1:]


def test_it_needs_no_real_onnx_runtime(folder: Path) -> None:
    for package in ("numpy", "ml_dtypes"):
        files = importlib.metadata.distribution(package)
        for top in {file.parts[0] for file in files.files} - {".."}:
            (folder / top).symlink_to(files.locate_file(top))
    program = f"""
import importlib.metadata, importlib.util, sys
sys.path[:0] = [".", {str(Path(mt.__file__).parents[1])!r}]
assert importlib.util.find_spec("onnxruntime") is None
import minitvm
minitvm.install_as_onnxruntime()
import onnxruntime.capi.onnxruntime_pybind11_state
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
assert len(onnxruntime.InferenceSession("model.onnx").get_inputs()) == 2
"""
    subprocess.run([sys.executable, "-S", "-c", program], check=True)
