"""Gives the public functions the keywords that the C++ tables of options declare.

A function collects its keywords in `**options`, and passes that dict to the extension's options
classes, each of which reads the entries that it knows:

    @takes(_core.CompileOptions)
    def compile(model: Model, **options: Unpack[typed.Compile]) -> Executable:
        return _core.compile(load(model), _core.CompileOptions(options))

`takes` refuses unknown keywords, and lists the known ones in the function's signature and
docstring. Type checkers learn them from `typed.Compile`, a TypedDict that the build writes with
python/write_keyword_types.py and that does not exist at run time.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from minitvm import _core

Function = TypeVar("Function", bound=Callable[..., Any])

# A parameter that can also be given by position is named in the function's own signature. This
# value stands for its default there, and `takes` shows the real one.
DEFAULT: Any = None

# Every function that `takes` has decorated, from which the TypedDicts are written.
DECORATED: list[Any] = []

_QUALIFIERS = re.compile(r"(\w+\.)+")


class Keyword(NamedTuple):
    annotation: str
    value: Any
    help: str


class NativeOptions(Protocol):
    def describe(self) -> Mapping[str, tuple[str, Any, str]]: ...


def describe(options: NativeOptions) -> dict[str, Keyword]:
    """Lists the keywords of one of the extension's options objects, with their present values."""
    return {
        name: Keyword(_QUALIFIERS.sub("", annotation), value, text)
        for name, (annotation, value, text) in options.describe().items()
    }


@functools.cache
def keywords_of(source: Any) -> dict[str, Keyword]:
    """Lists the keywords of an options class, or of a function that `takes` has decorated."""
    return describe(source({})) if isinstance(source, type) else source._keywords


def takes(*sources: Any) -> Callable[[Function], Function]:
    """Declares that a function's `**options` are the keywords of `sources`."""

    def decorate(function: Function) -> Function:
        keywords: dict[str, Keyword] = {}
        for source in sources:
            keywords |= keywords_of(source)
        signature = _signature(function, keywords)

        @functools.wraps(function)
        def checked(*args: Any, **given: Any) -> Any:
            if not given.keys() <= signature.parameters.keys():
                _core.expect_known_keywords(given, signature.parameters)
            return function(*args, **given)

        helps = {name: each.help for name, each in keywords.items() if each.help}
        lines = "".join(f"\n    {name}: {text}." for name, text in helps.items())
        checked.__doc__ = f"{inspect.cleandoc(function.__doc__ or '')}\n\nKeywords:{lines}".strip()
        # typing.get_type_hints could not evaluate the annotation of `**options`.
        checked.__annotations__ = {
            name: text for name, text in function.__annotations__.items() if "Unpack[" not in text
        }
        own = {
            name: Keyword(each.annotation, each.default, helps.get(name, ""))
            for name, each in signature.parameters.items()
            if each.kind == each.KEYWORD_ONLY
        }
        vars(checked).update(__signature__=signature, _keywords=own)
        DECORATED.append(checked)
        return cast(Function, checked)

    return decorate


def _signature(function: Callable[..., Any], keywords: dict[str, Keyword]) -> inspect.Signature:
    """Returns a function's signature with its `**options` spelled out."""
    signature = inspect.signature(function)
    parameters = dict(list(signature.parameters.items())[:-1])
    for name, (annotation, default, _) in keywords.items():
        if name not in parameters:
            kind = inspect.Parameter.KEYWORD_ONLY
            parameters[name] = inspect.Parameter(name, kind, default=default, annotation=annotation)
        else:
            parameters[name] = parameters[name].replace(default=default)
    return signature.replace(parameters=list(parameters.values()))


def as_dataclass(options: type) -> type:
    """Makes a dataclass that has a field for each keyword of an options class."""

    def field(default: Any) -> Any:
        if isinstance(default, set | dict):
            return dataclasses.field(default_factory=functools.partial(copy.copy, default))
        return default

    fields = [
        (name, each.annotation, field(each.value)) for name, each in keywords_of(options).items()
    ]
    return dataclasses.make_dataclass(options.__name__, fields)


def thread_count(threads: int | None) -> int:
    """Checks a `threads` argument, and returns 0 for every core."""
    return _core.CompileOptions({"threads": threads}).threads
