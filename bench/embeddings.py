"""Sentence embeddings from the pretrained MiniLM, for judging what lower precision does to them."""

import numpy as np
from contestants import Feed

TOKENIZER = "sentence-transformers/all-MiniLM-L6-v2"

# The sentences have very different lengths, so that most rows of the batch are partly masked.
SENTENCES = [
    "Yes.",
    "The cat sleeps on the warm windowsill.",
    "How do I reset my password?",
    "Interest rates rose by 0.25% in March, and the bond market barely moved.",
    "Whisk three eggs with sugar until pale, then fold in the flour.",
    "The train to Lyon leaves from platform 9 at 7:45.",
    "She had never seen the sea, and for a long while she only stood there and listened to it.",
    "Segmentation fault (core dumped) after upgrading the driver",
    "Mitochondria turn nutrients into the energy that a cell can use.",
    "What a terrible, terrible film!",
    "The court held that the contract was void because neither party had signed it.",
    "Heavy snow is expected above 1,200 metres tonight.",
    "He scored twice in the last five minutes, but his team still lost.",
    "Où est la bibliothèque ?",
    "A prime number has exactly two divisors.",
    "Although the bridge was built for carts and had been repaired only twice in three centuries, "
    "the engineers who came to inspect it after the flood found that its arches had hardly moved, "
    "and they advised the council to spend the money on the road instead.",
]


def inputs() -> Feed:
    from transformers import AutoTokenizer

    tokens = AutoTokenizer.from_pretrained(TOKENIZER)(SENTENCES, padding=True)
    names = ("input_ids", "attention_mask", "token_type_ids")
    return {name: np.array(tokens[name], np.int64) for name in names}


def cosines(actual: np.ndarray, expected: np.ndarray, feed: Feed) -> np.ndarray:
    """For each sentence, between the means of two sets of hidden states over its tokens."""

    def direction(states: np.ndarray) -> np.ndarray:
        total = (states.astype(np.float64) * feed["attention_mask"][..., None]).sum(1)
        return total / np.linalg.norm(total, axis=1, keepdims=True)

    return (direction(actual) * direction(expected)).sum(1)
