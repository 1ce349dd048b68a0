"""PyTorch's tensors as inputs. Needs bench/setup.sh's environment."""

import ml_dtypes
import numpy as np
import onnx_models
import pytest
import torch
from onnx_models import assert_identical

import minitvm as mt

VALUES = np.arange(6).reshape(2, 3)
TYPES = {
    torch.bool: np.bool_,
    torch.int64: np.int64,
    torch.float16: np.float16,
    torch.bfloat16: ml_dtypes.bfloat16,
    torch.float32: np.float32,
}


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_type_passes(dtype: torch.dtype) -> None:
    executable = mt.compile(onnx_models.identity(TYPES[dtype], ["m", "n"]))
    tensor, expected = torch.tensor(VALUES).to(dtype), VALUES.astype(TYPES[dtype])
    assert_identical(executable(tensor), [expected])
    assert_identical(executable(tensor.T[1:]), [expected.T[1:]])


def test_a_tensor_that_requires_a_gradient_passes() -> None:
    executable = mt.compile(onnx_models.identity(np.float32, [2, 3]))
    parameter = torch.nn.Parameter(torch.tensor(VALUES).float())
    assert_identical(executable(parameter), [VALUES.astype(np.float32)])


def test_a_tensor_with_no_data_is_refused() -> None:
    executable = mt.compile(onnx_models.identity(np.float32, [2, 3]))
    with pytest.raises(mt.Error, match="input"):
        executable(torch.empty(2, 3, device="meta"))
