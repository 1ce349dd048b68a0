"""Random networks compile for every target, and agree with ONNX Runtime where they can run."""

import onnx_models
import processors
import pytest
from processors import ArmRunner
from random_networks import network, seeds

import minitvm as mt


@pytest.mark.parametrize("seed", seeds(40, 10_000))
def test_a_network_is_scheduled_everywhere(seed: int) -> None:
    graph = mt.load(network(seed).model)
    for target in processors.ALL_TARGETS:
        assert "function main" in mt.inspect(graph, "loops", target=target)


@pytest.mark.parametrize("seed", seeds(40, 10_000))
@processors.running_on(*processors.X86_TARGETS)
def test_a_network_is_right_on_x86(seed: int, target: str) -> None:
    made = network(seed)
    made.assert_like_onnx_runtime(mt.compile(made.model, target=target, threads=2).run)


@pytest.mark.parametrize("seed", seeds(12, 1000))
def test_its_gradient_and_its_narrow_form_are_scheduled_everywhere(seed: int) -> None:
    made = network(seed, may_quantize=False)
    weights = [each.name for each in made.model.graph.initializer if len(each.dims) > 1]
    gradient = mt.gradient(made.model, [made.source, *weights], made.features)
    for target in processors.ALL_TARGETS:
        assert "function main" in mt.inspect(gradient, "loops", target=target)
        precision = ("fp16", "bf16")[seed % 2]
        assert "function main" in mt.inspect(
            made.model, "loops", target=target, precision=precision
        )


@pytest.mark.parametrize("seed", seeds(20, 10_000))
def test_it_is_scheduled_with_bfloat16_products(seed: int) -> None:
    model = network(seed, may_quantize=False).model
    for target in ("znver4", "neoverse-v1"):
        assert "function main" in mt.inspect(model, "loops", target=target, precision="auto")


@pytest.mark.parametrize("seed", seeds(6, 300))
def test_a_network_is_right_on_aarch64(seed: int, arm: ArmRunner) -> None:
    made = network(seed)
    session = onnx_models.onnx_runtime(made.model)
    made.assert_like_onnx_runtime(lambda feed: arm.run(made.model, feed, session.run(None, feed)))
