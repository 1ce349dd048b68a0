"""Whole models, gradients, training and tuning on a GPU, against the CPU's results."""

import functools
import itertools
import re
from pathlib import Path

import backend_suite
import gpus
import numpy as np
import onnx
import onnx_models
import pytest
import text_models
import training_models
from backend_suite import Case
from onnx_models import assert_close

import minitvm as mt

ONNX_VERSION = tuple(map(int, onnx.__version__.split(".")[:2]))
SUITE = backend_suite.sample(
    list(filter(backend_suite.is_compiled_ahead, backend_suite.cases())), one_in=1000
)
BATCH = 16
MODELS = {
    "cnn": (onnx_models.cnn, [onnx_models.cnn_inputs(batch) for batch in (1, 3)]),
    "transformer": (
        onnx_models.transformer,
        [onnx_models.transformer_inputs(*size) for size in [(1, 1), (3, 37)]],
    ),
}


@functools.cache
def outputs_of_batch(first: int, target: str) -> list[list[np.ndarray]]:
    """Runs BATCH cases as one program, since PoCL takes longer to start than to build a kernel."""
    models, feeds = zip(*map(backend_suite.fixed, SUITE[first : first + BATCH]), strict=True)
    graphs, inputs = [mt.load(model) for model in models], [list(feed.values()) for feed in feeds]
    joined = mt.jit(lambda xs: [graph(*x) for graph, x in zip(graphs, xs, strict=True)])
    outputs = iter(mt.compile(joined.graph(inputs), target=target)(*itertools.chain(*inputs)))
    return [[next(outputs) for _ in graph.outputs] for graph in graphs]


@pytest.mark.parametrize("case", SUITE, ids=lambda case: case.name)
def test_onnx_suite(case: Case, real_target: str, request: pytest.FixtureRequest) -> None:
    # The GPU kit takes whichever onnx its machine has.
    if case.name == "maxunpool_export_with_output_shape" and ONNX_VERSION < (1, 24):
        request.applymarker(pytest.mark.xfail(reason="onnx 1.24 corrected this case", strict=True))
    batch, place = divmod([each.name for each in SUITE].index(case.name), BATCH)
    outputs = outputs_of_batch(batch * BATCH, real_target)[place]
    backend_suite.assert_similar(case, case.data_sets[0][1], outputs)


@pytest.mark.parametrize("case", SUITE, ids=lambda case: case.name)
def test_onnx_suite_assembles_for_cuda(case: Case) -> None:
    gpus.require_toolkit()
    model, feed = backend_suite.fixed(case)
    shapes = {name: array.shape for name, array in feed.items()}
    ptx = mt.inspect(model, "asm", target="cuda", shapes=shapes)
    assert ".target sm_80" in ptx
    gpus.assemble(ptx)


@pytest.mark.parametrize("name", MODELS)
def test_models_of_any_size(name: str, target: str) -> None:
    make, feeds = MODELS[name]
    executable, expected = mt.compile(make(), target=target), mt.compile(make())
    for feed in feeds:
        assert_close(executable.run(feed), expected.run(feed))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", MODELS)
def test_only_narrow_models_use_tensor_cores(name: str, precision: str) -> None:
    loops = mt.inspect(MODELS[name][0](), "loops", target="cuda", precision=precision)
    assert ("mma(" in loops) == (precision == "fp16")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", MODELS)
def test_models_assemble_for_cuda(name: str, precision: str) -> None:
    assert gpus.spilled_bytes(MODELS[name][0](), precision=precision) == 0


def test_a_float16_overflow_names_its_node(target: str) -> None:
    b = onnx_models.ModelBuilder()
    y = b.node("MatMul", b.input("x", ["n", 24]), b.constant(100 * np.eye(24)))
    model = b.model(b.node("Sigmoid", b.node("Mul", y, b.constant(10))))
    executable = mt.compile(model, target=target, precision="fp16")
    x = np.ones((19, 24), np.float32)
    for value, node in (1000, "MatMul_0"), (100, "Mul_1"):
        x[-1, -1] = value
        with pytest.raises(mt.Error, match=f"{node}: a value overflows float16"):
            executable(x)
    x[-1, -1] = np.nan
    assert np.isnan(executable(x)[0]).any(axis=1).tolist() == [False] * 18 + [True]


def test_loops_branches_and_their_gradients(target: str) -> None:
    def f(x: mt.Tracer) -> mt.Tracer:
        def step(carry: tuple[mt.Tracer, mt.Tracer]) -> tuple[mt.Tracer, mt.Tracer]:
            count, y = carry
            return count + 1, mt.cond(count < 2, mt.sin, lambda y: y * x, y)

        return mt.sum(mt.while_loop(lambda carry: carry[0] < 4, step, (0, x))[1])

    x = np.linspace(0.1, 0.9, 7, dtype=np.float32)
    graph = mt.jit(mt.value_and_grad(f)).graph(x)
    assert_close(mt.compile(graph, target=target)(x), mt.compile(graph)(x))


def test_recursion_and_its_second_derivative(target: str) -> None:
    @mt.function
    def power(x: mt.Tracer, n: mt.Tracer) -> mt.Tracer:
        return mt.cond(n > 0, lambda: x * power(x, n - 1), lambda: mt.ones_like(x))

    x, n = np.float32(1.5), np.int64(4)
    graph = mt.jit(mt.grad(mt.grad(power))).graph(x, n)
    assert mt.compile(graph, target=target)(x, n)[0] == 12 * 1.5**2


def test_packs_are_added(target: str) -> None:
    graph = text_models.graph("""(%x: float32[n]) {
        %p = pack %x
        %q = add_packs %p, %p
        %y = unpack %q : float32[n]
        return %y }""")
    assert "add_packs" in mt.inspect(graph, "loops", target=target)
    assert mt.compile(graph, target=target)(np.float32([1, 2, 3]))[0].tolist() == [2, 4, 6]


def test_training_takes_the_cpus_steps(target: str, tmp_path: Path) -> None:
    model, batch = training_models.regularised(), training_models.images(16)
    ours, theirs = (mt.Trainer(model, lr=0.01, target=each) for each in (target, "native"))
    for step in range(4):
        assert ours.step(batch) == pytest.approx(theirs.step(batch), rel=1e-4)
        if step == 1:
            ours.save_checkpoint(tmp_path / "state.npz")
            ours.step(batch)
            ours.load_checkpoint(tmp_path / "state.npz")
    training_models.assert_near(ours.weights(), theirs.weights(), 1e-4)


def test_a_training_step_assembles_for_cuda(tmp_path: Path) -> None:
    gpus.require_toolkit()
    trainer = mt.Trainer(training_models.regularised(), target="cuda")
    trainer.save_library(tmp_path / "step.so", training_models.images(16))
    (ptx,) = re.findall(rb"\.version [^\0]*", (tmp_path / "step.so").read_bytes())
    assert gpus.assemble(ptx.decode()) == 0


def test_profiles_and_tuning_use_the_devices_events(target: str, tmp_path: Path) -> None:
    options = {"target": target, "dims": {"m": 40, "k": 32, "n": 24}, "database": tmp_path / "db"}
    result = mt.tune(onnx_models.product(), 1000, trials=4, algorithm="random", **options)
    (kernel,) = result.kernels
    assert kernel.search.valid_trials == 4
    assert mt.verify(onnx_models.product(), **options)
    (profile,) = mt.bench(onnx_models.product(), profile=True, seconds=0, **options).kernels
    assert profile.seconds > 0
    assert profile.flops == 2 * 40 * 32 * 24
