"""The trainer, in float32 and in mixed precision."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

from numpy.typing import NDArray

from minitvm import _core
from minitvm._common.keywords import DEFAULT, keywords_of, takes
from minitvm._common.loading import Model, load
from minitvm._common.types import Data, NamedArrays, Path
from minitvm._core import Error, Graph, TensorInfo
from minitvm._core import training as native
from minitvm._core.training import History, Metrics
from minitvm._precision.config import Precision, native_config
from minitvm._tracing.jit import jit
from minitvm._tracing.tracer import ArrayType
from minitvm._train.loss_scaling import LossScaling
from minitvm._train.progress import ProgressPrinter

if TYPE_CHECKING:
    from minitvm._core import _keywords as typed

Loss: TypeAlias = str | Graph | Callable[[Any, Any], Any]


def _traced(loss: Callable[[Any, Any], Any]) -> Callable[[TensorInfo, TensorInfo], Graph]:
    def graph(*infos: TensorInfo) -> Graph:
        return jit(loss).graph(*(ArrayType(info.shape, info.dtype) for info in infos))

    return graph


class Trainer:
    """A model, its optimizer and their state. Batches may have any shape that the model takes.

    `loss` is "cross-entropy", "binary-cross-entropy", "mse" or "next-token"; the name of an output;
    a function of the first output and the labels, which is traced; or a graph whose inputs are
    named after outputs and arrays. `weights` gives initial values by name; an input that it names,
    as of a traced function, becomes a weight.
    """

    @takes(native.TrainOptions)
    def __init__(
        self,
        model: Model,
        *,
        loss: Loss = DEFAULT,
        weights: NamedArrays | None = None,
        precision: Precision | AutoMixedPrecision = "fp32",
        **options: Unpack[typed.Trainer],
    ) -> None:
        if callable(loss) and not isinstance(loss, Graph):
            # The native trainer gets a weak reference, since the garbage collector cannot see a
            # cycle that passes through C++.
            self._trace = _traced(loss)
            loss = weakref.proxy(self._trace)
        train_options = native.TrainOptions({**options, "loss": loss})
        graph = load(model) if weights is None else native.with_weights(load(model), weights)
        self._native = native.make_trainer(graph, train_options, *_settings_of(precision))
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

    @takes(native.FitOptions)
    def fit(
        self,
        data: Data,
        *,
        eval: Data | None = None,
        html: Path | None = None,
        quiet: bool = False,
        **options: Unpack[typed.Fit],
    ) -> History:
        """Trains on a dict of arrays, an .npz file or a folder of images.

        `eval` is evaluated after each epoch, and `checkpoint` is written then too. `html` is a
        report with the loss curve.
        """
        fit_options = native.FitOptions(options)
        printer = ProgressPrinter(self._native.notes)
        with self._locked() as trainer:
            try:
                show = _ignore if quiet else printer.show
                history = trainer.fit(data, eval, fit_options, show, quiet)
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
            trainer.set_lr(lr)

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

    @takes(native.MixedTrainingOptions)
    def __init__(self, config: Precision = "fp16", **options: Unpack[typed.MixedTraining]) -> None:
        self._settings = native_config(config), native.MixedTrainingOptions(options)
        self._native = native.AutoMixedPrecision(*self._settings)

    @takes(native.TrainOptions)
    def wrap_model(
        self,
        model: Model,
        *,
        loss: Loss = DEFAULT,
        weights: NamedArrays | None = None,
        **options: Unpack[typed.WrapModel],
    ) -> Trainer:
        """Returns a `Trainer` that keeps float32 master weights and a loss scale of its own."""
        return Trainer(model, loss=loss, weights=weights, precision=self, **options)


def _settings_of(
    precision: Precision | AutoMixedPrecision,
) -> tuple[_core.PrecisionConfig, native.MixedTrainingOptions]:
    if isinstance(precision, AutoMixedPrecision):
        return precision._settings
    return native_config(precision), native.MixedTrainingOptions({})


def _ignore(*_: object) -> None:
    """Does nothing, but a call into Python between batches lets Ctrl-C through."""


@takes(Trainer.__init__, Trainer.fit)
def train(model: Model, data: Data, **options: Unpack[typed.Train]) -> Graph:
    """Trains a model and returns it. The options are those of `Trainer` and of `Trainer.fit`."""
    rest: dict[str, Any] = dict(options)
    fit_options = {name: rest.pop(name) for name in keywords_of(Trainer.fit) if name in rest}
    trainer = Trainer(model, **rest)
    trainer.fit(data, **fit_options)
    return trainer.graph()
