"""Values and gradients through `torch.compile`, on the samples with which PyTorch tests itself."""

import copy
import itertools
import random
from typing import Any

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch_backends import assert_near, compiled, values_and_gradients

pytestmark = pytest.mark.usefixtures("fresh_start")
SAMPLES = 4
SHARES = {torch.float32: 2e-5, torch.float64: 1e-11, torch.bfloat16: 3e-2, torch.int64: 0}


def some(samples: Any) -> list[Any]:
    every = list(itertools.islice(samples, 200))
    return random.Random(0).sample(every, min(SAMPLES, len(every)))


def cases() -> Any:
    for op, dtype in itertools.product(op_db, SHARES):
        if dtype in op.supported_dtypes("cpu"):
            yield pytest.param(op, dtype, id=f"{op.full_name}-{str(dtype)[6:]}")


@pytest.mark.parametrize(("op", "dtype"), list(cases()))
def test_operator(op: Any, dtype: torch.dtype) -> None:
    has_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    has_gradient &= dtype.is_floating_point
    samples = some(op.sample_inputs("cpu", dtype, requires_grad=has_gradient))
    calls = [([each.input, *each.args], each.kwargs) for each in samples]

    def on_each(calls: list[Any]) -> list[Any]:
        return [op.op(*positional, **keywords) for positional, keywords in calls]

    expected = values_and_gradients(on_each, calls)
    assert_near(values_and_gradients(compiled(on_each), calls), expected, SHARES[dtype])


@pytest.mark.parametrize("is_training", [True, False], ids=["train", "eval"])
@pytest.mark.parametrize("info", module_db, ids=lambda info: info.name)
def test_module(info: Any, is_training: bool) -> None:
    samples = info.module_inputs_func(info, "cpu", torch.float32, is_training, is_training)
    samples = some(each for each in samples if each.forward_input)
    calls = [(each.forward_input.args, each.forward_input.kwargs) for each in samples]
    modules = torch.nn.ModuleList(
        info.module_cls(*each.constructor_input.args, **each.constructor_input.kwargs)
        for each in samples
    )

    def on_each(modules: Any, calls: list[Any]) -> list[Any]:
        return [f(*given, **named) for f, (given, named) in zip(modules, calls, strict=True)]

    def outcome(function: Any) -> list[Any]:
        own = copy.deepcopy(modules).train(is_training)
        with torch.set_grad_enabled(is_training):
            results = values_and_gradients(function, own, calls, wrt=list(own.parameters()))
        return [*results, *own.buffers()]

    expected = outcome(on_each)
    assert_near(outcome(compiled(on_each)), expected, 1e-4)
