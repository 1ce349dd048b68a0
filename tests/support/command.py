"""Runs the `minitvm` command that lies in the package under test."""

import json
import subprocess
from pathlib import Path
from typing import Any

import minitvm as mt

PACKAGE = Path(mt.__file__).parent
PROGRAM = PACKAGE / "bin/minitvm"
HOLD_AT_CHECKPOINT = Path(__file__).with_name("hold_at_checkpoint.c")


def minitvm(*arguments: str | Path, status: int = 0) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(
        [PROGRAM, *arguments], capture_output=True, text=True, errors="replace", check=False
    )
    assert result.returncode == status, result.stderr
    return result


def preloading(source: Path) -> list[str]:
    """The words that start a command with this C file preloaded. It is built in this folder."""
    library = Path(f"{source.stem}.so").resolve()
    subprocess.run(["gcc", "-shared", "-fPIC", source, "-o", library], check=True)
    return ["env", f"LD_PRELOAD={library}"]


def minitvm_json(*arguments: str | Path, status: int = 0) -> dict[str, Any]:
    return json.loads(minitvm(*arguments, "--json", status=status).stdout)


def refusal(*arguments: str | Path) -> str:
    """The message of a command that must exit with 2, say one thing and write nothing."""
    before = set(Path.cwd().rglob("*"))
    result = minitvm(*arguments, status=2)
    assert result.stdout == ""
    assert result.stderr.startswith("minitvm: error: ")
    assert result.stderr.count("minitvm: ") == 1
    assert set(Path.cwd().rglob("*")) == before
    return result.stderr
