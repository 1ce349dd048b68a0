#include "transform/state/decoder_mask.h"

#include <array>
#include <map>

#include "support/base/containers.h"

namespace minitvm::state {
namespace {

using namespace ir;

/// A value's elements where the mask is 0, and where it is 1. They are equal for a constant.
using Cases = std::array<Scalar, 2>;

class MaskFollower {
 public:
  MaskFollower(const Function& entry, Value mask, const std::set<Value>& from_tokens)
      : entry_(entry), from_tokens_(from_tokens), dtype_(entry.type(mask).dtype) {
    cases_.emplace(mask, Cases{Scalar::from_int(dtype_, 0), Scalar::from_int(dtype_, 1)});
  }

  std::optional<MaskValues> run() {
    for (const Node& node : entry_.body.nodes) {
      if (const auto values = effect_on_scores(node)) return values;
      if (const auto cases = follow(node)) cases_.emplace(node.results[0], *cases);
    }
    return std::nullopt;
  }

 private:
  bool varies(Value value) const {
    return cases_.contains(value) &&
           cases_.at(value)[0].to_double() != cases_.at(value)[1].to_double();
  }

  MaskValues flags(bool one_is_seen) const {
    return {Scalar::from_int(dtype_, one_is_seen ? 1 : 0),
            Scalar::from_int(dtype_, one_is_seen ? 0 : 1)};
  }

  std::optional<MaskValues> effect_on_scores(const Node& node) const {
    const Values& x = node.operands;
    if (node.op == Op(Map{ScalarOp::Select}) && varies(x[0]) &&
        from_tokens_.contains(x[1]) != from_tokens_.contains(x[2])) {
      return flags((cases_.at(x[0])[1].to_double() != 0) == from_tokens_.contains(x[1]));
    }
    if (node.op != Op(Map{ScalarOp::Add})) return std::nullopt;
    const bool is_first = varies(x[0]);
    if (!varies(x[is_first ? 0 : 1]) || !from_tokens_.contains(x[is_first ? 1 : 0]))
      return std::nullopt;
    const Cases& bias = cases_.at(x[is_first ? 0 : 1]);
    // Unless one of the two lowers a score this far, the mask is itself the bias.
    constexpr double kLeastDrop = 20;
    const double rise = bias[1].to_double() - bias[0].to_double();
    if (std::abs(rise) >= kLeastDrop) return flags(rise > 0);
    if (!is_float(dtype_) || rise < 0) return std::nullopt;
    return MaskValues{Scalar::from_int(dtype_, 0), Scalar::from_double(dtype_, -kInfinity)};
  }

  std::optional<Cases> follow(const Node& node) const {
    if (const auto* constant = node.as<Constant>();
        constant != nullptr && constant->value.size() == 1) {
      return Cases{element(constant->value, 0), element(constant->value, 0)};
    }
    if (node.is<Reshape, Transpose, Broadcast, Slice, Gather, Cast>() &&
        cases_.contains(node.operands[0])) {
      const DataType dtype = entry_.type(node.results[0]).dtype;
      const Cases& cases = cases_.at(node.operands[0]);
      return Cases{cases[0].cast(dtype), cases[1].cast(dtype)};
    }
    const auto* map = node.as<Map>();
    if (map == nullptr || from_tokens_.contains(node.results[0])) return std::nullopt;
    // The mask may be joined with another, such as a causal one, which is taken to hide nothing.
    const bool is_joined = std::ranges::any_of(node.operands, [&](Value x) { return varies(x); });
    const bool selects = map->op == ScalarOp::Select;
    std::array<std::vector<Scalar>, 2> operands;
    for (const Value x : node.operands) {
      const DataType dtype = entry_.type(x).dtype;
      const bool is_condition = selects && operands[0].empty();
      const std::optional<Scalar> neutral =
          selects ? Scalar::from_int(dtype, is_condition && varies(node.operands[1]) ? 1 : 0)
                  : identity_of(map->op, dtype);
      if (!cases_.contains(x) && !(is_joined && neutral)) return std::nullopt;
      for (const size_t i : {0, 1})
        operands[i].push_back(cases_.contains(x) ? cases_.at(x)[i] : neutral.value());
    }
    return Cases{evaluate(map->op, operands[0]), evaluate(map->op, operands[1])};
  }

  const Function& entry_;
  const std::set<Value>& from_tokens_;
  const DataType dtype_;
  std::map<Value, Cases> cases_;
};

}  // namespace

std::optional<MaskValues> values_of_mask(const Function& entry, Value mask,
                                         const std::set<Value>& from_tokens) {
  return MaskFollower(entry, mask, from_tokens).run();
}

}  // namespace minitvm::state
