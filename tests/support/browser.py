"""Drives headless Chromium through its DevTools protocol, on pages from a local server."""

import base64
import functools
import json
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from processors import skip_without

# Chromium reads the protocol's commands from descriptor 3, and answers on 4.
LAUNCH = """exec chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
    --window-size=1000,640 --remote-debugging-pipe --user-data-dir="$0" 3<&0 4>&1 >/dev/null 2>&1"""


class Page:
    def __init__(self, chromium: subprocess.Popen, url: str) -> None:
        self._chromium, self._session, self._sent = chromium, {}, 0
        target = self._send("Target.createTarget", url="about:blank")
        self._session = self._send("Target.attachToTarget", flatten=True, **target)
        self._send("Page.navigate", url=url)

    def value(self, expression: str) -> Any:
        answer = self._send(
            "Runtime.evaluate", expression=expression, awaitPromise=True, returnByValue=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def text(self, selector: str) -> str | None:
        return self.value(f"document.querySelector({selector!r})?.textContent")

    def drag(self, selector: str, points: list[tuple[float, float]]) -> None:
        """Moves the pressed mouse through points, which are shares of the element's size."""
        box = self.value(f"document.querySelector({selector!r}).getBoundingClientRect().toJSON()")
        kinds = ["mousePressed", *["mouseMoved"] * (len(points) - 1), "mouseReleased"]
        for kind, (x, y) in zip(kinds, [*points, points[-1]], strict=True):
            place = {"x": box["x"] + x * box["width"], "y": box["y"] + y * box["height"]}
            self._send("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def click(self, selector: str) -> None:
        self.drag(selector, [(0.5, 0.5)])

    def screenshot(self) -> bytes:
        return base64.b64decode(self._send("Page.captureScreenshot")["data"])

    def _send(self, method: str, **parameters: Any) -> dict:
        self._sent += 1
        command = {"id": self._sent, "method": method, "params": parameters} | self._session
        self._chromium.stdin.write(json.dumps(command).encode() + b"\0")
        self._chromium.stdin.flush()
        while (message := self._receive()).get("id") != self._sent:
            pass
        assert "error" not in message, message
        return message["result"]

    def _receive(self) -> dict:
        text = bytearray()
        while (byte := self._chromium.stdout.read(1)) != b"\0":
            assert byte, "Chromium has ended"
            text += byte
        return json.loads(text)


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def opened(page: Path) -> Iterator[Page]:
    skip_without("chromium")
    handler = functools.partial(_QuietHandler, directory=page.parent)
    command = ["sh", "-c", LAUNCH, page.parent / "profile"]
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), handler) as server,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as chromium,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield Page(chromium, f"http://127.0.0.1:{server.server_port}/{page.name}")
        finally:
            chromium.terminate()
            server.shutdown()
