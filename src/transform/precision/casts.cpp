#include "transform/precision/casts.h"

#include <algorithm>
#include <array>

#include "graph/ir/markers.h"
#include "support/base/conversion.h"
#include "transform/precision/int16.h"
#include "transform/precision/operations.h"

namespace minitvm::precision {

using namespace ir;

namespace {

/// Whether an operation on float16 can give a finite result that float16 cannot hold.
bool may_overflow(ScalarOp op) {
  using enum ScalarOp;
  return contains(std::array{Add, Sub, Mul, MulAdd, Div, Pow, Exp, Expm1}, op);
}

}  // namespace

CastInserter::CastInserter(const Module& module, const Plan& plan, const Storage* storage,
                           Overflow overflow, Builder& builder)
    : module_(module), storage_(storage), overflow_(overflow), b_(builder) {
  for (const Choice& choice : plan) {
    for (const Node* product : choice.rounded_products) factors_[product] = choice.activations;
    if (choice.rounded_products.empty() && (choice.activations != kWide || choice.is_hinted)) {
      narrow_[choice.at] = choice.activations;
    }
  }
}

Values CastInserter::rewrite(Rewriter& rewriter, const Node& node, const Op& op,
                             const Values& operands) {
  if (narrow_.contains(&node)) {
    if (b_.source.empty()) b_.source = operation_of(node);  // for an overflow to name
    return narrow_node(rewriter, node, op, operands, narrow_.at(&node));
  }
  if (factors_.contains(&node)) {
    const DataType type = factors_.at(&node);
    if (type == DataType::Int16) {
      return {int16_product(op, {b_, operands[0]}, {b_, operands[1]}).value()};
    }
    return b_.emit(op, map_each(operands, [&](Value x) { return cast(x, type); }));
  }
  if (last_.contains(&node)) {
    const DataType type = last_.at(&node);
    bool is_ready = true;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (is_float32(rewriter.from().type(node.operands[i])) && is_narrowed(node, i)) {
        is_ready = is_ready && b_.dtype(operands[i]) == type;
      }
    }
    if (is_ready) return narrow_node(rewriter, node, op, operands, type);
  }
  return exact_node(rewriter, node, op, operands);
}

Value CastInserter::cast(Value value, DataType type) {
  if (!b_.type(value).is_tensor() || b_.dtype(value) == type) return value;
  const auto known = casts_.find({value, type});
  if (known != casts_.end() && b_.in_scope(known->second)) return known->second;
  return casts_[{value, type}] = round(Cast{type}, {value}, type);
}

Value CastInserter::round(const Op& op, const Values& operands, DataType type) {
  const auto* map = std::get_if<Map>(&op);
  if (overflow_ == Overflow::Infinity || type != DataType::Float16 ||
      (map != nullptr && !may_overflow(map->op))) {
    return b_.apply(op, operands);
  }
  return b_.composite({std::string(kOverflowChecked)}, operands,
                      [&](const Values& params) { return b_.emit(op, params); })[0];
}

Values CastInserter::restore(const Function& function, const Values& old_values, Values values) {
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = cast(values[i], function.type(old_values[i]).dtype);
  }
  return values;
}

Values CastInserter::narrow_node(Rewriter& rewriter, const Node& node, const Op& op,
                                 const Values& operands, DataType type) {
  const auto rounded = [&](const Values& old_values, Values values) {
    for (size_t i = 0; i < values.size(); ++i) {
      if (is_float32(rewriter.from().type(old_values[i]))) {
        values[i] = cast(values[i], is_narrowed(node, i) ? type : kWide);
      }
    }
    return values;
  };
  const Values narrow = rounded(node.operands, operands);
  if (node.is<Map>()) {
    // An operation that the model itself does in another type keeps its meaning.
    const bool is_converted = is_float32(rewriter.from().type(node.results[0]));
    return is_converted ? Values{round(op, narrow, type)} : b_.emit(op, narrow);
  }
  if (!node.is<Composite>()) return rounded(node.results, exact_node(rewriter, node, op, narrow));

  const Region& body = node.regions[0];
  if (!body.nodes.empty() && body.nodes.back().results == body.results &&
      body.nodes.back().is<Map, Composite>()) {
    last_[&body.nodes.back()] = type;
  }
  return b_.composite(std::get<Composite>(op), narrow, [&](const Values& params) {
    return rounded(node.results, rewriter.splice(body, params));
  });
}

/// Copies a node that is not narrow. It computes what it did before, from operands that may be
/// narrow.
Values CastInserter::exact_node(Rewriter& rewriter, const Node& node, const Op& op,
                                const Values& operands) {
  const Function& function = rewriter.from();
  if (const auto* constant = node.as<Constant>()) {
    const DataType type = kept_as(function, node.results[0]);
    return b_.emit(type == constant->value.dtype() ? op
                                                   : Constant{converted(constant->value, type)});
  }
  if (const auto* call = node.as<Call>()) {
    const Function& callee = module_.function(call->callee);
    return b_.emit(op, map_each(sequence(0, operands.size()), [&](int64_t i) {
                     return cast(operands[i], kept_as(callee, callee.body.params[i]));
                   }));
  }
  if (node.is<Cast>() && is_float32(function.type(node.operands[0]))) {
    // The model's own cast is not checked, since it would overflow without the conversion too.
    return b_.dtype(operands[0]) == node.as<Cast>()->to ? operands : b_.emit(op, operands);
  }
  const auto is_like_first = [&](Value value) { return b_.dtype(value) == b_.dtype(operands[0]); };
  const bool takes_any_type =
      node.is<Composite>()
          ? is_container(node) || only_moves(function, node)
          : (only_moves(function, node) && std::ranges::all_of(operands, is_like_first)) ||
                (node.is<Contract, Conv>() && is_float32(function.type(node.results[0])));
  if (takes_any_type) return rewriter.copy(node, op, operands);
  if (!node.regions.empty()) return control(rewriter, node, op, operands);
  return rewriter.copy(node, op, restore(function, node.operands, operands));
}

/// Copies a branch, a loop or a composite. Its regions give results of the original types, however
/// narrow they are inside.
Values CastInserter::control(Rewriter& rewriter, const Node& node, const Op& op,
                             const Values& operands) {
  const Function& function = rewriter.from();
  const auto body = [&](size_t i) -> Builder::Body {
    return [&, &region = node.regions[i]](const Values& params) {
      return restore(function, region.results, rewriter.splice(region, params));
    };
  };
  const auto* scan = std::get_if<Scan>(&op);
  const size_t fixed = scan != nullptr ? scan->carries : operands.size();
  const Values arguments =
      joined(restore(function, node.operands, part(operands, 0, fixed)), part(operands, fixed));
  if (node.is<Composite>()) return b_.composite(std::get<Composite>(op), arguments, body(0));
  if (node.is<If>()) return b_.branch(arguments[0], body(0), body(1));
  const Types carried = rewriter.translate(part(node.results, 0, fixed));
  return scan != nullptr ? b_.scan(*scan, arguments, body(0), carried)
                         : b_.loop(arguments, body(0), body(1), carried);
}

DataType CastInserter::kept_as(const Function& function, Value value) const {
  return storage_ != nullptr ? storage_->of(function, value) : function.type(value).dtype;
}

Module apply_plan(const Module& module, const Hazards& hazards, const Plan& plan,
                  bool master_weights) {
  const Storage storage(module, hazards, plan);
  Module result{{}, module.inputs, module.outputs};
  for (const Function& function : module.functions) {
    Builder builder;
    CastInserter inserter(module, plan, &storage,
                          master_weights ? Overflow::Infinity : Overflow::Error, builder);
    const auto types =
        map_each(function.body.params, [&](Value param) { return storage.of(function, param); });
    Values arguments;
    for (size_t i = 0; i < types.size(); ++i) {
      Type type = function.signature.params[i];
      if (&function != &module.entry()) {
        type.dtype = types[i];
      } else if (Input& input = result.inputs[i];
                 input.weight && types[i] != type.dtype && !master_weights && !input.overridable) {
        input.weight = converted(*input.weight, type.dtype = types[i]);
      }
      arguments.push_back(builder.parameter(type));
    }
    for (size_t i = 0; &function == &module.entry() && i < types.size(); ++i) {
      if (!master_weights) builder.source = module.inputs[i].name;  // for an overflow to name
      arguments[i] = inserter.cast(arguments[i], types[i]);
    }
    builder.source.clear();

    Rewriter rewriter(function, builder, std::bind_front(&CastInserter::rewrite, &inserter));
    const Values results = inserter.restore(function, function.body.results,
                                            rewriter.splice(function.body, arguments));
    result.functions.push_back(
        &function == &module.entry()
            ? builder.finish(function.name, results)
            : builder.finish(function.name, results, function.signature.results));
  }
  return result;
}

}  // namespace minitvm::precision
