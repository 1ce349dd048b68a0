"""The implementation of `minitvm.linalg`."""
