"""The layering check tells right includes and calls from wrong ones."""

import subprocess

import pytest
from check_layers import call_faults, include_fault


@pytest.mark.parametrize(
    ("layer", "header", "allowed"),
    [
        ("graph/ir", "graph/ir/ir.h", True),
        ("graph/ir", "support/symbolic/dim.h", True),
        ("graph/ir", "minitvm/tensor.h", True),
        ("graph/ir", "fmt/core.h", True),
        ("graph/ir", "graph/nn/math.h", False),
        ("graph/text", "graph/nn/math.h", False),
        ("graph/ir", "backend/schedule/plan.h", False),
        ("graph/ir", "../nn/math.h", False),
        ("backend/codegen", "llvm/IR/Module.h", True),
        ("compile/library", "llvm/IR/Module.h", False),
        ("compile/library", "lld/Common/Driver.h", False),
        ("compile/library", "runtime/library.h", True),
        ("compile/library", "runtime/runtime.h", False),
        ("runtime", "support/base/error.h", False),
        ("minitvm", "support/base/error.h", False),
    ],
)
def test_includes(layer, header, allowed):
    assert (include_fault(layer, header) is None) == allowed


def test_a_call_upwards_is_seen_with_no_include(tmp_path):
    def object_of(name, other):
        source, output = f"void {other}(); void {name}() {{ {other}(); }}", tmp_path / f"{name}.o"
        subprocess.run(["c++", "-xc++", "-c", "-", "-o", output], input=source.encode(), check=True)
        return [output]

    objects = {"graph/ir": object_of("low", "high"), "onnx": object_of("high", "low")}
    assert list(call_faults(objects)) == [
        "graph/ir calls high(), but onnx is not in a row below graph/ir"
    ]
