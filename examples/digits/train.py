"""Trains the demo's model, and writes model.onnx and samples.npz beside this file.

Needs PyTorch, scikit-learn and ONNX Runtime: run it with the Python that bench/setup.sh prints.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak, from the UCI Machine Learning Repository (CC BY 4.0), with pixels scaled to [0, 1].
"""

from pathlib import Path

import numpy as np
import onnxruntime
import torch
from sklearn.datasets import load_digits
from torch import nn

HERE = Path(__file__).parent
HELD_OUT = 360
SAMPLES = 32
EPOCHS = 20


def block(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


def train(images: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    network = nn.Sequential(block(1, 16), block(16, 32), nn.Flatten(), nn.Linear(32 * 2 * 2, 10))
    optimizer = torch.optim.AdamW(network.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
            optimizer.step()
        schedule.step()
    return nn.Sequential(network, nn.Softmax(dim=1)).eval()


def export(model: nn.Module, images: torch.Tensor, path: Path) -> None:
    program = torch.onnx.export(
        model,
        (images,),
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_shapes=({0: "batch"},),
        verbose=False,
    )
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of whoever ran this
    program.save(path, external_data=False)

    (exported,) = onnxruntime.InferenceSession(path).run(None, {"image": images.numpy()})
    np.testing.assert_allclose(exported, model(images).detach().numpy(), atol=1e-5)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)  # so that the weights do not depend on the number of cores
    digits = load_digits()
    images = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32)
    labels = torch.tensor(digits.target)
    order = torch.randperm(len(images))
    held_out, seen = order[:HELD_OUT], order[HELD_OUT:]

    model = train(images[seen], labels[seen])
    correct = model(images[held_out]).argmax(dim=1) == labels[held_out]
    print(f"{correct.sum()} of {HELD_OUT} held-out digits are right")

    export(model, images[held_out], HERE / "model.onnx")
    samples = held_out[:SAMPLES]
    np.savez(HERE / "samples.npz", image=images[samples].numpy(), labels=labels[samples].numpy())


if __name__ == "__main__":
    main()
