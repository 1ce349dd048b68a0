"""`torch.compile` with MiniTVM behind it. Needs bench/setup.sh's environment."""

import copy
import ctypes
import os
import subprocess
import sys
from typing import Any

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_backends import BACKEND, compiled, values_and_gradients

import minitvm as mt

pytestmark = pytest.mark.usefixtures("fresh_start")


@pytest.fixture
def model() -> nn.Module:
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(288, 4)
    return nn.Sequential(*layers).eval()


def test_follows_shapes_and_weights(model: nn.Module) -> None:
    compiled = torch.compile(model, backend=BACKEND, options={"threads": 1})
    with torch.no_grad():
        for batch in (2, 3, 2):
            x = torch.randn(batch, 8, 8, 3).permute(0, 3, 1, 2)
            torch.testing.assert_close(compiled(x), model(x))
        model[4].bias += 1
        model[1].running_mean += 1
        torch.testing.assert_close(compiled(x), model(x))


def test_code_around_a_break_in_the_graph() -> None:
    def f(x: torch.Tensor, scale: int) -> tuple[torch.Tensor, torch.Tensor]:
        y = x.softmax(-1) * scale
        return (y.cumsum(0) if y.sum() > 0 else y), y.argmax(-1)

    x = torch.randn(3, 5)
    with torch.inference_mode():
        torch.testing.assert_close(torch.compile(f, backend=BACKEND)(x, 2), f(x, 2))


def test_a_tiny_term_is_kept() -> None:
    def f(x: torch.Tensor) -> torch.Tensor:
        return x / (x + 1e-9)

    torch.testing.assert_close(compiled(f)(torch.zeros(3)), torch.zeros(3))


def test_nothing_is_left_at_exit() -> None:
    """Development mode lists what is never freed. PyTorch never frees the script's own globals."""
    script = """
import sys, torch, minitvm, minitvm._torch
if not sys.flags.dev_mode:
    own = minitvm.load(b"minitvm 1 function main(%x: float32[]) { return %x }")
torch.compile(lambda x: x.sin(), backend=minitvm._torch.backend)(torch.ones(3, requires_grad=True))
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    for flags in [], ["-X", "dev"]:
        command = [sys.executable, *flags, "-c", script]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        assert "leaked" not in done.stderr


# ---- Sizes, modes and missing operators


def test_a_size_crosses_a_break_in_the_graph() -> None:
    def f(x: torch.Tensor) -> torch.Tensor:
        n, y = x.shape[0] * 2, x.relu()
        return y[: n // 3] / n if y.sum() > 0 else y

    fast = compiled(f)
    for batch in 2, 5, 8:
        torch.testing.assert_close(fast(torch.ones(batch, 3)), f(torch.ones(batch, 3)))


@pytest.mark.usefixtures("all_compiled")
def test_a_bound_of_either_sign() -> None:
    def f(x: torch.Tensor, n: int) -> torch.Tensor:
        return x[-n:].sin().sum(0) + x[n] * n + x[:n].sum(0) + x[len(x) - 3]

    fast, x = compiled(f, dynamic=True), torch.randn(6, 3)
    for n in 0, 2, -2, 5, -6, 1:
        torch.testing.assert_close(fast(x, n), f(x, n))


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True)
def test_a_size_that_depends_on_the_data() -> None:
    def f(x: torch.Tensor) -> torch.Tensor:
        return (x[x > 0].sqrt() * 2).sum()

    fast = compiled(f, fullgraph=True)
    for x in torch.randn(9), torch.randn(9), -torch.ones(9):
        expected = values_and_gradients(f, x.requires_grad_())
        torch.testing.assert_close(values_and_gradients(fast, x), expected)


@pytest.mark.usefixtures("all_compiled")
def test_dynamic_shapes_compile_once(compiles: list[mt.Executable]) -> None:
    layers = nn.Conv2d(3, 4, 3, 2), nn.MaxPool2d(3, 2, ceil_mode=True), nn.Upsample(scale_factor=2)
    model = nn.Sequential(*layers, nn.Flatten(2), nn.Softmax(-1))
    fast = compiled(model, dynamic=True)
    with torch.no_grad():
        for shape in (2, 3, 20, 31), (5, 3, 33, 18), (4, 3, 16, 16):
            x = torch.randn(shape)
            torch.testing.assert_close(fast(x), model(x))
    assert len(compiles) == 1


@pytest.mark.usefixtures("all_compiled")
@pytest.mark.parametrize("mode", ["default", "reduce-overhead", "max-autotune"])
def test_the_encoder_layer_in_each_mode(mode: str) -> None:
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), torch.randn(2, 3, 8)
    with torch.no_grad():
        torch.testing.assert_close(compiled(layer, mode=mode)(x), layer(x))


def test_a_missing_operator_is_named_once(caplog: pytest.LogCaptureFixture) -> None:
    def f(x: torch.Tensor) -> torch.Tensor:
        return torch.special.i0e(torch.special.i0e(x.sin()) * 2).exp()

    for x in torch.randn(3), torch.randn(2, 2):
        torch.testing.assert_close(compiled(f)(x), f(x))
    logged = [each.message for each in caplog.records if each.name == "minitvm"]
    assert logged == ["minitvm leaves aten.special_i0e to PyTorch"]


@pytest.mark.parametrize("index", [-1, 5])
def test_an_index_out_of_range_is_an_error(index: int) -> None:
    with pytest.raises(mt.Error, match=f"the index {index} is out of range"):
        compiled(nn.Embedding(5, 2))(torch.tensor([1, index]))


# ---- Weights


@pytest.mark.parametrize("way", ["fused optimizer", "data", "new data", "numpy", "pointer"])
def test_any_write_to_a_weight_is_noticed(way: str) -> None:
    layer, x = nn.Linear(1024, 2100), torch.ones(1, 1024)  # enough for two threads to hash
    view, address = layer.weight.detach().numpy(), layer.weight.data_ptr()
    layer(x).sum().backward()
    writes = {
        "fused optimizer": torch.optim.AdamW(layer.parameters(), 0.01, fused=True).step,
        "data": lambda: layer.weight.data.mul_(2),
        "new data": lambda: setattr(layer.weight, "data", layer.weight.data / 2),
        "numpy": lambda: np.copyto(view[-1, -1:], 50),
        "pointer": lambda: ctypes.memset(address, 0, 4096),
    }
    fast = compiled(layer)
    with torch.no_grad():
        fast(x)
        writes[way]()
        torch.testing.assert_close(fast(x), layer(x), atol=1e-4, rtol=1e-4)


def test_statistics_that_keep_changing_become_inputs(
    model: nn.Module, compiles: list[mt.Executable]
) -> None:
    fast, x = compiled(model), torch.randn(2, 3, 8, 8)
    with torch.no_grad():
        for _ in range(6):
            torch.testing.assert_close(fast(x), model(x))
            model.train()(x + 1)
            model.eval()
    assert [len(each.inputs) for each in compiles] == [1, 1, 3]


def test_batch_norm_in_training_mode_updates_its_buffers(model: nn.Module) -> None:
    twin, fast = copy.deepcopy(model.train()), compiled(model)
    for _ in range(4):
        x = torch.randn(2, 3, 8, 8)
        torch.testing.assert_close(fast(x), twin(x))
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


# ---- Random numbers


def test_random_numbers_are_those_of_eager_mode() -> None:
    def f(x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        y = x.sin() + torch.randn_like(x)
        return (
            torch.multinomial(y.softmax(-1), 2),
            torch.rand(3) - torch.rand(3),
            functional.dropout(y, 0.3),
            functional.dropout(y.t(), 0.3),
            torch.bernoulli(y.sigmoid()),
            torch.randint(9, (4,)) + torch.randperm(4),
            torch.empty(5).exponential_() * x[0, :1].expand(5),
        )

    def two_calls(function: Any) -> list[Any]:
        torch.manual_seed(5)
        return [function(torch.ones(4, 6)) for _ in range(2)]

    torch.testing.assert_close(two_calls(compiled(f, fullgraph=True)), two_calls(f))


# ---- Views, strides and changes in place


def layout_of(tensors: list[torch.Tensor]) -> list[Any]:
    """Each tensor's strides and offset, and the first of the tensors that shares its storage."""
    storages = [x.untyped_storage().data_ptr() for x in tensors]
    return [
        (x.stride(), x.storage_offset(), storages.index(storage))
        for x, storage in zip(tensors, storages, strict=True)
    ]


def views(x: torch.Tensor, y: torch.Tensor, weight: torch.Tensor) -> tuple[torch.Tensor, ...]:
    z, hidden = x.sin(), y.cos()
    of_arguments = x, x[1:], x.t(), weight[0], y.detach(), x.clone(), x + 0
    return *of_arguments, z, z[1], z.t() * 2, *hidden.split(2, 1), hidden[0].expand(2, 4)


def changes(x: torch.Tensor, y: torch.Tensor, weight: torch.Tensor) -> tuple[torch.Tensor, ...]:
    x[1:].mul_(2)
    weight.data.add_(1)
    return x.add_(y * 2), y + weight, (y * 2)[1:].as_strided((2, 2), (1, 3), 1) + 1


@pytest.mark.parametrize("function", [views, changes])
@pytest.mark.parametrize("overlap", [False, True])
def test_memory_is_shared_as_in_eager_mode(function: Any, overlap: bool) -> None:
    def outcome(f: Any) -> list[torch.Tensor]:
        base = torch.arange(32.0).reshape(8, 4)
        x, y = base[:3], base[1:4] if overlap else torch.arange(12.0).reshape(4, 3).t()
        arguments = [x, y, nn.Parameter(torch.ones(3, 4))]
        with torch.no_grad():
            return [*arguments, *f(*arguments)]

    actual, expected = outcome(compiled(function)), outcome(function)
    torch.testing.assert_close(actual, expected)
    assert layout_of(actual) == layout_of(expected)


def test_complex_tensors_pass_in_and_out() -> None:
    def f(z: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return z * z, torch.view_as_real(z + z)

    z = torch.randn(2, 3, dtype=torch.complex64)
    torch.testing.assert_close(compiled(f)(z), f(z))


def test_channels_last_is_kept() -> None:
    layer, x = nn.Conv2d(3, 4, 3), torch.randn(2, 3, 6, 6).to(memory_format=torch.channels_last)
    torch.testing.assert_close(compiled(layer)(x), layer(x), check_stride=True)


# ---- Constants


def test_a_factor_need_not_fit_float16() -> None:
    def f(x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return x * 1e5, x * 1e4 / 1e5

    x = torch.tensor([0.01, -0.3], dtype=torch.float16)
    torch.testing.assert_close(compiled(f)(x), f(x))


def test_float64_constants_are_exact() -> None:
    norm = nn.BatchNorm1d(4, eps=0.3).double().eval()

    def f(x: torch.Tensor, factor: float) -> list[torch.Tensor]:
        activations = "gelu elu selu leaky_relu softplus hardsigmoid hardswish silu mish"
        return [
            x * 0.1 + torch.pi,
            0.7 - x / 16777217 * factor,
            x.abs() ** 0.3 + 1.1**x + x.div(0.1, rounding_mode="floor"),
            x.clamp(-0.1, 1) + x.masked_fill(x > 0.1, 1e-60),
            torch.where(x == 0.1, 0.3, x) + torch.add(x, x, alpha=0.1),
            torch.full_like(x, 0.1) + torch.linspace(0.1, 0.7, 4, dtype=x.dtype),
            x.abs().log2() + x.abs().log10() + x.deg2rad() + torch.atan2(x, -x) + x.expm1(),
            torch.addmm(x, x, x, alpha=0.1, beta=0.3) + x.std(0) + x.mean(1) + x.norm(1.3, 0),
            functional.layer_norm(x, (4,), eps=0.1)
            + norm(x)
            + functional.pad(x[1:], (0, 0, 0, 1), value=0.1),
            functional.scaled_dot_product_attention(*[x[None, None, :, :3]] * 3),
            *(getattr(functional, name)(x) for name in activations.split()),
        ]

    x, fast = torch.randn(4, 4, dtype=torch.float64), compiled(f)
    x[0, 0] = 0.1
    with torch.no_grad():
        for factor in 0.3, 0.9:
            torch.testing.assert_close(fast(x, factor), f(x, factor), rtol=1e-13, atol=1e-14)
