"""Writes down up to 30 seconds of English speech with Whisper, whose decoder runs as a stream.

    optimum-cli export onnx --model openai/whisper-tiny whisper
    python examples/transcribe.py whisper speech.wav

The sound must be 16-bit mono at 16 kHz. This needs the package `transformers`, for the spectrogram
and the tokenizer.
"""

import sys
import wave
from pathlib import Path

import numpy as np
from transformers import WhisperProcessor

import minitvm as mt

START = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
MOST_TOKENS = 448

folder = Path(sys.argv[1])
processor = WhisperProcessor.from_pretrained(folder)
with wave.open(sys.argv[2]) as file:
    sound = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 2**15
    features = processor(sound, sampling_rate=file.getframerate()).input_features
(encoded,) = mt.compile(folder / "encoder_model.onnx")(np.float32(features))

# The first run of the decoder makes its two caches: one of the sound, and one of the text.
tokens = processor.tokenizer.convert_tokens_to_ids(START)
first = mt.compile(folder / "decoder_model.onnx")
logits, *caches = first(np.array([tokens]), encoded)
names = [each.name.replace("present", "past_key_values") for each in first.outputs[1:]]
of_sound = dict(zip(names, caches, strict=True))
of_text = {name: of_sound.pop(name) for name in names if ".decoder." in name}

# The cache of the text is the state, to which each step appends in place.
state = {name: name.replace("past_key_values", "present") for name in of_text}
stream = mt.compile(folder / "decoder_with_past_model.onnx", state=state).stream()
stream.reset(of_text)
while tokens[-1] != processor.tokenizer.eos_token_id and len(tokens) < MOST_TOKENS - 1:
    tokens.append(int(logits[0, -1].argmax()))
    (logits,) = stream.run({"input_ids": np.array([tokens[-1:]]), **of_sound})
print(processor.decode(tokens, skip_special_tokens=True).strip())
