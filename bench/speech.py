"""Sentences for a Piper voice to speak, and Whisper's transcripts of what it says."""

import json
import re
import subprocess
from pathlib import Path

import models
import numpy as np
from contestants import Feed

VOICE = "piper"
VOICE_RATE, WHISPER_RATE = 22050, 16000
FITTED = [
    "Good morning, everyone.",
    "My phone will not charge.",
    "Where can I buy a ticket for tomorrow's concert?",
    "The dog ran across the field and jumped into the river.",
    "Boil the potatoes for twenty minutes, then drain them.",
    "Water freezes at zero degrees.",
    "She sells fresh fish at the market on Thursdays.",
    "Please close the window before you go to bed.",
]
JUDGED = [
    "She had never seen the sea, and for a long while she only stood there and listened to it.",
    "The cat sleeps on the warm windowsill.",
    "How do I reset my password?",
    "What a terrible, terrible film!",
    "Heavy snow is expected in the mountains tonight.",
    "He scored twice in the last five minutes, but his team still lost.",
    "A prime number has exactly two divisors.",
    "The court held that the contract was void.",
]


def runs(sentences: list[str]) -> list[Feed]:
    """The voice takes eSpeak's phonemes, with a pad after each, between a start and an end."""
    from huggingface_hub import hf_hub_download

    repository, file = models.PUBLISHED[VOICE]
    ids_of = json.loads(Path(hf_hub_download(repository, f"{file}.json")).read_text())[
        "phoneme_id_map"
    ]

    def inputs(sentence: str) -> Feed:
        command = ["espeak-ng", "-q", "--ipa", "-v", "en", sentence]
        spoken = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        phonemes = ", ".join(spoken.strip().splitlines()) + sentence[-1]
        ids = [ids_of[symbol][0] for symbol in f"{'_'.join('^' + phonemes)}_$"]
        return {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": np.array([0, 1, 0], np.float32),  # no noise, which no two runtimes share
        }

    return [inputs(sentence) for sentence in sentences]


def transcripts(waves: list[np.ndarray]) -> list[list[str]]:
    """The words that Whisper hears, without its guesses at capitals and punctuation."""
    import scipy.signal
    import transformers

    repository = "openai/whisper-tiny"
    processor = transformers.WhisperProcessor.from_pretrained(repository)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(repository)
    sounds = [scipy.signal.resample_poly(wave.ravel(), WHISPER_RATE, VOICE_RATE) for wave in waves]
    features = processor(sounds, sampling_rate=WHISPER_RATE, return_tensors="pt").input_features
    texts = processor.batch_decode(
        model.generate(features, language="en"), skip_special_tokens=True
    )
    return [re.findall(r"[\w']+", text.lower()) for text in texts]
