"""Schedules for kernels, spaces of them, and searching those. See docs/schedules.md."""

from minitvm._core.autoschedule import *  # noqa: F403
from minitvm._tuning import kernels_of  # noqa: F401
