"""How arrays pass in and out."""

import array
import gc
import sys
from collections.abc import Callable

import ml_dtypes
import numpy as np
import onnx_models
import pytest
from onnx_models import assert_identical

import minitvm as mt

TYPES = [
    *(np.bool_, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64),
    *(np.float16, ml_dtypes.bfloat16, np.float32, np.float64),
]
BLOCK = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


class OnlyDLPack:
    """Stands for a tensor of another framework."""

    def __init__(self, source: np.ndarray) -> None:
        self._source = source

    def __dlpack__(self, **options: object) -> object:
        return self._source.__dlpack__(**options)


def read_only(x: np.ndarray) -> np.ndarray:
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


def unaligned(x: np.ndarray) -> np.ndarray:
    return np.frombuffer(b"?" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


def field_of_records(x: np.ndarray) -> np.ndarray:
    records = np.zeros(x.shape, [("tag", np.uint8), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


LAYOUTS = {
    "dense": lambda x: x,
    "read-only": read_only,
    "fortran": np.asfortranarray,
    "transposed": lambda x: x.transpose(2, 0, 1),
    "reversed": lambda x: x[::-1, :, ::-2],
    "broadcast": lambda x: np.broadcast_to(x[:1, :, :1], x.shape),
    "empty": lambda x: x[:, :0],
}
NUMPY_LAYOUTS = {
    "unaligned": unaligned,
    "odd strides": field_of_records,
    "big-endian": lambda x: x.astype(">f4"),
}


@pytest.fixture(scope="module")
def copy() -> mt.Executable:
    return mt.compile(onnx_models.identity(np.float32, ["a", "b", "c"]))


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_passes(dtype: type) -> None:
    x = np.array([0, 1, 2, 100, 7, 0]).astype(dtype)
    executable = mt.compile(onnx_models.identity(dtype, ["n"]))
    assert executable.inputs[0].dtype == dtype
    assert_identical(executable(x), [x])
    assert_identical(executable(x[::-2]), [x[::-2]])


@pytest.mark.parametrize("dtype", [np.bool_, np.int64, np.float16, ml_dtypes.bfloat16, np.float32])
def test_a_numpy_scalar_is_an_array_with_no_axes(dtype: type) -> None:
    executable = mt.compile(onnx_models.identity(dtype, []))
    assert_identical(executable(dtype(3)), [np.array(3, dtype)])


@pytest.mark.parametrize("name", [*LAYOUTS, *NUMPY_LAYOUTS])
def test_every_layout_passes(copy: mt.Executable, name: str) -> None:
    x = (LAYOUTS | NUMPY_LAYOUTS)[name](BLOCK)
    assert_identical(copy(x), [x.astype(np.float32)])


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_passes_by_dlpack(copy: mt.Executable, layout: Callable) -> None:
    assert_identical(copy(OnlyDLPack(layout(BLOCK))), [layout(BLOCK)])


def test_any_buffer_or_list_passes() -> None:
    executable = mt.compile(onnx_models.identity(np.int64, [3]))
    for x in (array.array("q", [1, 2, 3]), memoryview(np.array([1, 2, 3])), [1, 2, 3]):
        assert_identical(executable(x), [np.array([1, 2, 3])])


@pytest.mark.parametrize("wrap", [np.asarray, OnlyDLPack])
def test_a_dense_input_is_not_copied(wrap: Callable) -> None:
    b = onnx_models.ModelBuilder()
    executable = mt.compile(b.model(b.node("Gather", b.input("x", ["n"]), b.constant(5, np.int64))))
    # The array claims a terabyte, of which the model reads one element, and a copy would read all.
    (element,) = executable(wrap(np.lib.stride_tricks.as_strided(BLOCK, (2**38,), (4,))))
    assert element == 5


def test_outputs_own_their_memory() -> None:
    executable = mt.compile(onnx_models.identity(np.float32, [2, 3, 4]))
    x = BLOCK.copy()
    (first,), (second,) = executable(x), executable(x + 1)
    x[:] = 0
    del executable
    gc.collect()
    assert type(first) is np.ndarray
    second += 1
    assert_identical([first, second], [BLOCK, BLOCK + 2])


def test_inputs_are_let_go(copy: mt.Executable) -> None:
    x = BLOCK.copy()
    before = sys.getrefcount(x)
    copy(x)
    copy.run({"x": OnlyDLPack(x)})
    with pytest.raises(mt.Error):
        copy(x, None)
    gc.collect()
    assert sys.getrefcount(x) == before
