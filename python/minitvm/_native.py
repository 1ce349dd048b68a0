"""The extension's `tracing` submodule, under a name that can have a stub of its own."""

from minitvm._core.tracing import *  # noqa: F403
