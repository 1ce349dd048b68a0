"""Operators on text, and the pipelines that skl2onnx makes of them."""

import re

import numpy as np
import pytest
from against_runtime import checked_results, one_node
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn import feature_extraction, naive_bayes
from sklearn.feature_extraction import text
from sklearn.pipeline import make_pipeline

import minitvm as mt

pytestmark = pytest.mark.filterwarnings("ignore")

# ONNX Runtime needs its locale to be installed, and its default, en_US, may not be.
LOCALE = {"locale": "C.UTF-8"}
TOKENS = {"mark": 0, "mincharnum": 1, "pad_value": "#"}


def random_texts(pieces: list[str], count: int, longest: int) -> np.ndarray:
    random = np.random.default_rng(0)
    texts = ["".join(random.choice(pieces, random.integers(longest))) for _ in range(count)]
    return np.array(texts, object)


NOISE = random_texts([*"aabbZ_09  .,-]\n\téßİȺΣ語🙂𐐀"], 60, 25)
PROSE = random_texts(["The ", "the ", "cat ", "Cats, ", "sat. ", "on ", "mat_2! ", "dog "], 60, 12)


@pytest.mark.parametrize(
    ("vectorizer", "options"),
    [
        (text.CountVectorizer(), {}),
        (text.CountVectorizer(binary=True), {"keep_empty_string": True}),
        (text.CountVectorizer(), {"separators": [" ", "[.]", ",", "!"]}),
        (text.CountVectorizer(analyzer="char", ngram_range=(1, 1)), {}),
        (text.TfidfVectorizer(), {}),
        (text.TfidfVectorizer(ngram_range=(1, 3)), {}),
    ],
    ids=range(6),
)
def test_a_classifier_of_texts(vectorizer: object, options: dict) -> None:
    labels = np.where(["cat " in each for each in PROSE], "cat", "other")
    estimator = make_pipeline(vectorizer, naive_bayes.MultinomialNB()).fit(PROSE[:40], labels[:40])
    model = to_onnx(
        estimator,
        initial_types=[("x", StringTensorType([None, 1]))],
        options={id(vectorizer): LOCALE | options, id(estimator[-1]): {"zipmap": False}},
    )
    _, chances = checked_results(model, PROSE[:, None])
    np.testing.assert_allclose(chances, estimator.predict_proba(PROSE), atol=1e-5)
    checked_results(model, np.array([[""], ["?"]], object))


def test_default_settings_and_a_huge_token_among_many() -> None:
    """A table with a row of the longest token's width for each token would take 20 GB."""
    vectorizer = text.CountVectorizer().fit(PROSE)
    model = to_onnx(vectorizer, initial_types=[("x", StringTensorType([None]))])
    x = ["The cat " * 50_000 + "cat" * 70_000]
    (counts,) = mt.InferenceSession(model).run(None, {"x": x})
    np.testing.assert_array_equal(counts, vectorizer.transform(x).toarray())


@pytest.mark.parametrize(
    "attributes",
    [
        *(
            {"tokenexp": each}
            for each in (".", "[a-zA-Z0-9_]+", r"\b\w\w+\b", r"\S{3,}", r"[^\s\].-]+", "[é-語a]+")
        ),
        {"tokenexp": r"a|ab+|\b[b-z_]{2,3}\b|(?:\d[.,]?)+|^ |\S$"},
        {"tokenexp": r"\w*-?[^\w ]{2}", "mincharnum": 3},
        {"separators": ["ab", " {2,}", "b|é"]},
        {"tokenexp": ".+", "mincharnum": 4},
        {"separators": [""]},
        {"separators": [" ", r"\.", "[,-]+", "語"], "mincharnum": 2},
    ],
    ids=str,
)
def test_a_tokenizer(attributes: dict) -> None:
    for x in (NOISE.reshape(20, 3), np.array([["", ""]], object)):
        checked_results(one_node("com.microsoft.Tokenizer", x, **TOKENS | attributes), x)


@pytest.mark.parametrize(
    "pattern",
    ["[a-z]+?", r"\pL+", "[[:alpha:]]+", "[a", "(a", "a)", "(?i)a", "a{3,2}", "*a", r"(a)\1"],
)
def test_another_regular_expression_is_refused_by_name(pattern: str) -> None:
    for attribute in ({"tokenexp": pattern}, {"separators": [pattern]}):
        with pytest.raises(mt.Error, match=re.escape(f"'{pattern}' is not supported")):
            mt.load(one_node("com.microsoft.Tokenizer", NOISE, **TOKENS | attribute))


def test_a_full_match() -> None:
    x = random_texts([*"aab_ 語"], 400, 6)
    (matches,) = checked_results(one_node("RegexFullMatch", x, pattern=r"(a|b+)*\b.?|語{2,}"), x)
    assert 20 < matches.sum() < 380


def test_an_expression_with_too_many_states_and_an_empty_separator_are_refused() -> None:
    for pattern in ("[ab]*a[ab]{20}", "((a{999}){999}){999}"):
        with pytest.raises(mt.Error, match="over 10000 states"):
            mt.load(one_node("RegexFullMatch", NOISE, pattern=pattern))
    with pytest.raises(mt.Error, match="may be empty"):
        mt.load(one_node("com.microsoft.Tokenizer", NOISE, **TOKENS, separators=["a*"]))


@pytest.mark.parametrize("maxsplit", [None, 0, 2])
@pytest.mark.parametrize("delimiter", [None, "a", "語"])
def test_splitting(delimiter: str | None, maxsplit: int | None) -> None:
    x = random_texts([*"aa  b\t語"], 200, 9).reshape(2, 100)
    model = one_node("StringSplit", x, delimiter=delimiter, maxsplit=maxsplit)
    model.graph.node[0].output.append("counts")
    model.graph.output.add().name = "counts"
    checked_results(model, x)


@pytest.mark.parametrize("action", ["NONE", "LOWER", "UPPER"])
@pytest.mark.parametrize("is_case_sensitive", [0, 1])
def test_a_normalizer(action: str, is_case_sensitive: int) -> None:
    attributes = {"case_change_action": action, "is_case_sensitive": is_case_sensitive}
    model = one_node("StringNormalizer", NOISE[None], stopwords=["Été", "a"], **attributes | LOCALE)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    checked_results(model, np.array([[*NOISE, "ÉTÉ", "Été", "A", "a"]], object))
    checked_results(model, np.array([["a", "Été"]], object))


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_the_case_of_every_character(locale: str) -> None:
    points = [point for point in range(1, 0x20000) if not 0xD800 <= point < 0xE000] + [0x10FFFF]
    x = np.array(["".join(map(chr, points))], object)
    for action in ("LOWER", "UPPER"):
        checked_results(
            one_node("StringNormalizer", x, case_change_action=action, locale=locale), x
        )


def test_text_that_is_not_utf8_ends_the_run() -> None:
    session = mt.InferenceSession(one_node("StringNormalizer", NOISE, case_change_action="LOWER"))
    for wrong in (b"\x80", b"a\xc3", b"\xe8\xaaa", b"\xc0\x80", b"\xff\x80\x80\x80"):
        with pytest.raises(mt.Error, match="not UTF-8"):
            session.run(None, {"x0": [wrong]})


GRAMS = {
    "min_gram_length": 1,
    "max_gram_length": 3,
    "max_skip_count": 0,
    "mode": "TF",
    "pool_int64s": [2, 0, 1, 2, 2, 2, 3, 1, 1, 2, 0, 3, 3, 3],
    "ngram_counts": [0, 2, 8],
    "ngram_indexes": [6, 0, 3, 1, 5, 2, 4],
    "weights": [0.5, 1.5, 2.0, 3.0, 4.0, 5.0, 6.0],
}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"mode": "IDF", "max_gram_length": 2},
        {"mode": "TFIDF", "max_skip_count": 2},
        {"min_gram_length": 3, "max_skip_count": 100},
    ],
    ids=str,
)
@pytest.mark.parametrize("shape", [(30,), (5, 12), (2, 0)], ids=str)
def test_counting_grams(shape: tuple[int, ...], changes: dict) -> None:
    x = np.random.default_rng(0).integers(5, size=shape, dtype=np.int32)
    checked_results(one_node("TfIdfVectorizer", x, **GRAMS | changes), x)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"ngram_counts": [0, 2, 99]}, "out of order"),
        ({"ngram_counts": [0, 1, 8]}, "not whole"),
        ({"ngram_indexes": [0, 1]}, "more n-grams"),
        ({"ngram_indexes": [-1] * 7}, "out of range"),
        ({"pool_int64s": [1] * 14}, "twice"),
        ({"max_gram_length": 4}, "no n-grams"),
        ({"mode": "IDF", "weights": [1.0]}, "1 weights"),
    ],
)
def test_a_damaged_pool_is_refused(changes: dict, words: str) -> None:
    with pytest.raises(mt.Error, match=words):
        mt.load(one_node("TfIdfVectorizer", np.int64([1]), **GRAMS | changes))


def test_hashed_features() -> None:
    x = NOISE.reshape(20, 3)
    checked_results(one_node("com.microsoft.MurmurHash3", x, seed=-5), x)
    hasher = feature_extraction.FeatureHasher(16, input_type="string")
    model = to_onnx(hasher, initial_types=[("x", StringTensorType([None, 3]))])
    np.testing.assert_array_equal(checked_results(model, x)[0], hasher.transform(x).toarray())
