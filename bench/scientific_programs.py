"""Seventeen programs of the kind that scientists write in JAX, for scientific.py.

Each takes a library, and gives a function and its arguments.
"""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from array_libraries import Function, Program

Job = tuple[Function, tuple[Any, ...]]
Layers = list[tuple[Any, Any]]

LORENZ_CONSTANTS = np.array([10, 28, 8 / 3])
ATOM_SPACING = 1.1


def _noise() -> Function:
    """Gives a source of normal numbers that is the same in every process."""
    rng = np.random.default_rng(0)
    return lambda *shape: rng.standard_normal(shape)


def _layers(noise: Function, *widths: int) -> Layers:
    return [(noise(m, n) / np.sqrt(m), noise(n) / 10) for m, n in pairwise(widths)]


def _network(xp: Any, layers: Layers, x: Any) -> Any:
    for depth, (weight, bias) in enumerate(layers):
        x = (xp.tanh(x) if depth else x) @ weight + bias
    return x


def _crystal(noise: Function, side: int) -> np.ndarray:
    sites = np.array(list(np.ndindex(side, side, side)))
    return ATOM_SPACING * sites + noise(*sites.shape) / 20


def _with_gradient(xp: Any, job: Job) -> Job:
    function, arguments = job
    return xp.value_and_grad(function, tuple(range(len(arguments)))), arguments


# ---- Dense arrays


def mixture_likelihood(xp: Any, logits: Any, means: Any, packed: Any, points: Any) -> Any:
    """The log-likelihood of a Gaussian mixture under a Wishart prior, without its constant terms.

    A row of `packed` is a triangular factor of a precision matrix: the logarithms of its diagonal,
    and then the elements below that.
    """
    count, width = means.shape
    log_scales, below = packed[:, :width], np.tril_indices(width, -1)
    factors = xp.zeros((count, width, width)).at[:, below[0], below[1]].set(packed[:, width:])
    factors += np.eye(width) * xp.exp(log_scales)[:, :, None]
    whitened = xp.einsum("crj,pcj->pcr", factors, points[:, None, :] - means)
    scores = logits + log_scales.sum(axis=1) - xp.sum(whitened**2, axis=2) / 2
    evidence = xp.logsumexp(scores, axis=1).sum() - len(points) * xp.logsumexp(logits)
    return evidence - xp.sum(factors**2) / 2


def gmm(xp: Any) -> Job:
    """The gradient for 25 Gaussians and 1,000 points in 20 dimensions."""
    noise = _noise()
    arguments = noise(25), noise(25, 20), noise(25, 20 * 21 // 2) / 10, noise(1000, 20)
    return xp.value_and_grad(partial(mixture_likelihood, xp), (0, 1, 2)), arguments


def clustering_cost(xp: Any, centres: Any, points: Any) -> Any:
    return xp.sum((points[:, None, :] - centres) ** 2, axis=2).min(axis=1).sum()


def kmeans_hvp(xp: Any) -> Job:
    """A Hessian times a vector, for 50 centres and 5,000 points in 32 dimensions."""

    def product(centres: Any, direction: Any, points: Any) -> Any:
        slope = xp.grad(lambda moved: clustering_cost(xp, moved, points))
        return xp.jvp(slope, (centres,), (direction,))

    noise = _noise()
    return product, (noise(50, 32), noise(50, 32), noise(5000, 32))


def rotated(xp: Any, rotation: Any, v: Any) -> Any:
    """Rodrigues' formula. The rotation's length is its angle."""
    angle = xp.linalg.norm(rotation)
    axis = rotation / angle
    along = axis * (axis @ v)
    return along + (v - along) * xp.cos(angle) + xp.cross(axis, v) * xp.sin(angle)


def projected(xp: Any, camera: Any, point: Any) -> Any:
    """A camera is a rotation, a centre, a focal length, an offset and two radial distortions."""
    seen = rotated(xp, camera[0:3], point - camera[3:6])
    flat = seen[:2] / seen[2]
    square = xp.sum(flat**2)
    return camera[7:9] + camera[6] * (1 + camera[9] * square + camera[10] * square**2) * flat


def bundle_jacobian(xp: Any) -> Job:
    """The Jacobian's blocks for 10,000 sightings of 2,000 points by 50 cameras."""

    def blocks(cameras: Any, points: Any, by: Any, of: Any, pixels: Any) -> Any:
        block = xp.jacrev(lambda c, x, pixel: projected(xp, c, x) - pixel, (0, 1))
        return xp.vmap(block)(cameras[by], points[of], pixels)

    noise, sightings = _noise(), np.arange(10_000)
    scene = noise(50, 11) / 10, noise(2000, 3) + np.array([0, 0, 10])
    return blocks, (*scene, sightings % 50, 7 * sightings % 2000, noise(10_000, 2))


def lj_forces(xp: Any) -> Job:
    """The Lennard-Jones forces between all pairs of 512 atoms in a periodic box."""
    atoms, box = _crystal(_noise(), 8), 8 * ATOM_SPACING
    is_pair = ~np.eye(len(atoms), dtype=bool)

    def energy(atoms: Any) -> Any:
        gaps = atoms[:, None, :] - atoms
        nearest = gaps - xp.round(gaps / box) * box
        squares = xp.where(is_pair, xp.sum(nearest**2, axis=2), 1.0)
        return 2 * xp.where(is_pair, squares**-6 - squares**-3, 0.0).sum()

    return _with_gradient(xp, (energy, (atoms,)))


def force_matching(xp: Any) -> Job:
    """The gradient of the error in a neural potential's forces: 125 atoms, 24 neighbours each."""
    noise = _noise()
    atoms = _crystal(noise, 5)
    ranks = np.linalg.norm(atoms[:, None] - atoms, axis=2).argsort(axis=1)
    pairs = np.arange(125 * 24) // 24, ranks[:, 1:25].flatten()

    def energy(atoms: Any, networks: tuple[Layers, Layers], own: Any, other: Any) -> Any:
        lengths = xp.linalg.norm(atoms[own] - atoms[other], axis=1, keepdims=True)
        bumps = (1 + xp.cos(lengths)) * xp.exp(-4 * (lengths - np.linspace(0.8, 3, 16)) ** 2)
        features = xp.zeros((125, 32)).at[own].add(_network(xp, networks[0], bumps))
        return _network(xp, networks[1], features).sum()

    def error(networks: tuple[Layers, Layers], atoms: Any, pairs: Any, forces: Any) -> Any:
        return xp.mean((forces + xp.grad(energy)(atoms, networks, *pairs)) ** 2)

    networks = _layers(noise, 16, 32, 32), _layers(noise, 32, 32, 1)
    return xp.value_and_grad(error), (networks, atoms, pairs, noise(125, 3))


# ---- Loops over a small state


def _lorenz(xp: Any, constants: Any, state: Any) -> Any:
    (sigma, rho, beta), (x, y, z) = constants, state
    return xp.stack([sigma * (y - x), x * (rho - z) - y, x * y - beta * z])


def runge_kutta_step(slope: Function, y: Any, dt: float) -> Any:
    k1 = slope(y)
    k2 = slope(y + dt / 2 * k1)
    k3 = slope(y + dt / 2 * k2)
    k4 = slope(y + dt * k3)
    return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def rk4(xp: Any) -> Job:
    """1,000 Runge-Kutta steps of the Lorenz system."""

    def mean_square(constants: Any, start: Any) -> Any:
        def advance(state: Any, _: None) -> Any:
            return (runge_kutta_step(partial(_lorenz, xp, constants), state, 0.005),) * 2

        _, path = xp.scan(advance, start, length=1000)
        return xp.mean(path**2)

    return mean_square, (LORENZ_CONSTANTS, np.ones(3))


def rk4_grad(xp: Any) -> Job:
    return _with_gradient(xp, rk4(xp))


def kalman_grad(xp: Any) -> Job:
    """The gradient of a Kalman filter's log-likelihood, over 500 readings of 4 numbers."""

    def likelihood(model: Any, readings: Any) -> Any:
        motion, sensor, log_drift, log_jitter = model

        def update(belief: Any, reading: Any) -> Any:
            mean = motion @ belief[0]
            spread = motion @ belief[1] @ motion.T + xp.diag(xp.exp(log_drift))
            surprise = reading - sensor @ mean
            covariance = sensor @ spread @ sensor.T + xp.diag(xp.exp(log_jitter))
            sides = xp.concatenate([surprise[:, None], sensor @ spread], axis=1)
            solved = xp.linalg.solve(covariance, sides)
            gain = solved[:, 1:].T
            half_log_det = xp.log(xp.diag(xp.linalg.cholesky(covariance))).sum()
            belief = mean + gain @ surprise, spread - gain @ covariance @ gain.T
            return belief, -surprise @ solved[:, 0] / 2 - half_log_det

        return xp.scan(update, (np.zeros(4), np.eye(4)), readings)[1].sum()

    noise, one = _noise(), np.eye(4)
    model = 0.8 * one + noise(4, 4) / 20, one + noise(4, 4) / 10, np.full(4, -1.0), np.zeros(4)
    return xp.value_and_grad(likelihood), (model, noise(500, 4))


def hmm_grad(xp: Any) -> Job:
    """The gradient for a hidden Markov model with 16 states, over 2,000 symbols of 32 kinds."""

    def likelihood(logits: Any, symbols: Any) -> Any:
        moves, emissions = (xp.log_softmax(each, axis=1) for each in logits)

        def observe(scores: Any, symbol: Any) -> Any:
            return emissions[:, symbol] + xp.logsumexp(moves + scores[:, None], axis=0), None

        scores, _ = xp.scan(observe, np.zeros(16), symbols)
        return xp.logsumexp(scores)

    noise, symbols = _noise(), np.random.default_rng(1).integers(32, size=2000)
    return xp.value_and_grad(likelihood), ((noise(16, 16), noise(16, 32)), symbols)


def adaptive_jvp(xp: Any) -> Job:
    """Forward mode through the Bogacki-Shampine method, which chooses its own steps."""
    end, tolerance = 2.0, 1e-7

    def final_state(constants: Any) -> Any:
        slope = partial(_lorenz, xp, constants)

        def attempt(progress: Any) -> Any:
            y, now, dt = progress
            dt = xp.minimum(end - now, dt)
            k1 = slope(y)
            k2 = slope(y + 0.5 * dt * k1)
            k3 = slope(y + 0.75 * dt * k2)
            ahead = y + dt / 9 * (2 * k1 + 3 * k2 + 4 * k3)
            error = dt / 72 * (6 * k2 + 8 * k3 - 5 * k1 - 9 * slope(ahead))
            excess = xp.abs(error).max() / tolerance
            y, now = xp.where(excess < 1, ahead, y), xp.where(excess < 1, now + dt, now)
            return y, now, dt * xp.clip(0.9 * excess ** (-1 / 3), 0.2, 5.0)

        start = np.ones(3), 0.0, 1e-3
        return xp.while_loop(lambda progress: end - progress[1] > 1e-12, attempt, start)[0]

    def sensitivity(constants: Any, change: Any) -> Any:
        return xp.jvp(final_state, (constants,), (change,))

    return sensitivity, (LORENZ_CONSTANTS, np.ones(3))


# ---- Higher derivatives, work for each example, samplers and stencils


def _poisson(xp: Any, laplacians: Function) -> Job:
    """The gradient of a network's residual in Poisson's equation, at 1,000 points of the plane."""

    def residual(layers: Layers, points: Any) -> Any:
        values = laplacians(lambda x: _network(xp, layers, x)[..., 0], points)
        return xp.mean((values - xp.sin(points[:, 0])) ** 2)

    noise = _noise()
    return xp.value_and_grad(residual), (_layers(noise, 2, 64, 64, 64, 1), noise(1000, 2))


def pinn(xp: Any) -> Job:
    """The Laplacian is the trace of one point's Hessian, mapped over the points."""
    return _poisson(xp, lambda u, points: xp.vmap(lambda x: xp.trace(xp.hessian(u)(x)))(points))


def pinn_batched(xp: Any) -> Job:
    """The Laplacian takes forward mode twice along each axis, at all the points together."""

    def along(u: Function, axis: np.ndarray) -> Function:
        return lambda x: xp.jvp(u, (x,), (xp.broadcast_to(axis, x.shape),))[1]

    return _poisson(xp, lambda u, points: sum(along(along(u, e), e)(points) for e in np.eye(2)))


def per_example(xp: Any) -> Job:
    """The sum of 128 examples' gradients, each clipped to length 1, as in private training."""

    def loss(layers: Layers, x: Any, label: Any) -> Any:
        return -xp.log_softmax(_network(xp, layers, x))[label]

    def clipped_sum(layers: Layers, xs: Any, labels: Any) -> Any:
        gradients = xp.vmap(xp.grad(loss), (None, 0, 0))(layers, xs, labels)
        rows = [part.reshape(len(xs), -1) for pair in gradients for part in pair]
        lengths = xp.sqrt(sum(xp.sum(part**2, axis=1) for part in rows))
        return [(1 / xp.maximum(lengths, 1.0)) @ part for part in rows]

    noise = _noise()
    return clipped_sum, (_layers(noise, 64, 128, 128, 10), noise(128, 64), np.arange(128) % 10)


def _logistic_loss(xp: Any, weights: Any, features: Any, signs: Any) -> Any:
    return xp.softplus(-signs * (features @ weights)).sum() + xp.sum(weights**2) / 2


def hessian100(xp: Any) -> Job:
    """The Hessian of a logistic regression with 100 features and 1,000 examples."""
    noise = _noise()
    arguments = noise(100) / 10, noise(1000, 100), np.sign(noise(1000))
    return xp.hessian(partial(_logistic_loss, xp)), arguments


def hmc(xp: Any) -> Job:
    """Hamiltonian Monte Carlo for a logistic regression: 20 draws of 20 leapfrog steps."""
    dt = 0.02

    def sample(start: Any, data: Any, chances: Any) -> Any:
        def potential(position: Any) -> Any:
            return _logistic_loss(xp, position, *data)

        def leapfrog(_: Any, phase: Any) -> Any:
            midway = phase[0] + dt / 2 * phase[1]
            momentum = phase[1] - dt * xp.grad(potential)(midway)
            return midway + dt / 2 * momentum, momentum

        def propose(position: Any, chance: Any) -> Any:
            old = position, chance[0]
            new = xp.fori_loop(0, 20, leapfrog, old)
            before, after = (potential(q) + p @ p / 2 for q, p in (old, new))
            return (xp.where(xp.log(chance[1]) < before - after, new[0], position),) * 2

        return xp.scan(propose, start, chances)[1]

    noise = _noise()
    chances = noise(20, 25), np.random.default_rng(1).random(20)
    return sample, (np.zeros(25), (noise(500, 25), np.sign(noise(500))), chances)


def heat(xp: Any) -> Job:
    """200 explicit steps of the heat equation, on a plate of 128 by 128 with a fixed rim."""

    def final_energy(conductivity: Any, plate: Any) -> Any:
        def diffuse(_: Any, u: Any) -> Any:
            neighbours = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
            return u.at[1:-1, 1:-1].add((neighbours - 4 * u[1:-1, 1:-1]) * conductivity)

        return xp.sum(xp.fori_loop(0, 200, diffuse, plate) ** 2)

    noise = _noise()
    return final_energy, (0.2 + noise(126, 126) / 100, noise(128, 128))


def heat_grad(xp: Any) -> Job:
    return _with_gradient(xp, heat(xp))


PROGRAMS: dict[str, Program] = {
    program.__name__: program
    for program in (
        *(gmm, kmeans_hvp, bundle_jacobian, lj_forces, force_matching),
        *(rk4, rk4_grad, kalman_grad, hmm_grad, adaptive_jvp),
        *(pinn, pinn_batched, per_example, hessian100, hmc, heat, heat_grad),
    )
}
