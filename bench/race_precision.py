"""The race in arithmetic narrower than float32: 16 bits, int8, and measured precision."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import calibration
import contestants
import embeddings
import models
import numpy as np
import quantizers
import report
import speech
import speed
import workers
from contestants import Contestant, Feed
from race_models import ORT, Results, Settings, fetched, mean_ratio, ratio
from speed import Entry

HAS_VNNI = "vnni" in Path("/proc/cpuinfo").read_text()
SIXTEEN_BIT_TOLERANCE = 2**-3  # as in `minitvm verify --precision bf16`
# The race's generated inputs are unlike the calibration's, so int8 is judged on real ones instead.
ANY_ERROR = float("inf")
OURS, WIDE, OPENVINO = "MiniTVM", "MiniTVM, float32", "OpenVINO"


def _ms(results: Results, who: str = OURS) -> str:
    return f"{1e3 * median(results[who].times):.1f}"


def _outputs(contestant: Contestant, model: Path, runs: list[Feed]) -> np.ndarray:
    feed = dict(runs[0])
    run, outputs = contestant(model, feed), []
    for inputs in runs:
        feed.update(inputs)
        outputs.append(run()[0].copy())
    return np.stack(outputs)


def _errors(name: str, entries: dict[str, Entry], wanted: list[str]) -> list[float]:
    """The norm of the difference from ONNX Runtime's float32 outputs, over their own norm."""
    runs = workers.in_fresh_process(calibration.judged, name)
    exact, *others = (
        workers.in_fresh_process(_outputs, entries[who].contestant, entries[who].model, runs)
        for who in [ORT, *wanted]
    )
    return [float(np.linalg.norm(each - exact) / np.linalg.norm(exact)) for each in others]


def _table(
    header: list[str],
    races: dict[str, Results],
    peers: list[str],
    errors: dict[str, list[float]],
) -> str:
    rows = [
        [
            models.title(name),
            _ms(each),
            *(ratio(each, OURS, peer) for peer in peers),
            *(f"{error:.1e}" for error in errors[name]),
        ]
        for name, each in races.items()
    ]
    means = [mean_ratio(races, OURS, peer) for peer in peers]
    means += [f"{geometric_mean(column):.1e}" for column in zip(*errors.values(), strict=True)]
    return report.table(header, [*rows, ["Geometric mean", "", *means]])


def bfloat16(settings: Settings) -> str:
    races, errors = {}, {}
    for name in settings.all_names:
        model = fetched(name)
        narrow = partial(Entry, model=model, tolerance=SIXTEEN_BIT_TOLERANCE)
        entries = {
            ORT: Entry(contestants.onnx_runtime, model),
            WIDE: Entry(contestants.minitvm, model),
            OURS: narrow(partial(contestants.minitvm, precision="auto")),
            OPENVINO: narrow(contestants.openvino_default),
        }
        races[name] = speed.race(entries, models.inputs(name), settings.rounds)
        errors[name] = _errors(name, entries, [OURS, OPENVINO])
    header = ["`auto`", "ms", WIDE, "OpenVINO, default", "Error", "OpenVINO's"]
    return _table(header, races, [WIDE, OPENVINO], errors)


def int16(settings: Settings) -> str:
    """Each column compiles for a processor without fast bfloat16, and races its own float32."""
    targets = {"AVX2": "x86-64-v3"} | ({"VNNI": "icelake-server"} if HAS_VNNI else {})
    columns = [
        *((target, "auto") for target in targets.values()),
        ("x86-64-v3", "fp16"),
        ("x86-64-v3", "bf16"),
    ]
    rows, gains = [], []
    for name in settings.all_names:
        model = fetched(name)
        entries = {ORT: Entry(contestants.onnx_runtime, model)} | {
            f"{target} {precision}": Entry(
                partial(contestants.minitvm, target=target, precision=precision),
                model,
                tolerance=SIXTEEN_BIT_TOLERANCE,
            )
            for target, precision in [*columns, *((target, "fp32") for target in targets.values())]
        }
        results = speed.race(entries, models.inputs(name), settings.rounds)
        gains.append([results[f"{t} {p}"].speedup_over(results[f"{t} fp32"]) for t, p in columns])
        (error,) = _errors(name, entries, ["x86-64-v3 auto"])
        rows.append([models.title(name), *(f"{gain:.2f}x" for gain in gains[-1]), f"{error:.1e}"])
    header = ["Over float32", *(f"`auto`, {kind}" for kind in targets)]
    header += ["`fp16`, AVX2", "`bf16`, AVX2", "Error of `auto`"]
    means = [f"{geometric_mean(column):.2f}x" for column in zip(*gains, strict=True)]
    return report.table(header, [*rows, ["Geometric mean", *means]])


def _quantized(
    quantizer: Callable[[Path, str], None], name: str, folder: Path, suffix: str = "onnx"
) -> Path:
    file = folder / f"{name}.{quantizer.__name__}.{suffix}"
    if not file.exists():
        workers.in_fresh_process(quantizer, file, name)
    return file


def _int8(settings: Settings, target: str, with_onnx_runtime: bool) -> str:
    races, errors = {}, {}
    # A processor with AVX2 alone has no bfloat16 for OpenVINO to use between its int8 layers.
    openvino = contestants.openvino_default if target == "native" else contestants.openvino
    # The peers' files take long to make, and do not change with MiniTVM.
    kept = models.FOLDER / "int8"
    kept.mkdir(parents=True, exist_ok=True)
    for name in settings.all_names:
        model = fetched(name)
        rounded = partial(Entry, tolerance=ANY_ERROR)
        ours = _quantized(quantizers.minitvm, name, settings.folder)
        entries = {
            ORT: Entry(contestants.onnx_runtime, model),
            OURS: rounded(partial(contestants.minitvm, target=target), ours),
            OPENVINO: rounded(openvino, _quantized(quantizers.openvino, name, kept, "xml")),
        }
        for quantizer in quantizers.of_onnx_runtime(name) if with_onnx_runtime else []:
            file = _quantized(quantizer, name, kept)
            entries[quantizer.__name__] = rounded(contestants.onnx_runtime, file, is_optional=True)
        results = races[name] = speed.race(entries, models.inputs(name), settings.rounds)
        peers = sorted(set(results) - {ORT, OURS}, key=lambda who: median(results[who].times))
        errors[name] = _errors(name, entries, [OURS, peers[0]])
        results["faster"] = results[peers[0]]
        if own := [who for who in peers if who != OPENVINO]:
            results["int8 of ONNX Runtime"] = results[own[0]]
    shown = {OPENVINO: OPENVINO}
    if with_onnx_runtime:
        shown |= {"int8 of ONNX Runtime": ORT, "faster": "The faster"}
    return _table(
        ["int8", "ms", *shown.values(), "Error", "The peer's"], races, list(shown), errors
    )


def int8(settings: Settings) -> str:
    return _int8(settings, "native", with_onnx_runtime=True)


def int8_with_avx2(settings: Settings) -> str:
    """OpenVINO can be held to AVX2 on a newer processor, but ONNX Runtime cannot."""
    os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX2"
    try:
        return _int8(settings, "x86-64-v3", with_onnx_runtime=not HAS_VNNI)
    finally:
        del os.environ["ONEDNN_MAX_CPU_ISA"]


def _measure(file: Path, model: Path, samples: list[Feed], tolerance: float) -> str:
    import minitvm as mt

    found = mt.precision.measure(model, samples, tolerance, threads=contestants.THREADS)
    mt.compile(found.graph).save(file)
    return found.chosen.description


def _least_cosine(model: Path, library: Path) -> str:
    feed = embeddings.inputs()
    (exact,), (actual,) = (
        contestants.onnx_runtime(model, feed)(),
        contestants.minitvm_library(library, feed)(),
    )
    least = embeddings.cosines(actual, exact, feed).min()
    return f"Least cosine of {len(exact)} sentences: {least:.5f}"


def _same_transcripts(model: Path, library: Path) -> str:
    runs = speech.runs(speech.JUDGED)
    exact = speech.transcripts([contestants.onnx_runtime(model, feed)()[0] for feed in runs])
    actual = speech.transcripts([contestants.minitvm_library(library, feed)()[0] for feed in runs])
    same = sum(ours == theirs for ours, theirs in zip(actual, exact, strict=True))
    return f"Same words in {same} of {len(runs)} sentences"


def measured(settings: Settings) -> str:
    sentences = workers.in_fresh_process(calibration.passages)
    cases = [
        ("minilm", 0.02, sentences, models.inputs("minilm"), _least_cosine),
        (
            speech.VOICE,
            0.07,
            speech.runs(speech.FITTED),
            speech.runs(speech.JUDGED)[0],
            _same_transcripts,
        ),
    ]
    rows = []
    for name, tolerance, samples, feed, judge in cases:
        model, library = fetched(name), settings.folder / f"{name}.so"
        layers = workers.in_fresh_process(_measure, library, model, samples, tolerance)
        entries = {
            ORT: Entry(contestants.onnx_runtime, model),
            OURS: Entry(contestants.minitvm_library, library, tolerance=ANY_ERROR),
        }
        results = speed.race(entries, feed, settings.rounds)
        quality = workers.in_fresh_process(judge, model, library)
        rows.append(
            [
                models.title(name),
                f"{tolerance:g}",
                layers,
                _ms(results),
                ratio(results, OURS, ORT),
                quality,
            ]
        )
    return report.table(
        ["`measured`", "Tolerance", "Layers", "ms", f"{ORT}, float32", "On new inputs"], rows
    )
