#pragma once

// Operations on the tensors of a GraphBuilder. Each adds to the graph that its operands are in, and
// throws Error if they do not fit it; what depends on a named size is checked at run time instead.
// Types are never mixed or converted implicitly. A negative axis counts from the end.

#include <minitvm/value.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace minitvm {

// ---- Elementwise, with NumPy's broadcasting

Value operator-(const Value& x);
Value operator+(const Operand& a, const Operand& b);
Value operator-(const Operand& a, const Operand& b);
Value operator*(const Operand& a, const Operand& b);
/// As in C++, integers truncate and the remainder takes the sign of `a`. An integer divisor of 0
/// gives 0.
Value operator/(const Operand& a, const Operand& b);
Value operator%(const Operand& a, const Operand& b);

/// These operators are logical on bool, and bitwise on integers.
Value operator~(const Value& x);
Value operator&(const Operand& a, const Operand& b);
Value operator|(const Operand& a, const Operand& b);
Value operator^(const Operand& a, const Operand& b);
/// A count that is negative, or not below the type's width, shifts every bit out.
Value operator<<(const Value& x, const Operand& count);
Value operator>>(const Value& x, const Operand& count);

Value equal(const Operand& a, const Operand& b);
Value not_equal(const Operand& a, const Operand& b);
Value less(const Operand& a, const Operand& b);
Value less_equal(const Operand& a, const Operand& b);
Value greater(const Operand& a, const Operand& b);
Value greater_equal(const Operand& a, const Operand& b);
/// At least one of the choices is a tensor.
Value where(const Value& condition, const Operand& if_true, const Operand& if_false);

/// NaN in either operand gives NaN.
Value minimum(const Operand& a, const Operand& b);
Value maximum(const Operand& a, const Operand& b);
Value abs(const Value& x);
Value sign(const Value& x);
/// The remainder that takes the sign of `b`, as in Python.
Value floor_mod(const Value& a, const Value& b);
Value relu(const Value& x);

/// Both operands may be integers. With a negative exponent the result is then truncated.
Value pow(const Operand& base, const Operand& exponent);

/// These take floats. `round` sends ties to even, and `gelu` is the exact one.
Value floor(const Value& x);
Value ceil(const Value& x);
Value round(const Value& x);
Value sqrt(const Value& x);
Value exp(const Value& x);
Value expm1(const Value& x);
Value log(const Value& x);
Value log1p(const Value& x);
Value log2(const Value& x);
Value log10(const Value& x);
Value cbrt(const Value& x);
Value hypot(const Value& a, const Value& b);
/// The logarithm of exp(a) + exp(b).
Value log_add_exp(const Value& a, const Value& b);
Value sin(const Value& x);
Value cos(const Value& x);
Value tan(const Value& x);
Value asin(const Value& x);
Value acos(const Value& x);
Value atan(const Value& x);
Value atan2(const Operand& y, const Operand& x);
Value sinh(const Value& x);
Value cosh(const Value& x);
Value tanh(const Value& x);
Value asinh(const Value& x);
Value acosh(const Value& x);
Value atanh(const Value& x);
Value sigmoid(const Value& x);
Value gelu(const Value& x);
Value softplus(const Value& x);
Value elu(const Value& x, double alpha = 1);

/// Whether a float is negative or -0. It is false for NaN.
Value sign_bit(const Value& x);
/// The float that comes after x in the direction of `target`.
Value next_after(const Value& x, const Value& target);

/// These special functions take floats, and are defined as in SciPy.
Value erf(const Value& x);
Value erfc(const Value& x);
Value erfinv(const Value& x);
Value erfcinv(const Value& x);
/// The logarithm of the gamma function's magnitude.
Value lgamma(const Value& x);
Value digamma(const Value& x);
Value logit(const Value& x);
/// sin(pi x) / (pi x).
Value sinc(const Value& x);

/// From floats to integers it truncates and saturates; between integers it wraps.
Value cast(const Value& x, DataType dtype);

// ---- Shapes and indices

/// The extent of an axis, as an int64 scalar.
Value length(const Value& x, int64_t axis);
/// Returns 0, 1, ..., count - 1 as int64. `count` is an int64 scalar.
Value iota(const Value& count);

/// One extent may be -1, for whatever is left.
Value reshape(const Value& x, const std::vector<Extent>& shape);
Value broadcast_to(const Value& x, const std::vector<Extent>& shape);
/// Axis i of the result is axis order[i] of x.
Value transpose(const Value& x, const std::vector<int64_t>& order);
struct SliceRange {
  int64_t axis = 0;
  std::optional<int64_t> start = {};
  std::optional<int64_t> stop = {};
  int64_t step = 1;
};
/// Python's start:stop:step along each of several axes. Its gradient takes one pass for them all.
Value slice(const Value& x, const std::vector<SliceRange>& ranges);
/// The same along one axis.
Value slice(const Value& x, int64_t axis, std::optional<int64_t> start,
            std::optional<int64_t> stop = std::nullopt, int64_t step = 1);
/// Returns x[..., index, ...], which lacks that axis.
Value select(const Value& x, int64_t axis, int64_t index);
Value concat(const Values& parts, int64_t axis);
/// Returns x with a block replaced by `update`. The block starts where `slice` would.
Value update_slice(const Value& x, const Value& update, const std::vector<int64_t>& starts);
/// Puts copies of the scalar `fill` before and after each axis. Negative amounts cut elements off.
Value pad(const Value& x, const std::vector<Extent>& before, const std::vector<Extent>& after,
          const Value& fill);
/// Repeats each slice along the axis as often as the vector `counts` says. If the result's `extent`
/// is given, the result is cut to it, or filled up with the last slice.
Value repeat(const Value& x, const Value& counts, int64_t axis,
             const std::optional<Extent>& extent = std::nullopt);

enum class OutOfRange : uint8_t {
  /// A negative index counts from the end, and one that is then out of range fails the run.
  Fail,
  /// An index that is negative or too large reads zeros and writes nothing. Nothing is checked.
  Skip,
};

/// What a scatter does with an element and its update.
enum class Combine : uint8_t { Replace, Add, Multiply, Minimum, Maximum };

/// NumPy's `take`. An index that is out of range fails the run.
Value gather(const Value& x, const Value& indices, int64_t axis = 0);
/// x[i, j, ...] as in NumPy: the indices broadcast, and address the first axes.
Value gather_nd(const Value& x, const Values& indices, OutOfRange policy = OutOfRange::Fail);
/// These return x with the indexed elements replaced by the updates, or combined with them. The
/// updates broadcast.
Value scatter(const Value& x, const Values& indices, const Value& updates,
              Combine combine = Combine::Replace, OutOfRange policy = OutOfRange::Fail);
Value scatter_add(const Value& x, const Values& indices, const Value& updates);
/// Returns the int64 coordinates of the elements that are not zero, with the shape [rank, count].
Value nonzero(const Value& x);

// ---- Reductions. Without `axes` they are over every axis. The result has the type of x.

Value sum(const Value& x);
Value sum(const Value& x, const std::vector<int64_t>& axes, bool keep_axes = false);
Value mean(const Value& x);
Value mean(const Value& x, const std::vector<int64_t>& axes, bool keep_axes = false);
Value prod(const Value& x);
Value prod(const Value& x, const std::vector<int64_t>& axes, bool keep_axes = false);
Value amin(const Value& x);
Value amin(const Value& x, const std::vector<int64_t>& axes, bool keep_axes = false);
Value amax(const Value& x);
Value amax(const Value& x, const std::vector<int64_t>& axes, bool keep_axes = false);

Value log_sum_exp(const Value& x, const std::vector<int64_t>& axes, bool keep_axes = false);

/// The int64 position of the first extreme.
Value argmin(const Value& x, int64_t axis);
Value argmax(const Value& x, int64_t axis);
/// These give running results, each of which includes its own element.
Value cumsum(const Value& x, int64_t axis);
Value cumprod(const Value& x, int64_t axis);
Value cummin(const Value& x, int64_t axis);
Value cummax(const Value& x, int64_t axis);

// ---- Sorting and searching. NaN is the greatest value, and equal elements keep their order.

/// These sort along an axis, and keep only the first `count` elements if that is given.
Value sort(const Value& x, int64_t axis = -1, bool descending = false,
           const std::optional<Extent>& count = std::nullopt);
Value argsort(const Value& x, int64_t axis = -1, bool descending = false,
              const std::optional<Extent>& count = std::nullopt);
/// Counts, for each query, the elements of an ascending vector that are below it. With `or_equal`
/// it counts those that equal it too.
Value search_sorted(const Value& sorted, const Value& queries, bool or_equal = false);

struct UniqueElements {
  /// The distinct values, in ascending order. Each NaN is distinct.
  Value values;
  /// The position at which each value first occurs.
  Value indices;
  /// For each element, its position in `values`.
  Value inverse;
  Value counts;
};

/// Takes a vector. If a `count` is given, the lists of distinct values are cut to it, or filled up
/// with the least value and counts of 0.
UniqueElements unique(const Value& x, const std::optional<Extent>& count = std::nullopt);

// ---- Samples

/// Evaluates at x the broken line through the points (xs, ys), where xs ascends. The line is level
/// beyond its ends.
Value interpolate(const Value& x, const Value& xs, const Value& ys);

/// The part of a convolution that is kept: all of it, its middle at the length of the longer
/// vector, or the places where the shorter vector lies within the longer.
enum class ConvolveMode : uint8_t { Full, Same, Valid };

/// The discrete convolution of two vectors.
Value convolve(const Value& a, const Value& b, ConvolveMode mode = ConvolveMode::Full);

// ---- Layers

/// Multiplies matrices, or batches of them, as NumPy's `matmul` does.
Value matmul(const Value& a, const Value& b);
/// Multiplies the operands two at a time, in the order that takes the least arithmetic.
Value einsum(std::string_view equation, const Values& operands);
Value softmax(const Value& x, int64_t axis = -1);
Value log_softmax(const Value& x, int64_t axis = -1);
/// The loss of each sample, for classes along the last axis. The labels are integers, without that
/// axis, or probabilities. The loss is 0 where an integer label is `ignore_index`.
Value cross_entropy(const Value& logits, const Value& labels, int64_t ignore_index = -100);
/// Normalises over as many of the last axes as `scale` has.
Value layer_norm(const Value& x, const Value& scale,
                 const std::optional<Value>& bias = std::nullopt, double epsilon = 1e-5);

struct AttentionOptions {
  /// The mask broadcasts to [..., queries, keys]. It is either true where a query sees a key, or a
  /// float to add to the scores.
  std::optional<Value> mask = {};
  /// Whether query i sees only the keys up to i.
  bool causal = false;
  /// The factor of the scores, by default 1 / sqrt(depth).
  std::optional<double> scale = {};
};

/// Computes softmax(query * transpose(key) * scale) * value. Each operand is [..., positions,
/// depth]. A query that sees no key gives zeros.
Value attention(const Value& query, const Value& key, const Value& value,
                const AttentionOptions& options = {});

/// Each list has an element for every spatial axis, or none for the default.
struct ConvOptions {
  std::vector<int64_t> strides = {};
  /// The number of zeros to add at both ends of each axis.
  std::vector<int64_t> padding = {};
  std::vector<int64_t> dilations = {};
  int64_t groups = 1;
};

/// x is [batch, in, spatial...], the filter [out, in / groups, window...], and the bias [out].
Value conv(const Value& x, const Value& filter, const std::optional<Value>& bias = std::nullopt,
           const ConvOptions& options = {});

struct PoolOptions {
  /// The strides are by default the window's extents.
  std::vector<int64_t> strides = {};
  /// Padding is added at both ends of each axis. It never counts towards a maximum or an average.
  std::vector<int64_t> padding = {};
};

/// x is [batch, channels, spatial...].
Value max_pool(const Value& x, const std::vector<int64_t>& window, const PoolOptions& options = {});
Value average_pool(const Value& x, const std::vector<int64_t>& window,
                   const PoolOptions& options = {});

}  // namespace minitvm
