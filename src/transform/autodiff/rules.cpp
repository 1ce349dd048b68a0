#include "transform/autodiff/rules.h"

#include <algorithm>

#include "support/base/error.h"
#include "transform/autodiff/activity.h"
#include "transform/autodiff/derive.h"
#include "transform/autodiff/linalg_rules.h"
#include "transform/autodiff/tangents.h"

namespace minitvm::autodiff {

using namespace ir;
using nn::Array;

namespace {

template <class... Kinds>
bool is(const Op& op) {
  return (std::holds_alternative<Kinds>(op) || ...);
}

Array weighted(const Site& site, const Array& x, const std::optional<Array>& weights) {
  if (!weights) return x;
  const Array term = nn::cast(x, weights->dtype()) * *weights;
  return site.may_be_absent ? zero_guard(term, equal(x, 0)) : term;
}

/// The sum, over the operands that have a tangent, of what each contributes.
Value sum_of_terms(const Site& site, const Optionals& tangents,
                   const std::function<Array(size_t, const Array&)>& term) {
  std::optional<Value> sum;
  for (size_t i = 0; i < tangents.size(); ++i) {
    if (!tangents[i]) continue;
    const Array tangent(site.builder, *tangents[i]);
    const Value next = guarded(site, i, tangent, term(i, tangent)).value();
    sum = sum ? add(site.builder, *sum, next) : next;
  }
  return sum.value();
}

Values filled_in(Builder& builder, const Optionals& derivatives, const Types& types) {
  return map_each(sequence(0, types.size()),
                  [&](int64_t i) { return or_zeros(builder, derivatives[i], types[i]); });
}

/// The operands in which a linear operation is linear; the others are indices.
size_t linear_operands(const Site& site) {
  if (is<Gather>(site.op)) return 1;
  return is<Scatter>(site.op) ? 2 : site.operand_types.size();
}

Value push_forward_linear(const Site& site, const Optionals& tangents) {
  Builder& b = site.builder;
  Op op = site.op;
  Values operands = filled_in(b, tangents, part(site.operand_types, 0, linear_operands(site)));
  if (auto* reduce = std::get_if<Reduce>(&op)) {
    operands[0] = weighted(site, {b, operands[0]}, reduce_weights(site, *reduce)).value();
    reduce->combiner = ScalarOp::Add;
  } else if (auto* scatter = std::get_if<Scatter>(&op); scatter != nullptr && scatter->combiner) {
    for (const size_t i : {0, 1}) {
      operands[i] = weighted(site, {b, operands[i]}, scatter_weights(site, *scatter, i)).value();
    }
    scatter->combiner = ScalarOp::Add;
  }
  while (operands.size() < tangents.size()) operands.push_back(site.fetch(operands.size()));
  return b.apply(op, operands);
}

/// The contribution of an operation on tuples or packs, or nothing for any other operation.
std::optional<Value> pull_back_record(const Site& site, size_t i, const Optionals& cotangents) {
  Builder& b = site.builder;
  if (is<Tuple>(site.op)) return b.apply(Element{static_cast<int64_t>(i)}, {*cotangents[0]});
  if (is<Pack>(site.op)) return unpack_derivatives(b, *cotangents[0], site.operand_types)[i];
  if (is<Unpack>(site.op)) return pack_derivatives(b, filled_in(b, cotangents, site.result_types));
  if (is<AddPacks>(site.op)) return cotangents[0];
  if (const auto* element = std::get_if<Element>(&site.op)) {
    const Types& types = site.operand_types[0].elements;
    Optionals only(types.size());
    only[element->index] = cotangents[0];
    return b.apply(Tuple{}, filled_in(b, only, types));
  }
  return std::nullopt;
}

/// The derivatives of a product of bfloat16 factors are such products too, and so have the same
/// fast instructions. Float16 has too short a range for the cotangent of a float32 sum.
Array as_factor(const Site& site, const Array& g) {
  const auto is_narrow = [](const Type& type) { return type.dtype == DataType::BFloat16; };
  return g.dtype() == DataType::Float32 && std::ranges::all_of(site.operand_types, is_narrow)
             ? nn::cast(g, DataType::BFloat16)
             : g;
}

Array pull_back_tensor(const Site& site, size_t i, const Array& g) {
  const DataType dtype = site.operand_types[i].dtype;
  if (const auto* map = std::get_if<Map>(&site.op))
    return guarded(site, i, g, times_partial(site, map->op, i, g));
  if (is<Composite>(site.op)) return guarded(site, i, g, times_jacobian(site, i, g, true));
  if (is<Contract, Conv>(site.op))
    return nn::cast(guarded(site, i, g, transpose(site, i, as_factor(site, g))), dtype);
  std::optional<Array> weights;
  if (const auto* reduce = std::get_if<Reduce>(&site.op)) weights = reduce_weights(site, *reduce);
  if (const auto* scatter = std::get_if<Scatter>(&site.op))
    weights = scatter_weights(site, *scatter, i);
  return nn::cast(weighted(site, transpose(site, i, g), weights), dtype);
}

}  // namespace

Optionals push_forward(const Site& site, const Optionals& tangents) {
  Builder& b = site.builder;
  if (const auto* map = std::get_if<Map>(&site.op)) {
    return {sum_of_terms(site, tangents, [&](size_t i, const Array& tangent) {
      return times_partial(site, map->op, i, tangent);
    })};
  }
  if (is<Contract, Conv>(site.op)) {
    return {sum_of_terms(site, tangents, [&](size_t i, const Array& tangent) {
      return i == 0 ? nn::emit(site.op, {tangent, site.operand(1)})
                    : nn::emit(site.op, {site.operand(0), tangent});
    })};
  }
  if (is_linalg(site.op)) return push_forward_linalg(site, tangents);
  if (is<Composite>(site.op)) {
    return {sum_of_terms(site, tangents, [&](size_t i, const Array& tangent) {
      return times_jacobian(site, i, tangent, false);
    })};
  }
  if (is<Pack>(site.op)) return {pack_derivatives(b, filled_in(b, tangents, site.operand_types))};
  if (is<Unpack>(site.op)) {
    const Values fields = unpack_derivatives(b, *tangents[0], site.result_types);
    return {fields.begin(), fields.end()};
  }
  return {push_forward_linear(site, tangents)};
}

Value pull_back(const Site& site, size_t i, const Optionals& cotangents,
                const std::optional<Value>& sum, bool in_loop) {
  Builder& b = site.builder;
  const auto* slice = std::get_if<Slice>(&site.op);
  if (sum && is<Gather>(site.op)) {
    return b.apply(Scatter{ScalarOp::Add},
                   joined({*sum, *cotangents[0]}, nn::values_of(indices_of(site))));
  }
  if (sum && in_loop && slice != nullptr && slice->steps == Ints(slice->steps.size(), 1)) {
    return b.apply(UpdateSlice{slice->starts},
                   {*sum, add(b, b.apply(*slice, {*sum}), *cotangents[0])});
  }
  std::optional<Value> contribution = pull_back_record(site, i, cotangents);
  if (!contribution) contribution = pull_back_tensor(site, i, {b, *cotangents[0]}).value();
  const Value term = conform(b, *contribution, site.operand_types[i]);
  return sum ? add(b, *sum, term) : term;
}

Ints fetched_by_pull_back(const Op& op, size_t operands, size_t i) {
  if (const auto* map = std::get_if<Map>(&op)) return fetched_by_partial(map->op, i);
  if (is<Contract, Conv>(op)) return {i == 0 ? 1 : 0};
  if (is<Gather>(op)) return sequence(1, operands);
  if (const auto* composite = std::get_if<Composite>(&op)) {
    return is_linalg(op) ? fetched_by_linalg(*composite) : fetched_by_jacobian(*composite);
  }
  if (const auto* reduce = std::get_if<Reduce>(&op)) {
    return reduce->combiner == ScalarOp::Add ? Ints{} : Ints{0, 1};
  }
  if (const auto* scatter = std::get_if<Scatter>(&op)) {
    const bool is_linear = scatter->combiner.value_or(ScalarOp::Add) == ScalarOp::Add;
    return is_linear ? sequence(2, operands) : sequence(0, operands + 1);
  }
  return {};
}

nn::Arrays indices_of(const Site& site) {
  return map_each(sequence(linear_operands(site), site.operand_types.size()),
                  [&](int64_t i) { return site.operand(i); });
}

std::vector<std::string> builtin_rules() {
  std::vector<std::string> names = joined(stable_rules(), linalg_rules());
  for (const Op& op :
       {Op(Cast{}), Op(Reshape{}), Op(Transpose{}), Op(Broadcast{}), Op(Slice{}), Op(Pad{}),
        Op(Concat{}), Op(UpdateSlice{}), Op(Window{}), Op(Unwindow{}), Op(Gather{}), Op(Scatter{}),
        Op(Reduce{}), Op(CumSum{}), Op(Contract{}), Op(Conv{})}) {
    names.push_back(name_of(op));
  }
  for (int code = 0; code <= static_cast<int>(ScalarOp::MulAdd); ++code) {
    const auto op = static_cast<ScalarOp>(code);
    if (gives_floats(op)) names.emplace_back(name_of(op));
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace minitvm::autodiff
