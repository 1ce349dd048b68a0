#include <minitvm/random.h>

#include <bit>
#include <numbers>

#include "graph/builder/unwrapping.h"
#include "graph/nn/broadcast.h"
#include "graph/nn/distributions.h"
#include "graph/nn/indexing.h"
#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/ordering.h"
#include "graph/nn/random.h"
#include "graph/nn/reduction.h"
#include "support/base/error.h"

namespace minitvm::random {
namespace {

using nn::Array;

/// A key is hashed with its use first. So neighbouring seeds give unrelated streams, and the keys
/// that `split` and `fold_in` give are not the bits that are drawn.
enum class Use : uint8_t { Draw, Split, Fold };

/// One use of a key. It converts the other arguments to arrays of the key's function.
class Stream {
 public:
  explicit Stream(const Value& key, Use use = Use::Draw)
      : given_(key), key_(nn::derived_key(checked(array_of(key)), static_cast<int>(use))) {}

  const Array& key() const { return key_; }
  Value wrap(const Array& x) const { return made_from(given_, x); }

  Array array(const Operand& operand) const {
    const Overloaded convert{
        [&](const Value& x) { return beside(given_, x); },
        [&]<class T>(T number) {
          return nn::scalar(key_.builder(),
                            Scalar::from_bits(data_type_of<T>(), std::bit_cast<uint64_t>(number)));
        }};
    return std::visit(convert, detail::Internals::held_by(operand));
  }

  Array integers(const Operand& operand, std::string_view what) const {
    const Array x = array(operand);
    if (!is_integer(x.dtype())) fail("{} must be integers, not {}", what, name_of(x.dtype()));
    return x;
  }

  /// Gives the result's shape, to which each parameter must broadcast.
  Dims dims(const std::optional<Shape>& shape, const nn::Arrays& parameters = {}) const {
    if (!shape) return nn::broadcast(parameters).at(0).shape();
    Dims dims = map_each(*shape, [&](const Extent& extent) {
      Dim dim = frame_of(given_).sizes.find(extent);
      if (never(at_most(0, dim))) fail("a shape cannot have an extent of {}", to_string(dim));
      return dim;
    });
    for (const Array& parameter : parameters) nn::broadcast_to(parameter, dims);
    return dims;
  }

 private:
  static Array checked(const Array& x) {
    if (x.dtype() != DataType::UInt64 || x.rank() != 0) {
      fail("a random key is one uint64, not {}", to_string(x.type()));
    }
    return x;
  }

  const Value& given_;
  Array key_;
};

/// Gives the type in which samples of a float type are computed.
DataType working_type(DataType dtype) {
  if (!is_float(dtype)) fail("this distribution gives floats, not {}", name_of(dtype));
  return widened(dtype);
}

/// Samples by a distribution's quantile function.
Value by_quantile(const Value& key, const Shape& shape, DataType dtype,
                  Array (*quantile)(const Array&)) {
  const Stream stream(key);
  const Array u = nn::open_uniform(stream.key(), stream.dims(shape), working_type(dtype));
  return stream.wrap(cast(quantile(u), dtype));
}

Array gumbel_quantile(const Array& u) { return -log(-log(u)); }

/// Gives the positions of the `count` greatest scores along the first axis.
Array best(const Array& scores, const Dim& count) {
  scores.builder().require({at_most(count, scores.extent(0)),
                            "cannot draw {} out of {} without replacement",
                            {count, scores.extent(0)}});
  return argsort(scores, 0, nn::Order::Descending, count);
}

/// Gives a bound as a 64-bit integer, clamped so that it fits the samples' type. `past` is how far
/// it may lie above that type's greatest number.
Array bound_for(const Array& bound, DataType dtype, int past) {
  if (dtype == DataType::UInt64) return cast(maximum(bound, 0), dtype);
  const Array wide =
      cast(bound.dtype() == DataType::UInt64 ? minimum(bound, INT64_MAX) : bound, DataType::Int64);
  if (dtype == DataType::Int64) return wide;
  const auto limit = [&](ScalarOp op) {
    return nn::scalar(bound.builder(), identity_of(op, dtype).value().cast(DataType::Int64));
  };
  return clip(wide, limit(ScalarOp::Max), limit(ScalarOp::Min) + past);
}

}  // namespace

Value split(const Value& key, const Shape& shape) {
  const Stream stream(key, Use::Split);
  return stream.wrap(nn::random_bits(stream.key(), stream.dims(shape)));
}

Value fold_in(const Value& key, const Operand& data) {
  const Stream stream(key, Use::Fold);
  const Array numbers = cast(stream.integers(data, "the data to fold in"), DataType::UInt64);
  return stream.wrap(nn::derived_key(stream.key(), numbers));
}

Value uniform(const Value& key, const Shape& shape, DataType dtype, const Operand& low,
              const Operand& high) {
  const Stream stream(key);
  const DataType wide = working_type(dtype);
  const Array from = cast(stream.array(low), dtype);
  const Array to = cast(stream.array(high), dtype);
  const Array u = nn::open_uniform(stream.key(), stream.dims(shape, {from, to}), wide);
  const Array x = cast(widen(from) + u * (widen(to) - widen(from)), dtype);
  // Rounding gives each end half a share. The lower one takes both, so the upper never comes up.
  return stream.wrap(where(greater_equal(x, to), from, x));
}

Value normal(const Value& key, const Shape& shape, DataType dtype) {
  const Stream stream(key);
  const Array x = nn::standard_normal(stream.key(), stream.dims(shape), working_type(dtype));
  return stream.wrap(cast(x, dtype));
}

Value exponential(const Value& key, const Shape& shape, DataType dtype) {
  return by_quantile(key, shape, dtype, [](const Array& u) { return -log(1 - u); });
}

Value gumbel(const Value& key, const Shape& shape, DataType dtype) {
  return by_quantile(key, shape, dtype, gumbel_quantile);
}

Value laplace(const Value& key, const Shape& shape, DataType dtype) {
  return by_quantile(key, shape, dtype, [](const Array& u) {
    const Array lower = log(2 * minimum(u, 1 - u));
    return where(less(u, 0.5), lower, -lower);
  });
}

Value logistic(const Value& key, const Shape& shape, DataType dtype) {
  return by_quantile(key, shape, dtype, [](const Array& u) { return log(u / (1 - u)); });
}

Value cauchy(const Value& key, const Shape& shape, DataType dtype) {
  return by_quantile(key, shape, dtype,
                     [](const Array& u) { return tan(std::numbers::pi * (u - 0.5)); });
}

Value truncated_normal(const Value& key, const Operand& lower, const Operand& upper,
                       const std::optional<Shape>& shape, DataType dtype) {
  const Stream stream(key);
  working_type(dtype);
  const Array from = cast(stream.array(lower), DataType::Float64);
  const Array to = cast(stream.array(upper), DataType::Float64);
  const Array x = nn::truncated_normal(stream.key(), stream.dims(shape, {from, to}), from, to);
  return stream.wrap(cast(x, dtype));
}

Value bits(const Value& key, const Shape& shape, DataType dtype) {
  if (!name_of(dtype).starts_with("uint")) fail("bits are unsigned, unlike {}", name_of(dtype));
  const Stream stream(key);
  return stream.wrap(cast(nn::random_bits(stream.key(), stream.dims(shape)), dtype));
}

Value randint(const Value& key, const Shape& shape, const Operand& low, const Operand& high,
              DataType dtype) {
  if (!is_integer(dtype)) fail("randint gives integers, not {}", name_of(dtype));
  const Stream stream(key);
  const Array from = bound_for(stream.integers(low, "the bounds of randint"), dtype, 0);
  const Array to = bound_for(stream.integers(high, "the bounds of randint"), dtype, 1);
  // The difference of two int64 may fit only in a uint64.
  const Array first = cast(from, DataType::UInt64);
  const Array count = cast(maximum(from, to), DataType::UInt64) - first;
  const Array offsets = nn::integers_below(stream.key(), stream.dims(shape, {count}), count);
  return stream.wrap(cast(first + offsets, dtype));
}

Value bernoulli(const Value& key, const Operand& p, const std::optional<Shape>& shape) {
  const Stream stream(key);
  const Array chance = cast(stream.array(p), DataType::Float64);
  const Dims dims = stream.dims(shape, {chance});
  return stream.wrap(less(nn::open_uniform(stream.key(), dims, DataType::Float64), chance));
}

Value categorical(const Value& key, const Value& logits, int64_t axis,
                  const std::optional<Shape>& shape, bool replace) {
  const Stream stream(key);
  const Array scores = cast(move_axis(stream.array(logits), axis, -1), DataType::Float64);
  const Dim& classes = scores.extent(-1);
  const size_t batch = scores.rank() - 1;
  const Dims dims = shape ? stream.dims(shape) : part(scores.shape(), 0, batch);
  if (dims.size() < batch) {
    fail("the logits {} have more axes than the samples", to_string(scores.type()));
  }
  // With Gumbel noise added, the greatest score is a sample, and the next ones follow without
  // replacement.
  const size_t draws = dims.size() - batch;
  const Dims noisy = joined(part(dims, replace ? 0 : draws), {classes});
  const Array noise = gumbel_quantile(nn::open_uniform(stream.key(), noisy, DataType::Float64));
  const Array sums = nn::broadcast_to(scores, noisy) + noise;
  if (replace) return stream.wrap(arg_extreme(ScalarOp::Max, sums, -1));
  return stream.wrap(reshape(best(move_axis(sums, -1, 0), product(part(dims, 0, draws))), dims));
}

Value permutation(const Value& key, const Value& x, int64_t axis, bool independent) {
  const Stream stream(key);
  const Array items = stream.array(x);
  const auto order = [&](const Dims& shape, int64_t along) {
    return argsort(nn::random_bits(stream.key(), shape), along);
  };
  return stream.wrap(independent ? take_along_axis(items, order(items.shape(), axis), axis)
                                 : take(items, order({items.extent(axis)}, 0), axis));
}

Value choice(const Value& key, const Value& x, const Shape& shape, const ChoiceOptions& options) {
  const Stream stream(key);
  const Array items = stream.array(x);
  ir::Builder& builder = items.builder();
  const Dim& count = items.extent(options.axis);
  const Dims dims = stream.dims(shape);
  builder.require({at_most(min(product(dims), 1), count), "there is nothing to choose from"});

  const auto weights = [&] {
    const Array p = cast(stream.array(options.p.value()), DataType::Float64);
    if (p.rank() != 1) fail("the weights must be a vector, not {}", to_string(p.type()));
    builder.require({at_most(p.extent(0), count) & at_most(count, p.extent(0)),
                     "there are {} weights for {} choices",
                     {p.extent(0), count}});
    return reshape(p, {count});
  };
  const auto with_replacement = [&] {
    if (options.p) return nn::weighted_positions(stream.key(), dims, weights());
    const Array limit = nn::scalar(builder, count, DataType::UInt64);
    return cast(nn::integers_below(stream.key(), dims, limit), DataType::Int64);
  };
  const auto without_replacement = [&] {
    // Each choice waits for an exponential time at the rate of its weight, and the first ones win.
    const Array u = nn::open_uniform(stream.key(), {count}, DataType::Float64);
    return reshape(best(options.p ? weights() / -log(u) : u, product(dims)), dims);
  };
  const Array positions = options.replace ? with_replacement() : without_replacement();
  return stream.wrap(take(items, positions, options.axis));
}

}  // namespace minitvm::random
