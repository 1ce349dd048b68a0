"""Continues a text with DistilGPT2, by its likeliest tokens.

Usage: generate_text.py distilgpt2.onnx "The capital of France is"

`bench/models.py distilgpt2` exports the model. This needs the package `tokenizers`.
"""

import sys

from tokenizers import Tokenizer

import minitvm as mt

NEW_TOKENS = 30

tokenizer = Tokenizer.from_pretrained("distilbert/distilgpt2")
prompt = tokenizer.encode(sys.argv[2]).ids
continuation = mt.LanguageModel(sys.argv[1]).generate(prompt, NEW_TOKENS)
print(tokenizer.decode([*prompt, *continuation]))
