"""One library for every processor of an architecture."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import decoders
import numpy as np
import onnx
import pytest
import shipped
from command import minitvm, minitvm_json, refusal
from onnx_models import assert_close, assert_identical
from processors import can_run, skip_without, split_like
from shipped import BYTES, FEED
from stateful_models import STATE, sum_and_history
from systems import BESIDE, RUNNER, STRICT_C, c_program, run

import minitvm as mt

pytestmark = [
    pytest.mark.usefixtures("folder"),
    pytest.mark.skipif(not can_run("x86-64-v3"), reason="the tests pin variants for x86-64"),
]

X86 = ["qemu-x86_64"]
ARM = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]


def under_qemu(model, feed, like, qemu, cpus, **options):
    """Yields the variant that each processor chooses, and its outputs."""
    compiler = "aarch64-linux-gnu-gcc" if qemu is ARM else "cc"
    skip_without(qemu[0], compiler)
    target = "aarch64-portable" if qemu is ARM else "portable"
    mt.compile(model, target=target, **options).save("model.so")
    run(compiler, *STRICT_C, "-DSAY_VARIANT", RUNNER, "model.so", BESIDE)
    for cpu in cpus:
        variant, _, written = run(*qemu, "-cpu", cpu, "./a.out", feed=feed).partition(b"\n")
        yield variant.decode(), split_like(written, like)


def test_older_processors_choose_their_variants_and_pinning_gives_their_bits():
    expected = shipped.expected(shipped.layers())
    found = [*under_qemu(shipped.layers(), FEED, expected, X86, ["Nehalem", "SandyBridge", "max"])]
    assert [variant for variant, _ in found] == ["x86-64-v2", "x86-64-v2", "x86-64-v3"]
    for variant, outputs in found:
        assert_close(outputs, expected)
        assert_identical(mt.load_library("model.so", variant=variant).run(FEED), outputs)
    assert_close(mt.load_library("model.so").run(FEED), expected)


@pytest.mark.parametrize(
    ("qemu", "cpu", "compiler", "target"),
    [(X86, "Nehalem", "cc", "portable"), (ARM, "max", "aarch64-linux-gnu-gcc", "aarch64-portable")],
)
def test_a_simulation_and_its_random_bits(qemu, cpu, compiler, target):
    skip_without(qemu[0], compiler)
    graph, feed = shipped.simulation(21)
    expected = mt.compile(graph).run(feed)
    mt.compile(graph, target=target).save("model.so")
    run(compiler, *STRICT_C, RUNNER, "model.so", BESIDE)
    found = split_like(run(*qemu, "-cpu", cpu, "./a.out", feed=feed), expected)
    assert_close(found[:2], expected[:2])
    assert_identical(found[2:], expected[2:])


def test_a_processor_that_is_too_old_is_an_error():
    with pytest.raises(mt.Error, match=r"lacks sse4\.2, which a library compiled for x86-64-v2"):
        list(under_qemu(shipped.layers(), FEED, [], X86, ["Penryn"]))


@pytest.mark.parametrize(
    ("qemu", "variants"),
    [
        (X86, {"Nehalem": "x86-64-v2", "max": "x86-64-v3"}),
        (
            ARM,
            {"cortex-a57": "aarch64-neon", "neoverse-n1": "aarch64-dotprod", "max": "aarch64-i8mm"},
        ),
    ],
)
def test_integers_are_exact_in_every_variant(qemu, variants):

    weights = onnx.numpy_helper.to_array(shipped.integer_product().graph.initializer[0])
    exact = [BYTES["x"].astype(np.int32) @ weights]
    found = [*under_qemu(shipped.integer_product(), BYTES, exact, qemu, variants)]
    assert [variant for variant, _ in found] == [*variants.values()]
    for _, outputs in found:
        assert_identical(outputs, exact)
    if qemu is X86:
        assert_identical(mt.load_library("model.so").run(BYTES), exact)


def bfloat16_product():
    weights = np.random.default_rng(0).standard_normal((96, 40), np.float32)
    return mt.jit(lambda x: x @ weights).graph(mt.ArrayType((12, 96), "float32")), weights


def test_only_a_model_with_narrow_products_has_variants_for_them():
    def variants(model, *flags):
        model.save("m.mtvm")
        return minitvm_json("compile", "m.mtvm", "-o", "m.so", *flags)["variants"]

    plain = ["x86-64-v4", "x86-64-v3", "x86-64-v2"]
    assert variants(bfloat16_product()[0]) == plain
    with_vnni = ["x86-64-v4-vnni", plain[0], "x86-64-v3-vnni", *plain[1:]]
    assert variants(mt.load(shipped.integer_product())) == with_vnni
    assert variants(bfloat16_product()[0], "--precision", "bf16") == ["x86-64-v4-bf16", *plain]


def test_bfloat16_on_arm():
    model, weights = bfloat16_product()
    feed = {"x": np.float32(BYTES["x"])}
    expected = [feed["x"] @ weights]
    found = [*under_qemu(model, feed, expected, ARM, ["cortex-a57", "max"], precision="bf16")]
    assert [variant for variant, _ in found] == ["aarch64-neon", "aarch64-bf16"]
    for _, (y,) in found:
        assert np.abs(y - expected[0]).max() < 1e-2 * np.abs(expected[0]).max()


def test_the_weights_are_stored_once():
    model = shipped.layers()
    mt.compile(model, target="portable").save("model.so", external_weights=True)
    given = sum(len(each.raw_data) for each in model.graph.initializer)
    assert given <= Path("model.weights").stat().st_size < 1.01 * given


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(
    ("qemu", "cpus"), [(X86, ["Nehalem", "max"]), (ARM, ["cortex-a57", "max"])]
)
def test_weights_in_blocks_are_stored_once_and_read_by_every_variant(bits, qemu, cpus):
    b = decoders.DecoderBuilder(bits)
    model = b.model(b.linear(b.input("x", [3, 256]), 256, 256))
    feed = {"x": np.random.default_rng(0).standard_normal((3, 256), np.float32)}
    expected = mt.compile(model).run(feed)
    for _, outputs in under_qemu(model, feed, expected, qemu, cpus):
        assert_close(outputs, expected)
    target = "aarch64-portable" if qemu is ARM else "portable"
    mt.compile(model, target=target).save("model.so", external_weights=True)
    given = sum(len(each.raw_data) for each in model.graph.initializer)
    assert Path("model.weights").stat().st_size < 1.1 * given


def test_this_machine_gets_the_bits_of_a_native_library():
    assert_identical(
        mt.compile(shipped.layers(), target="portable").run(FEED),
        mt.compile(shipped.layers()).run(FEED),
    )


def test_the_variant_for_this_machine_uses_its_tuning_records():
    """A record that sums directly, without Winograd's method, changes the last bits."""
    options = {"database": "tuning.db", "threads": 1}
    mt.tune(shipped.layers(), algorithm="random", trials=4, winograd=False, **options)
    mt.export_records("records.json", "tuning.db")
    records = json.loads(Path("records.json").read_text())
    fields = ("target", "threads", "kernel", "schedule")
    valid = {each["kernel"]: each for each in records["trials"] if each["status"] == "valid"}
    records["winners"] = [{key: each[key] for key in fields} for each in valid.values()]
    Path("records.json").write_text(json.dumps(records))
    mt.import_records("records.json", "tuning.db")

    tuned = mt.compile(shipped.layers(), target="portable", **options).run(FEED)
    assert_identical(tuned, mt.compile(shipped.layers(), **options).run(FEED))
    assert (tuned[0] != mt.compile(shipped.layers(), target="portable").run(FEED)[0]).any()


def test_contexts_that_start_together_agree():
    mt.compile(shipped.layers(), target="portable").save("model.so")
    for _ in range(5):
        library = mt.load_library("model.so", threads=2)
        with ThreadPoolExecutor(6) as pool:
            first, *others = pool.map(library.run, [FEED] * 6)
        assert_close(first, shipped.expected(shipped.layers()))
        for other in others:
            assert_identical(other, first)


def test_state_and_language_models_work_in_the_least_variant():
    mt.compile(sum_and_history(), state=STATE, target="portable").save("stream.so")
    stream = mt.load_library("stream.so", variant="x86-64-v2").stream()
    assert stream.run({"x": np.float32([[1, 7], [4, 2]])}) == [9, 7]
    assert stream.run({"x": np.float32([[6, 0]])}) == [11, 7]

    model, ids = decoders.fused(), decoders.tokens(9)
    mt.LanguageModel(model, 32, target="portable").save("chat.so")
    chat = mt.LanguageModel(mt.load_library("chat.so", variant="x86-64-v2"))
    assert_close([chat.feed(ids, all_positions=True)], [decoders.logits_of(model, ids)])


def test_pinning_from_c():
    skip_without("qemu-x86_64")
    mt.compile("model.onnx", target="portable").save("model.so")
    source = """#include <stdio.h>
        #include "model.h"
        int main(void) {
          minitvm_context* context = model_create(1, NULL, 0);
          const char* names[] = {"x86-64-v4", "other", "x86-64-v2"};
          for (int i = 0; i < 3; ++i) {
            const int status = model_pin(context, names[i]);
            printf("%d %s %s\\n", status, model_variant(context), model_error(context));
          }
          return 0;
        }"""
    c_program(source, "model.so", BESIDE)
    assert run(*X86, "-cpu", "max", "./a.out").decode().splitlines() == [
        "1 x86-64-v3 this processor lacks avx512f, which x86-64-v4 needs",
        "1 x86-64-v3 there is no variant 'other'; the library has x86-64-v4, x86-64-v3, x86-64-v2",
        "0 x86-64-v2 ",
    ]


def test_the_command_is_portable_by_default_and_says_what_the_file_needs():
    said = minitvm("compile", "model.onnx", "-o", "model.so").stderr
    assert "glibc 2.17 or musl, and a processor with ssse3, sse4.1, sse4.2, popcnt\n" in said
    assert "it chooses among x86-64-v4, x86-64-v3, x86-64-v2" in said
    assert "avx2" in minitvm("compile", "model.onnx", "-o", "m.so", "--target", "x86-64-v3").stderr
    minitvm("bench", "model.so", "--variant", "x86-64-v2", "--seconds", "0.01", "--profile")
    assert "no variant 'v9'; it has x86-64-v4" in refusal("bench", "model.so", "--variant", "v9")
    assert "zmm" in subprocess.check_output(["objdump", "-d", "model.so"], text=True)
