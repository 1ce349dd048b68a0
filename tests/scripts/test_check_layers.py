"""The layering check tells right includes from wrong ones."""

import pytest
from check_layers import fault


@pytest.mark.parametrize(
    ("folder", "header", "allowed"),
    [
        ("graph", "graph/ir.h", True),
        ("graph", "symbolic/dim.h", True),
        ("graph", "minitvm/tensor.h", True),
        ("graph", "fmt/core.h", True),
        ("graph", "nn/ops.h", False),
        ("graph", "schedule/steps.h", False),
        ("graph", "../nn/ops.h", False),
        ("codegen", "llvm/IR/Module.h", True),
        ("compile", "llvm/IR/Module.h", False),
        ("compile", "lld/Common/Driver.h", False),
        ("compile", "runtime/library.h", True),
        ("compile", "runtime/runtime.h", False),
        ("runtime", "base/error.h", False),
        ("minitvm", "base/error.h", False),
    ],
)
def test_includes(folder: str, header: str, allowed: bool) -> None:
    assert (fault(folder, header) is None) == allowed
