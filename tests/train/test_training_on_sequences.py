"""Ignored labels, steps for any shape, padding, and the loss of a language model."""

from pathlib import Path
from typing import Any

import decoders
import numpy as np
import onnx
import pytest
from onnx_models import ModelBuilder, parsed
from sequence_models import (
    cross_entropy,
    descended,
    in_file,
    initial,
    padded,
    scores,
    sentences,
    some,
    tagger,
    tagging_loss,
    with_copy,
)
from training_models import assert_near, assert_same_bits, perceptron, samples, weights_of

import minitvm as mt

pytestmark = pytest.mark.usefixtures("folder")

SGD: dict[str, Any] = {"optimizer": "sgd", "lr": 0.5}
FIT: dict[str, Any] = {"shuffle": False, "quiet": True}
DATA, START = sentences(), initial(tagger())


def after_steps(*batches: dict) -> dict[str, np.ndarray]:
    w = START
    for batch in batches:
        w = descended(lambda w, batch=batch: tagging_loss(w, batch), w, SGD["lr"])
    return with_copy(w)


@pytest.fixture
def cache(folder: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.setenv("MINITVM_CACHE", str(folder / "cache"))
    return folder / "cache"


def libraries(cache: Path) -> int:
    return len(list(cache.rglob("*.so")))


@pytest.mark.parametrize("ignored", [-100, 0])
def test_the_array_function_ignores_a_label(ignored: int) -> None:
    logits = np.random.default_rng(0).standard_normal((5, 3))
    labels = np.array([1, ignored, 2, ignored, 1])
    options = {} if ignored == -100 else {"ignore_index": ignored}
    expected = cross_entropy(logits, labels, ignored)
    value, gradient = mt.value_and_grad(lambda x: mt.cross_entropy(x, labels, **options))(logits)
    assert value == pytest.approx(expected)
    moved = descended(lambda w: cross_entropy(w["x"], labels, ignored), {"x": logits}, 1)
    np.testing.assert_allclose(gradient, logits - moved["x"], atol=1e-8)
    assert mt.cross_entropy(logits, labels, "sum", **options) == pytest.approx(3 * expected)
    assert not np.asarray(mt.cross_entropy(logits, labels, "none", **options))[[1, 3]].any()


@pytest.mark.parametrize(
    ("ignored", "dtype"), [(-100, np.int64), (-100, float), (255, np.uint8), (0, int)]
)
def test_an_ignored_sample_is_as_if_absent(ignored: int, dtype: type) -> None:
    data = samples(12)
    data["labels"][::3] = ignored
    kept = {name: x[data["labels"] != ignored] for name, x in data.items()}
    data["labels"] = data["labels"].astype(dtype)
    ours, plain = mt.Trainer(perceptron(), ignore_index=ignored), mt.Trainer(perceptron())
    assert ours.step(data) == pytest.approx(plain.step(kept))
    assert_near(ours.weights(), plain.weights())
    assert ours.evaluate(data).accuracy == pytest.approx(plain.evaluate(kept).accuracy)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_a_batch_without_labels_changes_nothing(accumulate: int) -> None:
    trainer = mt.Trainer(perceptron(), optimizer="adamw", accumulate=accumulate)
    before, data = trainer.weights(), samples(4) | {"labels": np.full(4, -100)}
    assert np.isnan([trainer.step(data), trainer.step(data), trainer.evaluate(data).loss]).all()
    assert_same_bits(trainer.weights(), before)
    with pytest.raises(mt.Error, match="every label is ignored"):
        trainer.fit(data)


@pytest.mark.parametrize("form", ["padded", "lists", "lists and masks"])
def test_a_step_on_sentences(form: str) -> None:
    masks = {"attention_mask": [x**0 for x in DATA["input_ids"]]}
    batch = {"padded": padded(DATA), "lists": DATA, "lists and masks": DATA | masks}[form]
    trainer = mt.Trainer(tagger(), **SGD)
    assert trainer.step(batch) == pytest.approx(tagging_loss(START, DATA))
    assert_near(trainer.weights(), after_steps(DATA), 1e-8)


def test_rows_without_their_mask_are_remarked_on() -> None:
    batch, trainer = sentences([4, 4]), mt.Trainer(tagger())
    assert trainer.step(batch) == pytest.approx(tagging_loss(START, batch))
    assert "no 'attention_mask'" in trainer.notes[-1]


def test_accumulated_batches_count_by_their_labels() -> None:
    trainer = mt.Trainer(tagger(), accumulate=3, **SGD)
    for which in slice(0, 2), slice(2, 3), slice(3, None):
        trainer.step(padded(some(DATA, which)))
    assert_near(trainer.weights(), after_steps(DATA), 1e-8)


@pytest.mark.parametrize("obeys_mask", [True, False])
def test_fit_pads_only_where_that_changes_nothing(obeys_mask: bool) -> None:
    np.savez("data.npz", **in_file(DATA))
    trainer = mt.Trainer(tagger(obeys_mask=obeys_mask), **SGD)
    history = trainer.fit("data.npz", eval=DATA, batch_size=4, **FIT)
    batches = [some(DATA, slice(first, first + 4)) for first in (0, 4, 8)]
    w = after_steps(*batches)
    assert_near(trainer.weights(), w, 1e-7)
    assert any("one at a time" in note for note in trainer.notes) != obeys_mask

    counts = [np.sum(np.concatenate(batch["labels"]) >= 0) for batch in batches]
    (epoch,) = history.epochs
    assert epoch.loss == pytest.approx(np.average(history.losses, weights=counts))
    assert epoch.eval.loss == pytest.approx(tagging_loss(w, DATA))
    answers = np.concatenate([scores(w, ids).argmax(1) for ids in DATA["input_ids"]])
    right = np.sum(answers == np.concatenate(DATA["labels"]))
    assert epoch.eval.accuracy == pytest.approx(right / sum(counts))


def test_sentences_with_one_label_each(cache: Path) -> None:
    labels = np.arange(len(DATA["labels"])) % 3

    def loss(w: dict) -> float:
        return cross_entropy(np.array([scores(w, x).mean(0) for x in DATA["input_ids"]]), labels)

    trainer = mt.Trainer(tagger("mean"), **SGD)
    trainer.fit(DATA | {"labels": labels}, **FIT)
    assert_near(trainer.weights(), with_copy(descended(loss, START, SGD["lr"])), 1e-8)
    assert libraries(cache) == 2, "one step trains, and one checks that padding is ignored"


def test_all_shapes_but_the_first_share_one_step(cache: Path) -> None:
    # Some sizes equal one another, or the number of classes, or 1.
    shapes = [(2, 3), (3, 3), (2, 7), (7, 7), (1, 1), (4, 1), (2, 3), (1, 5)]
    batches = [sentences([length] * rows) for rows, length in shapes]
    trainer = mt.Trainer(tagger(), **SGD)
    for batch in batches:
        trainer.step(padded(batch))
    assert_near(trainer.weights(), after_steps(*batches), 1e-7)
    assert libraries(cache) == 2


def test_labels_follow_a_size_that_the_model_computes(cache: Path) -> None:
    w = np.random.default_rng(0).normal(size=(3, 2, 2, 2))
    model = parsed("(float[n, 2, h, w] x) => (y) { y = Conv<strides=[2, 2]>(x, k) }", k=w)
    trainer, random = mt.Trainer(model, lr=0), np.random.default_rng(1)
    for height, width in (4, 4), (8, 4), (2, 10), (4, 12):
        x = random.standard_normal((2, 2, height, width), np.float32)
        labels = random.integers(0, 3, (2, height // 2, width // 2))
        patches = x.reshape(2, 2, height // 2, 2, width // 2, 2)
        expected = cross_entropy(np.einsum("ncyaxb,ocab->nyxo", patches, w), labels)
        assert trainer.step({"x": x, "labels": labels}) == pytest.approx(expected, rel=1e-5)
    assert libraries(cache) == 2
    one_hot = np.moveaxis(np.eye(3, dtype=bool)[labels], -1, 1)
    assert trainer.step({"x": x, "labels": one_hot}) == pytest.approx(expected, rel=1e-5)
    with pytest.raises(mt.Error, match="the labels of a batch are"):
        trainer.step({"x": x, "labels": labels[:, :, :5]})


def test_a_loss_that_needs_its_sizes_still_takes_any() -> None:
    def loss(y: Any, labels: Any) -> Any:
        return sum(mt.cross_entropy(y[i], labels[i]) for i in range(y.shape[0])) / y.shape[0]

    ours, plain = mt.Trainer(perceptron(), loss=loss), mt.Trainer(perceptron())
    for rows in 2, 3, 4:
        assert ours.step(samples(rows)) == pytest.approx(plain.step(samples(rows)))


def test_a_model_that_cannot_take_the_last_batch_is_refused_at_once() -> None:
    b = ModelBuilder()
    x = b.node("Reshape", b.input("x", ["batch", 5]), b.constant([4, 5], np.int64))
    trainer = mt.Trainer(b.model(b.node("MatMul", x, b.weight(5, 3))))
    before = trainer.weights()
    with pytest.raises(mt.Error):
        trainer.fit(samples(6, np.float32), batch_size=4, **FIT)
    assert_same_bits(trainer.weights(), before)


def test_resuming_on_sentences_is_exact() -> None:
    def run(*epochs: int) -> dict[str, np.ndarray]:
        for count in epochs:
            trainer = mt.Trainer(tagger(), accumulate=2)
            fit = {"checkpoint": f"{len(epochs)}.npz", "resume": True, "quiet": True}
            trainer.fit(DATA, batch_size=3, epochs=count, **fit)
        return trainer.weights()

    assert_same_bits(run(1, 3), run(3))


def test_a_saved_step_takes_any_length() -> None:
    trainer = mt.Trainer(tagger(), lr=0)
    trainer.step(DATA)
    trainer.save_library("step.so", DATA)
    step, batch = mt.load_library("step.so"), sentences([9, 2])
    state = {x.name: np.zeros(x.shape, x.dtype) for x in step.inputs if ":" in x.name}
    loss, _ = step.run(state | START | padded(batch))
    assert loss == pytest.approx(tagging_loss(START, batch))


def next_token_loss(model: onnx.ModelProto, rows: list, labels: list) -> float:
    logits = np.concatenate([decoders.logits_of(model, row)[:-1] for row in rows])
    return cross_entropy(logits.astype(float), np.concatenate([each[1:] for each in labels]))


ROWS = [decoders.tokens(n, n) for n in (9, 4, 6)]


@pytest.mark.parametrize("decoder", [decoders.fused, decoders.spelled_out])
def test_a_decoder_learns_from_its_tokens_alone(decoder: Any) -> None:
    model = decoder()
    trainer = mt.Trainer(model, loss="next-token", optimizer="sgd", lr=1e-3)
    before = trainer.step({"input_ids": ROWS})
    assert before == pytest.approx(next_token_loss(model, ROWS, ROWS), rel=1e-5)
    trainer.graph().save("trained.onnx")
    trained = onnx.load("trained.onnx")

    # A small step lowers the loss by the square of its length, divided by the rate.
    old, new = weights_of(model), weights_of(trained)
    moved = {name: np.sum((new[name] - old[name]).astype(float) ** 2) for name in old}
    copy = [name for name in old if old[name].shape == (decoders.WIDTH, decoders.VOCABULARY)]
    drop = (sum(moved.values()) - moved[copy[0]]) / 1e-3
    assert before - next_token_loss(trained, ROWS, ROWS) == pytest.approx(drop, rel=0.05)
    tables = [name for name in old if old[name].shape == (decoders.POSITIONS, 8)]
    assert not any(moved[name] for name in tables), "rotations are no weights"

    answers = [np.where(np.arange(len(row)) < 3, -100, row) for row in ROWS]
    batch = padded({"input_ids": ROWS, "labels": answers})
    masked = {name: batch[name] for name in ("input_ids", "attention_mask")}
    for data, labels in (batch, answers), (masked, ROWS):
        expected = next_token_loss(trained, ROWS, labels)
        assert trainer.evaluate(data).loss == pytest.approx(expected, rel=1e-5)


def test_what_a_decoder_cannot_learn_from_is_refused() -> None:
    ids = np.ones((2, 3), int)
    with pytest.raises(mt.Error, match="with the loss next-token, a decoder needs only its tokens"):
        mt.Trainer(decoders.fused()).step({"input_ids": ids, "labels": ids})
    trainer = mt.Trainer(decoders.fused(), loss="next-token")
    with pytest.raises(mt.Error, match="sample 1 has a token after padding"):
        trainer.step({"input_ids": ids, "attention_mask": [[1, 1, 0], [0, 1, 1]]})
    with pytest.raises(mt.Error, match="'labels' must have the shape of 'input_ids'"):
        trainer.step({"input_ids": ids, "labels": ids[:, 1:]})
    with pytest.raises(mt.Error, match="needs an input of token ids"):
        mt.Trainer(perceptron(), loss="next-token")


@pytest.mark.parametrize("model", [decoders.fused, tagger])
def test_missing_or_flat_tokens_are_named(model: Any) -> None:
    trainer = mt.Trainer(model(), loss="next-token")
    with pytest.raises(mt.Error, match="no array 'input_ids', from which next-token takes"):
        trainer.step({"tokens": np.ones((2, 3), int)})
    with pytest.raises(mt.Error, match=r"'input_ids' is int64\[3\], and must have a row for each"):
        trainer.step({"input_ids": np.ones(3, int)})


def test_a_mask_of_other_lengths_is_refused() -> None:
    data = sentences([6, 3])
    data["attention_mask"] = [np.ones(6, int)] * 2
    for learn in mt.Trainer(tagger()).fit, mt.Trainer(tagger()).step:
        with pytest.raises(mt.Error, match="sample 1 has 3 tokens in 'input_ids', and 6 in 'att"):
            learn(data)


def test_results_print_their_figures() -> None:
    epoch = mt.Trainer(tagger()).fit(sentences(), eval=sentences(), quiet=True).epochs[0]
    metrics = f"Metrics(loss={epoch.eval.loss}, accuracy={epoch.eval.accuracy})"
    assert repr(epoch) == f"Epoch(loss={epoch.loss}, eval={metrics})"
