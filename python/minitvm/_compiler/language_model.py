"""Running a decoder as a language model."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

import numpy as np
from numpy.typing import NDArray

from minitvm import _core
from minitvm._common.keywords import keywords_of, takes
from minitvm._common.loading import Model
from minitvm._common.types import Path
from minitvm._core import CompileOptions, Error, Executable
from minitvm._precision.config import Precision, in_precision

if TYPE_CHECKING:
    from minitvm._core import _keywords as typed

Tokens: TypeAlias = Iterable[int] | NDArray[np.integer[Any]]


class LanguageModel:
    """A decoder with one sequence of tokens, whose keys and values it keeps.

    A call that raises `Error` leaves the sequence as it was.
    """

    @takes(CompileOptions)
    def __init__(
        self,
        model: Model | Executable,
        max_length: int | None = None,
        *,
        precision: Precision = "fp32",
        **options: Unpack[typed.LanguageModel],
    ) -> None:
        """Compiles a decoder, or opens the library of one.

        `max_length` is the most tokens that it keeps, by default 4096. Given another language
        model's `executable`, it starts a second sequence on the same weights.
        """
        native = CompileOptions(options)
        if isinstance(model, str | PathLike) and _core.is_library(model):
            model = _core.load_library(model, native.threads)
            options.pop("threads", None)
        if isinstance(model, Executable):
            self._native = _core.LanguageModel(model)
            usual = {name: each.value for name, each in keywords_of(type(self).__init__).items()}
            usual["max_length"] = self.max_length
            for name, value in {
                **options,
                "precision": precision,
                "max_length": max_length,
            }.items():
                if value not in (None, usual[name]):
                    raise Error(f"{name} cannot change a language model that is already compiled")
        else:
            state = _core.StateOptions({"language_model": True, "max_length": max_length})
            graph = in_precision(model, precision, native)
            self._native = _core.LanguageModel(_core.compile(graph, native, state))

    @property
    def executable(self) -> Executable:
        return self._native.executable

    @property
    def vocabulary_size(self) -> int:
        return self._native.vocabulary_size

    @property
    def max_length(self) -> int:
        return self._native.max_length

    @property
    def length(self) -> int:
        """How many tokens the sequence has."""
        return self._native.length()

    def feed(self, tokens: Tokens, all_positions: bool = False) -> NDArray[np.float32]:
        """Appends token ids, and returns the logits of the last, or a row of logits for each."""
        ids = _integers(tokens, "tokens")
        logits = self._native.feed(ids, len(ids) if all_positions else 1)
        return logits if all_positions else logits.reshape(-1)

    def generate(
        self,
        prompt: Tokens = (),
        max_new_tokens: int = 64,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Tokens | int | None = None,
    ) -> Iterator[int]:
        """Appends the prompt, and returns an iterator that draws and appends a token at each step.

        A temperature of 0 takes the likeliest token. Drawing one of `stop` ends the iterator, and
        that token is neither given nor appended.
        """
        stops = [] if stop is None else [stop] if isinstance(stop, int | np.integer) else stop
        generation = self._native.generate(
            _integers(prompt, "prompt"),
            _integer(max_new_tokens, "max_new_tokens"),
            temperature,
            None if top_k is None else _integer(top_k, "top_k"),
            top_p,
            None if seed is None else operator.index(seed) % 2**64,
            _integers(stops, "stop"),
        )
        return iter(generation.next, None)

    def rewind(self, length: int) -> None:
        """Forgets all but the first `length` tokens."""
        self._native.rewind(_integer(length, "length"))

    def reset(self) -> None:
        self._native.rewind(0)

    def save(self, path: Path, *, external_weights: bool = False) -> None:
        """Writes a standalone library and its C header. They do not hold the sequence."""
        self.executable.save(path, external_weights=external_weights)

    def __repr__(self) -> str:
        return f"<LanguageModel with {self.length} of {self.max_length} tokens>"


def _integer(value: Any, what: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or abs(int(value)) >> 63:
        raise Error(f"{what} must be a 64-bit integer, not {value!r}")
    return int(value)


def _integers(values: Any, what: str) -> list[int]:
    items = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise Error(f"{what} must be a sequence of token ids, not {type(items).__name__}")
    if getattr(values, "ndim", 1) != 1:
        raise Error(f"{what} must have one axis, not the shape {tuple(values.shape)}")
    return [_integer(item, f"each id in {what}") for item in items]
