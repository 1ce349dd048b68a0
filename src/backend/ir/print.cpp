#include "backend/ir/print.h"

#include <fmt/core.h>

#include <array>
#include <unordered_map>
#include "backend/ir/instructions.h"

namespace minitvm::kernel {
namespace {

constexpr std::array kRoleNames{"input", "constant", "output", "updated", "local"};
constexpr std::array kAxisNames{"", "reduce ", "ordered "};
constexpr std::array kModeNames{"for",      "parallel", "unrolled", "vector",
                                "thread.x", "thread.y", "thread.z"};

class Printer {
 public:
  explicit Printer(const Symbols& sizes) : sizes_(sizes) {}

  void declare(const Buffers& buffers, const char* scope = "") {
    for (const Buffer& buffer : buffers) {
      line(1, fmt::format("{}{} {}: {}{}", scope, kRoleNames.at(static_cast<size_t>(buffer->role)),
                          buffer->name, name_of(buffer->dtype), to_string(buffer->shape, namer_)));
    }
  }

  void declare_sizes() {
    for (const Symbol& size : sizes_) {
      line(1,
           fmt::format("size {} in [{}, {}]", namer_(size), size.range().low, size.range().high));
    }
  }

  void print(const Stage& stage) {
    const auto axes = map_each(stage.axes, [&](const Axis& axis) {
      return kAxisNames.at(static_cast<size_t>(axis.kind)) + range(axis.symbol, axis.extent());
    });
    line(1, fmt::format("stage {}({}):", stage.name(), join(axes)));
    for (const DataIndex& index : stage.data_indices) line(2, heading(index));
    if (stage.domain != Condition()) line(2, heading(When{stage.domain}));
    line(2, assignment(stage.results(), stage.combiner));
  }

  void print(const Block& block, size_t depth) {
    for (const Stmt& stmt : block) {
      line(depth, std::visit([this](const auto& kind) { return this->heading(kind); }, stmt.kind));
      print(stmt.body, depth + 1);
    }
  }

  std::string text;

 private:
  void line(size_t depth, const std::string& words) {
    text += std::string(depth * 2, ' ') + words + "\n";
  }

  std::string heading(const For& loop) const {
    return fmt::format("{} {}:", kModeNames.at(static_cast<size_t>(loop.mode)),
                       range(loop.variable, loop.extent));
  }
  std::string heading(const When& when) const { return "when " + claim(when.condition) + ":"; }
  std::string heading(const Repeat& loop) { return "while " + whole({loop.condition}) + ":"; }
  static std::string heading(const Return& /*exit*/) { return "return"; }
  std::string heading(const DataIndex& index) {
    return fmt::format("with {} = {}:", range(index.symbol, index.symbol.extent()),
                       whole({index.position}));
  }
  std::string heading(const Store& store) {
    return assignment({{store.target, store.value}}, store.combiner);
  }
  std::string heading(const StoreAll& all) { return assignment(all.results, {}); }
  std::string heading(const Prefetch& hint) const {
    return fmt::format("prefetch {} + {}", hint.buffer->name, to_string(hint.position, namer_));
  }
  static std::string heading(const Barrier& /*barrier*/) { return "barrier"; }
  std::string heading(const Mma& mma) {
    return fmt::format("({}) add= mma(({}), ({}))",
                       join(map_each(mma.sums, [&](const Access& sum) { return element(sum); })),
                       whole(mma.a), whole(mma.b));
  }

  std::string assignment(const std::vector<Result>& results, std::optional<Combiner> combiner) {
    const auto targets = map_each(results, [&](const Result& one) { return element(one.target); });
    return fmt::format("{} {}= {}", join(targets), combiner ? combiner->name() : "",
                       whole(map_each(results, std::mem_fn(&Result::value))));
  }

  std::string range(const Symbol& variable, const Dim& extent) const {
    return variable.name() + " < " + to_string(extent, namer_);
  }
  std::string claim(const Condition& condition) const {
    return to_string(condition.slack, namer_) + " >= 0";
  }
  std::string element(const Access& access) const {
    return access.buffer->name + to_string(access.index, namer_);
  }

  std::string whole(const Exprs& exprs) {
    uses_.clear();
    labels_.clear();
    for (const Expr& expr : exprs) ++uses_[expr];
    for_each_node(exprs, [&](const ExprNode& node) {
      for (const Expr& operand : node.operands) ++uses_[operand];
    });
    return join(map_each(exprs, [&](const Expr& expr) { return term(expr); }));
  }

  /// A shared node is spelled out once, as "(t0 := ...)".
  std::string term(const Expr& expr) {
    if (const auto found = labels_.find(expr); found != labels_.end()) return found->second;
    const std::string operands =
        "(" + join(map_each(expr->operands, [&](const Expr& e) { return term(e); })) + ")";
    const std::string dtype(name_of(expr->dtype));
    std::string words = std::visit(
        Overloaded{
            [&](const Literal& number) { return dtype + "(" + to_string(number.value) + ")"; },
            [&](const Index& index) { return "index(" + to_string(index.dim, namer_) + ")"; },
            [&](const Access& access) { return element(access); },
            [&](const Apply& op) { return std::string(name_of(op.op)) + operands; },
            [&](const Convert&) { return "to_" + dtype + operands; },
            [&](const Reinterpret&) { return "as_" + dtype + operands; },
            [&](const Dot& dot) {
              return fmt::format("{}{{{}, {}}}{}", dot.instruction->name, name_of(dot.b_type),
                                 name_of(dot.a_type), operands);
            },
            [&](const OverflowCheck& check) {
              return fmt::format("check_float16{{{}}}{}", check.flag, operands);
            },
            [&](const Guard& test) { return "guard{" + claim(test.condition) + "}" + operands; },
            [&](const Lookup& at) {
              return "lookup{" + range(at.symbol, at.symbol.extent()) + "}" + operands;
            },
        },
        expr->kind);
    if (uses_[expr] < 2 || expr->operands.empty()) return words;
    const std::string label = "t" + std::to_string(labels_.size());
    labels_.emplace(expr, label);
    return "(" + label + " := " + words + ")";
  }

  const Symbols& sizes_;
  const SymbolNamer namer_ = [this](const Symbol& symbol) {
    return symbol.is_index() ? symbol.name() : "n" + std::to_string(index_of(sizes_, symbol));
  };
  std::unordered_map<Expr, int> uses_;
  std::unordered_map<Expr, std::string> labels_;
};

}  // namespace

std::string print(const Kernel& kernel) {
  Printer printer(kernel.sizes);
  printer.declare_sizes();
  printer.declare(kernel.params);
  for (const Stage& stage : kernel.stages) printer.print(stage);
  return printer.text;
}

std::string print(const Nest& nest) {
  Printer printer(nest.sizes);
  printer.declare_sizes();
  printer.declare(joined(nest.params, nest.locals));
  printer.declare(nest.shared, "shared ");
  Block body = nest.body;
  if (nest.thread) body = {{For{*nest.thread, nest.thread->extent(), LoopMode::ThreadX}, body}};
  for (size_t i = nest.tasks.size(); i-- > 0;) {
    body = {{For{nest.tasks[i], nest.tasks[i].extent(), LoopMode::Parallel}, body}};
  }
  printer.print(body, 1);
  return "nest " + nest.name + ":\n" + printer.text;
}

}  // namespace minitvm::kernel
