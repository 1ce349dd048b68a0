"""What the tests of GPU targets need: the CUDA toolkit's checks, and a stand-in for its driver."""

import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

import minitvm as mt

FAKES = Path(__file__).parents[1] / "gpu"
HAS_TOOLKIT = shutil.which("ptxas") is not None


def build_fake_cuda(folder: Path) -> Path:
    """Misaligned vectors stop the program, as they stop a kernel."""
    compiler = (
        f"g++ -std=c++17 -w -shared -fPIC -ffp-contract=off -include {FAKES / 'fake_device.h'}"
        " -fsanitize=alignment -fsanitize-undefined-trap-on-error"
    )
    library = folder / "libcuda.so.1"
    flags = [f'-DFOLDER="{folder}"', f'-DCOMPILER="{compiler}"', "-Wl,-soname,libcuda.so.1"]
    command = ["gcc", "-shared", "-fPIC", *flags, FAKES / "fake_cuda.c", "-o", library]
    subprocess.run(command, check=True)
    return library


def spilled_bytes(model: Any, **options: Any) -> int:
    """Where the toolkit is present, assembles the model for both architectures."""
    return assemble(mt.inspect(model, "asm", target="cuda", **options)) if HAS_TOOLKIT else 0


def assemble(ptx: str) -> int:
    spilled = 0
    for architecture in ("sm_80", "sm_90"):
        command = ["ptxas", "-v", f"-arch={architecture}", "-", "-o", "/dev/null"]
        done = subprocess.run(command, input=ptx, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        spilled += sum(map(int, re.findall(r"(\d+) bytes (?:spill|stack frame)", done.stderr)))
    return spilled
