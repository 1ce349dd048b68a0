#include <set>
#include <unordered_map>

#include "graph/text/literal.h"
#include "graph/text/text.h"
#include "graph/text/types.h"

namespace minitvm::ir {
namespace {

using text::quote;
using text::spell_name;

class FunctionPrinter {
 public:
  FunctionPrinter(const Module& module, const Function& function, Elements elements,
                  std::string& out)
      : module_(module), function_(function), elements_(elements), out_(out) {}

  void print() {
    const Region& body = function_.body;
    out_ += "\nfunction " + spell_name(function_.name);
    if (is_entry()) {
      print_inputs();
    } else {
      out_ += parameters(body);
    }
    Symbols hidden = bare_symbols(function_.signature.results);
    std::erase_if(hidden, [&](const Symbol& symbol) { return contains(body.binds, symbol); });
    writer_.declare(hidden);
    out_ += " -> (" + writer_.types(function_.signature.results) + ") {\n";
    print_nodes(body, "  ");
    out_ += "  return";
    for (size_t i = 0; i < body.results.size(); ++i) {
      out_ += (i == 0 ? " " : ", ") + name(body.results[i]);
      if (is_entry()) out_ += " as " + spell_name(module_.outputs.at(i));
    }
    out_ += "\n}\n";
  }

 private:
  bool is_entry() const { return &function_ == &module_.entry(); }

  void print_inputs() {
    writer_.declare(bare_symbols(function_.signature.params));
    out_ += "(";
    for (size_t i = 0; i < module_.inputs.size(); ++i) {
      const Input& input = module_.inputs[i];
      const Value param = function_.body.params.at(i);
      const Type& type = function_.type(param);
      input_names_.insert(input.name);
      names_[param] = "%" + spell_name(input.name);
      out_ += (i == 0 ? "\n    " : ",\n    ") + names_[param] + ": " + writer_.type(type);
      if (input.overridable) out_ += " overridable";
      if (!input.weight) continue;
      out_ += " = ";
      out_ += type_of(*input.weight) == type ? text::spell_elements(*input.weight, elements_)
                                             : spell(*input.weight);
    }
    out_ += ")";
  }

  void print_nodes(const Region& region, const std::string& indent) {
    for (const Node& node : region.nodes) {
      if (!node.is<Composite>()) writer_.declare(node.binds);
      out_ += indent;
      if (!node.results.empty()) out_ += names(node.results) + " = ";
      out_ += node.is<Composite>() ? std::string(Composite::kName) : name_of(node.op);
      if (!node.operands.empty()) out_ += " " + names(node.operands);
      if (!node.is<Map>()) print_attributes(node.op);
      for (const Region& inner : node.regions) print_region(inner, indent);
      if (!node.results.empty()) out_ += " : " + writer_.types(function_.types_of(node.results));
      if (!node.source.empty()) out_ += "  from " + quote(node.source);
      out_ += "\n";
    }
  }

  void print_region(const Region& region, const std::string& indent) {
    out_ += " " + parameters(region) + " {\n";
    print_nodes(region, indent + "  ");
    out_ += indent + "  yield" + (region.results.empty() ? "" : " ") + names(region.results);
    out_ += "\n" + indent + "}";
  }

  void print_attributes(Op op) {
    bool any = false;
    const auto print_one = Overloaded{
        [](std::string_view, const Types&) {},  // these are the results' types, which follow
        [&](std::string_view key, const auto& value) {
          out_.append(std::exchange(any, true) ? ", " : " {").append(key).append("=");
          out_ += spell(value);
        },
    };
    std::visit([&](auto& kind) { kind.attributes(print_one); }, op);
    if (any) out_ += "}";
  }

  std::string parameters(const Region& region) {
    writer_.declare(region.binds);
    const auto spell_one = [&](Value param) {
      return name(param) + ": " + writer_.type(function_.type(param));
    };
    return "(" + join(map_each(region.params, spell_one)) + ")";
  }

  /// Values are numbered as they appear, so that equal functions print alike.
  const std::string& name(Value value) {
    std::string& spelling = names_[value];
    while (spelling.empty()) {
      const std::string number = std::to_string(next_number_++);
      if (!input_names_.contains(number)) spelling = "%" + number;
    }
    return spelling;
  }

  std::string names(const Values& values) {
    return join(map_each(values, [&](Value value) { return name(value); }));
  }

  static Type type_of(const Tensor& tensor) {
    return Type::tensor(tensor.dtype(), to_dims(tensor.shape()));
  }

  std::string spell(const Tensor& tensor) const {
    return to_string(type_of(tensor)) + " " + text::spell_elements(tensor, elements_);
  }
  std::string spell(const Dim& dim) { return writer_.dim(dim); }
  std::string spell(const Dims& dims) { return writer_.dims(dims); }
  static std::string spell(bool flag) { return flag ? "true" : "false"; }
  static std::string spell(int64_t number) { return std::to_string(number); }
  static std::string spell(const Ints& numbers) { return to_string(numbers); }
  static std::string spell(const std::string& words) { return quote(words); }
  static std::string spell(const Settings& settings) { return text::spell_settings(settings); }
  static std::string_view spell(DataType dtype) { return minitvm::name_of(dtype); }
  static std::string_view spell(ScalarOp op) { return minitvm::name_of(op); }
  static std::string_view spell(std::optional<ScalarOp> op) { return op ? spell(*op) : "none"; }

  const Module& module_;
  const Function& function_;
  Elements elements_;
  std::string& out_;
  text::TypeWriter writer_;
  std::unordered_map<Value, std::string> names_;
  std::set<std::string> input_names_;
  int64_t next_number_ = 0;
};

}  // namespace

std::string print(const Module& module, Elements elements) {
  std::string out = "minitvm " + std::to_string(text::kVersion) + "\n";
  for (const Function& function : module.functions) {
    FunctionPrinter(module, function, elements, out).print();
  }
  return out;
}

}  // namespace minitvm::ir
