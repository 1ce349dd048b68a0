"""Jacobians, custom forward rules, and the loops and branches that are built on others."""

import numpy as np
import onnxruntime
import pytest

import minitvm as mt

X, W = np.array([[0.3, -1.2, 0.7], [2.0, 0.1, -0.4]]), np.array([0.5, -0.25, 1.5])


@pytest.mark.parametrize("jacobian", [mt.jacfwd, mt.jacrev, mt.jacobian])
def test_blocks_have_the_output_axes_and_then_the_argument_axes(jacobian):
    def f(x, w):
        return {"rows": mt.sin(x) @ w, "total": mt.sum(w**2)}, x[0]

    blocks, aux = mt.jit(jacobian(f, (0, 1), has_aux=True))(X, W)
    np.testing.assert_allclose(blocks["rows"][0], np.eye(2)[:, :, None] * np.cos(X) * W)
    np.testing.assert_allclose(blocks["rows"][1], np.sin(X))
    np.testing.assert_array_equal(blocks["total"][0], np.zeros((2, 3)))
    np.testing.assert_allclose(blocks["total"][1], 2 * W)
    np.testing.assert_array_equal(aux, X[0])


@pytest.mark.parametrize("jacobian", [mt.jacfwd, mt.jacrev])
def test_passes_that_would_not_fit_in_memory_are_made_in_turns(jacobian):
    def f(x):
        return mt.mean(mt.sin(x[:, None] + mt.zeros(20_000)), 1)

    graph = mt.jit(jacobian(f)).graph(mt.ArrayType(("n",), "float64"))
    assert "scan" in graph.text()
    x = np.linspace(0, 1, 11)
    np.testing.assert_allclose(mt.compile(graph)(x)[0], np.diag(np.cos(x)), atol=1e-12)


def test_a_tall_jacobian_takes_forward_mode_unless_a_rule_forbids_it():
    t = np.linspace(0, 1, 400)
    assert "400, 400" not in mt.jit(mt.jacobian(lambda p: mt.exp(p[0] * t))).graph(W).text()
    scale = mt.custom_vjp(lambda p: p * t)
    scale.defvjp(lambda p: (p * t, None), lambda _, g: (7 * mt.sum(g),))
    np.testing.assert_array_equal(mt.jacobian(scale)(2.0), np.full(400, 7))


def test_a_hessian_through_loops_and_branches():
    def f(w):
        def body(i, total):
            return total + mt.switch(i, [lambda: w[0] * w[1], lambda: w[1] ** 3, lambda: w @ w])

        return mt.fori_loop(0, 4, body, 0.0)

    np.testing.assert_allclose(mt.hessian(f)(W), 4 * np.eye(3) + [[0, 1, 0], [1, -1.5, 0], [0] * 3])


def test_fori_loop_and_switch_with_traced_bounds():
    total = mt.jit(lambda a, b: mt.fori_loop(a, b, lambda i, s: s + i, 0))
    assert [total(2, 6), total(5, 2)] == [14, 0]
    pick = mt.jit(lambda i: mt.switch(i, [lambda x, k=k: x + k for k in range(5)], 10))
    assert [pick(i) for i in range(-1, 7)] == [10, 10, 11, 12, 13, 14, 14, 14]
    with pytest.raises(mt.Error, match="integer scalar"):
        pick(1.0)


def test_a_custom_jvp_serves_every_mode_and_order():
    @mt.custom_jvp
    def f(x, y):
        return mt.stop_gradient(mt.exp(x) * y)

    @f.defjvp
    def _(primals, tangents):
        result = f(*primals)
        return result, result * tangents[0] + mt.exp(primals[0]) * tangents[1]

    def derivatives(x, y):
        orders = [mt.grad, mt.jacfwd]
        third = [a(b(c(f)))(x, y) for a in orders for b in orders for c in orders]
        return *third, mt.grad(f, 1)(x, y) * y

    np.testing.assert_allclose(mt.jit(derivatives)(0.5, 3.0), [3 * np.exp(0.5)] * 9)


def test_custom_jvp_takes_fixed_arguments_and_a_rule_for_each():
    scaled = mt.custom_jvp(lambda name, x: x, nondiff_argnums=0)
    scaled.defjvp(lambda name, xs, ts: (xs[0], len(name) * ts[0]))
    assert mt.grad(lambda x: scaled("four", x))(1.0) == 4
    product = mt.custom_jvp(lambda x, y: x * y)
    product.defjvps(lambda t, result, x, y: t * result, None)
    assert mt.grad(product, (0, 1))(2.0, 3.0) == (6, 0)
    with pytest.raises(mt.Error, match="before its defjvp"):
        mt.custom_jvp(lambda x: x)(1.0)


def test_the_jacobian_and_hessian_of_a_model(tmp_path):
    mt.jit(lambda x, w: mt.sin(x) @ w).graph(X, W).save(tmp_path / "model.onnx")
    inputs = {"x": X, "w": W}
    jacobian = mt.gradient(tmp_path / "model.onnx", mode="jacobian")
    assert [y.name for y in jacobian.outputs][1:] == ["jacobian_output_x", "jacobian_output_w"]
    np.testing.assert_allclose(mt.compile(jacobian).run(inputs)[2], np.sin(X))

    mt.gradient(tmp_path / "model.onnx", mode="hessian").save(tmp_path / "hessian.onnx")
    peer = onnxruntime.InferenceSession(tmp_path / "hessian.onnx")
    by_x, mixed = peer.run(["hessian_x_x", "hessian_x_w"], inputs)
    np.testing.assert_allclose(by_x.reshape(6, 6), np.diag((-np.sin(X) * W).ravel()))
    np.testing.assert_allclose(mixed, np.cos(X)[:, :, None] * np.eye(3))
