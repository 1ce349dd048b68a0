"""Random numbers against SciPy's distributions. The keys are fixed, so each verdict is too."""

import itertools
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from scipy import special, stats

import minitvm as mt
from minitvm import random

N = 100_000
# A sound generator falls below this once in 10,000 tests.
LEAST_P = 1e-4
KEY = random.key(7)


def draw(samplers: dict[str, Callable[[Any], Any]]) -> dict[str, Any]:
    def all_of(key: Any) -> dict[str, Any]:
        keys = random.split(key, len(samplers))
        return {name: sample(k) for (name, sample), k in zip(samplers.items(), keys, strict=True)}

    return dict(mt.jit(all_of)(KEY))


def assert_frequencies(samples: Any, probabilities: Any) -> None:
    expected = np.ravel(probabilities) / np.sum(probabilities) * samples.size
    counts = np.bincount(samples.ravel().astype(np.int64), minlength=expected.size)
    assert counts.size == expected.size
    assert not counts[expected == 0].any()
    assert stats.chisquare(counts[expected > 0], expected[expected > 0]).pvalue > LEAST_P


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_continuous_distributions(dtype: str) -> None:
    cases: dict[str, tuple[Callable[[Any], Any], Any]] = {
        "uniform": (lambda k: random.uniform(k, (N,), dtype, -2, 3), stats.uniform(-2, 5)),
        "normal": (lambda k: random.normal(k, (N,), dtype), stats.norm),
        "exponential": (lambda k: random.exponential(k, (N,), dtype), stats.expon),
        "gumbel": (lambda k: random.gumbel(k, (N,), dtype), stats.gumbel_r),
        "laplace": (lambda k: random.laplace(k, (N,), dtype), stats.laplace),
        "logistic": (lambda k: random.logistic(k, (N,), dtype), stats.logistic),
        "cauchy": (lambda k: random.cauchy(k, (N,), dtype), stats.cauchy),
        "lognormal": (lambda k: random.lognormal(k, 0.5, (N,), dtype), stats.lognorm(0.5)),
        "rayleigh": (lambda k: random.rayleigh(k, 2, (N,), dtype), stats.rayleigh(0, 2)),
        "pareto": (lambda k: random.pareto(k, 3, (N,), dtype), stats.pareto(3)),
        "weibull": (lambda k: random.weibull_min(k, 2, 3, (N,), dtype), stats.weibull_min(3, 0, 2)),
    }
    for name, x in draw({name: case[0] for name, case in cases.items()}).items():
        assert (x.dtype, x.shape) == (dtype, (N,)), name
        assert np.isfinite(x).all(), name
        assert stats.kstest(x.astype(float), cases[name][1].cdf).pvalue > LEAST_P, name


def test_short_floats_and_complex_numbers() -> None:
    x = draw(
        {
            "half": lambda k: random.uniform(k, (N,), "float16"),
            "brain": lambda k: random.uniform(k, (N,), ml_dtypes.bfloat16, 1, 2),
            "complex": lambda k: random.normal(k, (N,), np.complex64),
        }
    )
    assert 0 <= x["half"].min() < x["half"].max() < 1
    assert_frequencies((x["brain"].astype(float) - 1) * 128, np.ones(128))
    assert x["complex"].dtype == np.complex64
    assert stats.kstest(abs(x["complex"]) ** 2, "expon").pvalue > LEAST_P


def test_truncated_normal_inverts_the_distribution_function() -> None:
    inf = np.inf
    bounds = [(-2, 2), (-inf, inf), (0, inf), (-inf, -3), (4, 6), (5, 5.1), (30, inf), (-41, -40)]
    lower, upper = np.array(bounds).T

    def total(lower: Any, upper: Any) -> Any:
        x = random.truncated_normal(KEY, lower, upper, (2000, len(bounds)))
        return x.sum(), (x, random.uniform(KEY, x.shape))

    slopes, (x, u) = mt.jit(mt.grad(total, (0, 1), has_aux=True))(lower, upper)
    np.testing.assert_allclose(x, stats.truncnorm.ppf(u, lower, upper), atol=1e-9)
    for slope, bound, share in zip(slopes, (lower, upper), (1 - u, u), strict=True):
        expected = (share * np.exp((x**2 - bound**2) / 2)).sum(0)
        np.testing.assert_allclose(slope, expected, rtol=1e-6)


def test_discrete_distributions() -> None:
    p = np.array([0.1, 0, 0.25, 0.05, 0.6, 0, 0.3])
    logits = np.log([[1, 2], [3, 1], [6, 1]], dtype=np.float32)
    x = draw(
        {
            "bernoulli": lambda k: random.bernoulli(k, np.array([0, 0.3, 1]), (N, 3)),
            "rademacher": lambda k: random.rademacher(k, (N,)),
            "geometric": lambda k: random.geometric(k, 0.3, (N,)),
            "categorical": lambda k: random.categorical(k, logits, 0, (N, 2)),
            "masked": lambda k: random.categorical(k, mt.log(p), shape=(N,)),
            "choice": lambda k: random.choice(k, 7, (N // 4, 4)),
            "weighted": lambda k: random.choice(k, np.arange(7) + 10, (N,), p=p),
            "bytes": lambda k: random.bits(k, (N,), "uint8"),
            "bits": lambda k: random.bits(k, (N,)),
        }
    )
    for column, chance in zip(x["bernoulli"].T[[0, 2]], (0, 1), strict=True):
        assert (column == chance).all()
    assert_frequencies(x["bernoulli"][:, 1], [0.7, 0.3])
    assert_frequencies(x["rademacher"] + 1, [1, 0, 1])
    tail = stats.geom(0.3)
    assert_frequencies(np.minimum(x["geometric"], 20), [*tail.pmf(range(20)), tail.sf(19)])
    assert_frequencies(x["categorical"] @ [3, 1], np.outer([1, 3, 6], [2, 1, 1]))
    assert_frequencies(x["masked"], p)
    assert_frequencies(x["choice"], np.ones(7))
    assert_frequencies(x["weighted"] - 10, p)
    assert_frequencies(x["bytes"], np.ones(256))
    for byte in x["bits"].view(np.uint8).reshape(N, 8).T:
        assert_frequencies(byte, np.ones(256))


def test_randint_has_no_bias() -> None:
    # One word of random bits would favour some of these numbers two to one.
    third = 2**62
    x = draw(
        {
            "small": lambda k: random.randint(k, (N,), -3, 4),
            "whole": lambda k: random.randint(k, (N,), -500, 500, "int8"),
            "long": lambda k: random.randint(k, (N,), 0, 3 * third, "uint64"),
            "signed": lambda k: random.randint(k, (N,), -2 * third, third),
            "each": lambda k: random.randint(k, (N, 3), np.array([0, 5, 9]), 5),
        }
    )
    assert_frequencies(x["small"] + 3, np.ones(7))
    assert x["whole"].dtype == np.int8
    assert_frequencies(x["whole"].astype(int) + 128, np.ones(256))
    for numbers in (x["long"], x["signed"].view(np.uint64) + np.uint64(2 * third)):
        assert_frequencies(numbers // third * 3 + numbers % 3, np.ones(9))
    assert_frequencies(x["each"][:, 0], np.ones(5))
    assert (x["each"][:, 1:] == [5, 9]).all()


def test_orders_and_draws_without_replacement() -> None:
    p = np.array([0.5, 0.3, 0.2, 0])

    def step(key: Any, _: None) -> Any:
        key, a, b, c = random.split(key, 4)
        return key, (
            random.permutation(a, 4),
            random.choice(b, 4, (2,), replace=False),
            random.choice(c, 4, (2,), replace=False, p=p),
        )

    def run(key: Any) -> Any:
        rows = mt.broadcast_to(mt.arange(4), (10_000, 4))
        logits = mt.broadcast_to(mt.log(p), (10_000, 4))
        return (
            *mt.scan(step, key, length=10_000)[1],
            random.permutation(random.fold_in(key, 0), rows, 1, independent=True),
            random.categorical(random.fold_in(key, 1), logits, shape=(2, 10_000), replace=False).T,
            random.permutation(key, np.arange(24).reshape(3, 8), axis=-1),
        )

    orders, pairs, weighted, lines, classes, table = mt.jit(run)(KEY)
    is_order = [len(set(digits)) == 4 for digits in itertools.product(range(4), repeat=4)]
    for order in (orders, lines):
        assert_frequencies(order @ [64, 16, 4, 1], is_order)
    assert_frequencies(pairs @ [4, 1], 1 - np.eye(4))
    for pair in (weighted, classes):
        assert_frequencies(pair @ [4, 1], np.outer(p / (1 - p), p) * (1 - np.eye(4)))
    assert sorted(table[0]) == list(range(8)) != list(table[0])
    np.testing.assert_array_equal(table - table[0], np.broadcast_to([[0], [8], [16]], (3, 8)))


def test_related_keys_give_independent_streams() -> None:
    def streams(key: Any) -> Any:
        def keys(_: None, i: Any) -> Any:
            return None, mt.stack([random.key(i), random.fold_in(key, i), random.split(key, 64)[i]])

        def chain(key: Any, _: None) -> Any:
            key, used = random.split(key)
            return key, used

        related = mt.scan(keys, None, mt.arange(64))[1].T
        every = mt.concatenate([*related, mt.scan(chain, random.key(99), length=64)[1]])
        return every, mt.scan(lambda _, k: (None, random.bits(k, (4096,))), None, every)[1]

    keys, bits = mt.jit(streams)(random.key(1000))
    assert np.unique([*keys, *bits.ravel()]).size == keys.size + bits.size
    for u in (bits / 2.0**64, bits % 2**16 / 2.0**16):
        # The correlation of two independent streams is normal, with a variance of 1 / length.
        z = np.corrcoef(u)[np.triu_indices(len(u), 1)] * np.sqrt(u.shape[1])
        assert stats.kstest(z, "norm").pvalue > LEAST_P
        assert special.erfc(abs(z).max() / np.sqrt(2)) * z.size > LEAST_P
        cells = (u * 16).astype(int)
        for family in cells.reshape(4, 64, -1):
            assert_frequencies(family[0::2] * 16 + family[1::2], np.ones(256))
        assert_frequencies(cells[:, 0::2] * 16 + cells[:, 1::2], np.ones(256))


def splitmix(state: int, count: int) -> list[int]:
    numbers = []
    for i in range(1, count + 1):
        x = (state + i * 0x9E3779B97F4A7C15) % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        numbers.append(x ^ x >> 31)
    return numbers


def test_the_bits_depend_on_nothing_but_the_key() -> None:
    def sample(key: Any, like: Any) -> Any:
        (n,) = like.shape
        return random.bits(key, (n,)), random.permutation(key, n), random.choice(key, n, 9, p=like)

    graph = mt.jit(sample).graph(KEY, mt.ArrayType(("n",), "float64"))
    one, three = (mt.compile(graph, threads=threads)(KEY, np.ones(N)) for threads in (1, 3))
    assert one[0].tolist() == splitmix(splitmix(7, 1)[0], N)
    for a, b, fixed in zip(one, three, mt.jit(sample)(KEY, np.ones(N)), strict=True):
        np.testing.assert_array_equal(a, b)
        np.testing.assert_array_equal(a, fixed)


def test_keys_outside_a_trace() -> None:
    first, second = random.split(random.PRNGKey(-1))
    assert first != second
    assert random.key(-1) == random.key(2**64 - 1) == mt.jit(random.key)(-1)
    assert random.fold_in(first, 3) == mt.jit(random.fold_in)(first, 3)
    assert random.normal(key=second).shape == ()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: random.key(1.5), "a seed is one integer"),
        (lambda: random.key(2**64), "a seed is one integer"),
        (lambda: random.normal(0), "make one with mt.random.key"),
        (lambda: random.normal(np.zeros(2, np.uint64)), "mt.vmap"),
        (lambda: random.normal(KEY, (-1,)), "extent of -1"),
        (lambda: random.normal(KEY, (), int), "gives floats"),
        (lambda: random.uniform(KEY, (), maxval=1j), "real numbers"),
        (lambda: random.uniform(KEY, (2,), maxval=np.ones(3)), "broadcast"),
        (lambda: random.bits(KEY, (), "int32"), "unsigned"),
        (lambda: random.randint(KEY, (), 0, 2.5), "must be integers"),
        (lambda: random.fold_in(KEY, 0.5), "must be integers"),
        (lambda: random.choice(KEY, 3, (4,), replace=False), "4 out of 3"),
        (lambda: random.choice(KEY, 0), "nothing to choose"),
        (lambda: random.choice(KEY, 3, p=np.ones(2)), "2 weights for 3"),
        (lambda: random.permutation(KEY, 2.5), "an array or a count"),
    ],
)
def test_errors(call: Callable[[], Any], message: str) -> None:
    with pytest.raises(mt.Error, match=message):
        call()
