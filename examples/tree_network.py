"""A recursive network learns to evaluate formulas of and, or, 0 and 1.

Each formula is a tree of another form, and the training step is compiled once for all of them.
"""

from typing import Any

import numpy as np

import minitvm as mt

FALSE, TRUE, AND, OR = range(4)
WIDTH = 8


def random_formula(rng: np.random.Generator, depth: int) -> tuple[mt.Tree, int]:
    if depth == 0 or rng.random() < 0.2:
        truth = int(rng.choice([FALSE, TRUE]))
        return mt.Tree(truth, None, None), truth
    word = int(rng.choice([AND, OR]))
    (left, a), (right, b) = random_formula(rng, depth - 1), random_formula(rng, depth - 1)
    return mt.Tree(word, left, right), a & b if word == AND else a | b


def loss(params: dict[str, Any], formula: mt.Tree, truth: Any) -> Any:
    @mt.function
    def encode(tree: mt.Tree) -> Any:
        def combine(word: Any, left: mt.Tree, right: mt.Tree) -> Any:
            return mt.tanh(params["words"][word] + params["mix"] @ (encode(left) + encode(right)))

        return tree.match(empty=lambda: mt.zeros(WIDTH), node=combine)

    logits = params["read"] @ encode(formula)
    return mt.cross_entropy(logits, truth), mt.argmax(logits) == truth


@mt.jit
def train(params: dict[str, Any], formula: mt.Tree, truth: int) -> Any:
    print("Compiling.")
    gradient, is_right = mt.grad(loss, has_aux=True)(params, formula, truth)
    return {name: params[name] - 0.02 * gradient[name] for name in params}, is_right


def main() -> None:
    rng = np.random.default_rng(0)
    shapes = {"words": (4, WIDTH), "mix": (WIDTH, WIDTH), "read": (2, WIDTH)}
    params = {name: 0.2 * rng.standard_normal(shape) for name, shape in shapes.items()}
    for epoch in range(5):
        right = 0
        for _ in range(500):
            params, is_right = train(params, *random_formula(rng, depth=3))
            right += int(is_right)
        print(f"epoch {epoch}: {right / 500:.0%} of new formulas right")


if __name__ == "__main__":
    main()
