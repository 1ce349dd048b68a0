"""Gaussian process regression, whose kernel is fitted by the gradient of its likelihood."""

from typing import Any

import numpy as np

import minitvm as mt

NOISE = 0.1


def kernel(theta: Any, a: Any, b: Any) -> Any:
    """Theta has the logarithms of the length scale, the amplitude and the noise."""
    return mt.exp(2 * theta[1] - 0.5 * ((a[:, None] - b) / mt.exp(theta[0])) ** 2)


def factor(theta: Any, x: Any) -> Any:
    return mt.linalg.cholesky(kernel(theta, x, x) + mt.exp(2 * theta[2]) * mt.eye(len(x)))


def loss(theta: Any, x: Any, y: Any) -> Any:
    """The negative logarithm of the marginal likelihood."""
    lower = factor(theta, x)
    whitened = mt.linalg.solve_triangular(lower, y, lower=True)
    diagonal = mt.sum(lower * mt.eye(len(x)), axis=1)
    return 0.5 * whitened @ whitened + mt.sum(mt.log(diagonal)) + 0.5 * len(x) * np.log(2 * np.pi)


@mt.jit
def newton_step(theta: Any, x: Any, y: Any) -> Any:
    """Far from the minimum the Hessian may be indefinite, so its eigenvalues are made positive."""
    value, gradient = mt.value_and_grad(loss)(theta, x, y)
    curvatures, directions = mt.linalg.eigh(mt.hessian(loss)(theta, x, y))
    step = directions @ (gradient @ directions / mt.abs(curvatures))
    return theta - step / mt.maximum(1, 2 * mt.linalg.norm(step)), value, mt.linalg.norm(gradient)


@mt.jit
def predict(theta: Any, x: Any, y: Any, points: Any) -> Any:
    """The mean and the standard deviation of the function at new points."""
    cross = kernel(theta, x, points)
    weights = mt.linalg.cho_solve((factor(theta, x), True), cross)
    return y @ weights, mt.sqrt(mt.exp(2 * theta[1]) - mt.sum(cross * weights, axis=0))


def main() -> None:
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 200)
    y = np.sin(2 * x) + NOISE * rng.standard_normal(len(x))
    theta = np.zeros(3)
    for step in range(12):
        theta, value, slope = newton_step(theta, x, y)
        print(f"step {step}: loss {value:.8f}, gradient {slope:.1e}")
    print("length scale {:.6f}, amplitude {:.6f}, noise {:.6f}".format(*np.exp(theta)))

    points = np.linspace(-4, 4, 9)
    for point, mean, deviation in zip(points, *predict(theta, x, y, points), strict=True):
        print(f"f({point:2.0f}) = {mean:6.3f} +- {deviation:.3f}, truly {np.sin(2 * point):6.3f}")


if __name__ == "__main__":
    main()
