#include <minitvm/autodiff.h>

#include <set>

#include "support/base/error.h"
#include "transform/autodiff/tangents.h"
#include "transform/autodiff_api/builder_extension.h"
#include "transform/autodiff_api/common.h"

namespace minitvm::autodiff {
namespace {

/// Lets public values be made in any builder, such as that of a derived function.
class BorrowedBuilder {
 public:
  explicit BorrowedBuilder(ir::Builder& lender) : lender_(lender) {
    std::swap(frame().builder, lender_);
  }
  BorrowedBuilder(const BorrowedBuilder&) = delete;
  BorrowedBuilder& operator=(const BorrowedBuilder&) = delete;
  ~BorrowedBuilder() { std::swap(frame().builder, lender_); }

  builder::Frame& frame() const { return *state_of(borrower_).frame; }

 private:
  ir::Builder& lender_;
  GraphBuilder borrower_;
};

Optionals apply(const std::string& operation, const GradientComputer& computer,
                ir::Builder& builder, const ir::Values& inputs, const ir::Values& outputs,
                const ir::Values& cotangents) {
  if (outputs.size() != 1) {
    fail("the gradient rule of '{}' is for one result, not {}", operation, outputs.size());
  }
  const ir::Values gradients = [&] {
    const BorrowedBuilder borrowed(builder);
    builder::Frame& frame = borrowed.frame();
    return frame.unwrap(computer.compute_gradient(frame.wrap(outputs[0]), frame.wrap(cotangents[0]),
                                                  frame.wrap(inputs)));
  }();
  if (gradients.size() != inputs.size()) {
    fail("the gradient rule of '{}' must give one gradient for each of its {} inputs, not {}",
         operation, inputs.size(), gradients.size());
  }
  return map_each(sequence(0, inputs.size()), [&](int64_t i) -> std::optional<ir::Value> {
    if (!is_differentiable(builder.type(inputs[i]))) return std::nullopt;
    return conform_checked(builder, gradients[i], builder.type(inputs[i]),
                           fmt::format("gradient from the rule of '{}'", operation));
  });
}

bool are_independent(const ir::Builder& builder, const ir::Values& values) {
  return std::ranges::all_of(values, [&](ir::Value value) {
    const ir::Values before = ancestors(builder, {value});
    return std::ranges::count_if(values, [&](ir::Value v) { return contains(before, v); }) == 1;
  });
}

}  // namespace

void GradientRegistry::register_gradient(const std::string& operation,
                                         std::shared_ptr<const GradientComputer> computer) {
  if (!computer) fail("the gradient rule of '{}' is null", operation);
  // Derived functions are told apart by the identity of their rules, so those never change.
  State next = state_ ? *state_ : State();
  next.rules[operation] = [operation, computer = std::move(computer)](
                              ir::Builder& builder, const ir::Values& inputs,
                              const ir::Values& outputs, const ir::Values& cotangents) {
    return apply(operation, *computer, builder, inputs, outputs, cotangents);
  };
  state_ = std::make_shared<const State>(std::move(next));
}

std::vector<std::string> GradientRegistry::list_supported_operations() const {
  const std::vector<std::string> builtin = builtin_rules();
  std::set<std::string> names(builtin.begin(), builtin.end());
  if (state_) {
    for (const auto& [name, rule] : state_->rules) names.insert(name);
  }
  return {names.begin(), names.end()};
}

Values GradientRegistry::compute_gradient(const std::string& operation, const Value& output,
                                          const Value& output_gradient,
                                          const Values& inputs) const {
  builder::Frame& frame = *state_of(output).frame;
  ir::Builder& builder = frame.builder;
  ir::Value result = frame.unwrap(output);
  ir::Values operands = frame.unwrap(inputs);
  const ir::Value cotangent =
      conform_checked(builder, frame.unwrap(output_gradient), builder.type(result), "cotangent");

  if (state_ && state_->rules.contains(operation)) {
    const Optionals given = state_->rules.at(operation)(builder, operands, {result}, {cotangent});
    return frame.wrap(map_each(sequence(0, given.size()), [&](int64_t i) {
      return or_zeros(builder, given[i], builder.type(operands[i]));
    }));
  }

  const ir::Node* node = builder.definition(result);
  const bool is_named = node != nullptr && ir::name_of(node->op) == operation;
  if (!is_named && !contains(builtin_rules(), operation)) {
    fail("no gradient rule is registered for '{}'", operation);
  }
  // Each input must get only what reaches it directly, also in x * x or x + f(x).
  if (is_named && node->regions.empty() && node->binds.empty() && node->results.size() == 1 &&
      node->operands == operands) {
    operands = map_each(operands, [&](ir::Value operand) { return alias(builder, operand); });
    result = builder.apply(node->op, operands);
  } else if (!are_independent(builder, operands)) {
    fail("the inputs of '{}' depend on each other; use `vjp` for their whole gradients", operation);
  }
  return frame.wrap(
      reverse(builder, functions_of(output), {result}, {cotangent}, operands, {}, &copies_of(frame))
          .derivatives);
}

Values named_operation(const std::string& name, const Values& inputs,
                       const GraphBuilder::Body& body) {
  if (inputs.empty()) fail("the operation '{}' needs an input", name);
  BuilderState& state = builder::owner_of(inputs[0]);
  builder::Frame& frame = *state.frame;
  const ir::Values operands = frame.unwrap(inputs);
  ir::Node node{
      .regions = moved(frame.builder.region(frame.builder.types(operands), state.adapted(body)))};
  // A rule could give no gradient to such a value.
  if (!ir::uses_of(node).empty()) fail("the operation '{}' uses a value that is no input", name);
  return frame.wrap(frame.builder.emit(ir::Composite{name}, operands, std::move(node.regions)));
}

}  // namespace minitvm::autodiff
