"""Classical machine learning, as skl2onnx exports it, against ONNX Runtime and scikit-learn."""

from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest
from against_runtime import assert_same, checked_results, one_node
from onnx import helper, numpy_helper
from skl2onnx import to_onnx
from skl2onnx.common import data_types
from sklearn import (
    compose,
    ensemble,
    feature_extraction,
    impute,
    linear_model,
    multioutput,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline

import minitvm as mt

pytestmark = pytest.mark.filterwarnings("ignore")

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((300, 5), np.float32)
TARGET = np.float32(X[:, 0] * X[:, 1] + X[:, 2] + 0.3 * RANDOM.standard_normal(300))
LABELS = {2: np.where(TARGET > 0.2, 7, 3), 4: np.digitize(TARGET, [-1, 0, 1]) * 10}
WORDS = np.array(["low", "médium", "high", "最高"], object)[LABELS[4] // 10]
LABELS |= {"2 words": np.where(TARGET > 0, "yes", "no"), "4 words": WORDS}
FEW = {"n_estimators": 7, "random_state": 0}

CLASSIFIERS = [
    tree.DecisionTreeClassifier(random_state=0),
    ensemble.RandomForestClassifier(max_depth=6, **FEW),
    ensemble.GradientBoostingClassifier(**FEW),
    linear_model.LogisticRegression(),
    linear_model.RidgeClassifier(),
    neural_network.MLPClassifier(8, max_iter=20, random_state=0),
    svm.LinearSVC(),
    neighbors.KNeighborsClassifier(),
    *(svm.SVC(kernel=kernel, coef0=0.5) for kernel in ("rbf", "poly", "sigmoid", "linear")),
]
REGRESSORS = [
    ensemble.ExtraTreesRegressor(**FEW),
    ensemble.GradientBoostingRegressor(**FEW),
    linear_model.Ridge(),
    svm.SVR(),
    svm.OneClassSVM(),
]
TRANSFORMERS = [
    make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()),
    *(
        make_pipeline(impute.SimpleImputer(missing_values=np.nan), preprocessing.Normalizer(norm))
        for norm in ("l1", "l2", "max")
    ),
    make_pipeline(impute.SimpleImputer(), preprocessing.Binarizer(threshold=0.5)),
]


@pytest.mark.parametrize("classes", LABELS)
@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=lambda each: type(each).__name__)
def test_a_classifier(estimator: object, classes: int | str) -> None:
    estimator.fit(X[:200], LABELS[classes][:200])
    labels, _ = checked_results(to_onnx(estimator, X[:1]), X[200:])
    assert np.mean(labels == estimator.predict(X[200:])) > 0.95


@pytest.mark.parametrize("estimator", REGRESSORS, ids=lambda each: type(each).__name__)
def test_a_regressor(estimator: object) -> None:
    y, *_ = checked_results(to_onnx(estimator.fit(X[:200], TARGET[:200]), X[:1]), X[200:])
    np.testing.assert_allclose(y.ravel(), estimator.predict(X[200:]), 1e-4, 1e-4)


@pytest.mark.parametrize("estimator", TRANSFORMERS, ids=range(len(TRANSFORMERS)))
def test_a_transformer(estimator: object) -> None:
    x = np.where(X > 1.5, np.nan, X)
    checked_results(to_onnx(estimator.fit(x), x[:1]), x)


def test_a_classifier_of_several_outputs_that_lists_its_classes() -> None:
    estimator = multioutput.MultiOutputClassifier(linear_model.LogisticRegression())
    estimator.fit(X, np.c_[LABELS["2 words"], LABELS["4 words"]])
    options = {"zipmap": False, "output_class_labels": True}
    *_, classes = checked_results(to_onnx(estimator, X[:1], options=options), X)
    assert [each.tolist() for each in classes] == [each.tolist() for each in estimator.classes_]


def test_encoders_of_integers() -> None:
    x = RANDOM.integers(-3, 4, (40, 2))
    encoder = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False).fit(x[:4])
    np.testing.assert_array_equal(checked_results(to_onnx(encoder, x), x)[0], encoder.transform(x))
    checked_results(to_onnx(preprocessing.OrdinalEncoder().fit(x[:4]), x), x)
    strict = mt.compile(to_onnx(preprocessing.OneHotEncoder().fit(x[:4]), x))
    with pytest.raises(mt.Error, match="no category"):
        strict(x)


def stump(mode: str, **changes: object) -> onnx.ModelProto:
    attributes = {
        "n_targets": 1,
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_featureids": [1, 0, 0],
        "nodes_modes": [mode, "LEAF", "LEAF"],
        "nodes_values": [2.0, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "target_treeids": [0, 0],
        "target_nodeids": [1, 2],
        "target_ids": [0, 0],
        "target_weights": [10.0, 20.0],
    }
    model = onnx_models.parsed("(float[n, 2] x) => (y) { y = ai.onnx.ml.TreeEnsembleRegressor(x) }")
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    model.graph.node[0].attribute.extend(
        helper.make_attribute(*each) for each in (attributes | changes).items()
    )
    return model


@pytest.mark.parametrize("tracks", [0, 1])
@pytest.mark.parametrize("test", ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])
def test_every_comparison_with_missing_values(test: str, tracks: int) -> None:
    model = stump(f"BRANCH_{test}", nodes_missing_value_tracks_true=[tracks, 0, 0])
    checked_results(model, np.float32([[0, 1], [0, 2], [0, 3], [0, np.nan]]))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_truenodeids": [9, 0, 0]}, "no node 9"),
        ({"nodes_featureids": [2, 0, 0]}, "only 2 features"),
        ({"nodes_featureids": [0]}, "nodes_featureids"),
        ({"target_ids": [0, 1]}, "no score 1"),
    ],
)
def test_a_damaged_tree_is_refused(changes: dict, words: str) -> None:
    with pytest.raises(mt.Error, match=words):
        mt.load(stump("BRANCH_LEQ", **changes))


def test_a_library_gives_maps_as_a_matrix_and_its_keys(tmp_path: Path) -> None:
    estimator = linear_model.LogisticRegression().fit(X, LABELS[2])
    mt.compile(to_onnx(estimator, X[:1])).save(tmp_path / "model.so")
    _, chances, keys = mt.load_library(tmp_path / "model.so")(X)
    np.testing.assert_allclose(chances, estimator.predict_proba(X), atol=1e-5)
    assert keys.tolist() == [3, 7]


def test_a_library_gives_strings_as_rows_of_bytes(tmp_path: Path) -> None:
    estimator = linear_model.LogisticRegression().fit(X, LABELS["2 words"])
    mt.compile(to_onnx(estimator, X[:1])).save(tmp_path / "model.so")
    labels, _, keys = mt.load_library(tmp_path / "model.so")(X)
    assert keys.tobytes() == b"no\0yes"
    assert labels.view("S3").ravel().astype(str).tolist() == estimator.predict(X).tolist()


def test_maps_pass_through_identity_in_a_model_that_is_compiled_at_first_use() -> None:
    model = onnx_models.parsed(
        """(float[n, 2, 2] x, int64[1] axes) => (seq(map(string, float)) y) {
        sums = ReduceSum <keepdims = 0> (x, axes)
        maps = ai.onnx.ml.ZipMap <classlabels_strings = ["a", "b"]> (sums)
        y = Identity(maps) }"""
    )
    (y,) = mt.InferenceSession(model).run(None, {"x": np.float32([[[1, 2], [3, 4]]]), "axes": [1]})
    assert y == [{"a": 4, "b": 6}]


@pytest.mark.parametrize("classes", [2, "4 words"])
@pytest.mark.parametrize("kind", [svm.SVC, svm.NuSVC])
def test_the_probabilities_of_a_support_vector_machine(kind: type, classes: int | str) -> None:
    estimator = kind(probability=True, random_state=0).fit(X[:200], LABELS[classes][:200])
    _, chances = checked_results(to_onnx(estimator, X[:1], options={"zipmap": False}), X[200:])
    np.testing.assert_allclose(chances, estimator.predict_proba(X[200:]), atol=1e-4)


def test_a_pipeline_over_columns_of_strings_and_numbers() -> None:
    port = RANDOM.choice(np.array(["Cork", "Åbo", "", "Southampton"], object), 300)
    port[-1] = "unseen"
    table = np.c_[np.where(X[:, 0] > 1, np.nan, X[:, 0]), port, WORDS]
    columns = compose.make_column_transformer(
        (make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler()), [0]),
        (
            make_pipeline(
                impute.SimpleImputer(missing_values="", strategy="most_frequent"),
                preprocessing.OneHotEncoder(handle_unknown="ignore"),
            ),
            [1, 2],
        ),
        (preprocessing.OrdinalEncoder(), [2]),
    )
    estimator = make_pipeline(columns, linear_model.LogisticRegression())
    estimator.fit(table[:200], LABELS["2 words"][:200])
    types = [data_types.FloatTensorType, data_types.StringTensorType, data_types.StringTensorType]
    declared = [(f"x{i}", kind([None, 1])) for i, kind in enumerate(types)]
    model = to_onnx(estimator, initial_types=declared)
    labels, maps = checked_results(model, np.float32(table[:, :1]), table[:, 1:2], table[:, 2:])
    assert labels.tolist() == estimator.predict(table).tolist()
    chances = [[each["no"], each["yes"]] for each in maps]
    np.testing.assert_allclose(chances, estimator.predict_proba(table), atol=1e-5)


def test_the_path_through_a_tree() -> None:
    estimator = tree.DecisionTreeClassifier(max_depth=3, random_state=0).fit(X, LABELS[4])
    options = {"zipmap": False, "decision_path": True, "decision_leaf": True}
    *_, leaves = checked_results(to_onnx(estimator, X[:1], options=options), X)
    assert leaves.ravel().tolist() == estimator.apply(X).tolist()


def test_neighbours_by_cdist() -> None:
    estimator = neighbors.KNeighborsRegressor().fit(X[:200], TARGET[:200])
    (y,) = checked_results(to_onnx(estimator, X[:1], options={"optim": "cdist"}), X[200:])
    np.testing.assert_allclose(y.ravel(), estimator.predict(X[200:]), 1e-4, 1e-4)


@pytest.mark.parametrize("keys", [["é", "b", "long", "unseen"], [7, -1, 2**40, 0]], ids=str)
def test_a_map_as_an_input(keys: list) -> None:
    estimator = feature_extraction.DictVectorizer(sparse=False).fit([dict.fromkeys(keys[:3], 1.0)])
    kind = data_types.StringTensorType if isinstance(keys[0], str) else data_types.Int64TensorType
    declared = data_types.DictionaryType(kind([1]), data_types.FloatTensorType([1]))
    model = to_onnx(estimator, initial_types=[("x", declared)])
    entries = dict(zip(keys[1:], [2.0, 3.0, 4.0], strict=True))
    np.testing.assert_array_equal(checked_results(model, entries)[0], estimator.transform(entries))
    session = mt.InferenceSession(model)
    assert session.run(None, {"x": {}})[0].tolist() == [[0, 0, 0]]
    with pytest.raises(mt.Error, match="takes one dict"):
        session.run(None, {"x": {1.5: 1}})


@pytest.mark.parametrize("scores", [[0.25], [0.25, 0, 0.875]], ids=len)
@pytest.mark.parametrize("transform", ["LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"])
def test_a_transform_of_scores(transform: str, scores: list[float]) -> None:
    x = np.float32([[1], [0.125], [1.125]])
    attributes = {"coefficients": [*map(float, scores)], "targets": len(scores)}
    model = one_node("ai.onnx.ml.LinearRegressor", x, post_transform=transform, **attributes)
    checked_results(model, x)


@pytest.mark.parametrize("targets", [1, 3])
@pytest.mark.parametrize("function", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_the_ways_to_combine_trees(function: str, targets: int) -> None:
    """With three targets, some leaves have no weight for the second, and none for the third."""
    model = stump(
        "",
        n_targets=targets,
        aggregate_function=function,
        base_values=[0.5, 0.0, 0.0][:targets],
        nodes_treeids=[0, 0, 0, 1, 1, 1],
        nodes_nodeids=[0, 1, 2] * 2,
        nodes_featureids=[0, 0, 0, 1, 0, 0],
        nodes_modes=["BRANCH_LT", "LEAF", "LEAF"] * 2,
        nodes_values=[0.0] * 6,
        nodes_truenodeids=[1, 0, 0] * 2,
        nodes_falsenodeids=[2, 0, 0] * 2,
        target_treeids=[0, 0, 1, 1],
        target_nodeids=[1, 2] * 2,
        target_ids=[0, 0, 0, targets // 2],
        target_weights=[1.0, -4.0, 2.0, -8.0],
    )
    checked_results(model, X[:30, :2].copy())


def listed_trees(x: np.ndarray, **changes: object) -> onnx.ModelProto:
    """Two trees of TreeEnsemble, which have every mode between them."""
    floats = {
        "nodes_splits": [0, 1, 2, 1, 3, 2, 0, 0],
        "membership_values": [1, 3, np.nan, 3, 0, 2, np.nan],
        "leaf_weights": np.arange(10) / 10 + 0.03,
    }
    attributes = {name: numpy_helper.from_array(np.array(v, x.dtype)) for name, v in floats.items()}
    attributes |= {
        "n_targets": 2,
        "tree_roots": [0, 4],
        "nodes_modes": numpy_helper.from_array(np.uint8([6, 0, 1, 2, 3, 4, 5, 6])),
        "nodes_featureids": [0, 1, 2, 3, 3, 2, 1, 0],
        "nodes_missing_value_tracks_true": [1, 0, 1, 0, 0, 1, 0, 0],
        "nodes_truenodeids": [1, 0, 2, 3, 5, 5, 7, 8],
        "nodes_trueleafs": [0, 1, 1, 1, 0, 1, 1, 1],
        "nodes_falsenodeids": [2, 1, 3, 4, 6, 6, 7, 9],
        "nodes_falseleafs": [0, 1, 0, 1, 0, 1, 0, 1],
        "leaf_targetids": [0, 1] * 5,
    }
    return one_node("ai.onnx.ml.TreeEnsemble", x, version=5, **attributes | changes)


@pytest.mark.parametrize(("function", "transform"), [(0, 4), (1, 0), (2, 0), (3, 3)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_tree_ensemble(dtype: type, function: int, transform: int) -> None:
    x = np.random.default_rng(1).choice([0, 1, 2, 3, 4, np.nan], (300, 4)).astype(dtype)
    checked_results(listed_trees(x, aggregate_function=function, post_transform=transform), x)


def test_a_tree_ensemble_numbers_its_transforms_as_the_specification_does() -> None:
    """ONNX Runtime has these two the other way round."""
    powers = np.exp(checked_results(listed_trees(X), X)[0])
    for number, expected in {1: powers / powers.sum(1)[:, None], 2: powers / (1 + powers)}.items():
        assert_same(mt.compile(listed_trees(X, post_transform=number))(X), [expected])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"tree_roots": [0, 8]}, "no node 8"),
        ({"tree_roots": [-1]}, "no node -1"),
        ({"nodes_truenodeids": [1, 10, 2, 3, 5, 5, 7, 8]}, "no leaf 10"),
        ({"nodes_truenodeids": [0, 0, 2, 3, 5, 5, 7, 8]}, "cycle"),
        ({"membership_values": None}, "too few sets"),
        ({"aggregate_function": 4}, "aggregate_function 4"),
    ],
)
def test_a_damaged_tree_ensemble_is_refused(changes: dict, words: str) -> None:
    with pytest.raises(mt.Error, match=words):
        mt.load(listed_trees(X, **changes))


def test_a_missing_category() -> None:
    x = np.float32([[1], [np.nan], [2]])
    encoder = preprocessing.OrdinalEncoder(encoded_missing_value=-1).fit(x)
    np.testing.assert_array_equal(checked_results(to_onnx(encoder, x), x)[0], encoder.transform(x))
