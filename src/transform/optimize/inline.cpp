#include "graph/ir/debugging.h"
#include "graph/nn/quantize.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/rewrite.h"

namespace minitvm::optimize {
namespace {

using namespace ir;

class InlinePolicy {
 public:
  explicit InlinePolicy(const Module& module) : module_(module) {
    for (const Function& function : module.functions) {
      for_each_node(function.body, [&](const Node& node) {
        if (const auto* call = node.as<Call>()) ++facts_[call->callee].calls;
      });
    }
    for (const Function& function : module.functions) measure(function, 0);
  }

  bool inlines(const std::string& callee) const {
    const Facts& facts = facts_.at(callee);
    return !facts.is_never_inlined && (facts.calls == 1 || facts.size <= kSmall);
  }

 private:
  static constexpr size_t kSmall = 200;
  static constexpr int kMaxDepth = 64;

  struct Facts {
    int calls = 0;
    // The size counts the function's nodes once its own calls are inlined.
    size_t size = 0;
    bool is_on_call_stack = false;
    bool is_measured = false;
    bool is_never_inlined = false;
  };

  /// Finds the sizes of a function and its callees. One that is reached again from inside itself is
  /// never inlined, which cuts every cycle of calls.
  void measure(const Function& function, int depth) {
    Facts& facts = facts_[function.name];
    if (facts.is_on_call_stack || depth > kMaxDepth) facts.is_never_inlined = true;
    if (facts.is_on_call_stack || facts.is_measured || depth > kMaxDepth) return;
    facts.is_on_call_stack = true;
    for_each_node(function.body, [&](const Node& node) {
      ++facts.size;
      const auto* call = node.as<Call>();
      if (call == nullptr) return;
      measure(module_.function(call->callee), depth + 1);
      if (inlines(call->callee)) facts.size += facts_[call->callee].size;
    });
    facts.is_on_call_stack = false;
    facts.is_measured = true;
  }

  const Module& module_;
  std::map<std::string, Facts> facts_;
};

}  // namespace

Module inline_calls(const Module& module) {
  return inline_calls_keeping(module, [](const Node&) { return false; });
}

Module inline_calls_keeping(const Module& module, const std::function<bool(const Node&)>& keeps) {
  const InlinePolicy policy(module);
  Rewriter::Rule rule = [&](Rewriter& rewriter, const Node& node, const Op& op,
                            const Values& operands) {
    if (node.is<Composite>() && !is_tagged(node, kBarrier) && !is_tagged(node, kDecoded) &&
        !nn::is_quantization(node) && !is_print(node) && !keeps(node))
      return rewriter.splice(node.regions[0], operands);
    const auto* call = node.as<Call>();
    if (call == nullptr || !policy.inlines(call->callee)) return rewriter.copy(node, op, operands);
    const Function& callee = module.function(call->callee);
    return Rewriter(callee, rewriter.builder(), rule).splice(callee.body, operands);
  };
  return rewrite_module(module, rule);
}

Module remove_barriers(const Module& module) {
  const auto rule = [](Rewriter& rewriter, const Node& node, const Op& op, const Values& operands) {
    return is_tagged(node, kBarrier) ? operands : rewriter.copy(node, op, operands);
  };
  return rewrite_module(module, rule);
}

}  // namespace minitvm::optimize
