#pragma once

// The inside of random_program.

#include <random>
#include <set>

#include "graph/ir/builder.h"
#include "support/random_graph.h"

namespace minitvm::ir {

/// Builds one program as a series of steps, each of which derives a tensor from an earlier one.
class Generator {
 public:
  explicit Generator(uint64_t seed) : random_(seed) {}

  RandomProgram program();

 private:
  using Step = Value (Generator::*)(Value);

  /// The function that is being built.
  struct Frame {
    Builder builder;
    /// The tensors in scope that later steps may use.
    Values pool;
    /// The floats in which correct implementations may differ. No operation that is discontinuous,
    /// or that changes the precision, is applied to one.
    std::set<Value> inexact;
    std::set<Value> used;
    /// The symbols of the entry's parameters.
    Symbols sizes;
  };

  // ---- random_graph.cpp: choices, sources and the whole program

  /// Both ends are included.
  int64_t between(int64_t low, int64_t high);
  bool chance(int64_t percent) { return between(0, 99) < percent; }
  template <class T>
  T one_of(const std::vector<T>& items) {
    return items[between(0, std::ssize(items) - 1)];
  }
  Ints several(size_t count, const Ints& choices);
  Ints permutation(size_t count);
  /// At least one axis, ascending.
  Ints some_axes(size_t rank);
  DataType any_dtype();
  Dim any_extent();
  Dims any_shape(int64_t rank);
  Tensor any_tensor(DataType dtype, const Shape& shape);
  NamedTensors any_inputs(const Signature& signature, int set);

  Builder& b() { return frame_.builder; }
  bool is_exact(Value x) const { return !frame_.inexact.contains(x); }
  /// Notes that `result` is inexact if one of `origins` is.
  Value derived(Value result, const Values& origins);
  Value apply(const Op& op, const Values& operands = {});
  Value map(ScalarOp op, const Values& operands) { return apply(Map{op}, operands); }
  Value splat(const Type& type, double value);
  Value integer(int64_t value) { return apply(Constant{Tensor::of<int64_t>({}, {value})}); }
  Value input(const Type& type, std::optional<Tensor> weight = std::nullopt);
  /// A new input, weight, constant or pattern.
  Value source(const Type& type);
  /// Any value of the type, old or new.
  Value like(const Type& type, bool exact = false);
  Value any_value();
  Value keep(Value x);
  Value any_step(Value x);

  // ---- random_arithmetic.cpp

  Value clamped(Value x);
  Value positive(Value x);
  /// x if it is exact, or else another value of its type.
  Value exact(Value x) { return is_exact(x) ? x : like(b().type(x), true); }
  /// x as a number that can be summed in `accumulator`.
  Value summand(Value x);
  DataType accumulator(Value x);
  Value comparison(Value x);
  Value elementwise(Value x);
  Value on_floats(Value x);
  Value on_bits(Value x);
  Value cast(Value x);
  Value reduce(Value x);
  Value normalize(Value x);
  Value running_sum(Value x);
  Value contract(Value x);
  Value convolve(Value x);
  Value pool(Value x);

  // ---- random_moves.cpp

  /// x if it has an axis, or else as a vector.
  Value ranked(Value x);
  Value reshape(Value x);
  Value transpose(Value x);
  Value broadcast(Value x);
  Value broadcast_at_run_time(Value x);
  Value slice(Value x);
  Value pad(Value x);
  Value concat(Value x);
  Value update(Value x);
  Values indices(Value x);
  Value gather(Value x);
  Value scatter(Value x);
  Value views(Value x);
  Value resize_by_data(Value x);

  // ---- random_control.cpp

  /// A body that puts its tensor parameters in the pool, and leaves the pool as it found it.
  Builder::Body scoped(const Builder::Body& body);
  /// Another value of the same type.
  Value evolve(Value x);
  /// Another value of the same type but for its extents.
  Value vary(Value x);
  /// Marks a float whose origin is not followed as inexact.
  Value untracked(Value x);
  Value condition();
  Value small_count();
  Values repeat(const Values& first, const Builder::Body& body);
  Value branch(Value x);
  Value loop(Value x);
  Value scan(Value x);
  Value call(Value x);
  Value composite(Value x);
  Value through_tuple(Value x);
  Value through_pack(Value x);
  Value through_list(Value x);

  std::mt19937_64 random_;
  Frame frame_;
  /// How many regions and functions are open.
  int depth_ = 0;
  DataType usual_dtype_ = DataType::Float32;
  std::vector<Function> callees_;
  int callees_begun_ = 0;
  std::vector<Input> inputs_;
  /// Each of these sizes is 1 or the other at run time.
  Substitution one_or_;
};

}  // namespace minitvm::ir
