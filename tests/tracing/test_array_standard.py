"""The main namespace of the Python array API standard, version 2025.12."""

import inspect

import numpy as np
import pytest

import minitvm as mt

# Each function is followed by the keywords that the standard gives it.
FUNCTIONS = """
abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift
bitwise_or bitwise_right_shift bitwise_xor ceil clip:min,max conj copysign cos cosh divide equal exp
expm1 floor floor_divide greater greater_equal hypot imag isfinite isinf isnan less less_equal log
log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor maximum minimum multiply
negative nextafter not_equal positive pow real reciprocal remainder round sign signbit sin sinh sqrt
square subtract tan tanh trunc arange:stop,step,dtype,device asarray:dtype,device,copy
empty:shape,dtype,device empty_like:dtype,device eye:k,dtype,device from_dlpack:device,copy
full:shape,fill_value,dtype,device full_like:fill_value,dtype,device
linspace:num,dtype,device,endpoint meshgrid:indexing ones:shape,dtype,device ones_like:dtype,device
tril:k triu:k zeros:shape,dtype,device zeros_like:dtype,device astype:copy,device can_cast finfo
iinfo isdtype:dtype,kind result_type __array_namespace_info__ take:axis take_along_axis:axis matmul
matrix_transpose tensordot:axes vecdot:axis broadcast_arrays broadcast_shapes broadcast_to:shape
concat:axis expand_dims:axis flip:axis moveaxis permute_dims:axes repeat:axis reshape:shape,copy
roll:shift,axis squeeze:axis stack:axis tile unstack:axis argmax:axis,keepdims argmin:axis,keepdims
count_nonzero:axis,keepdims nonzero searchsorted:side,sorter where isin:invert unique_all
unique_counts unique_inverse unique_values argsort:axis,descending,stable
sort:axis,descending,stable cumulative_prod:axis,dtype,include_initial
cumulative_sum:axis,dtype,include_initial max:axis,keepdims mean:axis,keepdims min:axis,keepdims
prod:axis,dtype,keepdims std:axis,correction,keepdims sum:axis,dtype,keepdims
var:axis,correction,keepdims all:axis,keepdims any:axis,keepdims diff:axis,n,prepend,append
"""
TYPES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64 complex128"
)
ATTRIBUTES = "dtype device mT ndim shape size T to_device"
METHODS = """abs array_namespace bool complex dlpack dlpack_device eq float ge getitem gt index int
invert le lt ne neg pos setitem"""
OPERATORS = "add and floordiv lshift matmul mod mul or pow rshift sub truediv xor"


def test_every_function_has_its_keywords() -> None:
    for entry in FUNCTIONS.split():
        name, *keywords = entry.replace(":", ",").split(",")
        assert name in mt.__all__
        assert set(keywords) <= set(inspect.signature(getattr(mt, name)).parameters), name


def test_other_names_are_the_same_functions() -> None:
    aliases = [name for name in mt._ops.__all__ if isinstance(getattr(np, name, None), np.ufunc)]
    assert {"acos", "pow", "bitwise_invert", "mod", "conj"} <= set(aliases)
    for name in aliases:
        assert getattr(mt, name) is getattr(mt, getattr(np, name).__name__), name


def test_constants_and_types() -> None:
    assert (mt.e, mt.pi, mt.inf, mt.newaxis) == (np.e, np.pi, np.inf, None)
    assert np.isnan(mt.nan)
    info = mt.__array_namespace_info__()
    assert info.dtypes() == {name: getattr(mt, name) for name in TYPES.split()}
    assert [*info.dtypes(kind="real floating")] == ["float32", "float64"]
    assert info.default_device() in info.devices()
    assert info.capabilities()["data-dependent shapes"]
    assert info.default_dtypes()["indexing"] == mt.int64
    assert mt.broadcast_shapes((2, 1), (3,)) == (2, 3)


def test_an_array_has_every_attribute_and_operator() -> None:
    both_ways = [side + name for name in OPERATORS.split() for side in ("", "r")]
    names = [*ATTRIBUTES.split(), *(f"__{name}__" for name in (*METHODS.split(), *both_ways))]
    assert [name for name in names if not hasattr(mt.Tracer, name)] == []


def test_code_that_is_written_for_the_standard_can_be_traced() -> None:
    def standardize(x):
        xp = x.__array_namespace__(api_version="2024.12")
        assert xp.isdtype(x.dtype, "real floating")
        assert xp.result_type(x, 1.0, xp.int8) == xp.float32
        assert xp.can_cast(x, xp.float64)
        assert xp.iinfo(xp.int8).max == 127
        spread = xp.std(x, axis=0, correction=1) + xp.finfo(x.dtype).eps
        return ((x - xp.mean(x, axis=0)) / spread).mT + xp.ones(1, dtype=x.dtype, device=x.device)

    x = np.random.default_rng(0).standard_normal((4, 3), np.float32)
    np.testing.assert_allclose(mt.jit(standardize)(x), standardize(x), atol=1e-5, strict=True)
    np.testing.assert_array_equal(mt.from_dlpack(x), x)
    with pytest.raises(mt.Error, match="no version"):
        mt.jit(lambda x: x.__array_namespace__(api_version="1999.12"))(x)


def test_an_operand_of_higher_priority_takes_over() -> None:
    class Eager:
        __array_priority__ = 1000

        def __radd__(self, other):
            return other * 2

    assert mt.jit(lambda x: x + Eager())(3) == 6
