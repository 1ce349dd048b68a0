"""Random networks agree with ONNX Runtime on both GPU targets."""

import pytest
from random_networks import network, seeds

import minitvm as mt


@pytest.mark.parametrize("seed", seeds(4, 200))
def test_a_network_is_right(seed: int, target: str) -> None:
    made = network(seed)
    made.assert_like_onnx_runtime(mt.compile(made.model, target=target).run)
