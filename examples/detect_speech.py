"""Prints when someone speaks in a recording, with the recurrent network Silero VAD as a stream.

    python examples/detect_speech.py silero_vad.onnx speech.wav

The model is in the package `silero-vad`. The sound must be 16-bit mono at 16 kHz.
"""

import sys
import wave

import numpy as np

import minitvm as mt

RATE = 16000
# Each run takes a chunk, after the end of the chunk before it.
CHUNK, OVERLAP = 512, 64

model = mt.compile(sys.argv[1], state={"state": "stateN"}, shapes={"input": (1, OVERLAP + CHUNK)})
stream = model.stream()
window, was_speaking = np.zeros((1, OVERLAP + CHUNK), np.float32), False
with wave.open(sys.argv[2]) as file:
    for start in range(0, file.getnframes() - CHUNK + 1, CHUNK):
        window[0, :OVERLAP] = window[0, -OVERLAP:]
        window[0, OVERLAP:] = np.frombuffer(file.readframes(CHUNK), np.int16) / 2**15
        (probability,) = stream.run({"input": window, "sr": np.array(RATE)})
        if (probability.item() > 0.5) != was_speaking:
            was_speaking = not was_speaking
            print(f"{start / RATE:.2f} s: {'speech' if was_speaking else 'silence'}")
