"""Loss scaling, which keeps small gradients from underflowing in float16."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

from minitvm._common.arguments import (
    set_fields,
)
from minitvm._common.types import Array
from minitvm._core import training as native


class LossScaling:
    """The steps of a hand-written training loop. Results are float32 unless inputs are float64."""

    _native: native.LossScaler | native.AutoMixedPrecision

    def scale_loss(self, loss: Array) -> NDArray[Any]:
        return self._native.scale_loss(loss)

    def unscale_gradients(self, gradients: Iterable[Array]) -> list[NDArray[Any]]:
        return self._native.unscale_gradients(*gradients)

    def check_gradients_finite(self, gradients: Iterable[Array]) -> bool:
        return self._native.check_gradients_finite(*gradients)

    def update_scale(self, overflow: bool) -> None:
        """Shrinks a dynamic scale after an overflow, and else lets it grow. Call it once a step."""
        self._native.update_scale(bool(overflow))

    def get_current_scale(self) -> float:
        return self._native.get_current_scale()


class LossScaler(LossScaling):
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
        options = set_fields(
            native.LossScalerOptions(),
            initial_scale=initial_scale,
            dynamic=dynamic,
            growth_interval=growth_interval,
            growth_factor=growth_factor,
            backoff_factor=backoff_factor,
        )
        self._native = native.LossScaler(options)
