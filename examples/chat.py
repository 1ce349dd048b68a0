"""Chats with a language model, and prints each answer as it is generated.

    python -m onnxruntime_genai.models.builder -m HuggingFaceTB/SmolLM2-135M-Instruct \\
        -p int4 -e cpu -o smollm --extra_options hf_token=false
    python examples/chat.py smollm

The folder holds `model.onnx` and its tokenizer, as GenAI's builder and Optimum write them. This
needs the package `transformers`, which reads the tokenizer and its chat template.
"""

import argparse
from pathlib import Path

from tokenizers.decoders import DecodeStream
from transformers import AutoTokenizer

import minitvm as mt

LONGEST_ANSWER = 512

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--temperature", type=float, default=0.4)
arguments = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(arguments.folder)
model = mt.LanguageModel(arguments.folder / "model.onnx")
messages: list[dict[str, str]] = []
history: list[int] = []

while True:
    try:
        messages.append({"role": "user", "content": input("> ")})
    except (EOFError, KeyboardInterrupt):
        break
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    if len(prompt) + LONGEST_ANSWER > model.max_length:
        raise SystemExit("The conversation is too long to go on.")

    # The model has already read the start of the conversation, and need not read it again.
    pairs = enumerate(zip(history, prompt[:-1], strict=False))
    model.rewind(next((i for i, (a, b) in pairs if a != b), min(len(history), len(prompt) - 1)))
    tokens = model.generate(
        prompt[model.length :],
        LONGEST_ANSWER,
        arguments.temperature,
        top_p=0.9,
        stop=tokenizer.eos_token_id,
    )
    history, answer = list(prompt), ""
    # One character can take several tokens, so the stream holds them until it is whole.
    stream = DecodeStream(skip_special_tokens=True)
    for token in tokens:
        history.append(token)
        piece = stream.step(tokenizer.backend_tokenizer, token) or ""
        print(piece, end="", flush=True)
        answer += piece
    print()
    messages.append({"role": "assistant", "content": answer})
