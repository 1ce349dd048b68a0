"""Looking inside compiled code."""

__all__: list[str] = []
