"""Looking inside compiled code."""

from minitvm._tracing.debug import check_nans, print

__all__ = ["check_nans", "print"]
