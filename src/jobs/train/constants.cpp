#include "jobs/train/constants.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "graph/ir/markers.h"
#include "support/base/scalar.h"
#include "transform/quantize/masks.h"

namespace minitvm::training {
namespace {

using Use = Dataflow::Use;
using enum ScalarOp;

bool is_zeros_and_ones(const Tensor& tensor) {
  int64_t zeros = 0;
  int64_t ones = 0;
  quantize::for_each_number(tensor, [&](double x) {
    zeros += x == 0 ? 1 : 0;
    ones += x == 1 ? 1 : 0;
  });
  return zeros > 0 && ones > 0 && zeros + ones == tensor.size();
}

bool applies(const ir::Node* node, std::initializer_list<ScalarOp> ops) {
  return node != nullptr && node->is<ir::Map>() && contains(ops, node->as<ir::Map>()->op);
}

/// The cosines and sines that rotate attention's queries and keys follow from a formula.
bool is_rotary_table(const ir::Function& entry, ir::Value weight) {
  return entry.type(weight).rank() == 2 &&
         std::ranges::any_of(entry.body.nodes, [&](const ir::Node& node) {
           const auto* op = node.as<ir::Composite>();
           return op != nullptr && contains(node.operands, weight) &&
                  (op->tag.ends_with(".RotaryEmbedding") ||
                   op->tag.ends_with(".GroupQueryAttention"));
         });
}

/// Decides the role of one weight.
class WeightUses {
 public:
  WeightUses(const Dataflow& flow, ir::Value weight, const Tensor& tensor,
             std::optional<ir::Value> logits)
      : flow_(flow),
        tensor_(tensor),
        logits_(logits),
        uses_(flow.uses(weight)),
        number_(flow.number(weight)) {}

  bool is_exponent() const {
    return any([](const Use& use) { return applies(use.node, {Pow}) && use.operand == 1; });
  }

  bool is_epsilon() const {
    constexpr double kLargest = 1.001e-3;
    return number_ && *number_ > 0 && *number_ < kLargest && any([&](const Use& use) {
             return applies(use.node, {Add, Max}) && must_not_be_zero(use.node->results[0]);
           });
  }

  bool is_mask() const {
    // No bias is this low. A mask of smaller magnitude is told from a bias by the softmax that
    // follows it.
    constexpr double kSurelyMask = -9000;
    constexpr int kSteps = 4;
    if (quantize::holds_mask(tensor_)) {
      const bool is_sure = quantize::extreme_of(tensor_) < kSurelyMask;
      return any([&](const Use& use) {
        return multiplies(*use.node) ? use.operand > 1 && is_sure
                                     : is_sure || leads_to_softmax(*use.node, kSteps);
      });
    }
    if (number_ && *number_ < kSurelyMask)
      return any([](const Use& use) { return applies(use.node, {Select}); });
    return is_zeros_and_ones(tensor_) && any([&](const Use& use) {
             const bool is_complement =
                 applies(use.node, {Sub}) && flow_.number(use.node->operands[0]) == 1;
             return is_complement || applies(use.node, {Mul});
           });
  }

  /// Says whether it only turns positions, which are integers, into the angles of sines and
  /// cosines.
  bool is_frequencies() const {
    const auto gives_angles = [&](const Use& use) {
      return (applies(use.node, {Mul}) || multiplies(*use.node)) &&
             use.node->operands.size() == 2 &&
             is_integer(flow_.type(flow_.origin(use.node->operands[1 - use.operand])).dtype) &&
             is_angle(use.node->results[0]);
    };
    return !uses_.empty() && std::ranges::all_of(uses_, gives_angles);
  }

  /// Says whether a weight of one element is a term, a factor or a bound of some formula.
  bool is_in_formula() const {
    return any([&](const Use& use) {
      // A formula would leave out a factor of 1 and a term of 0, and would have no factor of 0.
      // Weights usually start from 0 or 1, so such a number may be one.
      if (applies(use.node, {Mul})) return number_ != 0 && number_ != 1;
      if (applies(use.node, {Add})) return number_ != 0 && !is_bias(use);
      // A weight that must stay positive is learnt as its logarithm.
      return use.node->is<ir::Map, ir::Pad>() && !applies(use.node, {Exp});
    });
  }

 private:
  bool any(const auto& test) const { return std::ranges::any_of(uses_, test); }

  bool is_angle(ir::Value value) const {
    // A concatenation may take the same value many times, so each is followed only once.
    std::set<ir::Value> seen;
    bool has_wave = false;
    for (ir::Values waiting{value}; !waiting.empty();) {
      const std::vector<Use> uses = flow_.uses(waiting.back());
      waiting.pop_back();
      for (const Use& use : uses) {
        if (applies(use.node, {Sin, Cos})) {
          has_wave = true;
        } else if (!use.node->is<ir::Concat>()) {
          return false;
        } else if (seen.insert(use.node->results[0]).second) {
          waiting.push_back(use.node->results[0]);
        }
      }
    }
    return has_wave;
  }

  bool must_not_be_zero(ir::Value value) const {
    return std::ranges::any_of(flow_.uses(value), [](const Use& use) {
      return applies(use.node, {Sqrt, Log, Pow}) || (applies(use.node, {Div}) && use.operand == 1);
    });
  }

  bool leads_to_softmax(const ir::Node& node, int steps) const {
    if (is_tagged(node, "softmax") || is_tagged(node, "log_softmax") ||
        is_tagged(node, "log_sum_exp") || applies(&node, {Exp}))
      return true;
    if (steps == 0 || !node.is<ir::Map>()) return false;
    if (logits_ && flow_.definition(*logits_) == &node) return true;
    return std::ranges::any_of(flow_.uses(node.results[0]), [&](const Use& use) {
      return leads_to_softmax(*use.node, steps - 1);
    });
  }

  /// Whether a single number that is added is a bias. A bias has an element for each channel, so it
  /// is a single number when there is one channel.
  bool is_bias(const Use& sum) const {
    const ir::Value other = sum.node->operands[1 - sum.operand];
    const ir::Node* source = flow_.definition(other);
    const Dims& shape = flow_.type(other).shape;
    const bool has_one_channel = shape.size() < 2 || shape[1] == 1 || shape.back() == 1;
    if (source == nullptr || applies(source, {Exp, Tanh, Erf})) return false;
    if (!multiplies(*source)) return has_one_channel && !must_not_be_zero(sum.node->results[0]);
    // Several channels may share one bias, but a whole number, as in x + 3, belongs to a
    // formula.
    return has_one_channel || number_ != std::round(number_.value_or(0));
  }

  const Dataflow& flow_;
  const Tensor& tensor_;
  std::optional<ir::Value> logits_;
  std::vector<Use> uses_;
  std::optional<double> number_;
};

}  // namespace

Role role_of(const ir::Module& module, const Dataflow& flow, int64_t position,
             std::optional<ir::Value> logits) {
  const ir::Input& input = module.inputs[position];
  const Tensor& tensor = input.weight.value();
  const WeightUses uses(flow, module.entry().body.params[position], tensor, logits);
  if (uses.is_exponent() || uses.is_epsilon() || uses.is_mask() || uses.is_frequencies())
    return Role::Fixed;
  if (is_rotary_table(module.entry(), module.entry().body.params[position])) return Role::Fixed;
  if (tensor.shape().empty()) return Role::Number;
  const bool is_named_as_learnt = input.name.ends_with(".weight") || input.name.ends_with(".bias");
  return tensor.size() == 1 && !is_named_as_learnt && uses.is_in_formula() ? Role::Number
                                                                           : Role::Learnt;
}

}  // namespace minitvm::training
