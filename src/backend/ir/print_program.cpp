#include <fmt/core.h>

#include <map>

#include "backend/ir/print.h"

namespace minitvm::host {
namespace {

using fmt::format;

class Printer {
 public:
  explicit Printer(const Program& program) : program_(program) {}

  std::string print(const Function& function) {
    std::string text = format("function {}({}):\n", function.name, show(function.params));
    text += print(function.body, 1);
    return text + format("  return {}\n", show(function.results));
  }

  std::string operator()(const Argument& i) {
    return format("{} = argument {}", show(Received{{i.slot}, i.extents}), i.index);
  }
  std::string operator()(const Result& i) {
    return format("{} = result {} {}", show(i.slot), i.index, to_string(i.shape, namer_));
  }
  std::string operator()(const Weights& i) {
    return show(i.slot) + (i.is_packed ? " = packed weights" : " = weights");
  }
  std::string operator()(const ReadSeed& i) { return "read_seed " + show(Sent{{i.to}}); }
  std::string operator()(const Workspace& i) { return sized(i.slot, "workspace", i.bytes); }
  std::string operator()(const Allocate& i) {
    return sized(i.slot, i.zeroed ? "zeros" : "allocate", i.bytes);
  }
  std::string operator()(const Retain& i) { return "retain " + show(i.slot); }
  std::string operator()(const Release& i) { return "release " + show(i.slot); }
  std::string operator()(const MakeUnique& i) { return sized(i.slot, "make_unique", i.bytes); }
  std::string operator()(const Lend& i) { return "lend " + show(i.slot); }
  std::string operator()(const ChangeState& /*i*/) { return "change_state"; }
  std::string operator()(const WriteBack& i) {
    return "write_back " + show(Sent{{i.to, i.from}, {i.bytes}});
  }
  std::string operator()(const Assign& i) { return show(i.to) + " = " + show(i.from); }
  std::string operator()(const Copy& i) { return "copy " + show(Sent{{i.to, i.from}, {i.bytes}}); }
  std::string operator()(const ReadScalar& i) {
    return format("{} = read {} {}", namer_(i.symbol), name_of(i.dtype), show(i.from));
  }
  std::string operator()(const Launch& i) {
    return format("launch {}({})", program_.nests[i.nest].name, show(i.arguments));
  }
  std::string operator()(const LaunchRoutine& i) {
    return format("launch {}({})", i.function, show(i.arguments));
  }
  std::string operator()(const Check& i) {
    return format("check {}  # {}", show(i.condition), i.message);
  }
  std::string operator()(const MakePack& i) {
    return format("{} = pack {} {}", show(i.slot), i.layout, show(i.fields));
  }
  std::string operator()(const ReadPack& i) {
    return format("{} = unpack {} {}", show(i.fields), i.layout, show(i.slot));
  }
  std::string operator()(const AddPacks& i) {
    return format("{} = add_packs {}, {}", show(i.slot), show(i.a), show(i.b));
  }
  std::string operator()(const MakeNull& i) { return show(i.slot) + " = null"; }
  std::string operator()(const TestNull& i) {
    return format("test_null {}, {}", show(i.to), show(i.pack));
  }
  std::string operator()(const Call& i) {
    return format("{} = call {}({})", show(i.results), program_.functions[i.function].name,
                  show(i.arguments));
  }
  std::string operator()(const Branch& i) { return "if " + show(i.condition) + ":"; }
  std::string operator()(const BranchOnNull& i) { return "if null " + show(i.pack) + ":"; }
  std::string operator()(const Loop& /*loop*/) { return "loop:"; }

 private:
  std::string print(const Code& code, size_t depth) {
    const std::string indent(depth * 2, ' ');
    std::string text;
    for (const Instruction& instruction : code) {
      text += indent + std::visit(*this, instruction.kind) + "\n";
      if (instruction.bodies.empty()) continue;
      const auto* loop = std::get_if<Loop>(&instruction.kind);
      text += print(instruction.bodies[0], depth + 1);
      text += indent + (loop != nullptr ? "while " + show(loop->condition) : "else") + ":\n";
      text += print(instruction.bodies[1], depth + 1);
    }
    return text;
  }

  static std::string show(Slot slot) { return format("${}", static_cast<uint32_t>(slot)); }
  std::string show(const Dim& dim) const { return to_string(dim, namer_); }
  std::string show(const Condition& condition) const { return show(condition.slack) + " >= 0"; }
  std::string show(const Address& at) const {
    return show(at.slot) + (at.offset == 0 ? "" : " + " + show(at.offset));
  }
  std::string show(const Sent& sent) const { return list(sent.addresses, sent.dims); }
  std::string show(const Received& to) const { return list(to.slots, to_dims(to.symbols)); }

  template <class T>
  std::string list(const std::vector<T>& places, const Dims& dims) const {
    const auto one = [this](const auto& item) { return this->show(item); };
    return join(joined(map_each(places, one), map_each(dims, one)));
  }

  std::string sized(Slot slot, std::string_view what, const Dim& bytes) const {
    return format("{} = {} {}", show(slot), what, show(bytes));
  }

  const Program& program_;
  std::map<Symbol, size_t> numbers_;
  const SymbolNamer namer_ = [this](const Symbol& symbol) {
    return format("{}.{}", symbol.name(), numbers_.emplace(symbol, numbers_.size()).first->second);
  };
};

}  // namespace

std::string print(const Program& program) {
  Printer printer(program);
  return join(joined(map_each(program.nests, [](const auto& nest) { return kernel::print(nest); }),
                     map_each(program.functions, [&](const auto& f) { return printer.print(f); })),
              "\n");
}

}  // namespace minitvm::host
