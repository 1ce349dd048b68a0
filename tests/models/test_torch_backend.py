"""`torch.compile` with MiniTVM behind it. Needs bench/setup.sh's environment."""

import tomllib
from importlib.metadata import EntryPoint

import pytest
import torch
from onnx_models import ROOT
from torch import nn

import minitvm as mt

GROUP = "torch_dynamo_backends"
DECLARED = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"][GROUP]
BACKEND = EntryPoint("minitvm", DECLARED["minitvm"], GROUP).load()


@pytest.fixture
def model() -> nn.Module:
    torch._dynamo.reset()
    torch.manual_seed(0)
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


def test_training_is_refused(model: nn.Module) -> None:
    x = torch.randn(2, 3, 8, 8)
    loss = torch.compile(model, backend=BACKEND)(x).sum()
    with pytest.raises(mt.Error, match="is for inference"):
        loss.backward()
    with pytest.raises(mt.Error, match=r"call the model's eval\(\) first"):
        torch.compile(model.train(), backend=BACKEND)(x)
