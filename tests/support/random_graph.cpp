#include "support/random_graph.h"

#include "graph/reference/evaluate.h"
#include "support/base/hash.h"
#include "support/compare.h"
#include "support/generator.h"
#include "support/rounding_noise.h"

namespace minitvm::ir {
namespace {

/// In elements, by `bulk`. Larger values are not built upon.
constexpr int64_t kLargestKept = 12000;
constexpr int kInputSets = 3;

/// Counts an empty axis as 1, since a reduction or a concatenation may remove it.
int64_t bulk(const Dims& shape) {
  return estimate(product(map_each(shape, [](const Dim& extent) { return max(extent, 1); })));
}

bool is_well_conditioned(const RandomProgram& program) {
  const Module noisy = with_rounding_noise(program.module);
  return std::ranges::all_of(program.input_sets, [&](const NamedTensors& inputs) {
    return static_cast<bool>(close(evaluate(program.module, inputs), evaluate(noisy, inputs)));
  });
}

}  // namespace

RandomProgram random_program(int seed) {
  for (uint64_t attempt = 0;; ++attempt) {
    RandomProgram program = Generator(hash_combine(hash_combine(1, seed), attempt)).program();
    if (is_well_conditioned(program)) return program;
  }
}

RandomProgram Generator::program() {
  if (chance(45)) usual_dtype_ = one_of<DataType>({kDataTypes.begin(), kDataTypes.end()});
  if (chance(60)) frame_.sizes = {Symbol("a"), Symbol("b")};
  const Value first = keep(input(Type::tensor(usual_dtype_, any_shape(between(1, 4)))));
  frame_.sizes = bare_symbols({b().type(first)});

  for (int64_t step = 0, steps = between(2, 6); step < steps; ++step) {
    b().source = "step " + std::to_string(step);
    keep(any_step(any_value()));
  }
  Values results = frame_.pool;
  std::erase_if(results,
                [&](Value x) { return x != frame_.pool.back() && frame_.used.contains(x); });
  if (chance(25)) results.push_back(one_of(frame_.pool));
  if (chance(8)) results.push_back(first);
  if (chance(8)) results.push_back(apply(Constant{any_tensor(any_dtype(), {3})}));

  RandomProgram program{{joined({b().finish("main", results)}, callees_), inputs_}};
  for (size_t i = 0; i < results.size(); ++i) {
    program.module.outputs.push_back("y" + std::to_string(i));
  }
  for (int set = 0; set < kInputSets; ++set) {
    program.input_sets.push_back(any_inputs(program.module.entry().signature, set));
  }
  return program;
}

int64_t Generator::between(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(random_() % static_cast<uint64_t>(high - low + 1));
}

Ints Generator::several(size_t count, const Ints& choices) {
  return map_each(Ints(count), [&](int64_t) { return one_of(choices); });
}

Ints Generator::permutation(size_t count) {
  Ints order = sequence(0, count);
  for (int64_t i = 1; i < std::ssize(order); ++i) std::swap(order[i], order[between(0, i)]);
  return order;
}

Ints Generator::some_axes(size_t rank) {
  const Ints order = permutation(rank);
  Ints axes = part(order, 0, chance(65) ? 1 : between(1, std::ssize(order)));
  std::ranges::sort(axes);
  return axes;
}

DataType Generator::any_dtype() {
  return chance(35) ? usual_dtype_ : one_of<DataType>({kDataTypes.begin(), kDataTypes.end()});
}

Dim Generator::any_extent() {
  if (!frame_.sizes.empty() && chance(35)) return one_of(frame_.sizes);
  return chance(2) ? 0 : one_of<int64_t>({1, 2, 3, 3, 4, 5, 7, 8, 16, 17, 33});
}

Dims Generator::any_shape(int64_t rank) {
  while (true) {
    const Dims shape = map_each(Ints(rank), [&](int64_t) { return any_extent(); });
    if (bulk(shape) <= kLargestKept / 2) return shape;
  }
}

Tensor Generator::any_tensor(DataType dtype, const Shape& shape) {
  Tensor tensor(dtype, shape);
  const int64_t grain = chance(30) ? 2 : 1000003;  // a coarse one makes ties
  const bool has_extremes = is_integer(dtype) && chance(20);
  const auto any_scalar = [&] {
    if (has_extremes && chance(15))
      return one_of<Scalar>({Scalar::lowest(dtype), Scalar::highest(dtype)});
    if (dtype == DataType::Bool) return Scalar::from_int(dtype, between(0, 1));
    if (!is_float(dtype))
      return Scalar::from_int(dtype, between(is_signed_integer(dtype) ? -9 : 0, 9));
    const auto grains = static_cast<double>(between(-2 * grain, 2 * grain));
    return Scalar::from_double(dtype, grains / static_cast<double>(grain));
  };
  for (int64_t i = 0; i < tensor.size(); ++i) set_element(tensor, i, any_scalar());
  return tensor;
}

NamedTensors Generator::any_inputs(const Signature& signature, int set) {
  const std::array<Ints, kInputSets> choices{{{2, 3, 5, 8}, {0, 1, 1, 4}, {7, 16, 17, 33}}};
  Substitution sizes;
  for (const Symbol& symbol : bare_symbols(signature.params)) {
    if (one_or_.contains(symbol)) {
      sizes.emplace(symbol, chance(50) ? 1 : substitute(one_or_.at(symbol), sizes));
    } else {
      sizes.emplace(symbol, one_of(choices.at(set)));
    }
  }
  NamedTensors tensors;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i].weight) continue;
    const Type& type = signature.params[i];
    tensors[inputs_[i].name] = any_tensor(type.dtype, *as_constants(substitute(type.shape, sizes)));
  }
  return tensors;
}

Value Generator::derived(Value result, const Values& origins) {
  if (!std::ranges::all_of(origins, [&](Value x) { return is_exact(x); })) untracked(result);
  return result;
}

Value Generator::apply(const Op& op, const Values& operands) {
  const Value result = derived(b().apply(op, operands), operands);
  return rounds_freely(op, b().dtype(result)) ? untracked(result) : result;
}

Value Generator::splat(const Type& type, double value) {
  const Value scalar = apply(Constant{filled({}, Scalar::from_double(type.dtype, value))});
  return type.rank() == 0 ? scalar : apply(Broadcast{type.shape}, {scalar});
}

Value Generator::input(const Type& type, std::optional<Tensor> weight) {
  inputs_.push_back({(weight ? "w" : "x") + std::to_string(inputs_.size()), std::move(weight)});
  return b().parameter(type);
}

Value Generator::source(const Type& type) {
  const auto shape = as_constants(type.shape);
  const auto is_given = [&](const Symbol& symbol) { return contains(frame_.sizes, symbol); };
  const bool can_be_input = depth_ == 0 && std::ranges::all_of(type.shape, [&](const Dim& extent) {
                              return std::ranges::all_of(symbols_of(extent), is_given);
                            });
  if (can_be_input && (!shape || chance(40))) return input(type);
  if (shape) {
    const Tensor tensor = any_tensor(type.dtype, *shape);
    return depth_ == 0 && chance(60) ? input(type, tensor) : apply(Constant{tensor});
  }
  // A short table, repeated to fill the shape.
  const Value places = apply(Reshape{type.shape}, {apply(Iota{product(type.shape)})});
  const Value index = map(ScalarOp::Rem, {places, splat(b().type(places), 11)});
  return apply(Gather{}, {apply(Constant{any_tensor(type.dtype, {11})}), index});
}

Value Generator::like(const Type& type, bool exact) {
  Values fitting = frame_.pool;
  std::erase_if(fitting, [&](Value x) { return b().type(x) != type || (exact && !is_exact(x)); });
  if (!fitting.empty() && chance(55)) return one_of(fitting);
  if (type.rank() == 0 || chance(40)) return source(type);
  Dims smaller = part(type.shape, between(0, std::ssize(type.shape)));
  for (Dim& extent : smaller) extent = chance(30) ? 1 : extent;
  return apply(Broadcast{type.shape}, {source(Type::tensor(type.dtype, smaller))});
}

Value Generator::any_value() {
  const Value x = chance(70) ? frame_.pool.back() : one_of(frame_.pool);
  frame_.used.insert(x);
  return x;
}

Value Generator::keep(Value x) {
  if (bulk(b().shape(x)) <= kLargestKept && b().rank(x) <= 5) frame_.pool.push_back(x);
  return x;
}

Value Generator::any_step(Value x) {
  using G = Generator;
  if (depth_ < 2 && chance(depth_ == 0 ? 18 : 8)) {
    return (this->*one_of<Step>({&G::branch, &G::loop, &G::scan, &G::call, &G::composite,
                                 &G::through_tuple, &G::through_pack, &G::through_list}))(x);
  }
  if (chance(25)) {
    const Step heavy =
        one_of<Step>({&G::contract, &G::contract, &G::convolve, &G::convolve, &G::pool});
    Value y = (this->*heavy)(x);
    if (chance(25)) keep(y);
    for (int64_t count = between(0, 2); count > 0; --count) y = elementwise(y);
    return y;
  }
  return (this->*one_of<Step>({&G::elementwise,    &G::elementwise,
                               &G::elementwise,    &G::comparison,
                               &G::cast,           &G::cast,
                               &G::reduce,         &G::reduce,
                               &G::normalize,      &G::normalize,
                               &G::running_sum,    &G::views,
                               &G::views,          &G::views,
                               &G::concat,         &G::update,
                               &G::gather,         &G::scatter,
                               &G::resize_by_data, &G::broadcast_at_run_time}))(x);
}

}  // namespace minitvm::ir
