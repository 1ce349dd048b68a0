"""Small tensors that are compiled as scalars are held to the same steps in NumPy."""

import numpy as np
import pytest

import minitvm as mt


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def nests_of(f, *args):
    """The names of the nests that the host program launches."""
    lines = mt.inspect(mt.jit(f).graph(*args), stage="loops").splitlines()
    return [line.split()[1].rstrip(":") for line in lines if line.startswith("nest ")]


def scalar_nests(f, *args):
    return [name.split("_")[1] for name in nests_of(f, *args) if name.startswith("scalars")]


def pendulum(m, state, force):
    """One step, which uses most of the primitives. `m` is NumPy or MiniTVM."""
    angle, speed = state[0], state[1:]
    mixed = np.array([[0.9, 0.1], [-0.2, 0.8]]) @ speed[::-1] - 0.1 * m.sin(angle)
    return m.concatenate([angle[None] + 0.01 * m.max(speed), m.cumsum(mixed) * 0.5 + force])


def rollout(state, forces):
    return mt.scan(lambda s, force: (pendulum(mt, s, force), mt.sum(s**2)), state, forces)


def rollout_in_numpy(state, forces):
    energies = []
    for force in forces:
        energies.append(np.sum(state**2))
        state = pendulum(np, state, force)
    return state, np.array(energies)


def cost(run, state, forces):
    last, energies = run(state, forces)
    return last[0] + energies.sum()


def test_a_loop_is_one_nest():
    args = normal(3), normal(50, 2)
    assert nests_of(rollout, *args) == ["scalars0_scan"]
    for found, expected in zip(mt.jit(rollout)(*args), rollout_in_numpy(*args), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_a_gradient_is_two_nests_with_one_array_between():
    state, forces = normal(3), normal(50, 2)
    slope = mt.grad(lambda state: cost(rollout, state, forces))
    assert scalar_nests(slope, state) == ["scan", "scan"]
    text = mt.inspect(mt.jit(slope).graph(state), stage="loops")
    forward = text.split("nest scalars")[1].split("\nnest ")[0]
    assert sum("output" in line and "[50" in line for line in forward.splitlines()) == 1
    steps = 1e-6 * np.eye(3)
    ahead, behind = (
        [cost(rollout_in_numpy, state + h, forces) for h in s] for s in (steps, -steps)
    )
    np.testing.assert_allclose(mt.jit(slope)(state), np.subtract(ahead, behind) / 2e-6, rtol=1e-6)


@pytest.mark.parametrize("target", ["native", "x86-64-v2"])
def test_a_batch_of_loops_is_vectorized_at_any_size(target):
    def both(state, forces):
        return mt.value_and_grad(lambda s: cost(rollout, s, forces))(state)

    types = mt.ArrayType(("batch", 3), "float64"), mt.ArrayType(("batch", "steps", 2), "float64")
    assert scalar_nests(mt.vmap(both), *types)[:2] == ["scan", "scan"]
    runs = {n: mt.compile(mt.jit(mt.vmap(both)).graph(*types), target=target) for n in (0, 1, 21)}
    runs[37] = mt.compile(
        mt.jit(mt.vmap(both)).graph(normal(37, 3), normal(37, 9, 2)), target=target
    )
    single = mt.jit(both)
    for count, run in runs.items():
        states, forces = normal(count, 3), normal(count, 9, 2)
        values, slopes = run(states, forces)
        assert slopes.shape == (count, 3)
        for i in range(count):
            np.testing.assert_allclose(values[i], cost(rollout_in_numpy, states[i], forces[i]))
            np.testing.assert_allclose(slopes[i], single(states[i], forces[i])[1], rtol=1e-10)


def test_a_count_that_the_examples_share_survives_an_empty_batch():
    def f(x):
        return mt.scan(lambda s, _: ((s[0] * 2, s[1] + 1), None), (x, 0), None, 7)[0]

    run = mt.compile(mt.jit(f).graph(mt.ArrayType(("n",), "float32")))
    assert run(np.ones(0, np.float32))[1] == 7
    np.testing.assert_array_equal(run(np.ones(19, np.float32))[0], np.full(19, 128))


def test_while_loops_and_branches():
    def collatz(n):
        def step(state):
            n, count = state
            return mt.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

        def longest(i, most):
            return mt.maximum(most, mt.while_loop(lambda s: s[0] != 1, step, (i, 0))[1])

        return mt.fori_loop(1, n, longest, 0)

    assert scalar_nests(collatz, 5) == ["while"]
    assert [mt.jit(collatz)(n) for n in (1, 28, 1000)] == [0, 111, 178]


def test_carries_that_swap():
    def fibonacci(first):
        return mt.scan(lambda s, _: ((s[1], s[0] + s[1], s[2][::-1]), s[0]), first, None, 11)

    (_, _, flipped), numbers = mt.jit(fibonacci)((0, 1, np.arange(3)))
    np.testing.assert_array_equal(numbers, [0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55])
    np.testing.assert_array_equal(flipped, [2, 1, 0])


@pytest.mark.parametrize("length", [6, 3000])
def test_an_array_that_a_loop_reads_and_updates(length):
    def smooth(x, order):
        def step(i, y):
            before = y[order[i]]
            return y.at[order[i]].set(0.5 * y[order[i] - 1]).at[i].add(before)

        return mt.fori_loop(0, length, step, x), x + 1

    x, order = normal(length), np.random.default_rng(0).permutation(length)
    assert scalar_nests(smooth, x, order) == ["scan"]
    given, expected = x.copy(), x.copy()
    for i, k in enumerate(order):
        before, expected[k] = expected[k], 0.5 * expected[k - 1]
        expected[i] += before
    found, untouched = mt.jit(smooth)(given, order)
    np.testing.assert_array_equal([found, untouched, given], [expected, x + 1, x])


def test_arrays_that_start_equal_are_updated_apart():
    def counts(places, start):
        def step(i, pair):
            return pair[0].at[places[i]].add(1 + start[0]), pair[1].at[i].add(2)

        return mt.fori_loop(0, 3, step, (start, start))

    args = np.array([0, 0, 5]), np.zeros(2000)
    assert scalar_nests(counts, *args) == ["scan"]
    first, second = mt.jit(counts)(*args)
    np.testing.assert_array_equal([first[:6], second[:6]], [[2, 0, 0, 0, 0, 1], [2, 2, 2, 0, 0, 0]])


def test_a_failed_check_stops_the_loop_and_names_the_index():
    def chase(links):
        return mt.while_loop(lambda i: i != 1, lambda i: links[i], 0)

    assert scalar_nests(chase, np.arange(40)) == ["while"]
    assert mt.jit(chase)(np.roll(np.arange(40), 1)) == 1
    with pytest.raises(mt.Error, match="the index 99 is out of range for an axis of 40"):
        mt.jit(chase)(np.full(40, 99))


@pytest.mark.parametrize("count", [17, 1000])
def test_a_small_program_under_vmap_is_one_nest(count):
    def program(m, state, force):
        for _ in range(4):
            state = pendulum(m, state, force)
        return state

    batched, args = mt.vmap(lambda *xs: program(mt, *xs)), (normal(count, 3), normal(count, 2))
    assert nests_of(batched, *args) == ["scalars0_run"]
    expected = [program(np, *example) for example in zip(*args, strict=True)]
    np.testing.assert_allclose(mt.jit(batched)(*args), expected, rtol=1e-11, atol=1e-14)


def test_equal_loops_share_a_nest_and_nearly_equal_ones_do_not():
    def f(x, y):
        def loop(z, rate):
            return mt.fori_loop(0, 5, lambda _, w: w * rate, z)

        return loop(x, 0.5), loop(y, 0.5), loop(x, np.nextafter(0.5, 1))

    assert scalar_nests(f, 1.0, 2.0) == ["scan", "scan"]
    first, second, third = mt.jit(f)(1.0, 2.0)
    assert (first, second) == (1 / 32, 1 / 16)
    assert third > first


def test_a_loop_whose_lanes_mix_is_left_to_kernels():
    def diffuse(m, x):
        return 0.5 * x + 0.4 * m.concatenate([x[1:], x[:1]]) + 0.1 * x[::-1]

    def run(x):
        return mt.fori_loop(0, 3, lambda _, y: diffuse(mt, y), x)

    x = normal(2000)
    assert scalar_nests(run, x) == []
    np.testing.assert_allclose(mt.jit(run)(x), diffuse(np, diffuse(np, diffuse(np, x))))
