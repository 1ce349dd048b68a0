"""Training with tuned schedules, which a checkpoint keeps."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from training_models import assert_near, assert_same_bits, perceptron, samples

import minitvm as mt

pytestmark = pytest.mark.usefixtures("folder")

MODEL, DATA = perceptron(np.float32), samples(256, np.float32)
OPTIONS: dict[str, Any] = {"threads": 1, "lr": 0.05}
FIT: dict[str, Any] = {"batch_size": 128, "quiet": True}


def code_of(trainer: mt.Trainer) -> bytes:
    trainer.save_library("step.so", {name: x[:128] for name, x in DATA.items()})
    return Path("step.so").read_bytes()


def record_winners() -> None:
    """The trials are real. Each kernel's last is declared its winner, as none need be faster."""
    untuned = code_of(mt.Trainer(MODEL, tuned=False, **OPTIONS))
    # A busy machine needs longer to try a schedule whose code is not the default's.
    for seconds in 3, 6, 12, 48, 192:
        trainer = mt.Trainer(MODEL, database="trials.db", **OPTIONS)
        trainer.fit(DATA, tune=seconds, **FIT)
        assert any(" trials " in note for note in trainer.notes)
        mt.export_records("trials.json", "trials.db")
        records = json.loads(Path("trials.json").read_text())
        last = {each["kernel"]: each for each in records["trials"] if each["status"] == "valid"}
        keys = "target", "threads", "kernel", "schedule"
        records["winners"] = [{key: trial[key] for key in keys} for trial in last.values()]
        Path("winners.json").write_text(json.dumps(records))
        Path("winners.db").unlink(missing_ok=True)
        mt.import_records("winners.json", "winners.db")
        if code_of(mt.Trainer(MODEL, database="winners.db", **OPTIONS)) != untuned:
            return


def test_a_run_keeps_the_schedules_that_it_began_with() -> None:
    record_winners()

    def run(epochs: int, checkpoint: str, **options: Any) -> tuple[dict, bytes]:
        trainer = mt.Trainer(MODEL, **OPTIONS, **options)
        trainer.fit(DATA, epochs=epochs, checkpoint=checkpoint, resume=True, **FIT)
        return trainer.weights(), code_of(trainer)

    tuned, untuned = {"database": "winners.db"}, {"tuned": False}
    codes = []
    for name, (first, later) in {"a": (tuned, untuned), "b": (untuned, tuned)}.items():
        weights, code = run(2, f"{name}.whole.npz", **first)
        run(1, f"{name}.npz", **first)
        resumed, resumed_code = run(2, f"{name}.npz", **later)
        assert_same_bits(resumed, weights)
        assert resumed_code == code
        codes.append((weights, code))
    assert_near(codes[0][0], codes[1][0], 1e-4)
    assert codes[0][1] != codes[1][1]


def test_a_checkpoint_keeps_the_shape_that_has_its_own_step() -> None:
    first, second = mt.Trainer(MODEL), mt.Trainer(MODEL)
    first.step(samples(100, np.float32))
    first.save_checkpoint("first.npz")
    second.load_checkpoint("first.npz")
    for trainer in first, second:
        trainer.step(DATA)
    assert_same_bits(second.weights(), first.weights())
    second.save_checkpoint("second.npz")
    assert list(np.load("second.npz")["checkpoint:shape"]) == [100, 5, 100]


def test_too_short_a_time_for_tuning_is_noted() -> None:
    trainer = mt.Trainer(MODEL, database="trials.db", **OPTIONS)
    trainer.fit(DATA, tune=0.001, **FIT)
    assert "no trials fit in 0.001 s, so tuning needs a longer time" in trainer.notes


def test_tuning_is_refused_if_its_records_would_not_be_used() -> None:
    with pytest.raises(mt.Error, match="tune needs `tuned`"):
        mt.Trainer(MODEL, tuned=False).fit(DATA, tune=1)
