"""The examples of streams, on real models and spoken sound. Needs bench/setup.sh's environment."""

import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import language_files
import numpy as np
import onnx_models
import pytest
import scipy.io.wavfile
import scipy.signal
import torch
import transformers

RATE = 16000


@pytest.fixture(scope="module")
def speech(tmp_path_factory: pytest.TempPathFactory) -> Path:
    file = tmp_path_factory.mktemp("speech") / "speech.wav"
    subprocess.run(["espeak-ng", "-w", file, "Please close the window. Good night."], check=True)
    rate, sound = scipy.io.wavfile.read(file)
    resampled = scipy.signal.resample_poly(sound / 2, RATE, rate)
    scipy.io.wavfile.write(file, RATE, np.int16(np.pad(resampled, RATE)))
    return file


def run(example: str, *arguments: Path) -> str:
    command = [sys.executable, onnx_models.ROOT / "examples" / example, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_speech_is_detected_as_in_onnx_runtime(speech):
    model = Path(str(files("silero_vad") / "data/silero_vad.onnx"))
    sound = np.pad(np.float32(scipy.io.wavfile.read(speech)[1] / 2**15), (64, 0))
    session, state, flags = onnx_models.onnx_runtime(model), np.zeros((2, 1, 128), np.float32), []
    for window in np.lib.stride_tricks.sliding_window_view(sound, 576)[::512]:
        feed = {"input": window[None], "state": state, "sr": np.array(RATE)}
        probability, state = session.run(None, feed)
        flags.append(probability.item() > 0.5)
    changes = np.flatnonzero(np.diff([False, *flags]))
    assert len(changes) >= 2
    times = [line.split()[0] for line in run("detect_speech.py", model, speech).splitlines()]
    assert times == [f"{i * 512 / RATE:.2f}" for i in changes]


def test_whisper_writes_what_it_does_in_transformers(speech):
    name = "openai/whisper-tiny"
    folder = language_files.optimum(name, "automatic-speech-recognition-with-past")
    processor = transformers.WhisperProcessor.from_pretrained(name)
    module = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    features = processor(
        scipy.io.wavfile.read(speech)[1] / 2**15, sampling_rate=RATE
    ).input_features
    ids = module.generate(torch.tensor(np.float32(features)), language="en", task="transcribe")
    expected = processor.decode(ids[0], skip_special_tokens=True).strip()
    assert "window" in expected
    assert run("transcribe.py", folder, speech) == expected + "\n"
