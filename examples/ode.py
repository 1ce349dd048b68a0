"""The gradient through an ODE solver that chooses its own steps, and so their number."""

from typing import Any

import numpy as np

import minitvm as mt


def solve(f: Any, y0: Any, end: float, tolerance: float = 1e-9) -> Any:
    """y(end) for y' = f(y), and the steps tried, by the Bogacki-Shampine method."""

    def attempt(state: Any) -> Any:
        t, y, h, steps = state
        h = mt.minimum(h, end - t)
        k1 = f(y)
        k2 = f(y + h / 2 * k1)
        k3 = f(y + 3 * h / 4 * k2)
        ahead = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        rough = y + h * (7 * k1 + 6 * k2 + 8 * k3 + 3 * f(ahead)) / 24
        # The solution does not depend on where the steps fall, so its derivative should not.
        error = mt.stop_gradient(mt.max(abs(ahead - rough))) / tolerance
        t, y = mt.cond(error <= 1, lambda: (t + h, ahead), lambda: (t, y))
        return t, y, h * mt.clip(0.9 * error ** (-1 / 3), 0.2, 5), steps + 1

    _, y, _, steps = mt.while_loop(lambda state: state[0] < end, attempt, (0.0, y0, 0.1, 0))
    return y, steps


def position(frequency: Any) -> Any:
    """Of a spring at time 2, which is cos(2 * frequency)."""
    y, steps = solve(lambda y: mt.stack([y[1], -(frequency**2) * y[0]]), mt.array([1.0, 0.0]), 2.0)
    return y[0], steps


def main() -> None:
    slope = mt.jit(mt.grad(position, has_aux=True))
    for frequency in 0.5, 2.0, 8.0:
        gradient, steps = slope(frequency)
        exact = -2 * np.sin(2 * frequency)
        print(f"frequency {frequency}: {steps} steps, gradient {gradient:.7f}, exact {exact:.7f}")


if __name__ == "__main__":
    main()
