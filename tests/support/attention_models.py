"""Attention as ONNX's operator, and what it should give, computed in float64."""

from dataclasses import dataclass

import numpy as np
import onnx

WIDTH, VALUE_WIDTH = 24, 40


@dataclass(frozen=True)
class Attention:
    queries: int
    keys: int
    heads: int = 2
    key_heads: int = 2
    causal: bool = False
    window: int = -1
    # Whether the model leaves the numbers of queries and keys open.
    is_dynamic: bool = False

    def model(self) -> onnx.ModelProto:
        m, n = ("m", "n") if self.is_dynamic else (self.queries, self.keys)
        return onnx.parser.parse_model(f"""
            <ir_version: 11, opset_import: ["": 25]>
            attention (float[2, {self.heads}, {m}, {WIDTH}] q,
                       float[2, {self.key_heads}, {n}, {WIDTH}] k,
                       float[2, {self.key_heads}, {n}, {VALUE_WIDTH}] v)
                => (float[2, {self.heads}, {m}, {VALUE_WIDTH}] y) {{
                y = Attention<is_causal = {int(self.causal)}, left_window_size = {self.window}>
                    (q, k, v)
            }}""")

    def inputs(self) -> dict[str, np.ndarray]:
        random = np.random.default_rng(self.keys)
        shapes = {
            "q": (2, self.heads, self.queries, WIDTH),
            "k": (2, self.key_heads, self.keys, WIDTH),
            "v": (2, self.key_heads, self.keys, VALUE_WIDTH),
        }
        inputs = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
        # The scores rise along the keys, so each block has to rescale the ones before it.
        inputs["k"] *= np.linspace(0.5, 4, self.keys, dtype=np.float32)[:, None]
        return inputs

    def expected(self, q: np.ndarray, k: np.ndarray, v: np.ndarray) -> np.ndarray:
        k, v = (np.repeat(x, self.heads // self.key_heads, axis=1) for x in (k, v))
        ahead = np.arange(self.keys) - np.arange(self.queries)[:, None]
        hidden = (self.causal & (ahead > 0)) | ((self.window >= 0) & (ahead < -self.window))
        scores = np.where(hidden, -np.inf, q.astype(float) @ k.mT / np.sqrt(WIDTH))
        return weighted(scores, v)


def weighted(scores: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A query whose scores are all hidden gives zeros."""
    top = scores.max(axis=-1, keepdims=True, initial=-1e300)
    weights = np.exp(scores - top)
    return weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1) @ values


def assert_right(actual: np.ndarray, expected: np.ndarray) -> None:
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5)
