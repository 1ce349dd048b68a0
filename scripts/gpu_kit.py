"""Runs MiniTVM's GPU tests, its random networks and its race against PyTorch, in limited time.

It writes report.md and a log for each part into FOLDER. It goes on after a part has failed or run
out of time, and then exits with 1.
"""

# `make gpu-kit` puts this file at the top of the kit, as run.py.

import argparse
import contextlib
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

KIT = Path(__file__).resolve().parent
# Each part gets this share of the time, and whatever the earlier parts have left.
SHARES = {"tests": 7, "networks": 4, "compile": 4, "race": 5, "faults": 1}
# After an interrupt, pytest waits 10 seconds for a worker that hangs, and then lists the failures.
GRACE_SECONDS = 15
# One test, or one library's race, is given up after this share of the whole time.
HANG_SHARE = 1 / 8
# Each process takes hundreds of megabytes of the GPU's memory for its context.
MOST_WORKERS = 16
MOST_FAILURES_SHOWN = 20


@dataclass
class Part:
    name: str
    command: Sequence[str]
    share: float
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Outcome:
    name: str
    verdict: str
    seconds: float
    log: Path


def parts_for(target: str, is_small: bool, seconds: float, scratch: Path) -> list[Part]:
    hang = f"{HANG_SHARE * seconds:.0f}"
    workers = min(len(os.sched_getaffinity(0)), MOST_WORKERS)
    pytest = [sys.executable, "-m", "pytest", "-v", "-rfEs", "--tb=short", "-pno:cacheprovider"]
    pytest += [f"-ofaulthandler_timeout={hang}", "-ofaulthandler_exit_on_timeout=true"]
    # xdist replaces a worker that a hang or a crashed context has ended.
    pytest += ["-pxdist.plugin", "--dist=load", "--max-worker-restart=1000"]
    other_target = "opencl" if target == "cuda" else "cuda"
    on_device = [*pytest, f"-n{workers}", "-k", f"not {other_target}"]
    networks, faults, on_pocl = (
        f"tests/gpu/test_{name}.py" for name in ("gpu_networks", "fake_cuda", "small_devices")
    )
    elsewhere = [f"--ignore={file}" for file in (networks, faults, on_pocl)]

    bench = [sys.executable, "bench/gpu.py"]
    save = [*bench, "save", str(scratch / "libraries"), f"--target={target}"]
    race = [*bench, "race", str(scratch / "libraries"), f"--seconds={hang}"]
    commands = {
        "tests": [*on_device, "tests/gpu", *elsewhere],
        "networks": [*on_device, networks],
        "compile": [*save, "--small"] if is_small else save,
        "race": race if target == "cuda" else [*race, "--device=cpu"],
    }
    if target == "cuda":
        commands["faults"] = [*pytest, f"-n{min(workers, 4)}", faults]
    variables = {
        "networks": {"MINITVM_TEST_SEED": "0-3" if is_small else "0-199"},
        "faults": {"MINITVM_TEST_CUDA": "fake"},
    }
    return [Part(n, command, SHARES[n], variables.get(n, {})) for n, command in commands.items()]


def environment_for(target: str, scratch: Path) -> dict[str, str]:
    # MiniTVM also seeks pip's NVRTC on this path.
    path = [KIT / "packages", *sys.path[1:], KIT / "spare"]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, path)),
        "PYTHONUNBUFFERED": "1",
        "COLUMNS": "200",  # pytest cuts the cause of each failure to this width
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        # A GPU that cannot be used must be a failure, and not a reason to take the fake driver.
        "MINITVM_TEST_CUDA": "real" if target == "cuda" else "fake",
        "MINITVM_CACHE": str(scratch / "cache"),
        "CUDA_CACHE_PATH": str(scratch / "cuda"),
        "POCL_CACHE_DIR": str(scratch / "pocl"),
        "TMPDIR": str(scratch),
    }


def stop(process: subprocess.Popen[bytes], grace: float) -> None:
    """Ends the process and all that it has started."""
    with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGINT)
        process.wait(grace)
    with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGKILL)
        process.wait(1)  # and no longer, since it may be stuck in the driver


def run_part(
    part: Part, deadline: float, folder: Path, environment: Mapping[str, str], grace: float
) -> Outcome:
    start, log = time.monotonic(), folder / f"{part.name}.log"
    with log.open("wb") as file:
        process = subprocess.Popen(
            part.command,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=subprocess.STDOUT,
            cwd=KIT,
            env={**environment, **part.variables},
            start_new_session=True,
        )
    try:
        verdict = "passed" if process.wait(deadline - start) == 0 else "FAILED"
    except subprocess.TimeoutExpired:
        verdict = "OUT OF TIME"
    finally:
        stop(process, grace)
    return Outcome(part.name, verdict, time.monotonic() - start, log)


def run_parts(
    parts: Sequence[Part],
    seconds: float,
    folder: Path,
    environment: Mapping[str, str],
    grace: float = GRACE_SECONDS,
) -> Iterator[Outcome]:
    deadline, shares = time.monotonic(), sum(part.share for part in parts)
    for part in parts:
        deadline += seconds * part.share / shares
        yield run_part(part, deadline, folder, environment, grace)


def describe_machine() -> str:
    versions = {each.name.lower(): each.version for each in metadata.distributions()}
    software = [f"Python {platform.python_version()}", " ".join(platform.libc_ver())]
    for name in ("numpy", "torch", "onnx", "onnxruntime"):
        software.append(f"{name} {versions.get(name, 'MISSING')}")
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        gpus = subprocess.check_output(query, text=True, timeout=5).strip()
    except (OSError, subprocess.SubprocessError):
        gpus = "nvidia-smi names no GPU"
    return f"{gpus}. {', '.join(software)}."


def summary_of(outcome: Outcome) -> str:
    """The report shows pytest's failures and totals, or the race's table and last errors."""
    text = outcome.log.read_text(errors="replace")
    lines = re.findall(r"^(?:FAILED|ERROR) .{0,200}", text, re.MULTILINE)[:MOST_FAILURES_SHOWN]
    lines += re.findall(r"^=+ (.* in [\d.]+s.*?) =+$", text, re.MULTILINE)[-1:]
    if not lines:
        lines = re.findall(r"^(?:\||Saved ).*", text, re.MULTILINE)
        if outcome.verdict != "passed":
            lines += [line for line in text.splitlines() if line not in lines][-10:]
    heading = f"## {outcome.name}: {outcome.verdict}, {outcome.seconds:.0f} s"
    return "\n".join([heading, "", *(f"    {line}" for line in lines), "", ""])


def write_report(folder: Path, heading: str, outcomes: Iterator[Outcome]) -> bool:
    """Each part is written as it ends, so that a run which is cut off still leaves a report."""
    failed = []
    with (folder / "report.md").open("w") as report:

        def write(text: str) -> None:
            for file in (report, sys.stdout):
                print(text, end="", file=file, flush=True)

        write(heading)
        for outcome in outcomes:
            write(summary_of(outcome))
            if outcome.verdict != "passed":
                failed.append(outcome.name)
        write(f"Failed: {', '.join(failed)}.\n" if failed else "All passed.\n")
    return not failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument(
        "--target", choices=["cuda", "opencl"], default="cuda", help="opencl races PyTorch's CPU"
    )
    parser.add_argument("--small", action="store_true", help="few networks, and a small race")
    parser.add_argument("--minutes", type=float, default=7.5, help="the time for all parts")
    parser.add_argument("--skip", nargs="+", choices=SHARES, default=[], help="parts to leave out")
    given = parser.parse_args()

    # A background job starts with interrupts ignored, and the parts would inherit that.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    folder, seconds = given.folder.resolve(), 60 * given.minutes
    folder.mkdir(parents=True, exist_ok=True)
    commit = (KIT / "COMMIT").read_text().strip()
    heading = f"# MiniTVM {commit} on {given.target}\n\n{describe_machine()}\n\n"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        scratch = Path(name)
        parts = parts_for(given.target, given.small, seconds, scratch)
        chosen = [part for part in parts if part.name not in given.skip]
        outcomes = run_parts(chosen, seconds, folder, environment_for(given.target, scratch))
        return 0 if write_report(folder, heading, outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
