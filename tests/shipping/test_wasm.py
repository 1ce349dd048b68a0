"""WebAssembly modules and their loaders, in Node and in Chromium."""

import json
import re
import runpy
import time
from pathlib import Path

import browser
import control_flow
import decoders
import numpy as np
import onnx
import onnx_models
import pytest
import shipped
import text_models
import training_models
from command import minitvm
from onnx_models import assert_close, assert_identical
from shipped import BYTES, FEED
from stateful_models import STATE, sum_and_history
from systems import WASM_VARIANTS, javascript, run_in_node

import minitvm as mt

pytestmark = pytest.mark.usefixtures("folder")


def save(model, **options):
    mt.compile(model, target="wasm32", **options).save("model.wasm")


def assert_as_here(model, feed, compare=assert_close, variant="simd", **options):
    expected = mt.compile(model, **options).run(feed)
    compare(run_in_node(model, feed, expected, variant, **options), expected)


@pytest.mark.parametrize("variant", WASM_VARIANTS)
@pytest.mark.parametrize(
    ("model", "feed"),
    [
        (shipped.layers(), FEED),
        (onnx_models.cnn(), onnx_models.cnn_inputs(3)),
        (onnx_models.transformer(), onnx_models.transformer_inputs(2, 11)),
    ],
    ids=["layers", "cnn", "transformer"],
)
def test_models_give_the_results_of_onnx_runtime(model, feed, variant):
    expected = onnx_models.onnx_runtime(model).run(None, feed)
    assert_close(run_in_node(model, feed, expected, variant), expected)


def test_a_simulation_and_its_random_bits():
    graph, feed = shipped.simulation("batch")
    expected = mt.compile(graph).run(feed)
    found = run_in_node(graph, feed, expected)
    assert_close(found[:2], expected[:2])
    assert_identical(found[2:], expected[2:])


def test_integer_products_are_exact():
    assert "i32x4.dot_i16x8_s" in mt.inspect(shipped.integer_product(), "asm", target="wasm32")
    assert_as_here(shipped.integer_product(), BYTES, assert_identical)


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "uint64"])
def test_scalar_operations_are_exact(dtype):
    def compare(actual, expected):
        for pair in zip(actual, expected, strict=True):
            np.testing.assert_array_equal(*pair)

    feed = text_models.edge_pairs(dtype)
    assert_as_here(
        text_models.elementwise(dtype, text_models.exact_operations(dtype)), feed, compare
    )


@pytest.mark.parametrize("kind", control_flow.MODELS)
def test_gradients_through_control_flow(kind):
    model = mt.load(control_flow.MODELS[kind])
    gradient = mt.jit(mt.grad(lambda x, w: mt.sum(model(x, w)[0])))
    graph = gradient.graph(*[mt.ArrayType("n", "float64")] * 2)
    assert_as_here(graph, {"x": np.linspace(0.1, 1, 5), "w": np.linspace(1, 2, 5)})


def test_recursion_that_is_too_deep_is_an_exception():
    @mt.function
    def depth(n):
        return mt.cond(n == 0, lambda: 0.0, lambda: 1 + mt.sin(depth(n - 1)))

    save(mt.jit(depth).graph(1))
    javascript("""const model = await load();
        const run = (n) => model.run({ n: { data: [n], shape: [] } });
        for (let i = 0; i < 20; ++i) assert.throws(() => run(1e7), /too deep/);
        assert.equal(run(1).output.data[0], 1);""")


def test_errors_are_exceptions_and_memory_does_not_grow():
    save(
        onnx_models.parsed("""(float[n] x, int64[1] i) => (y, places) {
            places = NonZero(x)  y = Gather(x, i) }""")
    )
    javascript("""const model = await load();
        const feed = (n, i) =>
          ({ x: { data: new Float32Array(n).fill(2), shape: [n] }, i: { data: [i], shape: [1] } });
        const rounds = (count) => {
          for (let k = 0; k < count; ++k) {
            const { y, places } = model.run(feed(1 + (k * 37) % 5000, 0));
            assert.deepEqual([y.data[0], places.shape], [2, [1, 1 + (k * 37) % 5000]]);
            assert.throws(() => model.run(feed(3000, 3000)), /3000/);
          }
          return model.memoryBytes;
        };
        assert.equal(rounds(300), rounds(3000));

        const good = feed(2, 0);
        const refuses = (change, words) =>
          assert.throws(() => model.run({ ...good, ...change }), words);
        refuses({ z: good.x }, /no input named 'z'; it has 'x', 'i'/);
        refuses({ x: { data: new Float64Array(2), shape: [2] } }, /must be a Float32Array/);
        refuses({ x: { data: [1], shape: [2] } }, /has 1 elements, and the shape \\[2\\]/);
        refuses({ x: { data: [1], shape: [1, 1] } }, /input 'x' has the shape \\[1, 1\\]/);
        refuses({ x: good.x.data }, /must be { data, shape }/);
        refuses({ i: { data: [0.5], shape: [1] } }, /int64 cannot hold/);
        assert.throws(() => model.run({ x: good.x }), /input 'i' is missing/);""")


def test_a_size_beyond_32_bits_is_out_of_memory():
    save(onnx_models.parsed("(int64[2] size) => (y) { y = ConstantOfShape(size) }"))
    javascript("""const model = await load();
        const run = (n) => model.run({ size: { data: [n, 4], shape: [2] } });
        assert.throws(() => run(2 ** 28 + 1), /out of memory/);
        assert.equal(run(3).y.data.length, 12);""")


def test_state_is_kept_and_reset():
    save(sum_and_history(), state=STATE)
    javascript("""const model = await load();
        const rows = (data) => ({ x: { data, shape: [data.length / 2, 2] } });
        const run = (...data) => Object.values(model.run(rows(data))).map((y) => y.data[0]);
        assert.deepEqual([run(1, 7, 4, 2), run(6, 0)], [[9, 7], [11, 7]]);
        assert.throws(() => model.run({ x: { data: [1], shape: [1, 1] } }), /shape/);
        const saved = model.state();
        assert.deepEqual(saved.past, { data: Float32Array.of(1, 7, 4, 2, 6, 0), shape: [3, 2] });
        const rounds = (count) => {
          for (let k = 0; k < count; ++k) {
            model.reset();
            for (let i = 1; i < 40; ++i) assert.deepEqual(run(1, 0), [i, 1]);
            model.reset(saved);
            assert.deepEqual(run(0, 8), [17, 8]);
          }
          return model.memoryBytes;
        };
        assert.equal(rounds(5), rounds(500));""")


def test_state_that_changes_its_shape():
    text = "(float[n] x, float[m] last) => (y, next) { y = ReduceSum(last)  next = Neg(x) }"
    save(onnx_models.parsed(text), state={"last": "next"})
    javascript("""const model = await load();
        const run = (...data) => model.run({ x: { data, shape: [data.length] } }).y.data[0];
        assert.deepEqual([run(1, 2), run(4, 5, 6), run(1)], [0, -3, -15]);""")


def test_a_training_step_follows_the_trainer():
    data = training_models.samples(24)
    trainer = mt.Trainer(training_models.perceptron(), target="wasm32", lr=0.05)
    trainer.step(data)
    trainer.save_library("model.wasm", data)
    feed = {name: {"data": x.ravel().tolist(), "shape": x.shape} for name, x in data.items()}
    printed = javascript(f"""const model = await load(), feed = {json.dumps(feed)};
        feed["step:lr"] = {{ data: [0.05], shape: [] }};
        const step = () => model.run(feed)["step:loss"].data[0];
        const losses = [step(), step(), step()];
        model.reset();
        assert.equal(step(), losses[0]);
        console.log(JSON.stringify(losses));""")
    np.testing.assert_allclose(json.loads(printed), [trainer.step(data) for _ in range(3)], 1e-6)


@pytest.mark.parametrize("bits", [0, 4])
def test_a_language_model_generates_what_it_does_here(bits):
    model, prompt = decoders.fused(bits=bits), decoders.tokens(5).tolist()
    save(model, language_model=True, max_length=32)
    printed = javascript(f"""const model = await load();
        const tokens = [...model.generate({prompt},
          {{ maxNewTokens: 6, temperature: 0.8, topK: 5, seed: 3 }})];
        assert.equal(model.length, 11);
        assert.throws(() => model.feed([1e6]), /outside the vocabulary/);
        model.reset();
        console.log(JSON.stringify([tokens, [...model.feed({prompt})]]));""")
    tokens, logits = json.loads(printed)
    options = {"max_new_tokens": 6, "temperature": 0.8, "top_k": 5, "seed": 3}
    assert tokens == list(mt.LanguageModel(model, 32).generate(prompt, **options))
    assert_close([np.float32(logits)], [mt.LanguageModel(model, 32).feed(prompt)])


def test_random_numbers_differ_unless_they_are_seeded():
    save(shipped.noise())
    javascript("""const models = [await load(), await load()];
        const draw = (model) => model.run({ x: { data: [0, 0, 0, 0], shape: [4] } }).y.data.join();
        assert.equal(new Set([...models, ...models].map(draw)).size, 4);
        models.forEach((model) => model.seed(7));
        assert.equal(...models.map(draw));""")


def test_loading_from_paths_bytes_and_external_weights():
    onnx.save(shipped.lookup(), "lookup.onnx")
    minitvm("compile", "lookup.onnx", "--target", "wasm32", "-o", "model.wasm")
    minitvm("compile", "lookup.onnx", "--target=wasm32", "-o", "#a b.wasm", "--external-weights")
    source = """import { readFileSync } from "node:fs";
        const other = await import("./%23a b.mjs"), bytes = readFileSync("model.wasm");
        const weights = readFileSync("#a b.weights");
        const loading = [load(), load("model.wasm"), load(bytes), load(new Response(bytes)),
          load(new Uint8Array(bytes).buffer), other.load(), other.load("./#a b.wasm"),
          other.load(readFileSync("#a b.wasm"), { weights })];
        for (const model of await Promise.all(loading))
          assert.equal(model.run({ i: { data: BigInt64Array.of(2n), shape: [1] } }).y.data[0], 30);
        weights[70] ^= 1;
        await assert.rejects(other.load(undefined, { weights }), /damaged/);
        await assert.rejects(load(bytes.subarray(0, -9)), /cut off/);
        await assert.rejects(load("lookup.onnx"), /not a model compiled by MiniTVM/);
        assert(WebAssembly.validate(bytes));
        console.log((await load()).variant);"""
    assert javascript(source) == "relaxed-simd\n"


def test_names_stay_text():
    names = ["__proto__", '*/ "; throw 1; `${x}` \u2028é']
    model = onnx_models.parsed("(float[1] a) => (b) { b = Neg(a) }")
    node, graph = model.graph.node[0], model.graph
    node.input[0], node.output[0] = graph.input[0].name, graph.output[0].name = names
    save(model)
    javascript(f"""const [a, b] = {json.dumps(names)}, model = await load();
        assert.equal(model.run({{ [a]: {{ data: [3], shape: [1] }} }})[b].data[0], -3);""")
    assert f'{json.dumps(names[1])}: Tensor<"float32">;' in Path("model.d.mts").read_text()


def test_the_page_reads_a_digit_shows_its_saliency_and_is_taught(monkeypatch):
    monkeypatch.setattr("sys.argv", ["build.py", "site"])
    runpy.run_path(str(onnx_models.ROOT / "examples/browser/build.py"), run_name="__main__")
    with browser.opened(Path("site/index.html").resolve()) as page:
        while (status := page.text("#status")) in (None, "Loading the model."):
            time.sleep(0.05)
        assert "in WebAssembly with relaxed-simd" in status
        turn = np.linspace(0, 2 * np.pi, 20)
        page.drag(
            "#drawing", [*zip(0.5 + 0.22 * np.sin(turn), 0.5 + 0.41 * np.cos(turn), strict=True)]
        )
        read = page.text("#answer")
        assert re.fullmatch(r"0 \((9\d|100)%\)", read)
        pixels = (
            "[...document.getElementById('saliency').getContext('2d').getImageData(0,0,8,8).data]"
        )
        red, _, blue, strength = np.reshape(page.value(pixels), (8, 8, 4)).transpose(2, 0, 1)
        # Ink in the middle would count against a zero.
        assert strength.max() == 255
        assert (np.sign(red - blue) * strength)[3:5, 3:5].sum() < -255

        page.click("#digits button:nth-child(7)")
        assert re.fullmatch(r"6 \(9\d%\)", page.text("#answer"))
        Path("page.png").write_bytes(page.screenshot())
        page.click("#forget")
        assert page.text("#answer") == read
