"""Whole models, gradients, training and tuning on a GPU, against the CPU's results."""

import ctypes
import gc
import re
from dataclasses import replace
from pathlib import Path

import backend_suite
import gpus
import numpy as np
import onnx_models
import pytest
import text_models
import training_models
from backend_suite import Case
from onnx_models import assert_close

import minitvm as mt

SUITE = backend_suite.sample(
    list(filter(backend_suite.is_compiled_ahead, backend_suite.cases())), one_in=1000
)
MODELS = {
    "cnn": (onnx_models.cnn, [onnx_models.cnn_inputs(batch) for batch in (1, 3)]),
    "transformer": (
        onnx_models.transformer,
        [onnx_models.transformer_inputs(*size) for size in [(1, 1), (3, 37)]],
    ),
}


@pytest.mark.parametrize("case", SUITE, ids=lambda case: case.name)
def test_onnx_suite(case: Case) -> None:
    model, feed = backend_suite.fixed(case)
    shapes = {name: array.shape for name, array in feed.items()}
    outputs = mt.compile(model, target="opencl", shapes=shapes).run(feed)
    backend_suite.assert_similar(case, case.data_sets[0][1], outputs)
    gpus.spilled_bytes(model, shapes=shapes)


@pytest.mark.parametrize("name", MODELS)
def test_models_of_any_size(name: str, target: str) -> None:
    make, feeds = MODELS[name]
    executable, expected = mt.compile(make(), target=target), mt.compile(make())
    for feed in feeds:
        assert_close(executable.run(feed), expected.run(feed))


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", MODELS)
def test_models_compile_for_cuda(name: str, precision: str) -> None:
    model = MODELS[name][0]()
    loops = mt.inspect(model, "loops", target="cuda", precision=precision)
    assert ("mma(" in loops) == (precision == "fp16")
    assert gpus.spilled_bytes(model, precision=precision) == 0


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


def test_a_training_step_compiles_for_cuda(tmp_path: Path) -> None:
    trainer = mt.Trainer(training_models.regularised(), target="cuda")
    if not gpus.HAS_TOOLKIT:
        with pytest.raises(mt.Error, match="needs NVRTC"):
            trainer.save_library(tmp_path / "step.so", training_models.images(16))
        return
    trainer.save_library(tmp_path / "step.so", training_models.images(16))
    (ptx,) = re.findall(rb"\.version [^\0]*", (tmp_path / "step.so").read_bytes())
    assert gpus.assemble(ptx.decode()) == 0


def counter(driver: ctypes.CDLL, name: str) -> int:
    return ctypes.c_int64.in_dll(driver, name).value


def test_weights_stay_on_the_device_and_all_is_freed(fake_cuda: ctypes.CDLL) -> None:
    gc.collect()
    before = counter(fake_cuda, "live_bytes")
    model, batch = training_models.perceptron(np.float32), training_models.samples(8, np.float32)
    executable, trainer = mt.compile(model, target="cuda"), mt.Trainer(model, target="cuda")
    uploads = []
    for _ in range(2):
        executable(batch["x"])
        trainer.step(batch)
        uploads.append(counter(fake_cuda, "uploaded_bytes"))
    learning_rate = 8
    assert uploads[1] - uploads[0] == 2 * batch["x"].nbytes + batch["labels"].nbytes + learning_rate
    del executable, trainer
    gc.collect()
    assert counter(fake_cuda, "live_bytes") == before


def test_the_loss_scale_is_fetched_only_when_it_may_have_changed(fake_cuda: ctypes.CDLL) -> None:
    model, batch = training_models.perceptron(np.float32), training_models.samples(8, np.float32)
    config = replace(mt.precision.PrecisionConfig.named("fp16"), loss_scale=16)
    amp = mt.precision.AutoMixedPrecision(config, growth_interval=3)
    trainer, seen = amp.wrap_model(model, target="cuda"), []
    assert trainer.loss_scale == 16
    for factor in 1, 1, 1, 1, np.nan, 1:
        trainer.step(batch | {"x": batch["x"] * factor})
        before = counter(fake_cuda, "downloaded_bytes")
        seen.append((trainer.loss_scale, counter(fake_cuda, "downloaded_bytes") > before))
    assert seen == [(16, False), (16, False), (32, True), (32, False), (16, True), (16, False)]


def test_profiles_and_tuning_use_the_devices_events(target: str, tmp_path: Path) -> None:
    options = {"target": target, "dims": {"m": 40, "k": 32, "n": 24}, "database": tmp_path / "db"}
    result = mt.tune(onnx_models.product(), 1000, trials=4, algorithm="random", **options)
    (kernel,) = result.kernels
    assert kernel.search.valid_trials == 4
    assert mt.verify(onnx_models.product(), **options)
    (profile,) = mt.bench(onnx_models.product(), profile=True, seconds=0, **options).kernels
    assert profile.seconds > 0
    assert profile.flops == 2 * 40 * 32 * 24
