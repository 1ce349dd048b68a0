"""Exported models pass ONNX's checker, and give in ONNX Runtime what they give in MiniTVM."""

from collections.abc import Sequence
from pathlib import Path

import control_flow
import numpy as np
import onnx
import onnx_models
import pytest
import text_models
from onnx import numpy_helper
from onnx_models import Feed, allowed_errors, assert_within

import minitvm as mt

pytestmark = pytest.mark.usefixtures("folder")

CASES = sorted(path.parent for path in (onnx_models.ROOT / "tests/cases").glob("*/model.onnx"))
# ONNX Runtime takes no bfloat16 from NumPy.
TYPES = [dtype for dtype in text_models.TYPES if dtype != "bfloat16"]
TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-12}


def exported(graph: mt.Graph) -> Path:
    # By way of text, as a graph that came from ONNX would be saved as it was read.
    mt.load(graph.text().encode()).save("exported.onnx")
    onnx.checker.check_model("exported.onnx", full_check=True)
    return Path("exported.onnx")


def run_exported(graph: mt.Graph, inputs: Feed) -> list[np.ndarray]:
    return onnx_models.onnx_runtime(exported(graph)).run(None, dict(inputs))


def assert_same(actual: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> None:
    assert [(a.dtype, a.shape) for a in actual] == [(e.dtype, e.shape) for e in expected]
    for number, (a, e) in enumerate(zip(actual, expected, strict=True)):
        if e.dtype.name in TOLERANCES:
            assert_within(a, e, allowed_errors(e, TOLERANCES[e.dtype.name]))
        else:
            np.testing.assert_array_equal(a, e, err_msg=f"output {number}")


def assert_exports(graph: mt.Graph, *feeds: Feed) -> None:
    session = onnx_models.onnx_runtime(exported(graph))
    executable = mt.compile(graph)
    for inputs in feeds:
        assert_same(session.run(None, dict(inputs)), executable.run(inputs))


def random_inputs(graph: mt.Graph, **sizes: int) -> Feed:
    random = np.random.default_rng(0)
    return {
        info.name: np.asarray(
            random.normal(0, 3, [sizes.get(str(extent), extent) for extent in info.shape])
        ).astype(info.dtype)
        for info in graph.inputs
    }


def test_names_sizes_and_weights_are_kept() -> None:
    source = onnx_models.transformer()
    graph = onnx.load(exported(mt.load(source))).graph
    assert list(graph.input) == list(source.graph.input)
    assert graph.output[0].name == source.graph.output[0].name
    extents = graph.output[0].type.tensor_type.shape.dim
    assert [d.dim_param or d.dim_value for d in extents] == ["batch", "sequence", 48]
    weights = {weight.name: weight.raw_data for weight in graph.initializer}
    assert weights == {w.name: w.raw_data for w in source.graph.initializer if w.data_type == 1}


def test_networks() -> None:
    assert_exports(mt.load(onnx_models.cnn()), *map(onnx_models.cnn_inputs, (1, 3)))
    feeds = (onnx_models.transformer_inputs(*shape) for shape in [(1, 1), (3, 9)])
    assert_exports(mt.load(onnx_models.transformer()), *feeds)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_cases(case: Path) -> None:
    names = [value.name for value in onnx.load(case / "model.onnx").graph.input]
    feeds = []
    for data in case.glob("test_data_set_*"):
        tensors = [onnx.load_tensor(path) for path in sorted(data.glob("input_*.pb"))]
        feeds.append({t.name or names[i]: numpy_helper.to_array(t) for i, t in enumerate(tensors)})
    assert feeds
    assert_exports(mt.load(case / "model.onnx"), *feeds)


@pytest.mark.parametrize("dtype", TYPES)
def test_operations_on_edge_values(dtype: str) -> None:
    graph = text_models.elementwise(dtype, text_models.exact_operations(dtype))
    inputs = text_models.edge_pairs(dtype)
    results = zip(
        graph.outputs, run_exported(graph, inputs), mt.compile(graph).run(inputs), strict=True
    )
    for output, actual, expected in results:
        if output.name == "sqrt":  # which ONNX Runtime may round either way
            text_models.assert_within_ulps(actual, expected, 2)
        else:
            np.testing.assert_array_equal(actual, expected, output.name, strict=True)


@pytest.mark.parametrize("dtype", TYPES)
def test_casts_of_edge_values(dtype: str) -> None:
    graph = text_models.every_cast(dtype, TYPES)
    inputs = {"x": text_models.edge_values(dtype)}
    results = zip(
        graph.outputs, run_exported(graph, inputs), mt.compile(graph).run(inputs), strict=True
    )
    for output, actual, expected in results:
        if (dtype, output.name) == ("float64", "to_float16"):  # ONNX Runtime's Cast rounds twice
            text_models.assert_within_ulps(actual, expected, 1)
        else:
            np.testing.assert_array_equal(actual, expected, output.name, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_that_onnx_lacks_keep_their_precision(dtype: str) -> None:
    graph = text_models.elementwise(dtype, ["expm1 %a", "log1p %a", "erf %a", "atan2 %a, %b"])
    sizes = np.array([0, 1e-30, 1e-9, 1e-4, 0.3, 1, 2.5, 4, 5.9, 30, 1e30, np.inf], dtype)
    values = np.concatenate([sizes, -sizes, np.array([np.nan], dtype)])
    inputs = {"a": np.repeat(values, len(values)), "b": np.tile(values, len(values))}
    for actual, expected in zip(
        run_exported(graph, inputs), mt.compile(graph).run(inputs), strict=True
    ):
        text_models.assert_within_ulps(actual, expected, 8)


@pytest.mark.parametrize("dtype", TYPES)
def test_reductions_and_scatters(dtype: str) -> None:
    combiners = ["min", "max"] if dtype in text_models.FLOATS else ["min", "max", "and", "or"]
    if dtype in text_models.INTEGERS:
        combiners += ["add", "mul"]
    nodes = "".join(
        f"%r{op} = reduce %u {{combiner={op}, axes=[0], accumulator={dtype}}}\n"
        f"%s{op} = scatter %x, %u, %i {{combiner={op}}}\n"
        for op in combiners
    )
    graph = text_models.graph(f"""(%x: {dtype}[m, 9], %u: {dtype}[n, 9], %i: int64[n]) {{ {nodes}
        %replaced = scatter %x, %u, %i
        %found = gather %x, %i
        return %replaced, %found, {", ".join(f"%r{op}, %s{op}" for op in combiners)} }}""")
    session, executable = onnx_models.onnx_runtime(exported(graph)), mt.compile(graph)
    random = np.random.default_rng(0)
    for m, n in [(3, 2), (4, 20), (0, 3), (2, 0)]:
        x, u = (random.choice(text_models.edge_values(dtype), (rows, 9)) for rows in (m, n))
        inputs = {"x": x, "u": u, "i": random.integers(-1, m + 1, n)}
        results = zip(graph.outputs, session.run(None, inputs), executable.run(inputs), strict=True)
        for output, actual, expected in results:
            np.testing.assert_array_equal(actual, expected, output.name, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("strides", ["[1, 1]", "[2, 1]"])
@pytest.mark.parametrize("rows", ["5", "n"])
def test_convolutions_as_gradients_have_them(dtype: str, strides: str, rows: str) -> None:
    graph = text_models.graph(f"""(%x: {dtype}[2, {rows}, 6, 4], %w: {dtype}[3, 2, 2, 6]) {{
        %y = conv %x, %w {{strides={strides}, dilations=[1, 2], input_dilations=[2, 3], low=[3, -2],
                          high=[-1, 4], groups=2, accumulator={dtype}}}
        %windows = window %y {{axes=[2, 1], sizes=[3, 2], strides=[2, 1], dilations=[2, 1]}}
        return %y, %windows }}""")
    assert_exports(graph, random_inputs(graph, n=4))


def test_moves() -> None:
    graph = text_models.graph("""(%x: int16[n, 7], %block: int16[n, 2], %fill: int16[]) {
        %wide = pad %x, %fill {low=[2, -3], high=[n, 1], dilations=[3, 2]}
        %back = slice %x {starts=[n - 1, 6], sizes=[n, 3], steps=[-1, -3]}
        %changed = update_slice %wide, %block {starts=[1, 4]}
        %windows = window %x {axes=[1], sizes=[2], strides=[2], dilations=[2]}
        %summed = unwindow %windows {axes=[1], extents=[8], strides=[2], dilations=[2]}
        %running = cumsum %x {axis=0}
        %one = reshape %fill {shape=[1, 1]}
        %none = broadcast %one {shape=[1, 0]}
        %empty = concat %none, %none {axis=0}
        return %wide, %back, %changed, %summed, %running, %empty }""")
    assert_exports(graph, *(random_inputs(graph, n=n) for n in (0, 1, 4)))


def test_bfloat16_is_rounded_after_each_operation() -> None:
    graph = text_models.graph("""(%x: float32[n], %w: bfloat16[] = [0.3]) {
        %narrow = cast %x {to=bfloat16}
        %weights = broadcast %w {shape=[n]}
        %product = mul %narrow, %weights
        %y = cast %product {to=float32}
        return %y }""")
    assert_exports(graph, random_inputs(graph, n=50))


def test_a_list_is_pushed_and_popped() -> None:
    graph = text_models.graph("""(%x: float32[n], %steps: int64[]) {
        %zero = constant {value=int64[] [0]}
        %one = constant {value=int64[] [1]}
        %large = constant {value=int64[] [-4611686018427387905]}
        %null = pack
        %count, %last, %list = while %zero, %x, %null (%i: int64[], %v: float32[k], %l: pack) {
          %more = less %i, %steps
          yield %more
        } (%i: int64[], %v: float32[k], %l: pack) {
          %next = add %i, %one
          %longer = concat %v, %x {axis=0}
          %key = add %large, %i
          %pushed = pack %v, %l, %key
          yield %next, %longer, %pushed
        }
        %all, %sum, %end = while %x, %zero, %list (%a: float32[j], %s: int64[], %l: pack) {
          %empty = is_null %l
          %more = not %empty
          yield %more
        } (%a: float32[j], %s: int64[], %l: pack) {
          %head, %tail, %key = unpack %l : float32[h], pack, int64[]
          %joined = concat %a, %head {axis=0}
          %total = add %s, %key
          yield %joined, %total, %tail
        }
        %zeros, %nothing = unpack %end : float32[n, 2], bool[none]
        return %all, %sum, %zeros, %nothing }""")
    feeds = ({**random_inputs(graph, n=3), "steps": np.array(steps)} for steps in (0, 1, 5))
    assert_exports(graph, *feeds)


def test_a_scan_in_reverse_whose_length_is_data() -> None:
    graph = text_models.graph("""(%x: float32[n, m], %first: float32[m], %wanted: int64[]) {
        read %wanted {symbol=length in [0, 5]}
        %rows = slice %x {starts=[0, 0], sizes=[length, m], steps=[1, 1]}
        %last, %all = scan %first, %rows {carries=1, length=length, reverse=true}
            (%carry: float32[m], %row: float32[m]) {
          %next = sub %row, %carry
          yield %next, %carry
        }
        return %last, %all }""")
    feeds = ({**random_inputs(graph, n=6, m=2), "wanted": np.array(n)} for n in (-1, 1, 4, 9))
    assert_exports(graph, *feeds)


@pytest.mark.parametrize("name", ["cnn", "transformer"])
def test_gradients_of_networks_by_every_weight(name: str) -> None:
    model, feeds = {
        "cnn": (onnx_models.cnn(), [onnx_models.cnn_inputs(batch) for batch in (1, 3)]),
        "transformer": (onnx_models.transformer(), [onnx_models.transformer_inputs(3, 9)]),
    }[name]
    wrt = [w.name for w in model.graph.initializer if w.data_type == onnx.TensorProto.FLOAT]
    graph = mt.gradient(model, wrt + ["image"] * (name == "cnn"))
    session, executable = onnx_models.onnx_runtime(exported(graph)), mt.compile(graph)
    for inputs in feeds:
        actual, expected = session.run(None, inputs), executable.run(inputs)
        assert [a.dtype for a in actual] == [e.dtype for e in expected]
        # A gradient that should be zero holds nothing but the roundings of the others' terms.
        noise = 2 * np.finfo(np.float32).eps * max(np.abs(e).max() for e in expected)
        for a, e in zip(actual, expected, strict=True):
            assert_within(a, e, np.maximum(allowed_errors(e, TOLERANCES["float32"]), noise))


@pytest.mark.parametrize("mode", ["reverse", "forward", "hvp"])
@pytest.mark.parametrize("name", control_flow.MODELS)
def test_derivatives_of_control_flow(name: str, mode: str) -> None:
    model = control_flow.MODELS[name]
    graph = mt.gradient(model, of=[output.name for output in model.graph.output], mode=mode)
    inputs = {key: value / 10 for key, value in random_inputs(graph, n=5).items()}
    assert_exports(graph, inputs, {**inputs, "x": -inputs["x"]})


@pytest.mark.parametrize("mode", ["reverse", "hvp"])
def test_derivatives_of_a_loop_whose_carry_grows(mode: str) -> None:
    graph = text_models.graph("""(%x: float64[n], %limit: int64[]) {
        %y = while %x (%v: float64[k]) {
          %length = dim_value {dim=k}
          %more = less %length, %limit
          yield %more
        } (%v: float64[k]) {
          %waves = sin %v
          %longer = concat %waves, %x {axis=0}
          yield %longer
        }
        return %y }""")
    graph = mt.gradient(graph, mode=mode)
    assert_exports(graph, *({**random_inputs(graph, n=3), "limit": np.array(n)} for n in (0, 14)))


def assert_refused(graph: mt.Graph, good: Feed, *changes: tuple[Feed, str]) -> None:
    """The export runs `good`. With any of the changes, both runtimes fail with its message."""
    path = exported(graph)
    session, again = onnx_models.onnx_runtime(path), mt.compile(path)
    expected = mt.compile(graph).run(good)
    for run in again.run, lambda feed: session.run(None, feed):
        assert_same(run({**good}), expected)
        for change, message in changes:
            with pytest.raises(Exception, match=message):
                run({**good, **change})


def test_a_gradient_refuses_the_indices_that_its_model_does() -> None:
    model = onnx_models.parsed("""(float[n] x, int64[k] i, int64[k] j) => (float[n] y) {
        taken = Gather(x, i)
        y = ScatterElements(x, j, taken)
    }""")
    good = {"x": np.float32([1, 2, 3]), "i": np.array([-3, 2]), "j": np.array([0, -1])}
    bad = [{name: np.array([0, index])} for name in "ij" for index in (3, -4, 2**62)]
    assert_refused(mt.gradient(model), good, *((each, "out of range") for each in bad))


def test_checks_in_loops_and_branches_hold_only_where_they_run() -> None:
    def f(x: np.ndarray, steps: np.ndarray, far: np.ndarray) -> object:
        total = mt.while_loop(
            lambda c: c[0] < steps, lambda c: (c[0] + 1, c[1] * x[c[0]]), (0, 1.0)
        )
        return mt.cond(far, lambda: x[np.array([5])][0], lambda: total[1])

    good = {"x": np.array([2.0, 3.0]), "steps": np.array(2), "far": np.array(False)}
    bad = {"steps": np.array(3)}, {"far": np.array(True)}
    graph = mt.jit(mt.grad(f)).graph(*good.values())
    assert_refused(graph, good, *((each, "out of range") for each in bad))


def test_a_gradient_keeps_the_error_of_a_loop_that_it_does_not_need() -> None:
    def f(x: np.ndarray, steps: np.ndarray) -> object:
        return mt.sum(mt.scan(lambda _, i: (None, x[np.array([5])]), None, mt.arange(steps))[1])

    good = {"x": np.array([2.0, 3.0]), "steps": np.array(0)}
    graph = mt.jit(mt.grad(f)).graph(*good.values())
    assert_refused(graph, good, ({"steps": np.array(1)}, "out of range"))


def test_sizes_and_packs_are_checked() -> None:
    graph = text_models.graph("""(%a: float32[n], %b: float32[n], %c: float32[m]) {
        %sum = add %a, %b
        %record = pack %c
        %same = while %record (%p: pack) {
          %empty = is_null %p
          yield %empty
        } (%p: pack) { yield %p }
        %field = unpack %same : float32[n]
        return %sum, %field }""")
    two, one = np.ones(2, np.float32), np.ones(1, np.float32)
    good = {"a": two, "b": two, "c": two}
    assert_refused(graph, good, ({"b": one}, "input 'b'"), ({"c": one}, "the pack's fields"))


@pytest.mark.parametrize(
    ("main", "message"),
    [
        (
            """(%x: float32[]) { %y = call %x {callee="f"} return %y }
            function f(%x: float32[]) -> (float32[]) { %y = call %x {callee="f"} return %y }""",
            "'f' is recursive.*text form.*compiled library",
        ),
        (
            """(%x: float32[]) { %p = pack %x
                %q = add_packs %p, %p
                %y = unpack %q : float32[]
                return %y }""",
            "adds up lists or trees",
        ),
        ("(%x: float32[]) { %y = neg %x return %y as x }", "the output 'x' shares its name"),
    ],
)
def test_what_onnx_cannot_express_is_refused(folder: Path, main: str, message: str) -> None:
    with pytest.raises(mt.Error, match=rf"refused\.onnx.*{message}"):
        text_models.graph(main).save("refused.onnx")
    assert [path.name for path in folder.iterdir()] == ["model.onnx"]
