"""Continues a text with DistilGPT2, a token at a time, with a key-value cache.

Usage: generate_text.py distilgpt2.onnx "The capital of France is"

`bench/models.py distilgpt2` exports the model. This needs the package `tokenizers`.
"""

import sys

import numpy as np
from tokenizers import Tokenizer

import minitvm as mt

NEW_TOKENS = 30

tokenizer = Tokenizer.from_pretrained("distilbert/distilgpt2")
step = mt.compile(sys.argv[1])  # once, for a prompt and a cache of any length

tokens = tokenizer.encode(sys.argv[2]).ids
unread = tokens.copy()
cache = [np.zeros((1, each.shape[1], 0, each.shape[3]), np.float32) for each in step.inputs[2:]]
for _ in range(NEW_TOKENS):
    logits, *cache = step(np.array([unread]), np.ones((1, len(tokens)), np.int64), *cache)
    unread = [int(logits[0, -1].argmax())]
    tokens += unread
print(tokenizer.decode(tokens))
