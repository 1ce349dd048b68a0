"""Each runtime as something that reads tokens and then goes on greedily."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np
from contestants import THREADS, Feed, Run

MAX_LENGTH = 4096
# A step is timed at lengths from that of the prompt to so many more.
STEPS = 32


class Sequence(Protocol):
    def feed(self, tokens: list[int]) -> None: ...
    def step(self) -> None:
        """Chooses the likeliest token, and runs the model on it."""

    def rewind(self, length: int) -> None: ...


class MiniTVM:
    def __init__(self, library: Path) -> None:
        import minitvm as mt

        self._model = mt.LanguageModel(library, threads=THREADS)

    def feed(self, tokens: list[int]) -> None:
        self._model.feed(tokens)
        self._tokens = self._model.generate(max_new_tokens=STEPS)

    def step(self) -> None:
        next(self._tokens)

    def rewind(self, length: int) -> None:
        self._model.rewind(length)


class GenAI:
    def __init__(self, model: Path) -> None:
        import onnxruntime_genai as genai

        config = genai.Config(str(model.parent))
        threads = f'{{"session_options": {{"intra_op_num_threads": {THREADS}}}}}'
        config.overlay(f'{{"model": {{"decoder": {threads}}}}}')
        self._model = genai.Model(config)
        settings = genai.GeneratorParams(self._model)
        # The least length keeps it from stopping at the end of a text.
        settings.set_search_options(max_length=MAX_LENGTH, min_length=MAX_LENGTH, do_sample=False)
        self._generator = genai.Generator(self._model, settings)

    def feed(self, tokens: list[int]) -> None:
        self._generator.append_tokens(np.array(tokens, np.int32))

    def step(self) -> None:
        self._generator.generate_next_token()

    def rewind(self, length: int) -> None:
        self._generator.rewind_to(length)


class LlamaCpp:
    """This uses the C interface, since the file has no vocabulary for the Python one."""

    def __init__(self, model: Path, has_flash_attention: bool = False) -> None:
        import llama_cpp as c

        self._c = c
        self._quiet = c.llama_log_callback(lambda *_: None)
        c.llama_log_set(self._quiet, None)
        c.llama_backend_init()
        weights = c.llama_model_load_from_file(bytes(model), c.llama_model_default_params())
        settings = c.llama_context_default_params()
        settings.n_ctx = settings.n_batch = MAX_LENGTH
        settings.n_threads = settings.n_threads_batch = THREADS
        settings.flash_attn_type = int(has_flash_attention)
        self._context = c.llama_init_from_model(weights, settings)
        self._vocabulary = c.llama_vocab_n_tokens(c.llama_model_get_vocab(weights))
        self._batch = c.llama_batch_init(MAX_LENGTH, 0, 1)
        self._length = 0

    def logits(self, tokens: list[int], rows: int) -> np.ndarray:
        """Appends the tokens, and gives the logits of the last few."""
        batch = self._batch
        batch.n_tokens = len(tokens)
        for i, token in enumerate(tokens):
            batch.token[i], batch.pos[i], batch.n_seq_id[i] = token, self._length + i, 1
            batch.seq_id[i][0], batch.logits[i] = 0, i >= len(tokens) - rows
        if self._c.llama_decode(self._context, batch):
            raise SystemExit("llama.cpp could not decode")
        self._length += len(tokens)
        memory = self._c.llama_get_logits(self._context)
        return np.ctypeslib.as_array(memory, (rows, self._vocabulary))

    def feed(self, tokens: list[int]) -> None:
        self._last = self.logits(tokens, 1)

    def step(self) -> None:
        self.feed([int(self._last.argmax())])

    def rewind(self, length: int) -> None:
        self._c.llama_memory_seq_rm(self._c.llama_get_memory(self._context), 0, length, -1)
        self._length = length


Opener = Callable[[Path], Sequence]


def steps(opener: Opener, model: Path, feed: Feed) -> Run:
    """Each run is a step after the prompt. The few that also rewind do not move the median."""
    sequence, prompt, taken = opener(model), feed["prompt"].tolist(), 0
    sequence.feed(prompt)

    def run() -> list[np.ndarray]:
        nonlocal taken
        taken += 1
        if taken % STEPS == 0:
            sequence.rewind(len(prompt) - 1)
            sequence.feed(prompt[-1:])
        sequence.step()
        return []

    return run


def prompts(opener: Opener, model: Path, feed: Feed) -> Run:
    sequence, prompt = opener(model), feed["prompt"].tolist()

    def run() -> list[np.ndarray]:
        sequence.feed(prompt)
        sequence.rewind(0)
        return []

    return run
