"""Runs the controller's example, in Python and then in C."""

import re
import runpy

import numpy as np
import pytest
from manual import ROOT
from systems import BESIDE, STRICT_C, run

EXAMPLE = ROOT / "examples/controller.py"


def expect_balance(printed: str, length: float) -> None:
    """Checks the gains against the cart and pole's equations, linearized about rest."""
    costs = np.float64(re.findall(r"cost (\S+)", printed))
    assert costs[-1] < min(0.5, costs[0] / 5)
    gains = np.float64(printed.partition("gains")[2].split())
    acceleration = 20 * gains - [0, 0, 0.1 * 9.81, 0]
    turning = ([0, 0, 9.81, 0] - acceleration) / length
    poles = np.linalg.eigvals([[0, 1, 0, 0], acceleration, [0, 0, 0, 1], turning])
    assert poles.real.max() < -0.3


@pytest.mark.usefixtures("folder")
def test_both_programs_balance_their_poles(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    expect_balance(capsys.readouterr().out, 0.5)
    run("cc", *STRICT_C, EXAMPLE.with_suffix(".c"), "model.so", "-lm", BESIDE)
    expect_balance(run("./a.out").decode(), 1.0)
