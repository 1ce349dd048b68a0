"""Packages that are written for ONNX Runtime give the same results on MiniTVM's stand-in for it.

Needs bench/setup.sh's environment. Each client runs unedited, in a process of its own.
"""

import sys
from collections.abc import Callable

import models
import numpy as np
import onnx_models
import pytest
import workers
from huggingface_hub import hf_hub_download

SENTENCES = ["The dog ran across the field.", "Water freezes at zero degrees, and boils at 100."]


def run_on(is_stand_in: bool, client: Callable, *arguments: object) -> list[np.ndarray]:
    if is_stand_in:
        import minitvm as mt

        mt.install_as_onnxruntime()
    results = client(*arguments)
    assert sys.modules["onnxruntime"].InferenceSession.__module__.startswith(
        "minitvm" if is_stand_in else "onnxruntime"
    )
    return [np.asarray(each) for each in results]


def on_both(client: Callable, *arguments: object) -> list[list[np.ndarray]]:
    return [workers.in_fresh_process(run_on, each, client, *arguments) for each in (True, False)]


def identify_files() -> list:
    from magika import Magika

    names = ["README.md", "CMakeLists.txt", "Makefile", "bench/race.py", "src/runtime/sort.c"]
    results = Magika().identify_paths([onnx_models.ROOT / name for name in names])
    return [[str(each.output.label) for each in results], np.float32([r.score for r in results])]


def test_magika() -> None:
    (labels, scores), expected = on_both(identify_files)
    assert labels.tolist() == expected[0].tolist()
    assert labels.tolist()[-2:] == ["python", "c"]
    onnx_models.assert_close([scores], expected[1:])


def embed() -> list:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    repository, file = models.PUBLISHED["minilm"]
    source = ModelSource(hf=repository)
    TextEmbedding.add_custom_model(repository, PoolingType.MEAN, True, source, 384, file)
    return list(TextEmbedding(repository, cache_dir=str(models.FOLDER)).embed(SENTENCES))


def test_fastembed() -> None:
    onnx_models.assert_close(*on_both(embed))


def speak() -> list:
    from piper import PiperVoice, SynthesisConfig

    repository, file = models.PUBLISHED["piper"]
    voice = PiperVoice.load(*(hf_hub_download(repository, name) for name in (file, file + ".json")))
    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return [each.audio_float_array for each in voice.synthesize(" ".join(SENTENCES), without_noise)]


def test_piper() -> None:
    actual, expected = on_both(speak)
    assert len(actual) == len(SENTENCES)
    # ONNX Runtime's rewrites make it this far from float64 itself, on samples whose peak is 1.
    for a, e in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, e, rtol=0, atol=1e-3)


@pytest.fixture(scope="module")
def recording() -> np.ndarray:
    """Two sentences between long pauses, at 16 kHz."""
    from scipy.signal import resample_poly

    pause = np.zeros(3 * 22050)
    first, second = workers.in_fresh_process(run_on, False, speak)
    return np.float32(resample_poly(np.concatenate([pause, first, pause, second, pause]), 320, 441))


def spans_of(timestamps: list[dict[str, int]]) -> list:
    return [[each["start"], each["end"]] for each in timestamps]


def detect_with_silero(audio: np.ndarray) -> list:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, samples = load_silero_vad(onnx=True), torch.from_numpy(audio)
    chances = [model.audio_forward(samples[:: 16000 // rate], rate) for rate in (16000, 8000)]
    return [spans_of(get_speech_timestamps(samples, model)), *chances]


def detect_with_faster_whisper(audio: np.ndarray) -> list:
    from faster_whisper import vad

    chances = vad.get_vad_model()(audio[: len(audio) // 512 * 512].copy())
    return [spans_of(vad.get_speech_timestamps(audio)), chances]


@pytest.mark.parametrize("detect", [detect_with_silero, detect_with_faster_whisper])
def test_a_voice_detector(detect: Callable, recording: np.ndarray) -> None:
    (spans, *chances), (expected_spans, *expected) = on_both(detect, recording)
    assert spans.tolist() == expected_spans.tolist()
    assert len(spans) >= len(SENTENCES)
    for a, e in zip(chances, expected, strict=True):
        np.testing.assert_allclose(a, e, rtol=0, atol=1e-4)
