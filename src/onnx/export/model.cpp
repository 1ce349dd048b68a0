#include <set>

#include "onnx/export.h"
#include "onnx/export/marked.h"
#include "onnx/export/operations.h"
#include "support/base/error.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/prints.h"

namespace minitvm::onnx {
namespace {

/// ONNX has no way to print.
ir::Module prepared(const ir::Module& model) {
  const ir::Module original = optimize::remove_prints(model);
  std::set<const ir::Node*> whole;
  for (const ir::Function& function : original.functions) {
    ir::for_each_node(function.body, [&](const ir::Node& node) {
      if (is_exported_whole(function, node)) whole.insert(&node);
    });
  }
  ir::Module module = optimize::remove_dead_code(optimize::inline_calls_keeping(
      original, [&](const ir::Node& node) { return whole.contains(&node); }));
  for (const auto pass : {optimize::flatten_tuples, optimize::simplify}) {
    module = optimize::remove_dead_code(pass(module));
  }
  return module;
}

int64_t tensor_bytes(const ir::Module& module) {
  int64_t bytes = 0;
  for (const ir::Input& input : module.inputs) bytes += input.weight ? input.weight->bytes() : 0;
  for (const ir::Function& function : module.functions) {
    ir::for_each_node(function.body, [&](const ir::Node& node) {
      if (const auto* constant = node.as<ir::Constant>()) bytes += constant->value.bytes();
    });
  }
  return bytes;
}

/// To ONNX, sizes of one name are equal, so symbols that share a name get a number.
class SizeNames {
 public:
  std::string operator()(const Symbol& symbol) {
    const auto [entry, is_new] = names_.try_emplace(symbol, symbol.name());
    for (int number = 2; is_new && !taken_.insert(entry->second).second; ++number) {
      entry->second = fmt::format("{}_{}", symbol.name(), number);
    }
    return entry->second;
  }

 private:
  std::map<Symbol, std::string> names_;
  std::set<std::string> taken_;
};

encode::Bytes main_graph(const ir::Module& module, encode::DataFile* data) {
  const ir::Function& entry = module.entry();
  const Names input_names = map_each(module.inputs, std::mem_fn(&ir::Input::name));
  const Names all_names = joined(input_names, module.outputs);
  if (contains(all_names, "")) fail("ONNX needs a name for every input and output");
  const std::set<ir::Value> used = ir::used_in(entry.body);

  Writer w(all_names, data);
  SizeNames size_names;
  const auto describe = [&](const Name& name, ir::Value value) {
    const ir::Type& type = entry.type(value);
    return encode::value_info(name, type.dtype, type.shape, std::ref(size_names));
  };
  encode::Graph graph;
  std::map<Name, ir::Value> named;
  Names arguments = input_names;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto& [name, weight, overridable] = module.inputs[i];
    const ir::Value param = entry.body.params[i];
    const bool is_listed = !weight || overridable;
    if (!is_listed && !used.contains(param) && as_constants(entry.type(param).shape)) continue;
    if (is_listed) graph.inputs.push_back(describe(name, param));
    if (weight) graph.initializers.push_back(encode::tensor(name, *weight, data));
    arguments[i] = to_carrier(w, name, entry.type(param).dtype);
    named.emplace(name, param);
  }

  const Wires results = translate(w, module, arguments);
  w.source.clear();
  for (size_t i = 0; i < results.size(); ++i) {
    const Name& name = module.outputs[i];
    const ir::Value value = entry.body.results[i];
    if (named.emplace(name, value).second) {
      w.add_named("Identity", {from_carrier(w, results[i].name, results[i].dtype)}, {name});
    } else if (named.at(name) != value) {
      fail("the output '{}' shares its name with another value, which ONNX does not allow", name);
    }
    graph.outputs.push_back(describe(name, value));
  }
  graph.nodes = w.take_nodes();
  return encode::graph("main", graph);
}

}  // namespace

std::string exported_bytes(const ir::Module& module) {
  return encode::model(main_graph(prepared(module), nullptr));
}

void export_model(const ir::Module& module, const std::filesystem::path& path,
                  int64_t most_inline_bytes) {
  const ir::Module simple = prepared(module);
  io::PendingFile file(path);
  std::optional<encode::DataFile> data;
  if (tensor_bytes(simple) > most_inline_bytes) data.emplace(path);
  encode::Bytes bytes;
  try {
    bytes = encode::model(main_graph(simple, data ? &*data : nullptr));
  } catch (const Error& error) {
    io::cannot_write(path, error.what());
  }
  file.append(bytes);
  if (data) data->commit();
  file.commit();
}

}  // namespace minitvm::onnx
