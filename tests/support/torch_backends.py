"""What the tests of `torch.compile` share."""

import tomllib
from importlib.metadata import EntryPoint
from typing import Any

import torch
from onnx_models import ROOT
from torch.utils._pytree import tree_leaves

GROUP = "torch_dynamo_backends"
DECLARED = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"][GROUP]
BACKEND = EntryPoint("minitvm", DECLARED["minitvm"], GROUP).load()


def compiled(function: Any, **options: Any) -> Any:
    return torch.compile(function, backend=BACKEND, **options)


def values_and_gradients(function: Any, *arguments: Any, wrt: Any = ()) -> list[Any]:
    """Returns the results, and the gradients of a random sum of them, the same at each call."""
    torch.manual_seed(1)
    results = [y for y in tree_leaves(function(*arguments)) if isinstance(y, torch.Tensor)]
    sources = [x for x in tree_leaves([arguments, *wrt]) if getattr(x, "requires_grad", False)]
    targets = [y for y in results if y.requires_grad]
    if not sources or not targets:
        return results
    torch.manual_seed(2)
    cotangents = [torch.randn(y.shape, dtype=torch.bfloat16).to(y.dtype) for y in targets]
    gradients = torch.autograd.grad(targets, sources, cotangents, materialize_grads=True)
    return [*results, *gradients]


def assert_near(actual: list[Any], expected: list[Any], share: float) -> None:
    """Allows each tensor an error of this share of its largest element, or of 0.01."""
    assert len(actual) == len(expected)
    for i, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        finite = theirs.detach().to_dense().flatten().cdouble().abs().nan_to_num(0, 0, 0)
        largest = max([0.01, *finite.topk(min(1, len(finite))).values.tolist()])
        allowed = share * largest if theirs.is_floating_point() or theirs.is_complex() else 0
        torch.testing.assert_close(
            ours, theirs, rtol=0, atol=allowed, equal_nan=True, msg=f"tensor {i}: {{}}".format
        )
