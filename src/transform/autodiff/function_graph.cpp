#include "transform/autodiff/function_graph.h"

#include "graph/ir/builder.h"
#include "support/base/error.h"

namespace minitvm::autodiff {
namespace {

using namespace ir;

void expect_no_pack(const Type& type, const std::string& name) {
  if (type.kind != Type::Kind::Pack) return;
  fail("'{}' is a pack, and a graph takes and returns only tensors", name);
}

Value add_argument(Builder& builder, const Type& type, const std::string& name,
                   std::vector<Input>& inputs) {
  expect_no_pack(type, name);
  if (type.is_tensor()) {
    inputs.push_back({name});
    return builder.parameter(type);
  }
  return builder.apply(Tuple{}, map_each(sequence(0, type.elements.size()), [&](int64_t i) {
                         return add_argument(builder, type.elements[i],
                                             fmt::format("{}.{}", name, i), inputs);
                       }));
}

Values add_result(Builder& builder, Value value, const std::string& name,
                  std::vector<std::string>& outputs) {
  const Type& type = builder.type(value);
  expect_no_pack(type, name);
  if (type.is_tensor()) {
    outputs.push_back(name);
    return {value};
  }
  Values tensors;
  for (int64_t i = 0; i < std::ssize(type.elements); ++i) {
    append(tensors, add_result(builder, builder.apply(Element{i}, {value}),
                               fmt::format("{}.{}", name, i), outputs));
  }
  return tensors;
}

}  // namespace

Module with_entry(const Module& module, const std::string& function) {
  if (function == module.entry().name) return module;
  const Signature& signature = module.function(function).signature;
  Module result{module.functions};
  Builder builder;
  const Values arguments = map_each(sequence(0, signature.params.size()), [&](int64_t i) {
    return add_argument(builder, signature.params[i], fmt::format("arg{}", i), result.inputs);
  });
  const Values results = builder.call(function, signature, arguments);
  Values tensors;
  for (size_t i = 0; i < results.size(); ++i) {
    append(tensors, add_result(builder, results[i], fmt::format("result{}", i), result.outputs));
  }
  result.functions[0] = builder.finish(module.entry().name, tensors);
  return result;
}

}  // namespace minitvm::autodiff
