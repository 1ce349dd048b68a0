"""The comparison that most tests rely on finds what it should."""

import numpy as np
import pytest
from onnx_models import allowed_errors, assert_close, assert_within

ROWS = [[1.0] * 16, [1.0] + [1e6] * 15, [1e6] * 16]


def changed(expected: np.ndarray, index: int, value: float) -> np.ndarray:
    actual = expected.copy()
    actual.flat[index] = value
    return actual


@pytest.mark.parametrize(
    ("values", "index", "value"),
    [
        pytest.param([1e9, 1.0], 1, 1.001, id="beside a huge element"),
        pytest.param([1e9, 1, 2, 0], 3, 0.001, id="a zero beside a huge element"),
        pytest.param(ROWS, 0, 1.001, id="beside huge rows"),
        pytest.param([1.0, 1, 1], 0, 1.00011, id="over the tolerance of the largest"),
        pytest.param([1.0, 1], 0, np.nan, id="NaN"),
        pytest.param([10**6, 1], 0, 10**6 + 1, id="an integer"),
    ],
)
def test_a_wrong_element_fails(values: list, index: int, value: float) -> None:
    expected = np.array(values)
    assert_close([expected], [expected])
    with pytest.raises(AssertionError):
        assert_close([changed(expected, index, value)], [expected])


@pytest.mark.parametrize(
    ("values", "index", "value"),
    [
        pytest.param([1e9, 1.0], 0, 1.00001e9, id="of the element itself"),
        pytest.param([3.0, -2, 0, 0, 0], 4, 1e-6, id="of terms that cancel"),
        pytest.param(ROWS, 16, 1.001, id="of huge terms that cancel"),
        pytest.param(2.0, 0, 2.0001, id="of a scalar"),
    ],
)
def test_rounding_passes(values: list, index: int, value: float) -> None:
    expected = np.array(values)
    assert_close([changed(expected, index, value)], [expected])


@pytest.mark.parametrize("values", [[0, 0], [1, np.inf], [1, np.nan]])
def test_an_expectation_that_proves_little_is_refused(values: list[float]) -> None:
    with pytest.raises(AssertionError, match="by accident"):
        assert_close([np.float32(values)], [np.float32(values)])


def test_what_is_not_finite_equals_only_itself_and_excuses_nothing() -> None:
    expected = np.array([np.nan, np.inf, -np.inf, 1])
    allowed = allowed_errors(expected, 1e-4)
    assert_within(expected, expected, allowed)
    for index, value in enumerate([1, 1e308, np.inf, 1.001]):
        with pytest.raises(AssertionError, match=rf"element \({index},\)"):
            assert_within(changed(expected, index, value), expected, allowed)
