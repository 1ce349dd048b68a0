#include "transform/optimize/prints.h"

#include "graph/ir/debugging.h"
#include "transform/optimize/function_copies.h"

namespace minitvm::optimize {
namespace {

using namespace ir;

void silence(Region& region, const CopyNames& silent_copies, bool is_inside_silent) {
  if (is_inside_silent) std::erase_if(region.nodes, is_print);
  for (Node& node : region.nodes) {
    auto* call = std::get_if<Call>(&node.op);
    if (is_inside_silent && call != nullptr && silent_copies.contains(call->callee)) {
      call->callee = silent_copies.at(call->callee);
    }
    for (Region& inner : node.regions) {
      silence(inner, silent_copies, is_inside_silent || is_silent(node));
    }
  }
}

}  // namespace

Module remove_prints(Module module) {
  for (Function& function : module.functions) silence(function.body, {}, true);
  return module;
}

Module remove_silent_prints(Module module) {
  const Printing printing(module);
  CopyNames names = names_for_copies(module, ".silent");
  std::erase_if(names,
                [&](const auto& name) { return !printing.functions().contains(name.first); });
  for (Function& function : module.functions) silence(function.body, names, false);
  for (const auto& [original, name] : names) {
    Function copy = module.function(original);
    copy.name = name;
    silence(copy.body, names, true);
    module.functions.push_back(std::move(copy));
  }
  return module;
}

}  // namespace minitvm::optimize
