"""The bridge to PyTorch, which `import minitvm` does not load."""

from minitvm._torch.dynamo import backend

__all__ = ["backend"]
