"""Tunes a controller that balances a pole on a cart, by the gradient through a simulation.

It then saves that gradient as a library, with which controller.c tunes the gains for another pole.
"""

from typing import Any

import numpy as np

import minitvm as mt

GRAVITY, CART_MASS, POLE_MASS, MOST_FORCE = 9.81, 1.0, 0.1, 20.0
DT, STEPS = 0.02, 250
# Each column is a start: the cart's place and speed, and the pole's angle and its rate.
STARTS = np.array([[0, 0.5, -0.5, 0], [0, 0, 0, 0.5], [0.3, -0.1, -0.2, 0], [0, 0, 0.3, -0.3]])


def advance(state: Any, force: Any, length: Any) -> Any:
    """One step of the semi-implicit Euler method. The pole's mass is at its tip."""
    place, speed, angle, spin = state
    sin, cos = mt.sin(angle), mt.cos(angle)
    push = force + POLE_MASS * sin * (length * spin**2 - GRAVITY * cos)
    acceleration = push / (CART_MASS + POLE_MASS * sin**2)
    speed += DT * acceleration
    spin += DT * (GRAVITY * sin - acceleration * cos) / length
    return mt.stack([place + DT * speed, speed, angle + DT * spin, spin])


def cost(gains: Any, length: Any) -> Any:
    """The mean over five seconds of the distance from rest, and of the effort."""

    def step(state: Any, _: None) -> Any:
        force = MOST_FORCE * mt.tanh(gains @ state)
        return advance(state, force, length), mt.sum(state**2, axis=0) + force**2 / 100

    return mt.mean(mt.scan(step, STARTS, length=STEPS)[1])


def main() -> None:
    # A pole that falls costs thousands of times more than one that stays up, hence the logarithm.
    slope = mt.jit(mt.value_and_grad(lambda gains, length: mt.log(cost(gains, length))))
    # These first gains keep the pole up, but let the cart run away.
    gains, length = np.array([0.0, 0.0, 1.0, 0.0]), 0.5
    for step in range(301):
        log_cost, gradient = slope(gains, length)
        if step % 100 == 0:
            print(f"step {step}: cost {np.exp(log_cost):.4f}")
        gains -= 0.05 * 0.99**step * gradient / np.linalg.norm(gradient)
    print("gains", *gains.round(4))
    mt.compile(slope.graph(gains, length), target="portable").save("model.so")


if __name__ == "__main__":
    main()
