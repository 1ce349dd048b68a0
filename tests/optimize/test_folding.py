"""Folding scales and shifts into weights changes no result."""

import numpy as np
import pytest
from onnx_models import assert_close, onnx_runtime, parsed

import minitvm as mt

# Every extent is 3, so that a scale along the wrong axis would fit too.
AFTER_A_PRODUCT = {
    "rows": "y = Mul(p, column)",
    "transposed": "t = Transpose(p) y = Mul(column, t)",
    "other-axis-next": "a = Add(p, row) b = Mul(a, column) y = Add(b, row)",
    "chain": "a = Add(p, row) b = Mul(a, row) c = Add(row, b) y = Mul(c, row)",
    "shared-weights": "q = MatMul(x, w) a = Mul(p, row) y = Sub(a, q)",
    "read-twice": "a = Mul(p, row) y = Sub(a, p)",
    "two-products": "q = MatMul(w, x) r = MatMul(q, w) a = Add(p, r) b = Mul(a, row) y = Neg(b)",
    "matrix-bias": "a = Add(p, w) b = Mul(a, row) y = Add(b, row)",
    "one-column": "q = MatMul(p, column) y = Mul(q, row)",
    "vector-weights": "q = MatMul(p, row) a = Mul(q, row) y = Add(a, x)",
    "in-a-loop": """y = Loop(turns, "", x) <body = step (int64 i, bool on, float[3, 3] state)
                                                  => (bool again, float[3, 3] next) {
        again = Identity(on)
        outer = Mul(p, row)
        sums = MatMul(state, w)
        inner = Mul(sums, row)
        next = Add(inner, outer)
    }>""",
}


@pytest.mark.parametrize("case", AFTER_A_PRODUCT)
def test_the_result_is_that_of_onnx_runtime(case):
    normal = np.random.default_rng(0).standard_normal
    model = parsed(
        f"(float[3, 3] x) => (float[3, 3] y) {{ p = MatMul(x, w) {AFTER_A_PRODUCT[case]} }}",
        w=normal((3, 3)),
        row=normal(3),
        column=normal((3, 1)),
        turns=2,
    )
    feed = {"x": normal((3, 3), np.float32)}
    assert_close(mt.compile(model).run(feed), onnx_runtime(model).run(None, feed))
