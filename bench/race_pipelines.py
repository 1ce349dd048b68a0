"""The race on voices and detectors, whose files hold their pre- and post-processing too."""

import time
from pathlib import Path
from statistics import median

import contestants
import models
import report
import speed
import workers
import zoo
from contestants import Feed
from race_models import ORT, UNTUNED, Settings, fetched, ratio
from speed import Entry

# Kokoro takes the phases of frequencies that are all but silent, so rounding changes its wave
# beyond recognition. tests/models/test_zoo.py checks it in a way that allows for that.
ANY_WAVE = 2.0
# ONNX Runtime's own rewrites take it this far from float64 on the Piper voice.
SAME_WAVE = 1e-3


def _races() -> list[tuple[str, Path, Feed, float]]:
    def detector(title: str, name: str) -> tuple[str, Path, Feed, float]:
        model = workers.in_fresh_process(zoo.path, name)
        return title, model, zoo.ENTRIES[name].feeds()[0], models.TOLERANCE

    return [
        ("Kokoro, 50 phonemes", fetched("kokoro"), zoo.phonemes_for_kokoro(50), ANY_WAVE),
        ("Piper, 100 phonemes", fetched("piper"), zoo.speech((100,))[0], SAME_WAVE),
        detector("SSDlite, 320x320", "ssdlite320_mobilenet_v3_large"),
        detector("Mask R-CNN, 128x160", "maskrcnn_resnet50_fpn"),
    ]


def _seconds_to_start(model: Path, is_ours: bool) -> float:
    import onnxruntime

    import minitvm as mt

    begin = time.perf_counter()
    (mt if is_ours else onnxruntime).InferenceSession(model)
    return time.perf_counter() - begin


def _start_table(names: list[str]) -> str:
    rows = []
    for name in names:
        model = fetched(name)
        # The first turn fills the cache.
        turns = [
            [workers.in_fresh_process(_seconds_to_start, model, each) for each in (True, False)]
            for _ in range(4)
        ][1:]
        seconds = (f"{median(times):.2f} s" for times in zip(*turns, strict=True))
        rows.append([models.title(name).partition(",")[0], *seconds])
    return report.table(["Starting a session", "MiniTVM, from its cache", ORT], rows)


def whole_models(settings: Settings) -> str:
    rows = []
    for title, model, feed, tolerance in _races():
        entries = {
            ORT: Entry(contestants.onnx_runtime, model),
            UNTUNED: Entry(contestants.minitvm, model, tolerance=tolerance),
        }
        results = speed.race(entries, feed, settings.rounds)
        milliseconds = f"{1e3 * median(results[UNTUNED].times):.1f}"
        rows.append([title, milliseconds, ratio(results, UNTUNED, ORT)])
    table = report.table(["Untuned", "ms", ORT], rows)
    return f"{table}\n\n{_start_table(['minilm', 'piper', 'kokoro'])}"
