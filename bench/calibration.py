"""Real pictures and sentences to calibrate on, and others to judge by."""

import re
from pathlib import Path

import embeddings
import models
import numpy as np
from contestants import Feed

# scikit-image and scikit-learn ship these photographs, and their documentation credits them.
CALIBRATION_PHOTOGRAPHS = ["astronaut.png", "coffee.png", "brick.png", "ihc.png", "china.jpg"]
JUDGED_PHOTOGRAPHS = [
    "chelsea.png",
    "motorcycle_left.png",
    "rocket.jpg",
    "camera.png",
    "coins.png",
    "flower.jpg",
]
PHOTOGRAPHS = CALIBRATION_PHOTOGRAPHS + JUDGED_PHOTOGRAPHS
SIDE = 224
# With the licence alone, the activations of a very short sentence fall outside the ranges.
EVERYDAY_SENTENCES = [
    "No.",
    "Hello!",
    "Thank you",
    "Why not?",
    "Good morning, everyone.",
    "My phone will not charge.",
    "Where can I buy a ticket for tomorrow's concert?",
    "The dog ran across the field and jumped into the river.",
    "Sales fell by 12% in the third quarter.",
    "Boil the potatoes for twenty minutes, then drain them.",
    "Ich habe meinen Schlüssel verloren.",
    "Water freezes at zero degrees Celsius.",
]


def crops(photographs: list[str], each: int, seed: int = 0) -> Feed:
    """Seeded squares of at least half a photograph's height, as ImageNet's models take them."""
    import skimage
    import sklearn
    from PIL import Image

    folders = [
        Path(skimage.__file__).parent / "data",
        Path(sklearn.__file__).parent / "datasets/images",
    ]
    random, squares = np.random.default_rng(seed), []
    for name in photographs:
        image = Image.open(next(f / name for f in folders if (f / name).exists())).convert("RGB")
        for _ in range(each):
            side = random.uniform(0.5, 1) * min(image.size)
            left, top = (random.uniform(0, extent - side) for extent in image.size)
            squares.append(image.resize((SIDE, SIDE), box=(left, top, left + side, top + side)))
    pixels = (np.stack(squares) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return {"input": np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)}


def _licence() -> str:
    return " ".join((Path(__file__).parents[1] / "LICENSE").read_text().split())


def sentences() -> Feed:
    """Those above, and the clauses of this project's licence. None is among those judged."""
    from transformers import AutoTokenizer

    clauses = [each for each in re.split(r"(?<=[.;]) ", _licence()) if len(each) > 3]
    tokenizer = AutoTokenizer.from_pretrained(embeddings.TOKENIZER)
    tokens = tokenizer(EVERYDAY_SENTENCES + clauses, padding=True, truncation=True, max_length=48)
    names = ("input_ids", "attention_mask", "token_type_ids")
    return {name: np.array(tokens[name], np.int64) for name in names}


def _prompts(text: str) -> Feed:
    from transformers import AutoTokenizer

    ids = AutoTokenizer.from_pretrained("distilbert/distilgpt2")(text)["input_ids"]
    whole = len(ids) // models.CACHED_TOKENS * models.CACHED_TOKENS
    return {"input_ids": np.array(ids[:whole], np.int64).reshape(-1, models.CACHED_TOKENS)}


def _noise(model: str, runs: int, seed: int) -> Feed:
    first, *rest = models.SEQUENCE_SHAPES[model]
    return {"input": np.random.default_rng(seed).standard_normal((runs * first, *rest), np.float32)}


def samples(model: str) -> Feed:
    """To calibrate on. The two models that take neither pictures nor text get noise."""
    if model in models.SEQUENCE_SHAPES:
        return _noise(model, 4, seed=1)
    if model == "distilgpt2_prompt":
        return _prompts(" ".join([*EVERYDAY_SENTENCES, _licence()]))
    return sentences() if model == "minilm" else crops(PHOTOGRAPHS, 4)


def _as_runs(model: str, data: Feed) -> list[Feed]:
    size = len(next(iter(models.inputs(model).values())))
    starts = range(0, len(next(iter(data.values()))), size)
    return [{name: array[i : i + size] for name, array in data.items()} for i in starts]


def runs(model: str) -> list[Feed]:
    """The same samples, in the batches that the model takes."""
    return _as_runs(model, samples(model))


def passages() -> list[Feed]:
    """The everyday sentences, and stretches of the licence as long as the race's input.

    None is padded, since the states of padding tokens mean nothing and would count as errors.
    """
    from transformers import AutoTokenizer

    tokenizer, words = AutoTokenizer.from_pretrained(embeddings.TOKENIZER), _licence().split()
    texts = EVERYDAY_SENTENCES + [" ".join(words[i:]) for i in range(0, 1400, 100)]
    options = {"truncation": True, "max_length": models.TOKENS, "return_tensors": "np"}
    return [dict(tokenizer(text, **options)) for text in texts]


def judged(model: str) -> list[Feed]:
    """Runs that were not calibrated on. The pictures are other crops of the same photographs."""
    if model in models.SEQUENCE_SHAPES:
        return _as_runs(model, _noise(model, 2, seed=2))
    if model == "distilgpt2_prompt":
        return _as_runs(model, _prompts(" ".join(embeddings.SENTENCES)))
    data = embeddings.inputs() if model == "minilm" else crops(PHOTOGRAPHS, 1, seed=1)
    return _as_runs(model, data)
