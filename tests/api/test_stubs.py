"""The stubs that the build generates tell type checkers the truth about the extension."""

import ast
import re

import pytest
from command import PACKAGE

import minitvm as mt

SUBMODULES = [name for name, value in vars(mt._core).items() if isinstance(value, type(mt))]
ALGORITHMS = mt.autoschedule.SearchAlgorithm.__subclasses__()


def stub(name: str) -> ast.Module:
    return ast.parse((PACKAGE / "_core" / f"{name}.pyi").read_text())


@pytest.mark.parametrize("name", ["__init__", *SUBMODULES])
def test_every_type_is_a_precise_python_one(name: str) -> None:
    """nanobind writes `object` for a bare handle, and quotes a C++ type that is not bound."""
    functions = [node for node in ast.walk(stub(name)) if isinstance(node, ast.FunctionDef)]
    assert functions
    for function in functions:
        function.body = []
        if function.name != "__eq__":
            assert not re.search(r"\bobject\b|::|-> (list|dict|tuple):", ast.unparse(function))


@pytest.mark.parametrize("algorithm", [each for each in ALGORITHMS if "_core" in each.__module__])
def test_an_algorithm_declares_the_options_that_it_takes(algorithm: type) -> None:
    with pytest.raises(mt.Error, match="it has ") as refusal:
        algorithm(unknown=1)
    taken = str(refusal.value).partition("it has ")[2].split(", ")
    classes = {getattr(node, "name", None): node for node in stub("autoschedule").body}
    (constructor,) = classes[algorithm.__name__].body
    assert {each.arg for each in constructor.args.kwonlyargs} == {"effort", "seed", *taken}
