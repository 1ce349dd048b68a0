"""Newton's method without a Hessian: conjugate gradients need only its products with vectors."""

from typing import Any

import numpy as np

import minitvm as mt


def loss(w: Any, x: Any, y: Any) -> Any:
    """Regularised logistic regression, with labels of -1 and 1."""
    return mt.mean(mt.softplus(-y * (x @ w))) + 1e-3 * mt.sum(w**2)


def solve(product: Any, b: Any) -> Any:
    """The v for which product(v) = b."""

    def improve(state: Any) -> Any:
        v, residual, direction = state
        image = product(direction)
        step = (residual @ residual) / (direction @ image)
        left = residual - step * image
        return v + step * direction, left, left + (left @ left) / (residual @ residual) * direction

    def is_rough(state: Any) -> Any:
        return state[1] @ state[1] > 1e-20 * (b @ b)

    return mt.while_loop(is_rough, improve, (mt.zeros_like(b), b, b))[0]


@mt.jit
def newton_step(w: Any, x: Any, y: Any) -> Any:
    value, gradient = mt.value_and_grad(loss)(w, x, y)
    step = solve(lambda v: mt.hvp(lambda w: loss(w, x, y), (w,), (v,)), gradient)
    return w - step, value, mt.sqrt(gradient @ gradient)


def main() -> None:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((500, 20))
    y = np.sign(x @ rng.standard_normal(20) + rng.standard_normal(500))
    w = np.zeros(20)
    for step in range(10):
        w, value, slope = newton_step(w, x, y)
        print(f"step {step}: loss {value:.12f}, gradient {slope:.1e}")


if __name__ == "__main__":
    main()
