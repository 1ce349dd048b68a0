"""The trainer, in float32 and in mixed precision."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, TypeAlias

from numpy.typing import NDArray

from minitvm._common.arguments import (
    compile_options,
    set_fields,
)
from minitvm._common.loading import Model, load
from minitvm._common.types import Data, NamedArrays, Names, Path
from minitvm._core import Error, Graph, TensorInfo
from minitvm._core import training as native
from minitvm._core.training import History, Metrics
from minitvm._precision.config import Precision, native_config
from minitvm._tracing.jit import jit
from minitvm._tracing.tracer import ArrayType
from minitvm._train.loss_scaling import LossScaling
from minitvm._train.progress import ProgressPrinter

Loss: TypeAlias = str | Graph | Callable[[Any, Any], Any]


def _traced(loss: Callable[[Any, Any], Any]) -> Callable[[TensorInfo, TensorInfo], Graph]:
    def graph(*infos: TensorInfo) -> Graph:
        return jit(loss).graph(*(ArrayType(info.shape, info.dtype) for info in infos))

    return graph


class Trainer:
    """A model, its optimizer and their state. A step is compiled for each new shape of batch.

    `loss` is "cross-entropy", "binary-cross-entropy" or "mse"; the name of an output; a function
    of the first output and the labels, which is traced; or a graph whose inputs are named after
    outputs and arrays. `classes` replaces the last layer by "new_head.weight" and "new_head.bias",
    with that many outputs. `freeze` and `only` are patterns of weights' names. `weights` gives
    initial values by name; an input that it names, as of a traced function, becomes a weight.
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
        weights: NamedArrays | None = None,
        memory_limit: int | None = None,
        seed: int = 0,
        precision: Precision | AutoMixedPrecision = "fp32",
        threads: int | None = None,
        target: str = "native",
    ) -> None:
        if callable(loss) and not isinstance(loss, Graph):
            # The native trainer gets a weak reference, since the garbage collector cannot see a
            # cycle that passes through C++.
            self._trace = _traced(loss)
            loss = weakref.proxy(self._trace)
        options = set_fields(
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
    def _locked(self) -> Iterator[native.Trainer]:
        """Admits one caller at a time to the native trainer, which runs without the GIL."""
        if not self._lock.acquire(blocking=False):
            raise Error("the trainer is in use by another call")
        try:
            yield self._native
        finally:
            self._lock.release()

    def step(self, batch: NamedArrays) -> float:
        """Learns from an array for each input and `labels`, and returns the loss."""
        with self._locked() as trainer:
            return trainer.step(batch)

    def flush(self) -> None:
        """Updates the weights now from batches that are waiting for `accumulate` to be reached."""
        with self._locked() as trainer:
            trainer.flush()

    def evaluate(self, batch: NamedArrays) -> Metrics:
        """Measures the model on a batch, with batch normalisation and dropout as at inference."""
        with self._locked() as trainer:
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
        options = set_fields(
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
        printer = ProgressPrinter(self._native.notes)
        with self._locked() as trainer:
            try:
                show = _ignore if quiet else printer.show
                history = trainer.fit(data, eval, options, show, quiet)
            finally:
                if not quiet:
                    printer.end()
            if html is not None:
                native.write_report(html, history, trainer)
            return history

    def graph(self) -> Graph:
        """Returns the model with its present weights. An ONNX model keeps its nodes and names."""
        with self._locked() as trainer:
            return trainer.graph()

    def weights(self) -> dict[str, NDArray[Any]]:
        """Returns copies of the trained weights and the running statistics."""
        with self._locked() as trainer:
            return trainer.weights()

    @property
    def notes(self) -> list[str]:
        """The remarks on how this model is trained that `fit` prints at its start."""
        return self._native.notes()

    @property
    def lr(self) -> float:
        """The learning rate of the next update. Setting it changes the schedule's base rate."""
        with self._locked() as trainer:
            return trainer.lr()

    @lr.setter
    def lr(self, lr: float) -> None:
        with self._locked() as trainer:
            set_fields(trainer, lr=lr)

    @property
    def loss_scale(self) -> float:
        with self._locked() as trainer:
            return trainer.loss_scale()

    def save_checkpoint(self, path: Path) -> None:
        with self._locked() as trainer:
            trainer.save_checkpoint(path)

    def load_checkpoint(self, path: Path) -> None:
        """Restores a checkpoint. One of another model or options raises, and changes nothing."""
        with self._locked() as trainer:
            trainer.load_checkpoint(path)

    def save_library(self, path: Path, batch: NamedArrays) -> None:
        """Writes the step for batches like this one as a standalone library, and its C header."""
        with self._locked() as trainer:
            trainer.save_library(path, batch)


class AutoMixedPrecision(LossScaling):
    """Trains models in float16 or bfloat16. The initial loss scale comes from the config.

    In a hand-written training loop it acts as a `LossScaler`, except that `unscale_gradients` also
    clips, and `update_scale` raises Error after `max_skips` overflows in a row.
    """

    def __init__(
        self,
        config: Precision = "fp16",
        *,
        clip_norm: float | None = 1.0,
        max_skips: int = 1000,
        growth_interval: int = 2000,
        growth_factor: float = 2,
        backoff_factor: float = 0.5,
    ) -> None:
        options = set_fields(
            native.MixedTrainingOptions(),
            clip_norm=clip_norm,
            max_skips=max_skips,
            growth_interval=growth_interval,
            growth_factor=growth_factor,
            backoff_factor=backoff_factor,
        )
        self._settings = native_config(config), options
        self._native = native.AutoMixedPrecision(*self._settings)

    def wrap_model(self, model: Model, **options: Any) -> Trainer:
        """Returns a `Trainer` that keeps float32 master weights and a loss scale of its own."""
        return Trainer(model, precision=self, **options)


def _ignore(*_: object) -> None:
    """Does nothing, but a call into Python between batches lets Ctrl-C through."""


def train(model: Model, data: Data, **options: Any) -> Graph:
    """Trains a model and returns it. The options are those of `Trainer` and of `Trainer.fit`."""
    fit_options = {
        name: options.pop(name) for name in Trainer.fit.__kwdefaults__ or () if name in options
    }
    trainer = Trainer(model, **options)
    trainer.fit(data, **fit_options)
    return trainer.graph()
