"""Loss scaling, which keeps small gradients from underflowing in float16."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Unpack

from numpy.typing import NDArray

from minitvm._common.keywords import DEFAULT, takes
from minitvm._common.types import Array
from minitvm._core import training as native

if TYPE_CHECKING:
    from minitvm._core import _keywords as typed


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

    @takes(native.LossScalerOptions)
    def __init__(self, initial_scale: float = DEFAULT, **options: Unpack[typed.LossScaler]) -> None:
        self._native = native.LossScaler(
            native.LossScalerOptions({**options, "initial_scale": initial_scale})
        )
