"""Runs saved libraries from C and from JavaScript, on this system and on others."""

import functools
import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import Feed
from processors import skip_without, split_like

import minitvm as mt

RUNNER = Path(__file__).with_name("runner.c")
STRICT_C = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-I."]
BESIDE = "-Wl,-rpath,$ORIGIN"
MINGW = "x86_64-w64-mingw32-gcc"
WASM_VARIANTS = ["simd", "relaxed-simd"]


def run(*command: str | Path, feed: Feed | None = None, **options) -> bytes:
    """Gives the program's output. If it fails, this raises mt.Error with its complaint."""
    given = b"".join(array.tobytes() for array in (feed or {}).values())
    done = subprocess.run(command, input=given, capture_output=True, check=False, **options)
    if done.returncode != 0:
        raise mt.Error(f"status {done.returncode}: {done.stderr.decode(errors='replace')}")
    return done.stdout


def c_program(source: str, *arguments: str | Path, compiler: str = "cc") -> None:
    Path("main.c").write_text(source)
    run(compiler, *STRICT_C, "main.c", *arguments)


@functools.cache
def node() -> list[str]:
    """Before version 21, Node has relaxed SIMD only behind a flag."""
    skip_without("node")
    version = int(run("node", "--version")[1:].split(b".")[0])
    if version < 20:
        pytest.skip("the tests need Node 20 or later, for its relaxed SIMD")
    return ["node", *["--experimental-wasm-relaxed-simd"] * (version == 20)]


def javascript(source: str) -> str:
    """Runs a module that has `assert`, and `load` from model.mjs."""
    imports = 'import assert from "node:assert/strict"; import { load } from "./model.mjs";'
    Path("main.mjs").write_text(imports + source)
    return run(*node(), "main.mjs").decode()


def run_in_node(
    model: onnx.ModelProto | mt.Graph,
    feed: Feed,
    like: Sequence[np.ndarray],
    variant: str = "simd",
    **options,
) -> list[np.ndarray]:
    """The outputs take their types and shapes from `like`."""
    executable = mt.compile(model, target="wasm32", **options)
    executable.save("model.wasm")
    shapes = json.dumps({name: array.shape for name, array in feed.items()})
    ordered = {info.name: feed[info.name] for info in executable.inputs}
    run(*node(), RUNNER.with_suffix(".mjs"), variant, shapes, feed=ordered)
    return split_like(Path("outputs").read_bytes(), like)


class Wine:
    """Wine, with a configuration of its own."""

    def __init__(self, folder: Path) -> None:
        skip_without("wine", MINGW)
        quiet = {"WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml="}
        self._environment = os.environ | quiet | {"WINEPREFIX": str(folder), "LC_ALL": "C.UTF-8"}

    def run(self, *command: str | Path, feed: Feed | None = None) -> bytes:
        return run("wine", *command, feed=feed, env=self._environment)
