"""Values and gradients through `torch.compile`, on the samples with which PyTorch tests itself."""

import copy
import itertools
import random
import re
from typing import Any

import pytest
import torch
from torch.testing._internal.common_methods_invocations import binary_ufuncs, op_db, unary_ufuncs
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_map_only
from torch_backends import assert_near, compiled, values_and_gradients

pytestmark = pytest.mark.usefixtures("fresh_start")
SAMPLES = 4
SHARES = {torch.float32: 2e-5, torch.float64: 1e-11, torch.bfloat16: 3e-2, torch.int64: 0}
# These leave their results or their gradients undefined, or need a GPU.
UNDEFINED = r"empty|^linalg\.eig$|^jiterator"
# Eager mode rounds this slope of 1/6 to float32, so the definition stands in for it.
FORMULAS = {("nn.functional.hardsigmoid", torch.float64): lambda x: (x + 3).clamp(0, 6) / 6}
SPECIAL = 0.0, -0.0, 1, -1, 0.5, 2.5, -3, 1e-6, 100, -1e30, torch.inf, -torch.inf, torch.nan


def some(samples: Any) -> list[Any]:
    every = list(itertools.islice(samples, 200))
    return random.Random(0).sample(every, min(SAMPLES, len(every)))


def cases() -> Any:
    for op, dtype in itertools.product(op_db, SHARES):
        # So few values give ties, whose order these operators leave open.
        has_ties = dtype in (torch.bfloat16, torch.int64) and op.name in ("msort", "topk")
        if dtype in op.supported_dtypes("cpu") and not (has_ties or re.search(UNDEFINED, op.name)):
            yield pytest.param(op, dtype, id=f"{op.full_name}-{str(dtype)[6:]}")


@pytest.mark.parametrize(("op", "dtype"), list(cases()))
def test_operator(op: Any, dtype: torch.dtype) -> None:
    has_gradient = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    has_gradient &= dtype.is_floating_point
    samples = some(op.sample_inputs("cpu", dtype, requires_grad=has_gradient))
    calls = [([each.input, *each.args], each.kwargs) for each in samples]

    def on_each(calls: list[Any], function: Any = op.op) -> list[Any]:
        return [function(*positional, **keywords) for positional, keywords in calls]

    def widened(x: torch.Tensor) -> torch.Tensor:
        return x.detach().double().requires_grad_(x.requires_grad) if x.dtype == dtype else x

    oracle = FORMULAS.get((op.name, dtype), op.op)
    expected = values_and_gradients(lambda calls: on_each(calls, oracle), calls)
    actual = values_and_gradients(compiled(on_each), calls)
    for i, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        try:
            assert_near([ours], [theirs], max(SHARES[dtype], SHARES.get(theirs.dtype, 0)))
        except AssertionError:
            if dtype not in (torch.float32, torch.bfloat16) or not ours.is_floating_point():
                raise
            # Where rounding matters this much, the error must be of the size of eager mode's own.
            truth = values_and_gradients(on_each, tree_map_only(torch.Tensor, widened, calls))[i]
            allowed = 4 * (theirs - truth).nan_to_num(0).abs().max().item()
            torch.testing.assert_close(ours.double(), truth.double(), rtol=0, atol=allowed)


ELEMENTWISE = [
    op
    for op in unary_ufuncs + binary_ufuncs
    # A cast to an integer is undefined for the values that it cannot hold.
    if torch.float32 in op.supported_dtypes("cpu")
    and not re.search(rf"{UNDEFINED}|^(_refs|byte|char|short|int|long)", op.name)
]


@pytest.mark.parametrize("op", ELEMENTWISE, ids=lambda op: op.full_name)
def test_special_values(op: Any) -> None:
    x = torch.tensor(SPECIAL)
    operands = [x] if op in unary_ufuncs else torch.cartesian_prod(x, x).T.contiguous().unbind()
    keywords = op.sample_kwargs("cpu", x.dtype, x)[0]

    def f(*operands: torch.Tensor) -> Any:
        return op.op(*operands, **keywords)

    torch.testing.assert_close(compiled(f)(*operands), f(*operands), equal_nan=True)


# Under any back end, PyTorch gives this loss of one sample another shape than in eager mode.
MODULES = [info for info in module_db if info.module_cls is not torch.nn.MultiLabelMarginLoss]


@pytest.mark.parametrize("is_training", [True, False], ids=["train", "eval"])
@pytest.mark.parametrize("info", MODULES, ids=lambda info: info.name)
def test_module(info: Any, is_training: bool) -> None:
    dtype = torch.float64 if "Fractional" in info.name else torch.float32  # as its samples hold
    samples = info.module_inputs_func(info, "cpu", dtype, is_training, is_training)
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
