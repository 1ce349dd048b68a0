#include "transform/autodiff_api/function_graph.h"

#include "graph/ir/builder.h"
#include "support/base/error.h"

namespace minitvm::autodiff {
namespace {

void expect_no_pack(const ir::Type& type, const std::string& name) {
  if (type.kind != ir::Type::Kind::Pack) return;
  fail("'{}' is a pack, and a graph takes and returns only tensors", name);
}

ir::Value add_argument(ir::Builder& builder, const ir::Type& type, const std::string& name,
                       std::vector<ir::Input>& inputs) {
  expect_no_pack(type, name);
  if (type.is_tensor()) {
    inputs.push_back({name});
    return builder.parameter(type);
  }
  return builder.apply(ir::Tuple{}, map_each(sequence(0, type.elements.size()), [&](int64_t i) {
                         return add_argument(builder, type.elements[i],
                                             fmt::format("{}.{}", name, i), inputs);
                       }));
}

ir::Values add_result(ir::Builder& builder, ir::Value value, const std::string& name,
                      std::vector<std::string>& outputs) {
  const ir::Type& type = builder.type(value);
  expect_no_pack(type, name);
  if (type.is_tensor()) {
    outputs.push_back(name);
    return {value};
  }
  ir::Values tensors;
  for (int64_t i = 0; i < std::ssize(type.elements); ++i) {
    append(tensors, add_result(builder, builder.apply(ir::Element{i}, {value}),
                               fmt::format("{}.{}", name, i), outputs));
  }
  return tensors;
}

}  // namespace

ir::Module with_entry(const ir::Module& module, const std::string& function) {
  if (function == module.entry().name) return module;
  const ir::Signature& signature = module.function(function).signature;
  ir::Module result{module.functions};
  ir::Builder builder;
  const ir::Values arguments = map_each(sequence(0, signature.params.size()), [&](int64_t i) {
    return add_argument(builder, signature.params[i], fmt::format("arg{}", i), result.inputs);
  });
  const ir::Values results = builder.call(function, signature, arguments);
  ir::Values tensors;
  for (size_t i = 0; i < results.size(); ++i) {
    append(tensors, add_result(builder, results[i], fmt::format("result{}", i), result.outputs));
  }
  result.functions[0] = builder.finish(module.entry().name, tensors);
  return result;
}

}  // namespace minitvm::autodiff
