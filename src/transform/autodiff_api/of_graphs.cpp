#include "transform/autodiff_api/of_graphs.h"

#include <map>
#include <set>

#include "graph/ir/rewriter.h"
#include "graph/ir/verify.h"
#include "graph/model/graph.h"
#include "graph/model/open_model.h"
#include "graph/model/source.h"
#include "support/base/error.h"
#include "support/base/suggestion.h"
#include "transform/autodiff_api/common.h"
#include "transform/autodiff_api/function_graph.h"
#include "transform/autodiff_api/jacobian.h"
#include "transform/optimize/passes.h"

namespace minitvm::autodiff {
namespace {

using Names = std::vector<std::string>;

/// What to differentiate. `wrt` and `of` are positions among the module's inputs and outputs.
struct Request {
  ir::Module module;
  Ints wrt;
  Ints of;
  SharedRules rules;
};

std::map<std::string_view, int64_t> first_places(const Names& names) {
  std::map<std::string_view, int64_t> places;
  for (int64_t i = 0; i < std::ssize(names); ++i) places.emplace(names[i], i);
  return places;
}

/// The positions of the chosen names. With `tuples`, the name of a tuple stands for all the floats
/// in it.
Ints positions_of(const Names& chosen, const Names& names, const ir::Types& types,
                  std::string_view kind, bool tuples) {
  const auto places = first_places(names);
  std::set<int64_t> seen;
  Ints positions;
  for (const std::string& name : chosen) {
    Ints found = sequence(0, tuples ? names.size() : 0);
    std::erase_if(found, [&](int64_t i) {
      return !names[i].starts_with(name + ".") || !is_float(types[i].dtype);
    });
    if (places.contains(name)) {
      found = {places.at(name)};
      expect_differentiable(types[found[0]], fmt::format("'{}'", name));
    }
    if (found.empty()) {
      Ints floats = sequence(0, names.size());
      std::erase_if(floats, [&](int64_t i) { return !is_float(types[i].dtype); });
      fail("the model has no float {} named '{}'; it has {}{}", kind, name,
           floats.empty() ? "none" : "'" + join(pick(names, floats), "', '") + "'",
           suggestion(name, names));
    }
    for (const int64_t i : found) {
      if (!seen.insert(i).second) fail("'{}' is chosen twice", names[i]);
      positions.push_back(i);
    }
  }
  return positions;
}

/// Fixes the sizes that the options give. The weights stay parameters, which they do not when a
/// model is compiled.
ir::Module with_fixed_sizes(ir::Module module, const CompileOptions& options) {
  if (options.shapes.empty() && options.dims.empty()) return module;
  optimize::Bindings bindings{options.shapes, options.dims};
  for (const ir::Input& input : module.inputs) bindings.kept.insert(input.name);
  module.functions = optimize::specialize(module, bindings).functions;
  return module;
}

/// Gives the module those of the named weights that the import left out because nothing uses them.
void add_unused_weights(ir::Module& module, const OnnxSource& source, const Names& names) {
  ir::Function& entry = module.functions[0];
  for (const auto& [name, tensor] : source.unused_weights) {
    if (!contains(names, name)) continue;
    module.inputs.push_back({.name = name, .weight = tensor, .overridable = true});
    entry.body.params.push_back(static_cast<ir::Value>(entry.types.size()));
    entry.types.push_back(ir::Type::tensor(tensor.dtype(), to_dims(tensor.shape())));
    entry.signature.params.push_back(entry.types.back());
  }
}

Request request_of(const Graph& model, GradientOptions options) {
  const Graph graph = specialized_for_sizes(model, options.compile.shapes, options.compile.dims);
  expect_not_open(graph);
  const bool tuples = options.function && *options.function != module_of(graph).entry().name;
  Request request{
      with_fixed_sizes(tuples ? with_entry(module_of(graph), *options.function) : module_of(graph),
                       options.compile)};
  if (const auto& source = onnx_source_of(graph))
    add_unused_weights(request.module, *source, options.wrt);
  const ir::Module& module = request.module;
  const auto& [params, results] = module.entry().signature;
  const Names inputs = map_each(module.inputs, std::mem_fn(&ir::Input::name));

  Names wrt = options.wrt;
  for (size_t i = 0; options.wrt.empty() && i < inputs.size(); ++i) {
    if (!module.inputs[i].weight && is_float(params[i].dtype)) wrt.push_back(inputs[i]);
  }
  if (wrt.empty()) fail("the model has no float input: name the weights to differentiate by");
  if (module.outputs.empty()) fail("the model has no output");
  const Names of = options.of.empty() ? Names{tuples ? "result0" : module.outputs[0]} : options.of;

  request.wrt = positions_of(wrt, inputs, params, "input or weight", tuples);
  request.of = positions_of(of, module.outputs, results, "output", tuples);
  request.rules = rules_of(options.registry);
  return request;
}

/// Builds the entry of a derivative: the original's, with more inputs and outputs.
class DerivativeBuilder {
 public:
  /// `module` is the request's, or the same with checkpoints.
  DerivativeBuilder(const Request& request, const ir::Module& module)
      : request_(request),
        module_(module),
        functions_([this](const std::string& name) { return module_.function(name).signature; }),
        taken_(module.outputs.begin(), module.outputs.end()) {
    for (const ir::Input& input : module.inputs) taken_.insert(input.name);
    params_ = builder_.parameters(module.entry().signature.params);
    results_ = ir::Rewriter(module.entry(), builder_).splice(module.entry().body, params_);
    wrt_ = pick(params_, request.wrt);
  }

  ir::Module run(Mode mode) && {
    const ir::Values results = results_for(mode);
    module_.functions[0] = builder_.finish(module_.entry().name, results);
    functions_.complete(module_);
    ir::Module derived = optimize::remove_dead_code(module_);
    ir::verify(derived);
    return derived;
  }

 private:
  ir::Values results_for(Mode mode) {
    if (mode == Mode::Jvp) return run_forward();
    if (mode != Mode::Jacobian) return run_reverse(mode);
    const Names of = pick(module_.outputs, request_.of);
    return joined(results_, add_jacobian("jacobian_", of, pick(results_, request_.of)));
  }

  ir::Values add_jacobian(const std::string& prefix, const Names& of, const ir::Values& outputs) {
    const auto find = [&](const std::string& name) -> const ir::Function* {
      const auto found = std::ranges::find(module_.functions, name, &ir::Function::name);
      return found != module_.functions.end() ? &*found : nullptr;
    };
    const auto add = [&](ir::Function function) {
      while (find(function.name) != nullptr) function.name += "_";
      return module_.functions.emplace_back(std::move(function)).name;
    };
    const JacobianContext context{builder_, functions_, {find, add}, request_.rules};
    ir::Values blocks;
    for (const ir::Values& row : jacobian(context, outputs, wrt_, Direction::Cheaper))
      append(blocks, row);
    for (const std::string& y : of) {
      for (const int64_t i : request_.wrt) add_output(prefix + y + "_" + module_.inputs[i].name);
    }
    return blocks;
  }

  ir::Values run_forward() {
    if (request_.rules) fail("forward mode cannot use gradient rules, which are for reverse mode");
    const Derived derived = forward(builder_, functions_, results_, wrt_, add_tangents());
    for (const int64_t i : request_.of) add_output("tangent_" + module_.outputs[i]);
    return joined(with_repeats(derived.outputs), pick(derived.derivatives, request_.of));
  }

  ir::Values run_reverse(Mode mode) {
    Optionals cotangents(results_.size());
    for (const int64_t i : request_.of) {
      const ir::Type& type = module_.entry().signature.results[i];
      cotangents[i] = mode == Mode::Vjp ? add_input("cotangent_" + module_.outputs[i], type)
                                        : ones_like(builder_, results_[i]);
    }
    Derived derived = reverse(builder_, functions_, results_, cotangents, wrt_, request_.rules);
    for (const int64_t i : request_.wrt) add_output("grad_" + module_.inputs[i].name);
    if (mode == Mode::Hvp) {
      derived =
          hessian_product(builder_, functions_, derived, wrt_, add_tangents(), request_.rules);
      for (const int64_t i : request_.wrt) add_output("hvp_" + module_.inputs[i].name);
    }
    if (mode == Mode::Hessian) {
      const Names wrt = map_each(request_.wrt, [&](int64_t i) { return module_.inputs[i].name; });
      append(derived.derivatives, add_jacobian("hessian_", wrt, derived.derivatives));
    }
    return joined(with_repeats(derived.outputs), derived.derivatives);
  }

  /// An output that is listed twice must stay one value.
  ir::Values with_repeats(const ir::Values& outputs) const {
    const auto places = first_places(module_.outputs);
    return map_each(sequence(0, outputs.size()),
                    [&](int64_t i) { return outputs[places.at(module_.outputs[i])]; });
  }

  ir::Values add_tangents() {
    return map_each(request_.wrt, [&](int64_t i) {
      return add_input("tangent_" + module_.inputs[i].name, builder_.type(params_[i]));
    });
  }

  ir::Value add_input(const std::string& name, const ir::Type& type) {
    module_.inputs.push_back({claim(name)});
    return builder_.parameter(type);
  }

  void add_output(const std::string& name) { module_.outputs.push_back(claim(name)); }

  std::string claim(const std::string& wanted) {
    std::string name = wanted;
    for (int n = 2; !taken_.insert(name).second; ++n) name = fmt::format("{}_{}", wanted, n);
    return name;
  }

  const Request& request_;
  ir::Module module_;
  Functions functions_;
  std::set<std::string> taken_;
  ir::Builder builder_;
  ir::Values params_;
  ir::Values results_;
  ir::Values wrt_;
};

/// Lets a run override the weights in `wrt`, except any that the graph does not read. The import
/// may have used such a weight up, as it does a Resize's scales, so another value for it would
/// change nothing.
void let_weights_vary(Request& request) {
  const ir::Region& body = request.module.entry().body;
  const std::set<ir::Value> used = ir::used_in(body);
  for (const int64_t i : request.wrt) {
    ir::Input& input = request.module.inputs[i];
    if (input.weight && used.contains(body.params[i])) input.overridable = true;
  }
}

/// The functions in which, or in whose callees, an operation may have no derivative.
std::set<std::string> suspects_of(const Request& request) {
  std::set<std::string> suspects;
  for (const ir::Function& f : request.module.functions) {
    if (!find_missing(f, f.body.params, f.body.results, request.rules).empty())
      suspects.insert(f.name);
  }
  for (size_t known = 0; std::exchange(known, suspects.size()) != suspects.size();) {
    for (const ir::Function& caller : request.module.functions) {
      ir::for_each_node(caller.body, [&](const ir::Node& node) {
        const auto* call = node.as<ir::Call>();
        if (call != nullptr && suspects.contains(call->callee)) suspects.insert(caller.name);
      });
    }
  }
  return suspects;
}

}  // namespace

GraphDerivative derivative_of(const Graph& graph, const GradientOptions& options, Mode mode) {
  Request request = request_of(graph, options);
  let_weights_vary(request);
  return {request.module, [request, mode](const ir::Module& module) {
            return DerivativeBuilder(request, module).run(mode);
          }};
}

std::vector<std::string> missing_gradients(const Graph& graph, const GradientOptions& options) {
  const Request request = request_of(graph, options);
  // A suspect function is spliced in, so that what varies inside it is known.
  const std::set<std::string> suspects = suspects_of(request);
  Names open;
  const ir::Rewriter::Rule rule = [&](ir::Rewriter& rewriter, const ir::Node& node,
                                      const ir::Op& op, const ir::Values& operands) {
    const auto* call = node.as<ir::Call>();
    // A recursive function is spliced in twice, since other arguments may be active in the inner
    // call.
    if (call == nullptr || !suspects.contains(call->callee) ||
        std::ranges::count(open, call->callee) >= 2) {
      return rewriter.copy(node, op, operands);
    }
    const ir::Function& callee = request.module.function(call->callee);
    open.push_back(callee.name);
    ir::Values results =
        ir::Rewriter(callee, rewriter.builder(), rule).splice(callee.body, operands);
    open.pop_back();
    return results;
  };
  const ir::Function& entry = request.module.entry();
  ir::Builder builder;
  const ir::Values params = builder.parameters(entry.signature.params);
  const ir::Values results = ir::Rewriter(entry, builder, rule).splice(entry.body, params);

  Names missing;
  for (std::string& each : missing_derivatives(builder, pick(results, request.of),
                                               pick(params, request.wrt), request.rules)) {
    if (!contains(missing, each)) missing.push_back(std::move(each));
  }
  return missing;
}

}  // namespace minitvm::autodiff
