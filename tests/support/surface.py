"""Lists the package's public names with their parameters, as tests/api/surface.txt has them."""

import ast
import dataclasses
import enum
import inspect
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import minitvm
import minitvm.onnx_backend
from minitvm._tracing.tracer import At, Selection

MODULES = (
    minitvm,
    minitvm.autoschedule,
    minitvm.precision,
    minitvm.onnx_backend,
    minitvm.debug,
    minitvm.fft,
    minitvm.linalg,
    minitvm.random,
)
# Users hold these without naming them.
UNNAMED = {"minitvm.Tracer.at": At, "minitvm.Tracer.at[]": Selection}
OPERATORS = re.compile(
    r"__(init|call|bool|len|iter|getitem|eq|ne|[lg][te]|neg|pos|abs|invert"
    r"|r?(add|sub|mul|truediv|floordiv|mod|pow|matmul|and|or|xor|lshift|rshift|divmod))__"
)


def public_names(holder: object) -> list[str]:
    return [name for name in dir(holder) if not name.startswith("_")]


def surface() -> list[str]:
    lines = []
    for module in MODULES:
        for name in public_names(module):
            lines += _lines(f"{module.__name__}.{name}", getattr(module, name))
    for path, cls in UNNAMED.items():
        lines += _members(path, cls)
    return sorted(lines)


def _lines(path: str, value: Any) -> Iterator[str]:
    if isinstance(value, type):
        bases = [base.__name__ for base in value.__mro__[1:] if _is_named_base(base)]
        yield f"{path}: class" + (f" of {bases[0]}" if bases else "")
        yield from _members(path, value)
    elif isinstance(value, ModuleType):
        yield f"{path}: module"
    elif hasattr(value, "__nb_signature__"):
        yield from (path + _native_parameters(*each) for each in value.__nb_signature__)
    elif callable(value):
        yield path + _parameters(value)
    else:
        yield path + (": settable" if getattr(value, "fset", None) else "")


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("minitvm")


def _is_named_base(cls: type) -> bool:
    is_exported = any(getattr(module, cls.__name__, None) is cls for module in MODULES)
    return is_exported or cls is Exception or cls.__module__.startswith(("onnx", "enum"))


def _members(path: str, cls: type) -> Iterator[str]:
    if issubclass(cls, enum.Enum):
        yield from (f"{path}.{name}" for name in cls.__members__)
        return
    fields = (
        [each.name for each in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    )
    names = {name for base in cls.__mro__ if _is_ours(base) for name in vars(base)}
    for name in names.union(fields):
        if name == "__init__" and not _is_made_by_users(cls):
            continue
        if not name.startswith("_") or OPERATORS.fullmatch(name):
            yield from _lines(f"{path}.{name}", None if name in fields else getattr(cls, name))


def _is_made_by_users(cls: type) -> bool:
    """A constructor that only the package calls has no parameter with a public name."""
    if not inspect.isfunction(cls.__init__):
        return hasattr(cls.__init__, "__nb_signature__")
    names = list(inspect.signature(cls.__init__).parameters)[1:]
    return not names or not all(name.startswith("_") for name in names)


def _parameters(function: Any) -> str:
    """Annotations are left out: they may be spelled in many ways, and may widen."""
    kept = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if not each.name.startswith("_")
    ]
    return re.sub(r"<(\w+\.\w+): \d+>", r"\1", str(inspect.Signature(kept)))


def _native_parameters(text: str, _doc: str | None, defaults: tuple[Any, ...] | None) -> str:
    """In nanobind's text, \\N stands for the Nth default."""
    text = re.sub(r"\\=?(\d+)", lambda found: repr((defaults or ())[int(found[1])]), text)
    arguments = ast.parse(text + ": ...").body[0].args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"({ast.unparse(arguments)})"


if __name__ == "__main__":
    print(*surface(), sep="\n")
