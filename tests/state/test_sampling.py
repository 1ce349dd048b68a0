"""The frequencies of drawn tokens, against probabilities that NumPy works out."""

import decoders
import numpy as np
import pytest

import minitvm as mt

LOGITS = np.array([0.5, 2, -np.inf, 1.5, -1, 1.9, 0, -40, 1, -0.5, 0.2])
DRAWS = 20000


def probabilities(temperature: float, top_k: int | None, top_p: float | None) -> np.ndarray:
    order = np.argsort(-LOGITS)[:top_k]
    weights = np.exp(LOGITS[order] / temperature)
    weights /= weights.sum()
    is_kept = np.cumsum(weights) - weights < (top_p or 2)
    result = np.zeros(len(LOGITS))
    result[order[is_kept]] = weights[is_kept] / weights[is_kept].sum()
    return result


def language_model(logits: np.ndarray = LOGITS) -> mt.LanguageModel:
    return mt.LanguageModel(decoders.with_fixed_logits(logits), max_length=DRAWS + 1)


@pytest.mark.parametrize(
    "settings",
    [
        (1, None, None),
        (0.3, None, None),
        (4, None, None),
        (1, 3, None),
        (1, 1000, 1),
        (1, None, 0.8),
        (2, 5, 0.7),
        (1, None, 1e-9),
        (1, 1, None),
    ],
)
def test_frequencies(settings):
    drawn = list(language_model().generate([0], DRAWS, *settings, seed=3))
    counts, expected = np.bincount(drawn, minlength=len(LOGITS)), probabilities(*settings) * DRAWS
    assert np.all(np.abs(counts - expected) <= 4.5 * np.sqrt(expected))


def test_only_a_seed_repeats_the_draws():
    lm = language_model()
    texts = [tuple(lm.generate([0], 50, temperature=1, seed=s)) for s in (1, 1, 2, None, None)]
    assert texts[0] == texts[1]
    assert len(set(texts)) == 4


@pytest.mark.parametrize("temperature", [0, 1e-300])
def test_no_temperature_takes_the_likeliest(temperature):
    assert list(language_model().generate([0], 3, temperature)) == [1, 1, 1]


@pytest.mark.parametrize("logits", [[0, np.nan], [np.nan, 0], [0, np.inf], [-np.inf, -np.inf]])
def test_logits_that_are_not_finite_are_an_error(logits):
    with pytest.raises(mt.Error, match="not finite"):
        list(language_model(np.array(logits)).generate([0]))
