"""Training through `torch.compile`, held to eager mode. Needs bench/setup.sh's environment."""

import copy
from typing import Any

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch_backends import assert_near, compiled, values_and_gradients

import minitvm as mt

pytestmark = pytest.mark.usefixtures("fresh_start")


def network() -> nn.Module:
    features = nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*features, nn.Flatten(), nn.Dropout(0.3), nn.Linear(72, 4))


def perceptron() -> nn.Module:
    layers = nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 8), nn.SiLU(), nn.Linear(8, 1)
    return nn.Sequential(*layers).double()


def assert_as_eager(outcome: Any, model: Any, **options: Any) -> None:
    """`outcome` is given the function to call and the model behind it."""
    twin = copy.deepcopy(model)
    torch.manual_seed(2)
    expected = outcome(twin, twin)
    torch.manual_seed(2)
    torch.testing.assert_close(outcome(compiled(model, **options), model), expected)


OPTIMIZERS = {
    "momentum": lambda weights: torch.optim.SGD(weights, 0.05, 0.9),
    "fused": lambda weights: torch.optim.AdamW(weights, 0.01, fused=True),
    "foreach": lambda weights: torch.optim.RMSprop(weights, 0.001, foreach=True),
    "lbfgs": lambda weights: torch.optim.LBFGS(weights, 0.1, max_iter=2),
}


@pytest.mark.usefixtures("all_compiled")
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_steps_are_those_of_eager_mode(name: str, compiles: list[mt.Executable]) -> None:
    def train(run: Any, model: nn.Module) -> Any:
        optimizer = OPTIMIZERS[name](model.parameters())
        for _ in range(5):
            x, labels = torch.randn(6, 3, 8, 8, dtype=torch.float64), torch.randint(4, (6,))

            def loss_of(x: torch.Tensor = x, labels: torch.Tensor = labels) -> torch.Tensor:
                optimizer.zero_grad()
                loss = functional.cross_entropy(run(x), labels)
                loss.backward()
                return loss

            optimizer.step(loss_of)
        return model.state_dict()

    assert_as_eager(train, network().double())
    assert len(compiles) == 2


def test_evaluating_between_steps_compiles_once(compiles: list[mt.Executable]) -> None:
    def train(run: Any, model: nn.Module) -> Any:
        optimizer, x, scores = (
            OPTIMIZERS["momentum"](model.parameters()),
            torch.randn(4, 3, 8, 8),
            [],
        )
        for _ in range(4):
            model.train()
            run(x).square().mean().backward()
            optimizer.step()
            model.eval()
            with torch.no_grad():
                scores.append(run(x))
        return scores

    assert_as_eager(train, network())
    assert len(compiles) == 3


@pytest.mark.usefixtures("all_compiled")
def test_one_compile_serves_every_size(compiles: list[mt.Executable]) -> None:
    def train(run: Any, model: nn.Module) -> Any:
        sizes = (2, 5), (3, 7), (9, 33), (4, 4)
        inputs = [torch.randn(*size, 16, dtype=torch.float64, requires_grad=True) for size in sizes]
        return [values_and_gradients(run, x, wrt=list(model.parameters())) for x in inputs]

    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
    assert_as_eager(train, layer.double(), dynamic=True)
    assert len(compiles) == 2


def test_hooks_run_once_and_can_change_gradients() -> None:
    def train(run: Any, model: nn.Module) -> Any:
        seen = []
        model[0].weight.register_hook(lambda gradient: seen.append("weight") or 2 * gradient)
        model[0].bias.register_post_accumulate_grad_hook(lambda _: seen.append("bias"))
        model[1].register_forward_hook(lambda _, __, y: y + 1)
        model[2].register_full_backward_hook(lambda _, inward, __: (3 * inward[0],))
        y = run(torch.randn(4, 3, dtype=torch.float64))
        y.register_hook(lambda gradient: gradient / 5)
        y.sum().backward()
        assert sorted(seen) == ["bias", "weight"]
        return [weight.grad for weight in model.parameters()]

    assert_as_eager(train, perceptron())


def test_a_backward_pass_is_repeated_only_if_retained() -> None:
    x = torch.ones(3, requires_grad=True)
    loss = compiled(lambda x: x.sin().exp().sum())(x)
    loss.backward(retain_graph=True)
    loss.backward()
    torch.testing.assert_close(x.grad, 2 * x.sin().exp() * x.cos())
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_a_gradient_passes_through_a_changed_input() -> None:
    x = torch.ones(3, requires_grad=True)
    y = x + 1
    compiled(lambda y: y.sin_().numel())(y)
    y.sum().backward()
    torch.testing.assert_close(x.grad, (x + 1).cos())


def test_a_buffer_is_changed_after_it_is_used() -> None:
    def f(x: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
        y = x * (counts[1:] + 1)
        counts.data.add_(5)
        return y

    x = torch.ones(3, requires_grad=True)
    compiled(f)(x, torch.arange(4.0)).sum().backward()
    torch.testing.assert_close(x.grad, torch.tensor([2.0, 3, 4]))


def test_results_can_be_views_or_be_changed() -> None:
    def f(x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        y = x * x
        return y, y[1:], x.t(), x, (x + 1).t(), x.cos().detach()

    def changed(function: Any) -> Any:
        def run(x: torch.Tensor) -> Any:
            results = function(x)
            results[0].mul_(3)
            return results

        return run

    x = torch.randn(3, 2, requires_grad=True)
    expected = values_and_gradients(changed(f), x)
    torch.testing.assert_close(values_and_gradients(changed(compiled(f)), x), expected)


def test_checkpointing_and_custom_functions() -> None:
    class Reversed(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, x: torch.Tensor) -> torch.Tensor:
            return x.clone()

        @staticmethod
        def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
            return -gradient

    def f(x: torch.Tensor) -> torch.Tensor:
        return checkpoint(lambda x: Reversed.apply(x.sin()).exp(), x, use_reentrant=False)

    x = torch.randn(5, requires_grad=True)
    torch.testing.assert_close(values_and_gradients(compiled(f), x), values_and_gradients(f, x))


@pytest.mark.usefixtures("all_compiled")
def test_autocast_to_bfloat16() -> None:
    model, x = nn.TransformerEncoderLayer(32, 2, 64, 0, "gelu"), torch.randn(9, 4, 32)

    def f(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return model(x), model.linear1(x)

    weights, cast = list(model.parameters()), torch.autocast("cpu", torch.bfloat16)
    expected = values_and_gradients(cast(f), x, wrt=weights)
    assert expected[1].dtype == torch.bfloat16
    assert_near(values_and_gradients(cast(compiled(f)), x, wrt=weights), expected, 3e-2)


# ---- Higher orders


@pytest.mark.usefixtures("all_compiled")
@pytest.mark.parametrize("dynamic", [False, True])
def test_fitting_forces(dynamic: bool, compiles: list[mt.Executable]) -> None:
    def train(run: Any, model: nn.Module) -> Any:
        optimizer = torch.optim.SGD(model.parameters(), 0.05)
        for step in range(4):
            x = torch.randn(5 + step * dynamic, 3, dtype=torch.float64, requires_grad=True)
            energy = run(x)
            (slope,) = torch.autograd.grad(energy.sum(), x, create_graph=True)
            optimizer.zero_grad()
            ((slope - x.detach()).square().mean() + energy.square().mean()).backward()
            optimizer.step()
        return model.state_dict()

    assert_as_eager(train, perceptron(), dynamic=dynamic)
    # One backward pass serves the energy and the forces.
    assert len(compiles) == 3


def test_losses_of_a_call_and_of_its_gradients_in_any_combination() -> None:
    def gradients(run: Any, model: nn.Module) -> Any:
        x = torch.randn(5, 3, dtype=torch.float64, requires_grad=True)
        y, scale = run(x * 2), torch.randn(5, 1, dtype=torch.float64)
        first, second, third = (
            torch.autograd.grad(y, x, cotangent, create_graph=True)[0].square().sum()
            for cotangent in (scale, scale + 1, y.sin())
        )
        losses = first, y.sum(), first + y.sum(), first * second + y.sum(), third + first * y.sum()
        return [
            torch.autograd.grad(loss, sources, retain_graph=True, materialize_grads=True)
            for loss in losses
            for sources in ([x], [y, model[0].weight], list(model.parameters()))
        ]

    assert_as_eager(gradients, perceptron())


@pytest.mark.usefixtures("all_compiled")
def test_the_fourth_order() -> None:
    def derivatives(run: Any, _model: nn.Module) -> Any:
        x = torch.randn(5, 3, dtype=torch.float64, requires_grad=True)
        found = [run(x)]
        for _ in range(4):
            found += torch.autograd.grad(found[-1].sin().sum(), x, create_graph=True)
        return found

    assert_as_eager(derivatives, perceptron())


def test_a_gradient_penalty_sees_the_same_dropout_and_statistics() -> None:
    def penalize(run: Any, model: nn.Module) -> Any:
        x = torch.randn(4, 3, 8, 8, dtype=torch.float64, requires_grad=True)
        (slope,) = torch.autograd.grad(run(x).tanh().sum(), x, create_graph=True)
        (slope.flatten(1).norm(dim=1) - 1).square().mean().backward()
        return [weight.grad for weight in model.parameters()], model.state_dict(), torch.rand(3)

    assert_as_eager(penalize, network().double())


def test_a_gradient_taken_inside_compiled_code() -> None:
    model, x = perceptron(), torch.randn(5, 3, dtype=torch.float64, requires_grad=True)

    def residual(x: torch.Tensor) -> torch.Tensor:
        (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        (curvature,) = torch.autograd.grad(slope[:, 0].sum(), x, create_graph=True)
        return curvature[:, 0] - slope[:, 1]

    weights = list(model.parameters())
    expected = values_and_gradients(residual, x, wrt=weights)
    torch.testing.assert_close(values_and_gradients(compiled(residual), x, wrt=weights), expected)


def test_against_finite_differences() -> None:
    fast = compiled(lambda x, y: ((x @ y).softmax(-1) * x, x.exp()[1:]))
    arguments = [torch.randn(3, 3, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    assert torch.autograd.gradcheck(fast, arguments)
    assert torch.autograd.gradgradcheck(fast, arguments)


def test_a_batch_of_cotangents() -> None:
    def derivatives(run: Any, _model: nn.Module) -> Any:
        x, of = torch.randn(3, dtype=torch.float64), torch.autograd.functional
        return of.jacobian(run, x, vectorize=True), of.hessian(run, x, vectorize=True)

    assert_as_eager(derivatives, perceptron())


@pytest.mark.usefixtures("all_compiled")
def test_attention_has_a_second_derivative() -> None:
    def second(f: Any) -> Any:
        x = torch.arange(48.0, dtype=torch.float64).sin().view(1, 2, 3, 8).requires_grad_()
        (slope,) = torch.autograd.grad(f(x).sin().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)

    fast = compiled(lambda x: functional.scaled_dot_product_attention(x, x, x, scale=0.5))
    torch.testing.assert_close(second(fast), second(lambda x: (x @ x.mT / 2).softmax(-1) @ x))


def test_one_tensor_given_twice() -> None:
    def second(f: Any) -> Any:
        x = torch.arange(3.0, requires_grad=True)
        (slope,) = torch.autograd.grad(f(x, x), x, x, create_graph=True)
        return slope, torch.autograd.grad(slope.sum(), x)

    def f(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return x.sin() * y

    torch.testing.assert_close(second(compiled(f)), second(f))


def test_a_changed_argument_is_refused_at_second_order() -> None:
    x = torch.ones(3, requires_grad=True)
    scale = torch.full((3,), 2.0)
    y = compiled(lambda x, scale: (x * (scale + 1)).sin().sum())(x, scale)
    scale += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        torch.autograd.grad(y, x, create_graph=True)


def energy(x: torch.Tensor) -> torch.Tensor:
    return (3 * x.sin()).sum()


def test_forward_mode_keeps_its_tangents() -> None:
    fast, x = compiled(energy), torch.ones(3)
    fast(x)
    with forward_ad.dual_level():
        inside = compiled(lambda x: energy(forward_ad.make_dual(x, x)))(x)
        for dual in fast(forward_ad.make_dual(x, x)), inside:
            torch.testing.assert_close(forward_ad.unpack_dual(dual).tangent, 3 * x.cos().sum())


def test_function_transforms_are_right() -> None:
    fast, x = compiled(energy), torch.arange(3.0)
    fast(x)
    # PyTorch runs transformed code in eager mode, and traces a transform inside compiled code.
    torch.testing.assert_close(torch.func.grad(fast)(x), 3 * x.cos())
    torch.testing.assert_close(torch.func.jacfwd(fast)(x), 3 * x.cos())
    torch.testing.assert_close(compiled(torch.func.grad(energy))(x), 3 * x.cos())
    torch.testing.assert_close(compiled(torch.func.hessian(energy))(x), (-3 * x.sin()).diag())


def test_a_detached_result_can_feed_a_head_that_is_trained() -> None:
    encoder, head, x = nn.Linear(3, 3), nn.Linear(3, 1), torch.ones(3)
    head(compiled(lambda x: encoder(x).detach())(x)).backward()
    torch.testing.assert_close(head.weight.grad[0], encoder(x))
