"""Training in float16 and bfloat16."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from minitvm import _native_training as native
from minitvm._api import Model
from minitvm._options import filled
from minitvm._precision_config import Precision, native_config
from minitvm._training import Trainer

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from minitvm._core import _Array


class _Scaling:
    """For a loop of the user's own. Results are float32, or float64 for float64."""

    _native: native._Scaling

    def scale_loss(self, loss: _Array) -> NDArray[Any]:
        return self._native.scale_loss(loss)

    def unscale_gradients(self, gradients: Iterable[_Array]) -> list[NDArray[Any]]:
        return self._native.unscale_gradients(*gradients)

    def check_gradients_finite(self, gradients: Iterable[_Array]) -> bool:
        return self._native.check_gradients_finite(*gradients)

    def update_scale(self, overflow: bool) -> None:
        """To be called once a step."""
        self._native.update_scale(bool(overflow))

    def get_current_scale(self) -> float:
        return self._native.get_current_scale()


class LossScaler(_Scaling):
    """Keeps small gradients within a narrow type's range."""

    def __init__(
        self,
        initial_scale: float = 65536,
        *,
        dynamic: bool = True,
        growth_interval: int = 2000,
        growth_factor: float = 2,
        backoff_factor: float = 0.5,
    ) -> None:
        options = filled(
            native.LossScalerOptions(),
            initial_scale=initial_scale,
            dynamic=dynamic,
            growth_interval=growth_interval,
            growth_factor=growth_factor,
            backoff_factor=backoff_factor,
        )
        self._native = native.LossScaler(options)


class AutoMixedPrecision(_Scaling):
    """Wraps models for training in a narrow type. The config has the first loss scale.

    In a loop of the user's own it is a `LossScaler` whose `unscale_gradients` also clips, and whose
    `update_scale` raises Error after `max_skips` overflows in a row.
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
        options = filled(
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
        """A `Trainer`, with these options, that keeps float32 master weights and its own scale."""
        return Trainer(model, precision=self, **options)
