"""GradBench's problems, written from the definitions at github.com/gradbench/gradbench.

Each has one of the sizes that GradBench runs, or one near it, and random data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from array_libraries import Function
from scientific_programs import (
    clustering_cost,
    mixture_likelihood,
    projected,
    rotated,
    runge_kutta_step,
)

Arguments = tuple[Any, ...]
Random = np.random.Generator


@dataclass(frozen=True)
class Problem:
    """The function and its derivatives each take a library, and then the arguments."""

    size: str
    arguments: Callable[[Random], Arguments]
    function: Function
    derivatives: dict[str, Function]


def _gradient(function: Function, argnums: int | tuple[int, ...] = 0) -> dict[str, Function]:
    return {"gradient": lambda xp, *args: xp.grad(partial(function, xp), argnums)(*args)}


# ---- gmm and kmeans


def gmm_arguments(rng: Random) -> Arguments:
    packed = rng.normal(0, 0.1, (25, 32 * 33 // 2))
    return rng.normal(size=25), rng.random((25, 32)), packed, rng.normal(size=(1000, 32))


def kmeans_arguments(rng: Random) -> Arguments:
    points = rng.random((1000, 16))
    return points[:100] + rng.normal(0, 0.01, (100, 16)), points  # so that no cluster is empty


def newton_direction(xp: Any, centres: Any, points: Any) -> Any:
    """The Hessian is diagonal, so its product with ones gives all of it."""
    slope = xp.grad(lambda moved: clustering_cost(xp, moved, points))
    gradient, diagonal = xp.jvp(slope, (centres,), (xp.ones_like(centres),))
    return gradient / diagonal


# ---- ba: bundle adjustment

SIGHTINGS = 31_843


def ba_arguments(rng: Random) -> Arguments:
    scene = rng.normal(0, 0.1, (49, 11)), rng.normal((0, 0, 10), 1, (7776, 3))
    return *scene, rng.random(SIGHTINGS), rng.normal(size=(SIGHTINGS, 2))


def _sightings(cameras: Any, points: Any, weights: Any, pixels: Any) -> Arguments:
    order = np.arange(SIGHTINGS)
    return cameras[order % len(cameras)], points[order % len(points)], weights, pixels


def _reprojection_error(xp: Any, camera: Any, point: Any, weight: Any, pixel: Any) -> Any:
    return weight * (projected(xp, camera, point) - pixel)


def _weight_error(weight: Any) -> Any:
    return 1 - weight**2


def ba_errors(xp: Any, *arguments: Any) -> Any:
    errors = xp.vmap(partial(_reprojection_error, xp))(*_sightings(*arguments))
    return errors, _weight_error(arguments[2])


def ba_jacobian(xp: Any, *arguments: Any) -> Any:
    """The blocks of the sparse Jacobian that are not zero."""
    block = xp.jacrev(partial(_reprojection_error, xp), (0, 1, 2))
    return xp.vmap(block)(*_sightings(*arguments)), xp.vmap(xp.grad(_weight_error))(arguments[2])


# ---- ht: hand tracking

# A wrist, five fingers of four bones, and a forearm. A bone comes after its parent.
PARENTS = [None, *(4 * finger + k if k else 0 for finger in range(5) for k in range(4)), 0]
# A pose is a rotation, a translation, and four angles for each finger. These give the places in it
# of the angles by which a bone turns about x and then z.
BENDS = {2 + 4 * finger + k: 6 + 4 * finger + (0, 2, 3)[k] for finger in range(5) for k in range(3)}
SPREADS = {2 + 4 * finger: 7 + 4 * finger for finger in range(5)}


def ht_arguments(rng: Random) -> Arguments:
    bones, vertices, count = len(PARENTS), 544, 192

    def transforms() -> np.ndarray:
        return np.eye(4) + rng.normal(0, 0.1, (bones, 4, 4)) * (np.arange(4) < 3)[:, None]

    rest = np.column_stack([rng.normal(size=(vertices, 3)), np.ones(vertices)])
    hand = transforms(), transforms(), rest, rng.dirichlet(np.ones(bones), vertices)
    data = rng.integers(vertices, size=(count, 3)), rng.normal(size=(count, 3))
    return rng.normal(0, 0.5, 26), rng.random((count, 2)) / 2, *hand, *data


def turn(library: Any, angle: Any, plane: list[int]) -> Any:
    """The 4 by 4 matrix of a rotation in the plane of two axes."""
    a, b = np.eye(4)[plane]
    within, across = np.outer(a, a) + np.outer(b, b), np.outer(b, a) - np.outer(a, b)
    return (library.cos(angle) - 1) * within + library.sin(angle) * across + np.eye(4)


def bone_transforms(library: Any, pose: Any, joints: Any) -> list[Any]:
    chain: list[Any] = []
    for bone, parent in enumerate(PARENTS):
        own = joints[bone]
        for places, plane in (SPREADS, [0, 1]), (BENDS, [1, 2]):
            if bone in places:
                own = own @ turn(library, pose[places[bone]], plane)
        chain.append(own if parent is None else chain[parent] @ own)
    return chain


def ht_errors(xp: Any, pose: Any, spots: Any, *model: Any) -> Any:
    """How far each point is from its spot, which is given within a triangle of the hand's skin."""
    joints, unbinding, rest, influence, triangles, points = model
    moves = xp.stack(bone_transforms(xp, pose, joints)) @ unbinding
    skin = xp.sum(influence.T[:, None, :] * (moves[:, :3] @ rest.T), axis=0).T
    turned_axes = xp.stack([rotated(xp, pose[:3], axis) for axis in np.eye(3)])
    skin = skin @ turned_axes + pose[3:6]
    shares = xp.concatenate([spots, 1 - spots.sum(axis=1, keepdims=True)], axis=1)
    return points - xp.sum(shares[:, :, None] * skin[triangles], axis=1)


def ht_jacobian(xp: Any, pose: Any, spots: Any, *model: Any) -> Any:
    """An error depends only on its own spot, so two columns hold the derivatives by all spots."""
    unknowns = xp.concatenate([pose, np.zeros(2)])
    return xp.jacfwd(lambda x: ht_errors(xp, x[:-2], spots + x[-2:], *model))(unknowns)


# ---- lstm, whose weight matrices are diagonal


def lstm_arguments(rng: Random) -> Arguments:
    bits = rng.integers(2, size=(1024, 14)).astype(float)
    return rng.random((2, 8, 14)), rng.random((3, 14)), rng.random((2, 2, 14)), bits


def lstm_loss(xp: Any, layers: Any, ends: Any, start: Any, text: Any) -> Any:
    def read(states: Any, letters: Any) -> Any:
        x, updated = letters[0] * ends[0], []
        for layer, (hidden, cell) in zip(layers, states, strict=True):
            forget, keep, show, change = layer[:4] * xp.stack([x, hidden, x, hidden]) + layer[4:]
            cell = cell * xp.sigmoid(forget) + xp.sigmoid(keep) * xp.tanh(change)
            x = xp.sigmoid(show) * xp.tanh(cell)
            updated.append((x, cell))
        logits = x * ends[1] + ends[2]
        return updated, letters[1] * (xp.log(xp.exp(logits).sum() + 2) - logits)

    return xp.scan(read, [tuple(state) for state in start], (text[:-1], text[1:]))[1].mean()


# ---- ode, llsq, lse and det

ODE_STEPS = 100
LLSQ_TIMES = np.linspace(-1, 1, 16_392)


def ode_solution(xp: Any, rates: Any) -> Any:
    """y(2), where y[0] grows at the rate rates[0], and each other y[i] at rates[i] * y[i - 1]."""

    def slope(y: Any) -> Any:
        return rates * xp.concatenate([np.ones(1), y[:-1]])

    def advance(_: Any, y: Any) -> Any:
        return runge_kutta_step(slope, y, 2 / ODE_STEPS)

    return xp.fori_loop(0, ODE_STEPS, advance, xp.zeros_like(rates))


def llsq_error(xp: Any, coefficients: Any, times: Any) -> Any:
    """How badly a polynomial fits the sign function."""
    fit, _ = xp.scan(
        lambda tail, c: (tail * times + c, None), xp.zeros_like(times), coefficients, reverse=True
    )
    return xp.sum((xp.sign(times) - fit) ** 2) / 2


def log_sum_exp(xp: Any, x: Any) -> Any:
    return xp.logsumexp(x)


def determinant(xp: Any, a: Any) -> Any:
    """By minors. JAX cannot recurse, so each size of minor gets a loop inside that of the last."""
    size = len(a)
    if size == 1:
        return a[0, 0]
    others = np.array([np.delete(np.arange(size), column) for column in range(size)])

    def add_term(total: Any, term: Any) -> Any:
        return total + term[0] * determinant(xp, a[1:][:, term[1]]), None

    return xp.scan(add_term, np.zeros(()), (a[0] * (-1.0) ** np.arange(size), others))[0]


# ---- particle and saddle, whose objectives hold derivatives of their own


def _differentiate(xp: Any, mode: str, function: Function) -> Function:
    return xp.grad(function) if mode == "r" else xp.jacfwd(function)


def descend(xp: Any, mode: str, function: Function, start: Any) -> Any:
    """Gradient descent, whose rate doubles after ten good steps and halves after a bad one."""
    slope_at, small = _differentiate(xp, mode, function), 1e-5

    def goes_on(search: Any) -> Any:
        _, _, slope, rate, _ = search
        steepness = xp.sqrt(slope @ slope)
        return (steepness > small) & (rate * steepness > small)

    def attempt(search: Any) -> Any:
        x, value, slope, rate, streak = search
        trial = x - rate * slope
        reached, factor = function(trial), xp.where(streak == 9, 2.0, 1.0)
        return xp.cond(
            reached < value,
            lambda: (trial, reached, slope_at(trial), factor * rate, (streak + 1) % 10),
            lambda: (x, value, slope, rate / 2, 0 * streak),
        )

    first = start, function(start), slope_at(start), np.array(small), np.array(0)
    return xp.while_loop(goes_on, attempt, first)[0]


def particle_miss(xp: Any, control: Any, mode: str = "r") -> Any:
    """The square of where a particle that two charges repel crosses the x axis."""
    charges, dt = np.array([[10.0, 10], [10, 0]]) - control * np.array([[0.0, 1], [0, 0]]), 0.1

    def potential(x: Any) -> Any:
        return xp.sum(1 / xp.sqrt(xp.sum((x - charges) ** 2, axis=1)))

    def fly(phase: Any) -> Any:
        x, velocity = phase
        return x + dt * velocity, velocity - dt * _differentiate(xp, mode, potential)(x)

    start = np.array([0.0, 8]), np.array([0.75, 0])
    x, velocity = xp.while_loop(lambda phase: phase[0][1] + dt * phase[1][1] > 0, fly, start)
    return (x[0] - x[1] / velocity[1] * velocity[0]) ** 2


def particle_control(xp: Any, start: Any, modes: str) -> Any:
    return descend(xp, modes[0], partial(particle_miss, xp, mode=modes[1]), start)


def _payoff(x: Any, y: Any) -> Any:
    return x @ x - y @ y


def saddle_height(xp: Any, x: Any, start: Any, mode: str = "r") -> Any:
    return _payoff(x, descend(xp, mode, lambda y: -_payoff(x, y), start))


def saddle_point(xp: Any, start: Any, modes: str) -> Any:
    x = descend(xp, modes[0], lambda x: saddle_height(xp, x, start, modes[1]), start)
    return x, descend(xp, modes[0], lambda y: -_payoff(x, y), start)


def _in_each_mode(search: Function) -> dict[str, Function]:
    """The letters are the modes, forward or reverse, of the outer and the inner derivative."""
    return {modes: partial(search, modes=modes) for modes in ("ff", "fr", "rf", "rr")}


PROBLEMS = {
    "gmm": Problem(
        "d=32, k=25, n=1000",
        gmm_arguments,
        mixture_likelihood,
        _gradient(mixture_likelihood, (0, 1, 2)),
    ),
    "ba": Problem(f"{SIGHTINGS} sightings", ba_arguments, ba_errors, {"Jacobian": ba_jacobian}),
    "ht": Problem("192 points", ht_arguments, ht_errors, {"Jacobian": ht_jacobian}),
    "lstm": Problem("l=2, c=1024", lstm_arguments, lstm_loss, _gradient(lstm_loss, (0, 1))),
    "kmeans": Problem(
        "d=16, k=100, n=1000", kmeans_arguments, clustering_cost, {"Newton step": newton_direction}
    ),
    "ode": Problem(
        f"n=100, s={ODE_STEPS}",
        lambda rng: (rng.uniform(10, 30, 100),),
        ode_solution,
        _gradient(lambda xp, rates: ode_solution(xp, rates)[-1]),
    ),
    "llsq": Problem(
        f"m=128, n={len(LLSQ_TIMES)}",
        lambda rng: (rng.random(128), LLSQ_TIMES),
        llsq_error,
        _gradient(llsq_error),
    ),
    "lse": Problem(
        "n=640000", lambda rng: (rng.random(640_000),), log_sum_exp, _gradient(log_sum_exp)
    ),
    "det": Problem(
        "8 by 8", lambda rng: (rng.uniform(-1, 1, (8, 8)),), determinant, _gradient(determinant)
    ),
    "particle": Problem(
        "", lambda _: (np.zeros(1),), particle_miss, _in_each_mode(particle_control)
    ),
    "saddle": Problem(
        "",
        lambda _: (np.ones(2),),
        lambda xp, start: saddle_height(xp, start, start),
        _in_each_mode(saddle_point),
    ),
}


def arguments_of(name: str) -> Arguments:
    return PROBLEMS[name].arguments(np.random.default_rng(0))


def program(xp: Any, name: str, derivative: str | None) -> tuple[Function, Arguments]:
    """Gives one of a problem's derivatives, or else its function."""
    problem = PROBLEMS[name]
    chosen = problem.function if derivative is None else problem.derivatives[derivative]
    return partial(chosen, xp), arguments_of(name)
