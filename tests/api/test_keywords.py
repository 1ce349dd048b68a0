"""The keywords and flags that follow from the tables of options."""

import inspect
import re
import typing

import numpy as np
import pytest
from command import PACKAGE, minitvm

import minitvm as mt

pytestmark = pytest.mark.usefixtures("folder")


def flag_help(command: str, flag: str) -> str:
    text = minitvm(command, "--help").stdout
    return " ".join(re.search(rf"(?ms)^  {flag}\b(.*?)^  -", text)[1].split())


@pytest.mark.parametrize(
    ("function", "command", "name", "default"),
    [
        (mt.Trainer, "train", "beta1", 0.9),
        (mt.train, "train", "optimizer", "adam"),
        (mt.quantize, "quantize", "lr", 1e-4),
        (mt.tune, "tune", "seed", 42),
    ],
)
def test_python_and_the_command_show_the_same_default(
    function: typing.Any, command: str, name: str, default: object
) -> None:
    assert inspect.signature(function).parameters[name].default == default
    assert flag_help(command, f"--{name}").endswith(f"by default {default}")


def test_help_explains_each_keyword() -> None:
    assert "lr: The learning rate." in mt.Trainer.__init__.__doc__
    assert "lr: The learning rate." in mt.train.__doc__
    assert flag_help("train", "--no-shuffle").startswith("Do not shuffle")


def test_type_checkers_are_told_the_keywords() -> None:
    stub = (PACKAGE / "_core/_keywords.pyi").read_text()
    fields = re.search(r"class Compile\(.*\n((?:    .*\n)+)", stub)[1]
    assert "    winograd: bool\n" in fields
    keywords = set(inspect.signature(mt.compile).parameters) - {"model", "precision"}
    assert set(re.findall(r"(\w+):", fields)) == keywords
    assert typing.get_type_hints(mt.compile)["return"] is mt.Executable


@pytest.mark.parametrize(
    ("call", "meant"),
    [
        (lambda: mt.compile("model.onnx", thread=2), "threads"),
        (lambda: mt.compile("model.onnx", precison="fp16"), "precision"),
        (lambda: mt.train("model.onnx", {}, epoch=2), "epochs"),
        (lambda: mt.Trainer("model.onnx", optimizer="adamv"), "adam"),
        (lambda: mt.autoschedule.MeasureOptions(repeat=2), "repeats"),
    ],
)
def test_a_slip_gets_a_suggestion(call: typing.Any, meant: str) -> None:
    with pytest.raises(mt.Error, match=f"Did you mean '{meant}"):
        call()


@pytest.mark.parametrize(
    "options",
    [{"winograd": "no"}, {"dims": 3}, {"shapes": {"left": "23"}}, {"target": 3}, {"database": 3}],
)
def test_a_value_of_the_wrong_type_is_named(options: dict) -> None:
    (name,) = options
    with pytest.raises(mt.Error, match=f"{name} cannot be"):
        mt.compile("model.onnx", **options)


def test_none_stands_for_the_default() -> None:
    executable = mt.compile("model.onnx", threads=None, shapes=None, target=None)
    assert executable.inputs[0].shape == ("batch", 3)
    assert mt.precision.LossScaler(None).get_current_scale() == 65536


def test_numpy_scalars_and_positions_are_accepted() -> None:
    scaler = mt.precision.LossScaler(np.float32(8), dynamic=np.True_, growth_interval=np.int64(1))
    scaler.update_scale(False)
    assert scaler.get_current_scale() == 16
