"""What `Trainer.fit` prints while it runs."""

import sys
import time
from collections.abc import Callable

from minitvm._core.training import History, epoch_text


class ProgressPrinter:
    """Prints the notes and a line for each epoch to standard error, and a bar on a terminal."""

    _WIDTH = 24
    _SECONDS = 0.1

    def __init__(self, notes: Callable[[], list[str]]) -> None:
        self._notes = notes
        self._epochs: int | None = None
        self._drawn_at = 0.0
        self._wipe = "\r\x1b[K" if sys.stderr.isatty() else ""

    def show(self, history: History, batches: int, epochs: int) -> None:
        if self._epochs is None:
            for note in self._notes():
                self._write(f"note: {note}\n")
        elif self._epochs < epochs:
            self._write(epoch_text(history, self._epochs) + "\n")
        self._epochs = epochs
        if self._wipe and time.monotonic() > self._drawn_at + self._SECONDS:
            self._drawn_at = time.monotonic()
            bar = "#" * (self._WIDTH * batches // history.batches)
            self._write(f"[{bar:<{self._WIDTH}}] {history!r}")

    def end(self) -> None:
        self._write("")

    def _write(self, text: str) -> None:
        print(self._wipe + text, end="", file=sys.stderr, flush=True)
