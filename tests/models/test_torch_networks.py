"""The usual networks through `torch.compile`, with random weights, held to eager mode."""

import copy
from typing import Any

import pytest
import torch
import torchvision
import transformers
from torch_backends import assert_near, compiled, values_and_gradients

pytestmark = pytest.mark.usefixtures("fresh_start", "all_compiled")
MODES = pytest.mark.parametrize("is_training", [True, False], ids=["train", "eval"])

VISION = {
    "resnet18": torchvision.models.resnet18,
    "mobilenet_v3": torchvision.models.mobilenet_v3_small,
    "shufflenet": torchvision.models.shufflenet_v2_x0_5,
    "squeezenet": torchvision.models.squeezenet1_1,
    "efficientnet": torchvision.models.efficientnet_b0,
    "densenet": lambda: torchvision.models.DenseNet(8, (2, 2), 16),
    "convnext": lambda: torchvision.models.ConvNeXt(
        [torchvision.models.convnext.CNBlockConfig(*each) for each in ((16, 32, 2), (32, None, 1))]
    ),
    "vit": lambda: torchvision.models.VisionTransformer(64, 16, 2, 2, 32, 64, dropout=0.1),
    "swin": lambda: torchvision.models.SwinTransformer([4, 4], 16, [2, 2], [2, 4], [7, 7]),
}
SMALL = {
    "vocab_size": 99,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
TEXT = {
    "bert": lambda: transformers.BertForMaskedLM(transformers.BertConfig(**SMALL)),
    "roberta": lambda: transformers.RobertaForMaskedLM(transformers.RobertaConfig(**SMALL)),
    "gpt2": lambda: transformers.GPT2LMHeadModel(transformers.GPT2Config(**SMALL)),
    "llama": lambda: transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**SMALL, num_key_value_heads=2)
    ),
    "t5": lambda: transformers.T5ForConditionalGeneration(
        transformers.T5Config(**SMALL, d_kv=8, d_ff=48, decoder_start_token_id=0)
    ),
}


def outcome(model: Any, wrap: Any, call: Any, batches: list[Any], is_training: bool) -> list[Any]:
    own = copy.deepcopy(model).train(is_training)
    run, weights, found = wrap(own), list(own.parameters()), []
    with torch.set_grad_enabled(is_training):
        for batch in batches:
            found += values_and_gradients(call, run, *batch, wrt=weights)
    return [*found, *own.buffers()]


@MODES
@pytest.mark.parametrize("name", VISION)
def test_torchvision(name: str, is_training: bool) -> None:
    # In float32, rounding flips some ReLUs of a deep network, which changes its gradients.
    dtype = torch.float64 if is_training else torch.float32
    model, batches = VISION[name]().to(dtype), [[torch.randn(3, 3, 64, 64, dtype=dtype)]]
    for weight in model.parameters():
        weight.data += 0.02 * torch.randn_like(weight)
    case = lambda run, x: run(x), batches, is_training
    expected = outcome(model, lambda own: own, *case)
    # Eager mode's derivative of the hard sigmoid rounds a sixth to float32.
    assert_near(outcome(model, compiled, *case), expected, 1e-7 if is_training else 1e-4)


@MODES
@pytest.mark.parametrize("name", TEXT)
def test_transformers_with_padding_and_any_size(name: str, is_training: bool) -> None:
    def call(run: Any, ids: torch.Tensor, mask: torch.Tensor) -> Any:
        results = run(input_ids=ids, attention_mask=mask, labels=ids.where(mask > 0, -100))
        return results.loss, results.logits

    batches = []
    for rows, length in (3, 9), (5, 21):
        mask = torch.arange(length) < torch.linspace(4, length, rows)[:, None]
        batches.append([torch.randint(3, 99, (rows, length)), mask.long()])
    model, case = TEXT[name](), (call, batches, is_training)
    expected = outcome(model, lambda own: own, *case)
    assert_near(outcome(model, lambda own: compiled(own, dynamic=True), *case), expected, 1e-4)
