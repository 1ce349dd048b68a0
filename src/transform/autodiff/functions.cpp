#include "transform/autodiff/functions.h"

#include <algorithm>
#include <set>

#include "support/base/error.h"
#include "transform/autodiff/activity.h"
#include "transform/autodiff/forward.h"
#include "transform/autodiff/reverse.h"

namespace minitvm::autodiff {

using namespace ir;

namespace {

std::vector<std::string> callees_of(const Function& function) {
  std::vector<std::string> names;
  for_each_node(function.body, [&](const Node& node) {
    if (const auto* call = node.as<Call>()) names.push_back(call->callee);
  });
  return names;
}

bool is_defined(const Module& module, const std::string& name) {
  return std::ranges::find(module.functions, name, &Function::name) != module.functions.end();
}

Function linearize_function(Functions& functions, const Function& function,
                            const std::vector<bool>& active, const std::string& name) {
  const Signature signature = functions.signature(name);
  Builder b;
  const Values params = b.parameters(signature.params);
  const Derived derived =
      linearize(b, functions, function, part(params, 0, active.size()),
                chosen(function.body.params, active), part(params, active.size()), {});
  return b.finish(name, joined(derived.outputs, derived.derivatives), signature.results);
}

}  // namespace

Signature Functions::signature(const std::string& name) const {
  const auto found = signatures_.find(name);
  return found != signatures_.end() ? found->second : signature_of_(name);
}

Functions::Pair Functions::reversed(const std::string& name, const Use& use,
                                    const SharedRules& rules) {
  Signature forward = signature(name);
  forward.results.push_back(Type::pack());
  const Signature backward{{Type::pack(), Type::pack()}, {Type::pack()}};
  const Request& made = request({name, use, rules}, {"forward", "backward"}, {forward, backward});
  return {made.names[0], made.names[1]};
}

std::string Functions::linearized(const std::string& name, const std::vector<bool>& active) {
  Signature both = signature(name);
  for (size_t i = 0; i < active.size(); ++i) {
    if (active[i]) both.params.push_back(both.params[i]);
  }
  both.results = joined(both.results, both.results);
  return request({name, {active}}, {"jvp"}, {both}).names[0];
}

const Functions::Request& Functions::request(const Request& wanted,
                                             const std::vector<std::string>& suffixes,
                                             const std::vector<Signature>& signatures) {
  for (const Request& known : requests_) {
    if (known.original == wanted.original && known.use == wanted.use &&
        known.rules == wanted.rules && known.names.size() == suffixes.size()) {
      return known;
    }
  }
  // A module that was differentiated before has names of this form already.
  const auto is_taken = [&](const std::string& name) {
    try {
      signature(name);
      return true;
    } catch (const Error&) {
      return false;
    }
  };
  Request made = wanted;
  for (int copy = 0; made.names.empty() || std::ranges::any_of(made.names, is_taken); ++copy) {
    made.names = map_each(suffixes, [&](const std::string& suffix) {
      return wanted.original + "." + suffix + (copy == 0 ? "" : std::to_string(copy));
    });
  }
  for (size_t i = 0; i < signatures.size(); ++i) signatures_.emplace(made.names[i], signatures[i]);
  return requests_.emplace_back(std::move(made));
}

void Functions::complete(Module& module) const {
  expect_no_recursion_through_derivatives(module);
  Functions table = *this;  // making a body asks for more derivatives
  for (size_t i = 0; i < module.functions.size(); ++i) {
    for (const std::string& callee : callees_of(module.functions[i])) table.define(module, callee);
  }
}

const Functions::Request* Functions::request_for(const std::string& name) const {
  const auto found = std::ranges::find_if(
      requests_, [&](const Request& one) { return contains(one.names, name); });
  return found != requests_.end() ? &*found : nullptr;
}

void Functions::define(Module& module, const std::string& name) {
  if (is_defined(module, name) || request_for(name) == nullptr) return;
  const Request wanted = *request_for(name);
  define(module, wanted.original);
  const Function& original = module.function(wanted.original);
  append(module.functions, wanted.names.size() == 1
                               ? moved(linearize_function(*this, original, wanted.use.varied, name))
                               : reverse_function(*this, original, wanted.use, wanted.rules,
                                                  {wanted.names[0], wanted.names[1]}));
}

void Functions::expect_no_recursion_through_derivatives(const Module& module) const {
  const auto origin = [&](std::string name) {
    while (const Request* derived = request_for(name)) name = derived->original;
    return name;
  };
  for (const Function& function : module.functions) {
    std::vector<std::string> pending = callees_of(function);
    std::erase_if(pending, [&](const std::string& callee) { return origin(callee) == callee; });
    std::set<std::string> seen;
    while (!pending.empty()) {
      const std::string name = origin(pending.back());
      pending.pop_back();
      if (name == function.name) {
        fail("'{}' takes a derivative of itself, which would need derivatives of every order",
             name);
      }
      if (seen.insert(name).second) append(pending, callees_of(module.function(name)));
    }
  }
}

}  // namespace minitvm::autodiff
