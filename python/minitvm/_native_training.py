"""The extension's `training` submodule, under a name that can have a stub of its own."""

from minitvm._core.training import *  # noqa: F403
