"""Classical machine learning, as skl2onnx exports it, against ONNX Runtime and scikit-learn."""

from pathlib import Path

import numpy as np
import onnx
import onnx_models
import pytest
from onnx import helper
from skl2onnx import to_onnx
from sklearn import ensemble, impute, linear_model, neural_network, preprocessing, svm, tree
from sklearn.pipeline import make_pipeline

import minitvm as mt

pytestmark = pytest.mark.filterwarnings("ignore")

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((300, 5), np.float32)
TARGET = np.float32(X[:, 0] * X[:, 1] + X[:, 2] + 0.3 * RANDOM.standard_normal(300))
LABELS = {2: np.where(TARGET > 0.2, 7, 3), 4: np.digitize(TARGET, [-1, 0, 1]) * 10}
FEW = {"n_estimators": 7, "random_state": 0}

CLASSIFIERS = [
    tree.DecisionTreeClassifier(random_state=0),
    ensemble.RandomForestClassifier(max_depth=6, **FEW),
    ensemble.GradientBoostingClassifier(**FEW),
    linear_model.LogisticRegression(),
    linear_model.RidgeClassifier(),
    neural_network.MLPClassifier(8, max_iter=20, random_state=0),
    svm.LinearSVC(),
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


def as_array(result: object) -> np.ndarray:
    is_maps = isinstance(result, list)
    return np.array([[*row, *row.values()] for row in result]) if is_maps else np.asarray(result)


def checked_results(model: onnx.ModelProto, x: np.ndarray) -> list:
    session, oracle = mt.InferenceSession(model), onnx_models.onnx_runtime(model)
    assert [y.type for y in session.get_outputs()] == [y.type for y in oracle.get_outputs()]
    feed = {model.graph.input[0].name: x}
    results = session.run(None, feed)
    for actual, expected in zip(results, oracle.run(None, feed), strict=True):
        np.testing.assert_allclose(as_array(actual), as_array(expected), 1e-4, 1e-4, strict=True)
    return results


@pytest.mark.parametrize("classes", LABELS)
@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=lambda each: type(each).__name__)
def test_a_classifier(estimator: object, classes: int) -> None:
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


def test_labels_that_are_strings_are_refused() -> None:
    estimator = linear_model.LogisticRegression().fit(X, np.where(TARGET > 0, "yes", "no"))
    with pytest.raises(mt.Error, match="string"):
        mt.load(to_onnx(estimator, X[:1]))
