"""mt.debug.print, held to Python's own formatting and order."""

import os
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from processors import can_run
from systems import BESIDE, MINGW, Wine, c_program, javascript, run

import minitvm as mt

show = mt.debug.print


@pytest.fixture
def lines(capfd):
    """Gives the lines that have been printed since it was last called."""
    return lambda: capfd.readouterr().out.splitlines()


def awkward_numbers() -> np.ndarray:
    rng = np.random.default_rng(0)
    edges = [0, -0.0, 1, 0.1, 100, 1e15, 1e16, 1e-4, 1e-5, 5e-324, np.inf, -np.inf, np.nan]
    spread = rng.standard_normal(300) * 10.0 ** rng.integers(-20, 20, 300)
    return np.array([*edges, np.finfo(float).max, *spread, *spread[:50].round(2)])


def test_numbers_look_as_in_python(lines):
    doubles = awkward_numbers()
    specs = "", ".3f", "+.2e", "12.5g", "<9.1f", "012.3f", ".0f", ".99f"
    integers = [
        np.array([np.iinfo(t).min, 7, np.iinfo(t).max], t)
        for t in (np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64)
    ]
    whole_specs = "", "+05d", ".1f"
    cases = [(doubles, s) for s in specs] + [(x, s) for x in integers for s in whole_specs]
    mt.jit(lambda: [show(f"{{:{spec}}}", x) for x, spec in cases])()
    assert lines() == [f"[{', '.join(format(n, s) for n in x.tolist())}]" for x, s in cases]


def test_narrow_floats_read_back_exactly(lines):
    with np.errstate(over="ignore"):
        arrays = [awkward_numbers().astype(t) for t in (np.float32, np.float16, ml_dtypes.bfloat16)]
    mt.jit(lambda xs: [show("{}", x) for x in xs])(arrays)
    for line, x in zip(lines(), arrays, strict=True):
        assert line.startswith("[0.0, -0.0, 1.0, 0.1, " if x.itemsize == 4 else "[0.0, -0.0")
        np.testing.assert_array_equal(np.float32(line[1:-1].split(", ")), np.float32(x))


def test_pytrees_fields_and_plain_text(lines):
    def f(tree, x):
        show("{} and {x} of {x.shape}, {x[1]:.1f}", tree, x=x, ordered=True)
        show("{1!r} {0} {0} {2:>4} {3}", x > 0, "{}", 7, None)
        show("100%s %n %d {{}} \\ é\0模 {}", "%s")
        show("{} {} {}", mt.zeros((2, 0)), x[x > 5], x[None].T * 2)
        show("{}", mt.arange(2000).reshape(2, 1000))

    assert mt.jit(f)({"b": (np.int32(1), "s"), "a": [2.5]}, np.array([-1.0, 2])) is None
    assert lines() == [
        "{'a': [2.5], 'b': (1, 's')} and [-1.0, 2.0] of (2,), 2.0",
        "'{}' [False, True] [False, True]    7 None",
        "100%s %n %d {} \\ é\0模 %s",
        "[[], []] [] [[-2.0], [4.0]]",
        "[[0, 1, 2, ..., 997, 998, 999], [1000, 1001, 1002, ..., 1997, 1998, 1999]]",
    ]
    show("outside {} {:.1%}", np.eye(2), 0.5)
    assert lines() == ["outside [[1.0, 0.0], [0.0, 1.0]] 50.0%"]


@pytest.mark.parametrize(
    ("fmt", "complaint"),
    [
        ("{} {}", "does not fit"),
        ("{y}", "does not fit"),
        ("none", "no field for the argument 0"),
        ("{", "does not fit"),
        ("{:x}", "cannot print an array as {:x}"),
        ("{:100}", "numbers below 100"),
        ("{:d}", "prints integers"),
        (3, "takes a format first"),
    ],
)
def test_a_bad_format_is_an_error(fmt, complaint):
    with pytest.raises(mt.Error, match=complaint):
        mt.jit(lambda x: show(fmt, x))(1.0)


def busy(x):
    """Prints from every kind of region. Some are not needed, and some have no derivative."""

    @mt.function
    def countdown(y, n):
        show("call {}", n)
        return mt.cond(n == 0, lambda: y, lambda: countdown(y, n - 1) * y)

    def step(y, i):
        show("step {}", i)
        mt.cond(i == 1, lambda: show("one"), lambda: None)
        return y * x + 0 * countdown(1.0, 0 * i), None

    def double(y):
        show("double {}", y)
        return 2 * y

    show("start {}", x)
    y, _ = mt.scan(step, x, mt.arange(2))
    mt.scan(lambda _, i: (show("unused {}", i), None), None, mt.arange(2))
    y = mt.while_loop(lambda y: show("test") or y < 20, double, y)
    y = mt.checkpoint(double)(y)
    y = mt.cond(y > 0, double, lambda y: show("never") or y, y)
    y += countdown(x, 1) + countdown(x, 1)
    show("end {}", y)
    return y


BUSY = [
    *("start 2.0", "step 0", "call 0", "step 1", "one", "call 0", "unused 0", "unused 1"),
    *("test", "double 8.0", "test", "double 16.0", "test", "double 32.0", "double 64.0"),
    *("call 1", "call 0", "call 1", "call 0", "end 136.0"),
]


def tangent(f):
    return lambda x: mt.jvp(f, (x,), (1.0,))[1]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (busy, 136),
        (mt.grad(busy), 200),
        (tangent(busy), 200),
        (mt.grad(mt.grad(busy)), 196),
        (tangent(mt.grad(busy)), 196),
    ],
    ids=["plain", "grad", "jvp", "grad of grad", "jvp of grad"],
)
def test_each_line_comes_once_and_in_order(lines, function, expected):
    assert mt.jit(function)(2.0) == expected
    assert lines() == BUSY


@pytest.mark.usefixtures("folder")
def test_a_saved_graph_prints_once_under_its_gradient(lines):
    mt.jit(busy).graph(2.0).save("busy.mtvm")
    assert mt.compile(mt.gradient("busy.mtvm"))(np.array(2.0)) == [136, 200]
    assert lines() == BUSY


def test_equal_calls_are_not_merged(lines):
    @mt.function
    def down(n):
        show("{}", n)
        return mt.cond(n == 0, lambda: 0, lambda: down(n - 1) + down(n - 1))

    mt.jit(down)(2)
    assert lines() == list("2100100")


def test_a_custom_rule_prints_its_gradient(lines):
    @mt.custom_vjp
    def watched(x):
        show("value {}", x)
        return x

    watched.defvjp(lambda x: (watched(x), None), lambda _, g: (show("gradient {}", g) or g,))
    assert mt.jit(mt.grad(lambda x: 5 * watched(2 * x)))(1.0) == 10
    assert lines() == ["value 2.0", "gradient 5.0"]


def test_a_forward_rule_does_not_repeat_its_function(lines):
    watched = mt.custom_jvp(lambda x: show("{}", x) or x)
    watched.defjvp(lambda xs, ts: (watched(*xs), ts[0]))
    for derivative in mt.grad, mt.jacfwd:
        assert mt.jit(derivative(watched))(2.0) == 1
        assert lines() == ["2.0"]


def test_a_batched_gradient_does_not_repeat_a_call(lines):
    rounded = mt.function(lambda x: show("{}", x) or x.astype(int))
    mt.jit(mt.vmap(mt.grad(lambda x: x * rounded(x))))(np.array([1.5, 2.5]))
    assert lines() == ["[1.5, 2.5]"]


def test_vmap_prints_whole_batches(lines):
    def f(x, scale):
        def step(y, i):
            show("{} {}", i, y)
            return y * scale, None

        show("scale {}", scale)
        return mt.scan(step, x, mt.arange(2))[0]

    for function in f, mt.grad(f):
        mt.jit(mt.vmap(function, (0, None)))(np.array([1.0, 2]), 3.0)
        assert lines() == ["scale 3.0", "0 [1.0, 2.0]", "1 [3.0, 6.0]"]


def test_a_jacobian_prints_once(lines):
    def f(x):
        return mt.scan(lambda y, _: (show("{}", y) or y * y, None), x, length=2)[0]

    for derivative in mt.jacfwd, mt.jacrev, mt.hessian:
        mt.jit(derivative(f))(np.array([1.0, 2]))
        assert lines() == ["[1.0, 2.0]", "[1.0, 4.0]"]


def doubling(x):
    def step(y, _):
        show("é %s {} {:.2e}", y, y[0])
        return 2 * y, None

    mt.cond(x[0] > 0, lambda: show("{}", np.arange(1000)), lambda: None)
    return mt.scan(step, x, length=2)[0]


X = np.array([0.1, -1e20])
DOUBLING = [str([*range(1000)]), "é %s [0.1, -1e+20] 1.00e-01", "é %s [0.2, -2e+20] 2.00e-01"]
CALLER = """
#include <stdio.h>
#include "model.h"
int main(void) {
  double x[] = {0.1, -1e20};
  minitvm_tensor input = {x, MINITVM_FLOAT64, 1, {2}}, output = {0};
  printf("before\\n");
  if (model_run(model_create(0, NULL, 0), &input, &output)) return 1;
  printf("after\\n");
}"""


def compiled(**options):
    return mt.compile(mt.jit(doubling).graph(X), **options)


@pytest.mark.usefixtures("folder")
@pytest.mark.parametrize("name", ["model.so", "model.a"])
def test_a_library_prints_between_the_lines_of_c(name):
    compiled().save(name)
    c_program(CALLER, name, "-lm", BESIDE)
    assert run("./a.out").decode().splitlines() == ["before", *DOUBLING, "after"]


@pytest.mark.usefixtures("folder")
def test_pythons_buffer_is_not_overtaken():
    compiled().save("model.so")
    script = """import minitvm as mt, numpy as np
print("before"); mt.load_library("model.so")(np.array([0.1, -1e20])); print("after")"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUNBUFFERED": ""}
    printed = run(sys.executable, "-c", script, env=environment).decode()
    assert printed.splitlines() == ["before", *DOUBLING, "after"]


@pytest.mark.usefixtures("folder")
def test_wasm_prints_to_the_console():
    compiled(target="wasm32").save("model.wasm")
    call = "(await load()).run({ x: { data: Float64Array.of(0.1, -1e20), shape: [2] } });"
    assert javascript(call).splitlines() == DOUBLING


@pytest.mark.skipif(not can_run("x86-64"), reason="Wine runs only this processor's code")
def test_a_dll_prints(folder):
    wine = Wine(folder / "wine")
    compiled(target="x86-64-windows").save("model.dll")
    c_program(CALLER, "model.lib", compiler=MINGW)
    assert wine.run("a.exe").decode().splitlines() == ["before", *DOUBLING, "after"]


def test_a_gpu_refuses():
    with pytest.raises(mt.Error, match="prints cannot run on a GPU"):
        compiled(target="opencl")


@pytest.mark.usefixtures("folder")
def test_onnx_leaves_prints_out():
    mt.jit(doubling).graph(X).save("doubling.onnx")
    (y,) = onnxruntime.InferenceSession("doubling.onnx").run(None, {"x": X})
    np.testing.assert_array_equal(y, 4 * X)


@pytest.mark.usefixtures("folder")
def test_a_library_that_does_not_print_has_no_printer():
    mt.compile("model.onnx").save("quiet.so")
    compiled().save("loud.so")
    for word in b"strtod", b"fwrite", b"False":
        assert word in Path("loud.so").read_bytes()
        assert word not in Path("quiet.so").read_bytes()
