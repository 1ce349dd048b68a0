"""Static libraries, external weights, seeds, and the names of a library's files."""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest
import shipped
from command import minitvm, refusal
from onnx_models import assert_close, assert_identical
from processors import can_run, skip_without, split_like
from shipped import FEED
from systems import BESIDE, RUNNER, STRICT_C, c_program, run

import minitvm as mt

pytestmark = pytest.mark.usefixtures("folder")

EXPECTED = shipped.expected(shipped.layers())


def save_layers(path, scale=0.1, **options):
    mt.compile(shipped.layers(scale), target="portable").save(path, **options)


def assert_runs(*command, **options):
    assert_close(split_like(run(*command, feed=FEED, **options), EXPECTED), EXPECTED)


# ---- Static libraries


@pytest.mark.parametrize("external_weights", [False, True])
@pytest.mark.parametrize("compiler", ["cc -static", "musl-gcc -static", "cc -pie"])
def test_a_static_library_links_and_the_program_moves(compiler, external_weights):
    skip_without(compiler.split()[0])
    save_layers("model.a", external_weights=external_weights)
    Path("built").mkdir()
    run(*compiler.split(), *STRICT_C, RUNNER, "model.a", "-lm", "-Wl,--fatal-warnings", "-obuilt/a")
    if external_weights:
        shutil.move("model.weights", "built")
    Path("built").rename("moved")
    assert_runs("moved/a")


def test_two_static_models_share_a_program():
    for name, factor in ("twice", 2), ("thrice", 3):
        model = onnx_models.parsed(
            "(float[1, 2] x) => (y) { y = MatMul(x, w) }", w=np.eye(2, dtype="f") * factor
        )
        mt.compile(model, target="portable").save(f"{name}.a")
        defined = run("nm", "-g", "--defined-only", "-j", f"{name}.a").decode().split()
        assert f"{name}_run" in defined
        assert all(symbol.startswith(name) for symbol in defined)
    source = """#include <stdio.h>
        #include "thrice.h"
        #include "twice.h"
        int main(void) {
          float x[] = {1, 5}, y[2], z[2];
          minitvm_tensor a = {x, MINITVM_FLOAT32, 2, {1, 2}}, b = a, c = a;
          b.data = y, c.data = z;
          minitvm_context *first = twice_create(1, NULL, 0), *second = thrice_create(1, NULL, 0);
          if (twice_run(first, &a, &b) || thrice_run(second, &b, &c)) return 1;
          if (!twice_run(second, &a, &b)) return 2;
          printf("%g %g %s", z[0], z[1], thrice_error(second));
          return 0;
        }"""
    c_program(source, "-static", "twice.a", "thrice.a")
    assert run("./a.out") == b"6 30 the context is another library's"


def test_a_shared_library_loads_in_musl():
    skip_without("musl-gcc")
    save_layers("model.so", external_weights=True)
    run("musl-gcc", *STRICT_C, RUNNER, "model.so", BESIDE)
    assert_runs("./a.out")


# ---- External weights


def test_weights_are_found_beside_the_library_from_any_folder():
    Path("lib").mkdir()
    save_layers("lib/model.so", external_weights=True)
    save_layers("whole.so")
    apart = Path("whole.so").stat().st_size - Path("lib/model.so").stat().st_size
    assert apart > 0.95 * Path("lib/model.weights").stat().st_size
    run("cc", *STRICT_C, "-Ilib", RUNNER, "lib/model.so", "-Wl,-rpath,$ORIGIN/lib")
    assert_runs(Path("a.out").resolve(), cwd="/")
    assert_close(mt.load_library("lib/model.so").run(FEED), EXPECTED)


def test_weights_are_found_through_a_link_after_a_change_of_folder():
    for folder in "real", "linked":
        Path(folder).mkdir()
    mt.compile(shipped.lookup()).save("real/model.so", external_weights=True)
    Path("linked/model.so").symlink_to("../real/model.so")
    source = """#include <unistd.h>
        #include "real/model.h"
        int main(void) {
          int64_t i = 1;
          minitvm_tensor input = {&i, MINITVM_INT64, 1, {1}}, output = {0};
          if (chdir("/") || model_run(model_create(1, NULL, 0), &input, &output)) return 1;
          return *(float*)output.data != 20;
        }"""
    c_program(source, "linked/model.so")
    assert run("./a.out", env={"LD_LIBRARY_PATH": "linked"}) == b""
    assert mt.load_library("linked/model.so")(np.int64([1])) == [20]


@pytest.mark.parametrize("order", [1, -1])
def test_a_module_and_a_library_do_not_overwrite_each_others_weights(order):
    flags = [["-o", "m.so"], ["-o", "m.wasm", "--target", "wasm32"]][::order]
    minitvm("compile", "model.onnx", "--external-weights", *flags[0])
    refused = refusal("compile", "model.onnx", "--external-weights", *flags[1])
    assert f"{flags[0][1]} needs it" in refused
    minitvm("compile", "model.onnx", *flags[1])
    minitvm("compile", "model.onnx", "--external-weights", *flags[0])
    assert "which MiniTVM does not load" in refusal("run", "m.wasm")


def flipped(contents):
    return contents[:5000] + bytes([contents[5000] ^ 1]) + contents[5001:]


def of_another_model(_):
    save_layers("other.so", scale=0.2, external_weights=True)
    return Path("other.weights").read_bytes()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (flipped, "damaged"),
        (of_another_model, "not saved with this code"),
        (lambda contents: contents[:-64], "cut off"),
        (lambda contents: contents[64:], "MiniTVM did not write them"),
        (None, "cannot (be )?read"),
    ],
)
def test_wrong_weights_are_refused(change, words):
    save_layers("model.so", external_weights=True)
    run("cc", *STRICT_C, RUNNER, "model.so", BESIDE)
    weights = Path("model.weights")
    weights.write_bytes(change(weights.read_bytes())) if change else weights.unlink()
    for use in (lambda: assert_runs("./a.out"), lambda: mt.load_library("model.so")):
        with pytest.raises(mt.Error, match=words) as raised:
            use()
        assert "model.weights" in str(raised.value)


def test_weights_are_named_or_passed_as_memory():
    mt.compile(shipped.lookup()).save("model.a", external_weights=True)
    Path("model.weights").rename("elsewhere")
    source = """#include <stdio.h>
        #include "model.h"
        static void show(minitvm_context* context) {
          int64_t i = 1;
          float y = 0;
          minitvm_tensor input = {&i, MINITVM_INT64, 1, {1}},
            output = {&y, MINITVM_FLOAT32, 1, {1}};
          const int status = model_run(context, &input, &output);
          printf("%d %g, ", status, y);
        }
        int main(void) {
          static int64_t contents[1000];
          const size_t bytes = fread(contents, 1, sizeof contents, fopen("elsewhere", "rb"));
          minitvm_context *a = model_create(1, NULL, 0), *b = model_create(1, NULL, 0);
          show(a);
          if (model_load_weights(a, "elsewhere") || model_use_weights(b, contents, bytes)) return 1;
          if (!model_load_weights(a, "main.c") || !model_use_weights(b, NULL, 0)) return 2;
          show(a);
          show(b);
          return 0;
        }"""
    c_program(source, "model.a")
    assert run("./a.out") == b"1 0, 0 20, 0 20, "


# ---- Seeds


@pytest.mark.parametrize("target", ["portable", "opencl"])
def test_random_numbers_differ_unless_they_are_seeded(target):
    executable = mt.compile(shipped.noise(), target=target)
    executable.save("model.so")
    x = {"x": np.zeros(4, np.float32)}
    libraries = [mt.load_library("model.so") for _ in range(2)]
    draws = [each.run(x)[0].tobytes() for each in libraries for _ in range(2)]
    assert len(set(draws)) == 4

    def seeded(seed):
        return x | {"minitvm.seed": np.uint64(seed)}

    assert_identical(libraries[0].run(seeded(7)), executable.run(seeded(7)))
    assert_identical(libraries[1].run(seeded(0)), executable.run(x))
    assert_identical(executable.run(x), executable.run(x))


def test_seeding_from_c():
    mt.compile(shipped.noise()).save("model.a")
    source = """#include <stdio.h>
        #include "model.h"
        int main(void) {
          float x[4] = {0}, y[4];
          minitvm_tensor input = {x, MINITVM_FLOAT32, 1, {4}},
            output = {y, MINITVM_FLOAT32, 1, {4}};
          minitvm_context* context = model_create(1, NULL, 0);
          for (int i = 0; i < 3; ++i) {
            if (i == 1) model_seed(context, 7);
            if (model_run(context, &input, &output)) return 1;
            printf("%a ", y[0]);
          }
          return 0;
        }"""
    c_program(source, "model.a", "-lm")
    first, second = run("./a.out").split(), run("./a.out").split()
    assert first[1:] == second[1:]
    assert len({*first, *second}) == 4


def test_the_children_of_a_fork_draw_other_numbers():
    mt.compile(shipped.noise()).save("model.so")
    script = """import os, minitvm, numpy
library, x = minitvm.load_library("model.so"), numpy.zeros(4, "f")
library(x)
os.fork()
os.write(1, library(x)[0].tobytes())"""
    written = run(sys.executable, "-c", script)
    assert len(written) == 32
    assert written[:16] != written[16:]


# ---- Names


@pytest.mark.parametrize(
    ("name", "target"),
    [
        *((f"m.{ending}", "portable") for ending in ("o", "dll", "dylib", "wasm", "h", "txt")),
        *((name, "x86-64-windows") for name in ("m.so", "m.a", "m.lib", "m")),
        *((name, "wasm32") for name in ("m.so", "m.mjs")),
    ],
)
def test_an_ending_that_does_not_fit_is_refused(name, target):
    assert "does not fit the target" in refusal(
        "compile", "model.onnx", "-o", name, "--target", target
    )


@pytest.mark.parametrize(
    ("library", "target", "companion"),
    [
        ("m.so", "portable", "m.weights"),
        ("m.dll", "x86-64-windows", "m.lib"),
        ("m.wasm", "wasm32", "m.mjs"),
        ("m.wasm", "wasm32", "m.d.mts"),
    ],
)
def test_a_companion_replaces_only_its_own_kind(library, target, companion):
    command = ["compile", "model.onnx", "-o", library, "--target", target, "--external-weights"]
    for _ in range(2):
        minitvm(*command)
    Path(companion).write_text("mine")
    assert companion in refusal(*command)
    assert Path(companion).read_text() == "mine"


@pytest.mark.parametrize("library", ["a b$*/.so", "é'\".a", "libnet.so.1"])
def test_a_file_name_stays_text(library):
    path = Path(library.replace("/", ""))
    mt.compile(shipped.lookup()).save(path, external_weights=True)
    run("cc", *STRICT_C, "-fsyntax-only", path.with_suffix(".h"))


def test_a_loaded_library_is_copied():
    save_layers("model.so", external_weights=True)
    Path("copy").mkdir()
    library = mt.load_library("model.so")
    library.save("copy/other.so")
    Path("model.weights").unlink()
    assert_identical(mt.load_library("copy/other.so").run(FEED), library.run(FEED))
    with pytest.raises(mt.Error, match="compile the model again"):
        library.save("other.a")


@pytest.mark.skipif(not can_run("x86-64"), reason="the code is for x86-64")
def test_a_library_of_the_first_release_is_used_from_c_under_another_name():
    folder = onnx_models.ROOT / "tests/fixtures/0.1.0"
    mt.load_library(folder / "model.so").save("other.so")
    source = '#include "other.h"\nint main(void) { return other_info()->input_count - 1; }\n'
    c_program(source, "./other.so")
    assert run("./a.out") == b""
    assert (
        mt.load_library("other.so").inputs[0].name
        == onnx.load(folder / "model.onnx").graph.input[0].name
    )
