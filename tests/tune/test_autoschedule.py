"""Kernels, schedules and searches from Python. No test depends on which schedule is fastest."""

import math
import signal
import threading
from pathlib import Path

import numpy as np
import onnx_models
import pytest
from onnx_models import assert_close

import minitvm as mt
from minitvm import autoschedule as auto
from minitvm.autoschedule import ScheduleConfig, ScheduleParam

RANDOM = np.random.default_rng(0)
A = RANDOM.standard_normal((37, 24), np.float32)
W = RANDOM.standard_normal((24, 21), np.float32)
DENSE = """
    input A: float32[M, 24]
    S[i, j] += A[i, k] * W[k, j]
    C[i, j] = max(S[i, j], 0)
"""
EXPECTED = [np.maximum(A @ W, 0)]
# With this budget a search ends at its number of trials, and never for lack of time.
HOUR = 3600
ALGORITHMS = [
    auto.RandomSearch,
    auto.GridSearch,
    auto.SimulatedAnnealing,
    auto.GeneticAlgorithm,
    auto.BayesianOptimization,
    auto.DifferentialEvolutionSearch,
    auto.CostModelSearch,
]


@pytest.fixture
def dense() -> auto.Kernel:
    return mt.kernel(DENSE, W=W)


def small_space() -> auto.SearchSpace:
    space = auto.SearchSpace().add_split("C:i", [2, 4, 8])
    return space.add_flag("S:j", ScheduleParam.vectorize(8))


class FirstThree(auto.SearchAlgorithm):
    def __init__(self) -> None:
        super().__init__("first three")

    def run(self, session: auto.SearchSession) -> None:
        self.session = session
        while session.trials < 3 and not session.is_done():
            session.measure(session.random_point())


def test_a_kernel_runs_on_arrays_and_keeps_its_constants() -> None:
    weight = W.copy()
    dense = mt.kernel(DENSE, W=weight)
    weight[:] = 0
    assert dense.loops == ["S:i", "S:j", "S:k", "C:i", "C:j"]
    assert_close(dense(A), EXPECTED)
    assert_close(dense(A[:5]), [EXPECTED[0][:5]])
    with pytest.raises(mt.Error, match=r"input 'A'.*\[24, 37\]"):
        dense(A.T)
    with pytest.raises(mt.Error, match=r"line 1, column 33: i \+ 1 may be out of bounds"):
        mt.kernel("input A: float32[4]; B[i < 4] = A[i + 1]")


@pytest.mark.parametrize(
    ("schedule", "shown"),
    [
        (ScheduleConfig(), "for S.k < 24"),
        (ScheduleConfig().split("k", 5).unroll("ki"), "unrolled S.ki"),
        (ScheduleConfig().fuse("i", "j").parallel("i"), "parallel C.i"),
        (ScheduleConfig().reorder(["S:k", "S:j"]).vectorize("S:j", 8), "vector S.ji < 8"),
        (ScheduleConfig().tile(["i", "j"], [4, 8]).compute_at("S", "jo"), "S: float32[4, 8]"),
        (
            ScheduleConfig().bind("i", "block.x").compute_at("S", "i").compute_root("S"),
            "parallel C.i",
        ),
        (ScheduleConfig().cache_read("S", "A").compute_at("S.A", "S:i"), "S.A"),
        (ScheduleConfig().cache_write("S").compute_inline("S"), "S.cache"),
        (ScheduleConfig().rfactor("k", 8), "S.partial"),
        (ScheduleConfig().pack("S:j", 1, 8), "S.pack1"),
    ],
)
def test_schedules_by_hand(dense: auto.Kernel, schedule: ScheduleConfig, shown: str) -> None:
    assert shown in dense.loop_nests(schedule)
    assert_close(dense.compile(schedule)(A), EXPECTED)
    assert ScheduleConfig.from_json(schedule.to_json()) == schedule


def test_an_illegal_schedule_has_a_reason(dense: auto.Kernel) -> None:
    racy = ScheduleConfig().add_transform("k", ScheduleParam.parallel())
    [(loop, param)] = racy.transforms
    assert (loop, param.transform) == ("k", auto.ScheduleTransform.PARALLEL)
    applier = auto.ScheduleApplier()
    assert not applier.validate_schedule(dense, racy)
    with pytest.raises(mt.Error, match="write the same elements"):
        applier.apply_schedule(dense, racy)
    assert racy.evaluate_quality(dense).overall == 0
    assert 0 < applier.default_schedule(dense).evaluate_quality(dense).overall <= 1
    with pytest.raises(mt.Error, match="takes 2 factors"):
        ScheduleConfig().tile(["i", "j"], [4])


def test_a_declared_space() -> None:
    space = small_space()
    assert space.size() == 6
    assert (
        sorted(space.sample(10))
        == space.enumerate()
        == [[i, j] for i in range(3) for j in range(2)]
    )
    assert sorted(space.neighbours([0, 0])) == [[0, 1], [1, 0]]
    assert space.config([2, 1]) == ScheduleConfig().split("C:i", 8).vectorize("S:j", 8)
    with pytest.raises(mt.Error):
        space.config([3, 0])


def test_measuring(dense: auto.Kernel) -> None:
    options = auto.MeasureOptions(inputs=[{"A": A}], repeats=3, patience=1e6)
    measurer = auto.PerformanceMeasurer(dense, options)
    plain, racy = measurer.measure([ScheduleConfig(), ScheduleConfig().parallel("k")])
    assert (plain.status, racy.status, racy.seconds) == ("valid", "refused", math.inf)
    assert 0 < measurer.measure(ScheduleConfig()).seconds < math.inf
    assert 0 < measurer.estimate(ScheduleConfig()) < math.inf


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_algorithms_search_any_cost(algorithm: type[auto.RandomSearch]) -> None:
    choices = [auto.Choice(name, auto.Choice.Kind.ORDERED, 5) for name in "xy"]
    asked = []

    def cost(point: list[int]) -> float:
        asked.append(point)
        return math.inf if point == [0, 0] else 1 + (point[0] - 3) ** 2 + (point[1] - 1) ** 2

    search = algorithm(seed=3)
    stats = search.search(choices, cost, trials=200)
    assert stats.best.point == [3, 1]
    assert stats.trials == search.get_stats().trials == len({tuple(point) for point in asked})


def test_algorithms_take_keyword_options() -> None:
    choices = [auto.Choice("x", auto.Choice.Kind.ORDERED, 100)]
    assert auto.RandomSearch(max_trials=7).search(choices, lambda _: 1).trials == 7
    auto.DifferentialEvolutionSearch(pad_population=False, crossover_rate=1e-05, update="immediate")
    with pytest.raises(mt.Error, match=r"no option 'populace'.*population"):
        auto.GeneticAlgorithm(populace=3)
    with pytest.raises(mt.Error, match="cooling_rate must be"):
        auto.SimulatedAnnealing(cooling_rate=1.5)


def test_auto_scheduling(dense: auto.Kernel) -> None:
    scheduler = auto.AutoScheduler(trials=4)
    assert scheduler.analyze_and_create_search_space(dense).size() > 10
    for schedule in [scheduler.auto_schedule(dense), *scheduler.suggest_schedules(dense, 2)]:
        assert_close(dense.compile(schedule)(A), EXPECTED)
    assert (scheduler.get_stats().algorithm, scheduler.get_stats().trials) == ("auto", 4)


def test_an_algorithm_in_python(dense: auto.Kernel) -> None:
    algorithm = FirstThree()
    scheduler = auto.AutoScheduler(algorithm, measure=auto.MeasureOptions(patience=1e6))
    best = scheduler.auto_schedule(dense, small_space())
    stats = scheduler.get_stats()
    assert (stats.algorithm, stats.trials) == ("first three", 3)
    assert best == small_space().config(stats.best.point)
    with pytest.raises(mt.Error, match="has ended"):
        algorithm.session.is_done()

    class Broken(auto.SearchAlgorithm):
        def run(self, session: auto.SearchSession) -> None:
            raise LookupError

    with pytest.raises(LookupError):
        auto.AutoScheduler(Broken()).auto_schedule(dense)
    with pytest.raises(mt.Error, match="must define run"):
        auto.AutoScheduler(auto.SearchAlgorithm()).auto_schedule(dense)


def test_a_declared_space_has_each_combination(dense: auto.Kernel) -> None:
    places = [ScheduleConfig(), ScheduleConfig().add_compute_at("S", "C:io")]
    space = auto.SearchSpace().add_tile(["C:i", "C:j"], [[2, 4], [8]])
    space.add_order(["C:ii", "C:ji"]).add_enumeration("place", places)
    configs = [space.config(point) for point in space.enumerate()]
    assert len({config.text() for config in configs}) == space.size() == 8
    assert_close(dense.compile(configs[-1])(A), EXPECTED)
    assert space.default_point is None
    assert space.values(space.nearest({"tile C:i": 5}))["tile C:i"] == 4

    derived = auto.AutoScheduler().analyze_and_create_search_space(dense)
    usual = derived.config(derived.default_point)
    assert usual == auto.ScheduleApplier().default_schedule(dense)
    good, plain = (each.evaluate_quality(dense) for each in (usual, ScheduleConfig()))
    assert 0 < plain.estimated_speed < good.estimated_speed <= 1
    assert 0 < good.memory_efficiency <= 1
    assert 0 < good.parallelism <= 1


def test_a_session_remembers_what_it_has_measured() -> None:
    class Twice(auto.SearchAlgorithm):
        def run(self, session: auto.SearchSession) -> None:
            assert (session.default_point, session.find([1])) == (None, None)
            assert session.measure_batch([[1], [3], [1]]) == [2, 4, 2]
            assert (session.trials, session.trials_left) == (2, 3)
            assert session.retime([[3]]) == [4]
            assert session.find([1]).seconds == 2

    choice = auto.Choice("n", auto.Choice.Kind.ORDERED, 10)
    stats = Twice().search([choice], lambda point: point[0] + 1, trials=5)
    assert (stats.trials, stats.best.point) == (2, [1])


def test_a_models_kernels_take_given_schedules() -> None:
    model = onnx_models.product()
    [kernel] = auto.kernels_of(model)
    assert kernel.sources == ["MatMul_0"]
    schedule = ScheduleConfig().split("out:k0", 5)
    assert_close(kernel.compile(schedule)(A, W), [A @ W])
    assert_close(mt.compile(model, schedules={kernel.key: schedule})(A, W), [A @ W])
    with pytest.raises(mt.Error, match="write the same elements"):
        mt.compile(model, schedules={kernel.key: ScheduleConfig().parallel("out:k0")})


def test_a_tuned_model_stays_right_at_other_sizes(tmp_path: Path) -> None:
    model, database = onnx_models.transformer(), tmp_path / "records.db"
    progress: list[mt.TuneProgress] = []
    dims = dict(zip(mt.load(model).inputs[0].shape, (2, 16), strict=True))
    result = mt.tune(
        model, HOUR, trials=12, dims=dims, database=database, on_progress=progress.append
    )
    assert result.input_shapes["tokens"] == (2, 16)
    assert 0 < result.trials == sum(kernel.search.trials for kernel in result.kernels) <= 12
    assert result.speedup >= 1
    assert progress[0].done < progress[-1].done <= 1
    assert f"{result.trials} trials" in repr(result)
    assert "<svg" in result.html()

    executable, session = mt.compile(model, database=database), onnx_models.onnx_runtime(model)
    for size in ((2, 16), (1, 1), (3, 37)):
        inputs = onnx_models.transformer_inputs(*size)
        assert_close(executable.run(inputs), session.run(None, inputs))

    mt.export_records(tmp_path / "records.json", database)
    assert mt.import_records(tmp_path / "records.json", tmp_path / "copy.db") >= result.trials
    assert mt.import_records(tmp_path / "records.json", database) == 0


def test_tuning_takes_an_algorithm_in_python(tmp_path: Path) -> None:
    result = mt.tune(
        onnx_models.product(), HOUR, FirstThree(), trials=3, database=tmp_path / "a.db"
    )
    assert (result.kernels[0].search.algorithm, result.trials) == ("first three", 3)


def test_ctrl_c_from_another_thread_stops_tuning(tmp_path: Path) -> None:
    """That thread can run only if the GIL is released."""
    under_way = threading.Event()

    def interrupt() -> None:
        under_way.wait()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        mt.tune(
            onnx_models.product(),
            HOUR,
            database=tmp_path / "records.db",
            on_progress=lambda progress: progress.trials > 0 and under_way.set(),
        )


def test_untuned_compiles_ignore_the_records(tmp_path: Path) -> None:
    damaged = tmp_path / "records.db"
    damaged.write_text("not a database")
    with pytest.raises(mt.Error, match="damaged"):
        mt.compile(onnx_models.product(), database=damaged)
    assert_close(mt.compile(onnx_models.product(), database=damaged, tuned=False)(A, W), [A @ W])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"budget": "1m"}, "number of seconds"),
        ({"budget": -1}, "budget"),
        ({"budget": math.nan}, "budget"),
        ({"trials": -1}, "trials"),
        ({"algorithm": "magic"}, "magic"),
        ({"algorithm": auto.RandomSearch}, "a name or a SearchAlgorithm"),
        ({"effort": "heroic"}, "heroic"),
        ({"options": {"colour": 1}}, "colour"),
    ],
)
def test_bad_arguments_to_tune(arguments: dict[str, object], message: str) -> None:
    with pytest.raises(mt.Error, match=message):
        mt.tune(onnx_models.product(), **arguments)
