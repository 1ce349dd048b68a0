"""GradBench's problems for CasADi, whose virtual machine runs them on one thread.

CasADi has no loop whose length depends on the data, so it cannot run particle or saddle. It stores
matrices by columns, so each argument and result here is the transpose of NumPy's.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import casadi as ca
import gradbench_problems as problems
import numpy as np
from contestants import Feed, Run
from scientific_programs import runge_kutta_step

# These are the results of a problem's function, and those of its derivative.
Results = tuple[list[Any], list[Any]]


def _with_gradient(value: Any, *unknowns: Any) -> Results:
    joined = ca.gradient(value, ca.veccat(*unknowns))
    return [value], ca.vertsplit(joined, np.cumsum([0, *(x.numel() for x in unknowns)]).tolist())


def _of_scalars(formula: Callable[..., list[Any]], *shapes: tuple[int, int]) -> ca.Function:
    """Spells a small function out in scalars, which is CasADi's fastest form for it."""
    symbols = [ca.SX.sym("x", *shape) for shape in shapes]
    return ca.Function("part", symbols, formula(*symbols))


def _rotated(rotation: Any, v: Any) -> Any:
    angle = ca.norm_2(rotation)
    axis = rotation / angle
    along = axis * ca.dot(axis, v)
    return along + (v - along) * ca.cos(angle) + ca.cross(axis, v) * ca.sin(angle)


def gmm(logits: Any, means: Any, packed: Any, points: Any) -> Results:
    width, count = points.shape
    rows, columns = np.tril_indices(width, -1)
    places = np.diag(np.arange(width))
    places[rows, columns] = width + np.arange(len(rows))
    scores, prior = [], 0
    for k in range(means.shape[1]):
        values = ca.vertcat(ca.exp(packed[:width, k]), packed[width:, k])
        triangle = ca.Sparsity.lower(width)
        factor = ca.MX(triangle, values[places[tuple(triangle.get_triplet())].tolist()])
        whitened = factor @ (points - ca.repmat(means[:, k], 1, count))
        scores.append(logits[k] + ca.sum1(packed[:width, k]) - ca.sum1(whitened**2) / 2)
        prior -= ca.sumsqr(values) / 2
    mixed = _of_scalars(lambda x: [ca.logsumexp(x)], logits.shape)
    value = ca.sum2(mixed.map(count)(ca.vertcat(*scores))) - count * mixed(logits) + prior
    return _with_gradient(value, logits, means, packed)


def ba(cameras: Any, points: Any, weights: Any, pixels: Any) -> Results:
    def error(camera: Any, point: Any, weight: Any, pixel: Any) -> list[Any]:
        seen = _rotated(camera[0:3], point - camera[3:6])
        flat = seen[:2] / seen[2]
        square = ca.sumsqr(flat)
        image = camera[7:9] + camera[6] * (1 + camera[9] * square + camera[10] * square**2) * flat
        return [weight * (image - pixel), 1 - weight**2]

    def blocks(*unknowns: Any) -> list[Any]:
        miss, penalty = error(*unknowns)
        parts = ca.vertsplit(ca.jacobian(miss, ca.vertcat(*unknowns[:3])).T, [0, 11, 14, 15])
        return [*map(ca.densify, parts), ca.gradient(penalty, unknowns[2])]

    order = np.arange(problems.SIGHTINGS)
    seen = [each[:, (order % each.shape[1]).tolist()] for each in (cameras, points)]
    function, derivative = (
        _of_scalars(part, (11, 1), (3, 1), (1, 1), (2, 1)).map(len(order))(*seen, weights.T, pixels)
        for part in (error, blocks)
    )
    return list(function), list(derivative)


def ht(pose: Any, spots: Any, *model: Any) -> Results:
    joints, unbinding, rest, influence, _, points = model
    triangles = problems.arguments_of("ht")[-2]  # CasADi's indices must be constants.

    def errors(pose: Any, spots: Any) -> Any:
        chain = problems.bone_transforms(ca, pose, [x.T for x in ca.horzsplit(joints, 4)])
        skin = sum(
            ca.repmat(influence[bone, :], 3, 1) * ((chain[bone] @ undo.T)[:3, :] @ rest)
            for bone, undo in enumerate(ca.horzsplit(unbinding, 4))
        )
        skin = ca.horzcat(*(_rotated(pose[:3], axis) for axis in np.eye(3))) @ skin + pose[3:6]
        shares = ca.vertcat(spots, 1 - ca.sum1(spots))
        corners = (skin[:, column.tolist()] for column in triangles.T)
        return points - sum(ca.repmat(shares[i, :], 3, 1) * x for i, x in enumerate(corners))

    shift = ca.MX.sym("shift", 2)
    jacobian = ca.jacobian(errors(pose, spots + shift), ca.vertcat(pose, shift)).T
    return [errors(pose, spots)], ca.substitute([jacobian], [shift], [ca.MX.zeros(2)])


def lstm(layers: Any, ends: Any, start: Any, text: Any) -> Results:
    def read(states: Any, letter: Any, following: Any, layers: Any, ends: Any) -> list[Any]:
        x, updated = letter * ends[:, 0], []
        for layer, state in zip(ca.horzsplit(layers, 8), ca.horzsplit(states, 2), strict=True):
            hidden, cell = ca.horzsplit(state)
            gates = layer[:, :4] * ca.horzcat(x, hidden, x, hidden) + layer[:, 4:]
            forget, keep, show = ca.horzsplit(1 / (1 + ca.exp(-gates[:, :3])))
            cell = cell * forget + keep * ca.tanh(gates[:, 3])
            x = show * ca.tanh(cell)
            updated += x, cell
        logits = x * ends[:, 1] + ends[:, 2]
        loss = ca.dot(following, ca.log(ca.sum1(ca.exp(logits)) + 2) - logits)
        return [ca.horzcat(*updated), loss]

    bits, steps = text.shape[0], text.shape[1] - 1
    step = _of_scalars(read, start.shape, (bits, 1), (bits, 1), layers.shape, ends.shape)
    _, losses = step.mapaccum(steps, {"base": -1})(start, text[:, :-1], text[:, 1:], layers, ends)
    return _with_gradient(ca.sum2(losses) / (bits * steps), layers, ends)


def kmeans(centres: Any, points: Any) -> Results:
    def nearest(centres: Any, point: Any) -> list[Any]:
        return [ca.mmin(ca.sum1((centres - point) ** 2))]

    def slopes(centres: Any, point: Any) -> list[Any]:
        gradient = ca.gradient(nearest(centres, point)[0], centres)
        return [gradient, ca.jtimes(gradient, centres, ca.DM.ones(centres.shape))]

    def total(formula: Callable[..., list[Any]]) -> list[Any]:
        one = _of_scalars(formula, centres.shape, (points.shape[0], 1))
        summed = one.map("total", "serial", points.shape[1], [0], list(range(one.n_out())))
        return summed.call([centres, points])

    gradient, diagonal = total(slopes)
    return total(nearest), [gradient / diagonal]


def ode(rates: Any) -> Results:
    def solve(rates: Any) -> list[Any]:
        y, dt = ca.SX.zeros(rates.shape), 2 / problems.ODE_STEPS
        for _ in range(problems.ODE_STEPS):
            y = runge_kutta_step(lambda y: rates * ca.vertcat(1, y[:-1]), y, dt)
        return [y]

    solution = _of_scalars(solve, rates.shape)
    slope = _of_scalars(lambda x: [ca.gradient(solve(x)[0][-1], x)], rates.shape)
    return [solution(rates)], [slope(rates)]


def llsq(coefficients: Any, times: Any) -> Results:
    fit = 0
    for coefficient in reversed(ca.vertsplit(coefficients)):
        fit = fit * times + coefficient
    return _with_gradient(ca.sumsqr(ca.sign(times) - fit) / 2, coefficients)


def lse(x: Any) -> Results:
    return _with_gradient(ca.logsumexp(x), x)


def det(a: Any) -> Results:
    def expand(rows: list[list[Any]]) -> Any:
        if len(rows) == 1:
            return rows[0][0]
        total = 0
        for j, element in enumerate(rows[0]):
            term = element * expand([row[:j] + row[j + 1 :] for row in rows[1:]])
            total = total - term if j % 2 else total + term
        return total

    symbol = ca.SX.sym("a", *a.shape)
    value = expand([ca.vertsplit(row) for row in ca.horzsplit(symbol)])
    function, derivative = (
        [ca.Function("det", [symbol], [result])(a)]
        for result in (value, ca.gradient(value, symbol))
    )
    return function, derivative


FORMULAS: dict[str, Callable[..., Results]] = {
    formula.__name__: formula for formula in (gmm, ba, ht, lstm, kmeans, ode, llsq, lse, det)
}


def on_casadi(_label: Path, _feed: Feed, name: str, is_derivative: bool) -> Run:
    """Its outputs follow those of array_libraries.py, but the time to compile is not measured."""
    arrays = [np.ascontiguousarray(x, float) for x in problems.arguments_of(name)]
    symbols = [ca.MX.sym("x", x.shape[-1], x.size // x.shape[-1]) for x in arrays]
    results = [ca.densify(x) for x in FORMULAS[name](*symbols)[is_derivative]]
    outputs = [np.empty(x.numel()) for x in results]
    # A buffer spares each call the conversion of its arrays.
    buffer, evaluate = ca.Function(name, symbols, results).buffer()
    for i, array in enumerate(arrays):
        buffer.set_arg(i, memoryview(array))
    for i, array in enumerate(outputs):
        buffer.set_res(i, memoryview(array))

    def run(_kept_alive: object = (buffer, arrays)) -> list[np.ndarray]:
        evaluate()
        return [np.array(np.nan), *outputs]

    return run
