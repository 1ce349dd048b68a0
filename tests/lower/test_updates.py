"""An output that updates make from a fresh value is computed in the caller's memory."""

import numpy as np
import pytest

import minitvm as mt

X, PLACES = np.arange(12, dtype=np.float32), np.int64([3, 7])


def scattered(x, places):
    return (x * 2).at[places].set(-1)


def scattered_twice(x, places):
    return scattered(x, places).at[places + 1].add(100)


def also_read(x, places):
    doubled = x * 2
    return doubled.at[places].set(-1), doubled


def with_a_step_that_is_an_output(x, places):
    first = scattered(x, places)
    return first.at[places + 1].add(100), first


ONCE = np.float32([0, 2, 4, -1, 8, 10, 12, -1, 16, 18, 20, 22])
TWICE = np.float32([0, 2, 4, -1, 108, 10, 12, -1, 116, 18, 20, 22])


@pytest.mark.parametrize(
    ("function", "expected", "copies"),
    [
        (scattered, [ONCE], 0),
        (scattered_twice, [TWICE], 0),
        (also_read, [ONCE, 2 * X], 1),
        (with_a_step_that_is_an_output, [TWICE, ONCE], 1),
    ],
)
def test_only_a_value_that_is_needed_again_is_copied(function, expected, copies):
    graph = mt.jit(function).graph(mt.ArrayType("n", "float32"), PLACES)
    np.testing.assert_array_equal(mt.compile(graph)(X, PLACES), expected)
    assert mt.inspect(graph, "loops").count("  copy ") == copies
