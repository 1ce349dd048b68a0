"""Training and fine-tuning. docs/training.md has more."""

from __future__ import annotations

import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from minitvm import _native_training as native
from minitvm._api import Model, load
from minitvm._core import Error, Graph, TensorInfo
from minitvm._jit import jit
from minitvm._native_training import History, Metrics
from minitvm._options import Names, Path, compile_options, filled
from minitvm._precision_config import Precision, native_config
from minitvm._tracer import ArrayType

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from minitvm._core import _Array
    from minitvm._mixed_training import AutoMixedPrecision

Batch: TypeAlias = "Mapping[str, _Array]"
Data: TypeAlias = "Batch | Path"
Loss: TypeAlias = str | Graph | Callable[[Any, Any], Any]


def _traced(loss: Callable[[Any, Any], Any]) -> Callable[[TensorInfo, TensorInfo], Graph]:
    def graph(*infos: TensorInfo) -> Graph:
        return jit(loss).graph(*(ArrayType(info.shape, info.dtype) for info in infos))

    return graph


class _Commentary:
    """Shows a run on standard error, with a bar if that is a terminal."""

    _WIDTH = 24
    _SECONDS = 0.1

    def __init__(self, notes: Callable[[], list[str]]) -> None:
        self._notes = notes
        self._epochs: int | None = None
        self._drawn_at = 0.0
        self._wipe = "\r\x1b[K" if sys.stderr.isatty() else ""

    def show(self, history: History, batches: int, epochs: int) -> None:
        if self._epochs is None:
            for note in self._notes():
                self._write(f"note: {note}\n")
        elif self._epochs < epochs:
            self._write(native.epoch_text(history, self._epochs) + "\n")
        self._epochs = epochs
        if self._wipe and time.monotonic() > self._drawn_at + self._SECONDS:
            self._drawn_at = time.monotonic()
            bar = "#" * (self._WIDTH * batches // history.batches)
            self._write(f"[{bar:<{self._WIDTH}}] {history!r}")

    def end(self) -> None:
        self._write("")

    def _write(self, text: str) -> None:
        print(self._wipe + text, end="", file=sys.stderr, flush=True)


class Trainer:
    """A model, its optimizer and their state. Each shape of batch is compiled when first met.

    `loss` is "cross-entropy", "binary-cross-entropy" or "mse"; the name of an output; a function
    of the first output and the labels, which is traced; or a graph whose inputs are named after
    outputs and arrays. `classes` replaces the last layer by "new_head.weight" and "new_head.bias",
    with so many outputs. `freeze` and `only` are patterns of weights' names. `weights` gives first
    values by name, and makes weights of inputs, such as those of a traced function.
    """

    def __init__(
        self,
        model: Model,
        *,
        loss: Loss = "cross-entropy",
        optimizer: Literal["sgd", "adam", "adamw"] = "adam",
        lr: float = 1e-3,
        momentum: float = 0.0,
        nesterov: bool = False,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        weight_decay: float | None = None,
        schedule: Literal["constant", "linear", "cosine", "step"] = "constant",
        warmup_steps: int = 0,
        decay_steps: int | None = None,
        gamma: float = 0.1,
        clip_norm: float | None = None,
        accumulate: int = 1,
        classes: int | None = None,
        freeze: Names = (),
        only: Names = (),
        weights: Batch | None = None,
        memory_limit: int | None = None,
        seed: int = 0,
        precision: Precision | AutoMixedPrecision = "fp32",
        threads: int | None = None,
        target: str = "native",
    ) -> None:
        from minitvm._mixed_training import AutoMixedPrecision

        if callable(loss) and not isinstance(loss, Graph):
            # The collector could not see a cycle that passed through the native trainer.
            self._trace = _traced(loss)
            loss = weakref.proxy(self._trace)
        options = filled(
            native.TrainOptions(compile_options(threads, None, None, target)),
            loss=loss,
            optimizer=optimizer,
            lr=lr,
            momentum=momentum,
            nesterov=nesterov,
            beta1=beta1,
            beta2=beta2,
            epsilon=epsilon,
            weight_decay=weight_decay,
            schedule=schedule,
            warmup_steps=warmup_steps,
            decay_steps=decay_steps,
            gamma=gamma,
            clip_norm=clip_norm,
            accumulate=accumulate,
            classes=classes,
            freeze=[freeze] if isinstance(freeze, str) else freeze,
            only=[only] if isinstance(only, str) else only,
            memory_limit=memory_limit,
            seed=seed,
        )
        graph = load(model) if weights is None else native.with_weights(load(model), weights)
        if isinstance(precision, AutoMixedPrecision):
            config, mixed = precision._settings
        else:
            config, mixed = native_config(precision), native.MixedTrainingOptions()
        self._native = native.make_trainer(graph, options, config, mixed)
        self._lock = threading.Lock()

    @contextmanager
    def _held(self) -> Iterator[native.Trainer]:
        """The native trainer works without the GIL, and takes one caller at a time."""
        if not self._lock.acquire(blocking=False):
            raise Error("the trainer is in use by another call")
        try:
            yield self._native
        finally:
            self._lock.release()

    def step(self, batch: Batch) -> float:
        """Learns from an array for each input and `labels`, and returns the loss."""
        with self._held() as trainer:
            return trainer.step(batch)

    def flush(self) -> None:
        """Updates the weights now from batches that are waiting for `accumulate` to be reached."""
        with self._held() as trainer:
            trainer.flush()

    def evaluate(self, batch: Batch) -> Metrics:
        """With batch normalisation and dropout as at inference."""
        with self._held() as trainer:
            return trainer.evaluate(batch)

    def fit(
        self,
        data: Data,
        *,
        epochs: int = 1,
        batch_size: int | None = None,
        eval: Data | None = None,
        shuffle: bool = True,
        drop_last: bool = False,
        image_mean: Sequence[float] = (),
        image_std: Sequence[float] = (),
        checkpoint: Path | None = None,
        checkpoint_every: int | None = None,
        resume: bool = False,
        distributed: bool = False,
        html: Path | None = None,
        quiet: bool = False,
    ) -> History:
        """Trains on a dict of arrays, an .npz file or a folder of images.

        `eval` is evaluated after each epoch. `checkpoint` is written then too, and every
        `checkpoint_every` batches or else every minute. `html` is a report with the loss curve.
        """
        options = filled(
            native.FitOptions(),
            epochs=epochs,
            batch_size=batch_size,
            shuffle=shuffle,
            drop_last=drop_last,
            image_mean=image_mean,
            image_std=image_std,
            checkpoint=checkpoint,
            checkpoint_every=checkpoint_every,
            resume=resume,
            distributed=distributed,
        )
        commentary = _Commentary(self._native.notes)
        with self._held() as trainer:
            try:
                show = _ignore if quiet else commentary.show
                history = trainer.fit(data, eval, options, show, quiet)
            finally:
                if not quiet:
                    commentary.end()
            if html is not None:
                native.write_report(html, history, trainer)
            return history

    def graph(self) -> Graph:
        """The model with its present weights. One from ONNX saves with its own nodes and names."""
        with self._held() as trainer:
            return trainer.graph()

    def weights(self) -> dict[str, NDArray[Any]]:
        """Copies of the trained weights and the running statistics."""
        with self._held() as trainer:
            return trainer.weights()

    @property
    def notes(self) -> list[str]:
        """What is worth knowing about how this model is trained."""
        return self._native.notes()

    @property
    def lr(self) -> float:
        """The rate of the next update. Setting it replaces the one that the schedule scales."""
        with self._held() as trainer:
            return trainer.lr()

    @lr.setter
    def lr(self, lr: float) -> None:
        with self._held() as trainer:
            filled(trainer, lr=lr)

    @property
    def loss_scale(self) -> float:
        with self._held() as trainer:
            return trainer.loss_scale()

    def save_checkpoint(self, path: Path) -> None:
        with self._held() as trainer:
            trainer.save_checkpoint(path)

    def load_checkpoint(self, path: Path) -> None:
        """Raises Error, and changes nothing, if it is of another model or other options."""
        with self._held() as trainer:
            trainer.load_checkpoint(path)

    def save_library(self, path: Path, batch: Batch) -> None:
        """Writes the step for batches like this one as a standalone library, and its C header."""
        with self._held() as trainer:
            trainer.save_library(path, batch)


def _ignore(*_: object) -> None:
    """Calling into Python between batches is also what lets Ctrl-C through."""


def train(model: Model, data: Data, **options: Any) -> Graph:
    """The model after `Trainer(model, ...).fit(data, ...)`. It takes the options of both."""
    of_fit = {
        name: options.pop(name) for name in Trainer.fit.__kwdefaults__ or () if name in options
    }
    trainer = Trainer(model, **options)
    trainer.fit(data, **of_fit)
    return trainer.graph()
