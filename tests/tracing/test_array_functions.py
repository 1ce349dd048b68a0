"""Functions of whole arrays against NumPy, over random shapes, axes and types."""

import numpy as np
import pytest
from against_numpy import SEED, agree, cases

import minitvm as mt

# x and y are [a, b, c], w is [b, c], u and v are [c], and `ids` are small whole numbers.
# i and j are distinct axes, and k is a small offset. These expressions take empty arrays too.
ANY_SIZE = {
    "shapes": """
        m.moveaxis(x, (i, j), (0, -1)); x.mT; m.rot90(x, k, (i, j)); m.flipud(x); m.fliplr(x)
        m.ravel(x, 'F'); m.atleast_1d(v); m.atleast_2d(v, x); m.atleast_3d(v, w); x.swapaxes(i, j)
        m.broadcast_arrays(x[..., None], v[:, None]); m.meshgrid(v, ids); m.full_like(x, 1, shape=2)
        m.meshgrid(v, ids, u, indexing='ij', sparse=True); m.indices(w.shape)
        m.astype(x, 'float32'); m.eye(*w.shape, k=k); m.tri(*w.shape, k); m.identity(v.shape[0])
        m.arange(2, v.shape[0], 2); m.linspace(-1, 2, v.shape[0], endpoint=False)
        m.one_hot(ids, 3, axis=0) <=> np.eye(3, 9)[:, ids]
    """,
    "joining": """
        m.hstack([v, u]); m.vstack([w, v]); m.dstack([w, w]); m.column_stack([v, w.T])
        m.append(x, v); m.block([[w, w], [v, u]]); m.concat([x, y], i); m.split(x, [1, 3], i)
        m.tile(w, (2, 1, 3)); m.repeat(x, 2, i); m.repeat(v, ids); m.roll(x, k, i)
        m.roll(x, (k, 5), (i, j)); m.roll(w, k); m.roll(v, ids.sum()); m.pad(x, 1)
        m.pad(w, ((1, 0), (2, 3)), constant_values=(1, 0)); m.diagonal(x, k, i, j); m.diag(v, k)
        m.diag(w, k); m.tril(x, k); m.triu(v, k); m.diagflat(v)
    """,
    "reductions": """
        m.sum(x, (i, j), keepdims=True); m.sum(x, i, 'float64', where=y > 0, initial=2)
        m.prod(x, i); m.max(x, i, initial=0, where=y > 0); m.min(x, j, initial=1); m.any(x, i)
        m.all(x, where=y > 0); m.mean(x, i); m.mean(x, j, where=y > 0); m.var(x, i, ddof=1)
        m.std(x, (i, j), correction=1); m.count_nonzero(x, i); m.cumsum(x, i); m.cumprod(x, j)
        m.cumulative_sum(v, include_initial=True)
        m.cumulative_prod(x, axis=i, include_initial=True)
        m.cummax(x, i) <=> np.maximum.accumulate(x, i)
        m.cummin(x, j) <=> np.minimum.accumulate(x, j); m.diff(x, 2, i)
        m.diff(x, axis=j, prepend=y); m.trace(x, k, i, j)
    """,
    "sorting": """
        m.sort(x, i); m.argsort(x, j, stable=True); m.sort(w, None); m.lexsort((v, ids))
        m.nonzero(x); m.sort(x, i, descending=True) <=> np.flip(np.sort(x, i), i)
        m.searchsorted(m.sort(v), x); m.searchsorted(u, y, 'right', m.argsort(u)); m.isin(x, v)
        m.isin(ids, [1, 4], invert=True); m.where(w); m.argwhere(w); m.extract(y, x)
        m.unique(x, True, True, True); m.bincount(ids)
        m.unique_all(w) <=> np.unique(w, True, True, True, equal_nan=False)
        m.digitize(x, [2, 0, -1]); m.take_along_axis(x, m.argsort(y, i, stable=True), i)
        m.compress(ids > 1, x, 2)
    """,
    "products": """
        m.tensordot(x, y, ((i, j), (i, j))); m.tensordot(x, w); m.inner(x, w); m.vdot(x, y)
        m.vecdot(x, y, axis=i); m.kron(w, v); m.dot(w, x.mT); m.matvec(x, v); m.vecmat(v, x.mT)
        m.einsum('abc,bc,c,dbe->ad', x, w, v, y); m.einsum(x, [0, 1, 2], v, [2], [1, 0])
    """,
}
NOT_EMPTY = """
    m.argmax(x, i, keepdims=True); m.argmin(x, keepdims=True); m.ptp(x, i); m.median(x, i)
    m.quantile(x, [0, 0.3, 1], (i, j), keepdims=True); m.percentile(x, 40, j, method='nearest')
    m.quantile(v, 0.6, method='midpoint'); m.average(x, 2, u * u, True); m.logsumexp(x, i, y * y)
    m.pad(w, 7, 'edge'); m.pad(w, (2, 9), 'reflect'); m.pad(v, 11, 'symmetric'); m.pad(w, 8, 'wrap')
    m.convolve(v, w[:, 0]); m.convolve(v, w[:, 0], 'same'); m.convolve(v, w[:, 0], 'valid')
    m.correlate(v, w[:, 0], 'same'); m.correlate(v, u, 'full'); m.interp(x, m.sort(v), u)
    m.interp(x, m.sort(v), u, -1, 2); m.interp(x, v, u, period=2); m.trapezoid(x, y, axis=i)
    m.polyval(v, x); m.polyder(v, 2); m.vander(v); m.unwrap(x * 9, axis=i); m.ediff1d(w, v, u)
    m.take(x, ids * 9 - 9, i, mode='wrap'); m.take(x, ids - 1, j, mode='clip'); m.histogram(x, 4)
    m.histogram(x, [-1, 0, 2], weights=y); m.histogram(x, 3, (-9, 9), True); m.bincount(ids, v, 7)
    m.top_k(x, 1) <=> x.max(-1, keepdims=True), x.argmax(-1, keepdims=True)
    m.unravel_index(m.argmax(x), x.shape); m.linspace(v, u, 4, retstep=True, axis=-1)
    m.logspace(v, 2, 3); m.geomspace(-v * v, -9, 3); m.arange(ids[0], 9, 2); m.arange(v[0], 3, 0.5)
"""
WITH_NAN = """
    m.nansum(x, i); m.nanprod(x, j); m.nanmean(x, i); m.nanvar(x, j, ddof=1); m.nanstd(x, i)
    m.nanmin(x, i); m.nanmax(x, j); m.nanargmin(x); m.nanargmax(x); m.nancumsum(x, i)
    m.nancumprod(x); m.nanmedian(x, i); m.nanpercentile(x, [10, 75], j)
    m.nanquantile(x, 0.2, method='lower'); m.median(x, i); m.sort(x, i)
    m.searchsorted(m.sort(v), x); m.unique(x, return_counts=True)
    m.unique_counts(v) <=> np.unique(v, return_counts=True, equal_nan=False); m.isin(x, v)
"""
SIZES = {"x": "abc", "y": "abc", "w": "bc", "u": "c", "v": "c", "ids": "c"}


def draw(random, dtype, least: int, most: int = 6) -> dict[str, np.ndarray]:
    """Small whole numbers make ties and zeros, and keep the products in range."""
    extents = dict(zip("abc", random.integers(least, most, 3), strict=True))
    arrays = {}
    for name, axes in SIZES.items():
        shape = [extents[axis] for axis in axes]
        whole = random.integers(0 if name == "ids" else -2, 5, shape)
        arrays[name] = whole if name == "ids" else whole.astype(dtype)
    return arrays


def smooth(random, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {n: x if n == "ids" else random.standard_normal(x.shape) for n, x in arrays.items()}


def settings(random) -> dict[str, int]:
    i, j = (int(axis - 3 * random.integers(2)) for axis in random.permutation(3)[:2])
    return {"i": i, "j": j, "k": int(random.integers(-2, 3))}


def named_sizes() -> dict[str, tuple[str, ...]]:
    return {name: tuple(axes) for name, axes in SIZES.items()}


@pytest.mark.parametrize("family", ANY_SIZE)
def test_run_time_sizes(family) -> None:
    random = np.random.default_rng([SEED, len(family)])
    samples = [draw(random, np.float64, 0, 5) for _ in range(25)]
    agree(cases(ANY_SIZE[family]), *samples, sizes=named_sizes(), **settings(random))


@pytest.mark.parametrize("family", ANY_SIZE)
@pytest.mark.parametrize("is_empty", [False, True])
def test_fixed_sizes_and_other_types(family, is_empty) -> None:
    random = np.random.default_rng([SEED, len(family), is_empty])
    dtype = random.choice(["bool", "int8", "uint16", "int32", "int64", "float32"])
    arrays = draw(random, dtype, 0 if is_empty else 1)
    while is_empty and arrays["x"].size:
        arrays = draw(random, dtype, 0)
    agree(cases(ANY_SIZE[family]), arrays, **settings(random))


@pytest.mark.parametrize("is_fixed", [False, True])
def test_functions_that_need_an_element(is_fixed) -> None:
    random = np.random.default_rng([SEED, is_fixed])
    samples = [smooth(random, draw(random, float, 1)) for _ in range(1 if is_fixed else 20)]
    agree(cases(NOT_EMPTY), *samples, sizes=None if is_fixed else named_sizes(), **settings(random))


def test_nan_in_the_data() -> None:
    random = np.random.default_rng(SEED)
    samples = [draw(random, float, 2) for _ in range(10)]
    for sample in samples:
        for name in "xv":
            sample[name][random.random(sample[name].shape) < 0.3] = np.nan
    agree(cases(WITH_NAN), *samples, sizes=named_sizes(), **settings(random))


def test_functions_of_particular_shapes() -> None:
    random = np.random.default_rng(SEED)
    agree(
        cases("""
        m.cross(x, x[0]); m.cross(x.T, x[::-1].T, axis=0); m.cross(x[:, 1:], x[:, :2]); m.cov(x)
        m.cov(x, x ** 2, False, True); m.corrcoef(x); m.corrcoef(x[0], x[1]); m.array_split(x, 4)
        m.hsplit(x, 3); m.vsplit(x, 2); m.dsplit(x[None], [1]); m.unstack(x, axis=1)
        x.take([-1, 2]); m.repeat(x, [2, 0, 1], 1); m.insert(x, 1, x[:, 0], 1)
        m.insert(x, [4, 0], 9, 0); m.delete(x, [0, -2], 0); m.array_gradient(x) <=> np.gradient(x)
        m.array_gradient(x, 0.5, axis=1) <=> np.gradient(x, 0.5, axis=1)
        m.array_gradient(x, t, axis=0, edge_order=2) <=> np.gradient(x, t, axis=0, edge_order=2)
        m.polyint(t); m.polyadd(t, t[2:]); m.polymul(t, t[:2]); m.union1d(ids, t)
        m.setdiff1d(ids, [2]); m.intersect1d(ids, ids * 2.0); m.partition(t * -t, 2)[2]
        m.argpartition(-t, 1)[1]; m.fill_diagonal(x, 7) <=> np.where(np.eye(6, 3), 7, x)
        m.linspace(0, 10, 6, dtype=int); x[m.triu_indices(3, 1)]; x[m.ix_([0, 2], [1])]
        x.reshape(2, -1, order='F')
        m.nonzero(ids, size=6, fill_value=-1) <=> np.array([0, 2, 3, 4, 5, -1])
        m.argwhere(x > -9, size=4) <=> np.argwhere(x > -9)[:4]
        m.bincount(ids, length=3) <=> np.bincount(ids)[:3]
        m.unique(ids, size=5, fill_value=9) <=> np.array([0, 1, 2, 4, 9])
        m.unique_values(ids, size=2) <=> np.arange(2); m.unique_inverse(ids)
        m.repeat(t, ids, total_repeat_length=12) <=> np.append(np.repeat(t, ids), t[-1:])
        m.segment_sum(x, ids - 1, 3) <=> np.stack([x[ids == n].sum(0) for n in (1, 2, 3)])
        m.segment_prod(t, ids) <=> np.array([t[ids == n].prod() for n in range(5)])
        m.segment_max(t, ids, 4) <=> np.array([t[ids == n].max(initial=-np.inf) for n in range(4)])
        m.segment_min(ids, ids // 3, 2) <=> np.array([0, 4])
        m.dynamic_slice(x, (ids[3], -2), (4, 2)) <=> x[2:, 1:]
        m.dynamic_update_slice(t, -t[:2], [ids[0]]) <=> np.concatenate([t[:2], -t[:2], t[4:]])
        m.put_along_axis(x, x.argmax(1, keepdims=True), 0, 1) <=> x * (x < x.max(1, keepdims=True))
        """),
        {
            "x": random.standard_normal((6, 3)),
            "t": np.sort(random.random(6)),
            "ids": np.array([2, 0, 2, 4, 1, 2]),
        },
    )


def test_a_long_search() -> None:
    random = np.random.default_rng(SEED)
    arrays = {
        "a": np.sort(random.integers(0, 10**5, 100_003)),
        "v": random.integers(-9, 10**5, 999),
    }
    agree(["m.searchsorted(a, v)", "m.searchsorted(a, v, 'right')"], arrays)


@pytest.mark.parametrize("count", [3, 6, 14])
@pytest.mark.parametrize("extent", [7, "n"])
def test_einsum_multiplies_a_chain_from_its_vector(count, extent) -> None:
    letters = "abcdefghijklmnopq"
    terms = [*(letters[i : i + 2] for i in range(count)), letters[count]]
    terms = [terms[i] for i in np.random.default_rng(SEED).permutation(len(terms))]
    types = [mt.ArrayType([extent] * len(term), float) for term in terms]
    graph = mt.jit(lambda *x: mt.einsum(",".join(terms) + "->a", *x)).graph(*types)
    kernels = mt.inspect(graph, "kernels")
    assert "reduce" in kernels
    assert "i1 <" not in kernels, "some product is a matrix"


def test_einsum_of_random_networks() -> None:
    random = np.random.default_rng(SEED)
    extents = dict(zip("abcdefg", random.integers(1, 4, 7), strict=True))
    arrays, expressions = {}, []
    for count in 1, 3, 4, 7, 12:
        terms = ["".join(random.choice([*extents], random.integers(0, 4))) for _ in range(count)]
        output = "".join(random.permutation(sorted(set("".join(terms))))[:2])
        names = [f"x{count}_{n}" for n in range(count)]
        for name, term in zip(names, terms, strict=True):
            arrays[name] = np.asarray(random.uniform(-1, 1, [extents[c] for c in term]))
        expressions.append(f"m.einsum('{','.join(terms)}->{output}', {', '.join(names)})")
    agree(expressions, arrays)


def test_functions_of_several_results_take_plain_arrays() -> None:
    x = np.array([3, 1, 3])
    assert mt.unique_counts(x).counts.tolist() == [1, 2]
    assert [part.tolist() for part in mt.split(x, np.array([1]))] == [[3], [1, 3]]
    assert mt.repeat(x, np.array([0, 2, 1])).tolist() == [1, 1, 3]


@pytest.mark.parametrize(
    "case",
    cases("""
    m.split(v, 2) => equal sections; m.pad(v, -1) => negative
    m.pad(v, 1, 'mean') => the mode is one of; m.pad(v[:0], 1, 'edge') => empty axis
    m.repeat(v, -m.ones(3, int)) => cannot repeat; m.top_k(v, 4) => cannot take
    m.repeat(v, [1, 2]) => cannot repeat; m.searchsorted(w, 1) => only a vector
    m.quantile(v, 2) => between 0 and 1; m.interp(v, v, v[1:]) => places
    m.convolve(v, v[:0]) => empty vector; m.cross(v[:1], v) => no cross product
    m.tensordot(w, v[:1], 1) => cannot sum; m.take_along_axis(w, v.argsort()) => rank
    v << 1 => does not apply; m.squeeze(w, 0) => cannot squeeze; m.zeros(2, device='tpu') => device
    m.moveaxis(w, 0, 2) => distinct axes; m.arange(0, 3, 0) => step
    m.linspace(0, 1, 3, 'float32') => endpoint; m.max(v, where=v > 0) => initial
    m.cumulative_sum(w) => needs an `axis`; v.at[0].get(mode='edge') => the mode is one of
    m.diag(w[None]) => rank 3
    """),
)
def test_misuse(case) -> None:
    text, message = case.split(" => ")
    with pytest.raises(mt.Error, match=message):
        mt.jit(lambda v, w: eval(text, {"m": mt, "v": v, "w": w}))(np.ones(3), np.ones((2, 3)))
