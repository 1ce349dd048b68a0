"""What every other subpackage needs: type aliases, checks of arguments, and loading a model."""
