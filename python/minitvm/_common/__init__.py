"""What every other subpackage needs: type aliases, keyword arguments, and loading a model."""
