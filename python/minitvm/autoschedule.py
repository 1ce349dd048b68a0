"""Scheduling kernels by hand, and searching for schedules. See docs/schedules.md."""

from minitvm._compiler.tuning import kernels_of as kernels_of
from minitvm._core.autoschedule import *  # noqa: F403
