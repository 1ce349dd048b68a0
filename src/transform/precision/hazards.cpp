// This is a dataflow analysis that runs to a fixed point. Some traits flow forward from inputs and
// constants, and others flow backward from the operations that amplify errors.
//
// Take a norm written out as `x / sqrt(mean(x * x) + epsilon)`. The square is fragile, since it can
// overflow float16. The mean is a statistic as well, and the root is also a divisor. The division
// brings the values back to a safe range, so its result has none of these traits and may be narrow.

#include "transform/precision/hazards.h"

#include <algorithm>
#include <array>
#include <bit>
#include <ranges>

#include "graph/ir/markers.h"
#include "graph/nn/quantize.h"
#include "transform/precision/boundary_edges.h"
#include "transform/precision/operations.h"

namespace minitvm::precision {
namespace {

/// The smallest normal number of float16 or bfloat16. Smaller numbers lose digits.
double least_normal_of(DataType narrow) { return narrow == DataType::Float16 ? 0x1p-14 : 0x1p-126; }

using namespace ir;
using enum ScalarOp;
using Numbers = std::vector<size_t>;

constexpr Traits kForward = kVaries | kRawInput | kMask | kFragile | kStatistic;
constexpr Traits kBackward = kLogit | kAngle | kDivisor;

/// The smallest magnitude that models use to mask attention scores. It fits float16, but leaves no
/// digits for what is added to it.
constexpr float kLeastMask = 1e4;

Traits traits_of(const Tensor& constant, DataType narrow) {
  if (constant.dtype() != DataType::Float32) return 0;
  int32_t bits = 0;  // Magnitudes compare as their bits do, with NaN greatest.
  for (const float x : constant.values<float>()) {
    bits = std::max(bits, std::bit_cast<int32_t>(x) & INT32_MAX);
  }
  const auto largest = std::bit_cast<float>(bits);
  if (largest == 0) return 0;
  if (largest < least_normal_of(narrow)) return kFragile;
  return largest < kLeastMask ? 0 : kMask;
}

/// The traits of a composite's result. MiniTVM's own composites are numerically stable inside, so
/// the analysis does not enter them.
Traits after_composite(std::string_view tag, Traits operands) {
  constexpr std::array<std::string_view, 6> kBounded{"attention", "group_norm", "layer_norm",
                                                     "rms_norm",  "sigmoid",    "softmax"};
  if (contains(kBounded, tag)) return operands & kVaries;
  if (tag == "cross_entropy" || tag == "log_sum_exp") return operands | kStatistic;
  return tag == "sinh" || tag == "cosh" ? operands | kFragile : operands;
}

/// The traits that an operand gets from where the node's result goes.
Traits before(const Node& node, size_t operand, Traits result) {
  if (node.is<Contract, Conv>()) return 0;
  if (const auto* map = node.as<Map>()) {
    if (map->op == Exp) return kLogit;
    if (map->op == Sin || map->op == Cos) return kAngle;
    if (map->op == Log || (map->op == Div && operand == 1)) return result | kDivisor;
    // A sum does not vanish when one of its terms does.
    if (map->op == Add || map->op == Sub) return result & ~kDivisor;
  }
  if (node.is<Reduce>()) return result & ~kDivisor;
  if (!node.is<Composite>() || name_of(node.op).starts_with("clamp_")) return result;
  return family_of(operation_of(node)) == "softmax" || is_tagged(node, "attention") ||
                 is_tagged(node, "cross_entropy") || is_tagged(node, "log_sum_exp")
             ? kLogit
             : 0;
}

class Analysis {
 public:
  Analysis(const Module& module, const Numbering& numbers, DataType narrow)
      : module_(module), numbers_(numbers), narrow_(narrow), facts_(numbers.size()) {
    for (size_t i = 0; i < facts_.size(); ++i) facts_[i].origin = i;
  }

  std::vector<Traits> run() {
    const Function& entry = module_.entry();
    for (size_t i = 0; i < module_.inputs.size(); ++i) {
      const auto& weight = module_.inputs[i].weight;
      facts_[numbers_(entry, entry.body.params[i])].traits =
          weight ? traits_of(*weight, narrow_)
                 : kVaries | (is_float32(entry.signature.params[i]) ? kRawInput : 0);
    }
    for (const Function& function : module_.functions) {
      for (size_t i = 0; i < function.types.size(); ++i) {
        facts_[numbers_(function, static_cast<Value>(i))].type = &function.types[i];
      }
      add_steps(function, function.body);
    }
    // Loops and calls lead back to earlier steps.
    while (std::exchange(changed_, false)) {
      for (const Step& step : steps_) add(step.to, forward(step));
      for (const Step& step : std::views::reverse(steps_)) {
        const Traits result = facts_[step.to].traits & kBackward;
        for (size_t i = 0; i < step.from.size(); ++i) {
          add(step.from[i], step.node != nullptr ? before(*step.node, i, result) : result);
        }
      }
    }
    return map_each(facts_, std::mem_fn(&Facts::traits));
  }

 private:
  struct Facts {
    Traits traits = 0;
    /// The value of which this one is a constant multiple, or from which it differs by a constant.
    size_t origin = 0;
    const Type* type = nullptr;
  };

  /// One value is computed from others by a node. A step without a node only passes a value into or
  /// out of a region or a call.
  struct Step {
    const Node* node;
    Numbers from;
    size_t to;
    /// Whether `to` may also come from elsewhere, as the result of a branch or a loop may.
    bool is_alternative = false;
  };

  void add(size_t value, Traits traits) {
    Facts& facts = facts_[value];
    if (facts.type->is_tensor() && !is_float(facts.type->dtype)) traits &= kVaries;
    traits &= ~facts.traits;
    facts.traits |= traits;
    changed_ = changed_ || traits != 0;
  }

  void add_steps(const Function& function, const Region& region) {
    for (const Node& node : region.nodes) {
      const Numbers results = numbers_(function, node.results);
      if (const auto* constant = node.as<Constant>()) {
        add(results[0], traits_of(constant->value, narrow_));
      } else if (node.is<Call>() || is_container(node) || is_tagged(node, kCustomVjp) ||
                 name_of(node.op).starts_with("onnx.")) {
        const BoundaryEdges edges = boundary_edges(module_, numbers_, function, node);
        connect(edges.in, !node.is<Composite>());
        for (const Region& inner : node.regions) add_steps(function, inner);
        connect(edges.out, !node.is<Composite>());
      } else {
        const Numbers operands = numbers_(function, node.operands);
        for (const size_t result : results) steps_.push_back({&node, operands, result});
      }
    }
  }

  void connect(const BoundaryEdges::Pairs& pairs, bool is_alternative) {
    for (const auto& [from, to] : pairs) steps_.push_back({nullptr, {from}, to, is_alternative});
  }

  Traits forward(const Step& step) {
    Traits all = 0;
    for (const size_t from : step.from) all |= facts_[from].traits & kForward;
    const Node* node = step.node;
    if (node == nullptr ? !step.is_alternative : node->is<Broadcast, Reshape>()) {
      facts_[step.to].origin = facts_[step.from[0]].origin;
    }
    if (node == nullptr || node->is<Broadcast, Reshape, Transpose, Slice>()) {
      return all | (facts_[step.from[0]].traits & kDequantized);
    }
    if (is_tagged(*node, nn::kDequantize) || is_tagged(*node, nn::kDequantizeBlocks)) {
      return all | kDequantized;
    }
    if (const auto* map = node->as<Map>()) return after_map(map->op, step, all);
    if (const auto* composite = node->as<Composite>()) return after_composite(composite->tag, all);
    if (node->is<Contract, Conv>()) return all & (kVaries | kMask);
    if (node->is<CumSum>()) return all | kFragile;
    if (const auto* reduce = node->as<Reduce>()) {
      return reduce->combiner == Add || reduce->combiner == Mul ? all | kStatistic : all;
    }
    if (!node->is<Cast>()) return all;
    const DataType from = facts_[step.from[0]].type->dtype;
    return is_integer(from) && size_of(from) > 1 ? all | kFragile : all;
  }

  Traits after_map(ScalarOp op, const Step& step, Traits all) {
    const Facts& a = facts_[step.from.front()];
    const Facts& b = facts_[step.from[std::min<size_t>(1, step.from.size() - 1)]];
    const auto has = [](const Facts& x, Traits traits) { return (x.traits & traits) == traits; };
    for (const size_t from : step.from) {
      if (has(facts_[from], kVaries) && !has(facts_[from], kStatistic)) all &= ~kStatistic;
    }
    const bool is_linear = op == Add || op == Sub || op == Mul || (op == Div && has(a, kVaries));
    if (is_linear && has(a, kVaries) != has(b, kVaries)) {
      facts_[step.to].origin = has(a, kVaries) ? a.origin : b.origin;
    }
    switch (op) {
      case Exp:
      case Expm1: return (all & (kVaries | kStatistic)) | kFragile;
      case Pow: return all | kFragile;
      case Log:
      case Log1p: return all & ~(kMask | kFragile);
      case Tanh:
      case Erf:
      case Sin:
      case Cos:
      case Atan2: return all & (kVaries | kStatistic);
      case Mul:
      case MulAdd: {
        if (a.origin == b.origin) return all | kFragile;
        // Scaling by a reciprocal deviation is the end of a norm.
        const bool normalises = has(a, kStatistic | kFragile) || has(b, kStatistic | kFragile);
        return normalises && (all & kStatistic) == 0 ? all & ~kFragile : all;
      }
      case Div: {
        // Dividing by a deviation also ends a norm, and dividing by a sum of exponentials ends a
        // softmax.
        if (has(a, kVaries) && has(b, kVaries | kFragile)) all &= ~kFragile;
        return has(a, kMask) ? all : all & ~kMask;
      }
      default: return all;
    }
  }

  const Module& module_;
  const Numbering& numbers_;
  DataType narrow_;
  std::vector<Facts> facts_;
  std::vector<Step> steps_;
  bool changed_ = true;
};

}  // namespace

Hazards::Hazards(const Module& module, DataType narrow)
    : numbers_(module), traits_(Analysis(module, numbers_, narrow).run()) {}

double largest_of(DataType narrow) { return narrow == DataType::Float16 ? 65504 : 0x1.fep127; }

}  // namespace minitvm::precision
