// Writes each nest as a kernel in OpenCL C or CUDA C. A thread has no vector arithmetic, so a
// vector loop is written out lane by lane. What it gains is one wide load or store wherever its
// lanes lie side by side, aligned, and pass the same tests.

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "backend/codegen/device/device_code.h"
#include "backend/codegen/device/dialect.h"
#include "backend/codegen/device/scalars.h"
#include "backend/codegen/device/writer.h"
#include "backend/ir/instructions.h"
#include "backend/ir/overflow.h"
#include "support/base/error.h"
#include "support/base/float16.h"

namespace minitvm::codegen {
namespace {

using namespace kernel;
using namespace fmt::literals;
using fmt::format;

constexpr int64_t kMostVectorBytes = 16;
constexpr int64_t kMostLanes = 8;

/// A value's C text: either one for all lanes, or one for each.
using Lanes = Texts;

const std::string& at_lane(const Lanes& value, size_t lane) { return value[lane % value.size()]; }

class KernelPrinter {
 public:
  KernelPrinter(const Nest& nest, const Device& device)
      : nest_(nest),
        api_(device.api),
        dialect_(dialect_of(device)),
        plan_(plan_arguments(nest, device)) {}

  std::string print(const std::string& name) {
    for (const Buffer& buffer : nest_.params) names_[buffer] = out_.fresh(buffer->name);
    Texts parameters = spell_passed(dialect_.parameter);
    if (!plan_.has_bundle) {
      for (const Symbol& size : nest_.sizes) parameters.push_back(out_.declare(size));
    }
    out_.scope(format(fmt::runtime(dialect_.kernel), "name"_a = name, "threads"_a = threads(),
                      "blocks"_a = resident_blocks(), "parameters"_a = join(parameters)),
               [&] {
                 declare_memory();
                 find_place();
                 emit(nest_.body);
               });
    return out_.text();
  }

 private:
  int64_t threads() const { return nest_.thread.value().extent().constant_term(); }

  /// How many blocks a multiprocessor is asked to hold. Left to itself, the assembler spills
  /// registers to make room for more blocks. This number lets a thread have 128 registers, or all
  /// that it can if its arrays need them, or if it goes through many stages, as in attention.
  int64_t resident_blocks() const {
    constexpr int64_t kThreads = 512;
    constexpr int64_t kArrayBytes = 256;
    constexpr size_t kFewStages = 8;
    Dim own;
    for (const Buffer& local : nest_.locals) own += bytes_of(local);
    const bool needs_many = own.constant_term() > kArrayBytes || nest_.shared.size() > kFewStages;
    return needs_many ? 1 : std::clamp<int64_t>(kThreads / threads(), 1, 16);
  }

  std::string spell(std::string_view pattern, const Buffer& buffer) const {
    const bool is_read_only = contains(nest_.inputs(), buffer) && buffer->role != Role::Updated;
    return format(fmt::runtime(pattern), "name"_a = names_.at(buffer),
                  "type"_a = (is_read_only ? "const " : "") + c_memory_type(buffer->dtype),
                  "count"_a = std::max<int64_t>(product(buffer->shape).constant_term(), 1));
  }

  /// Gives one text for each buffer that the driver passes.
  Texts spell_passed(std::string_view pattern) const {
    Texts texts = map_each(joined(part(nest_.params, 0, plan_.direct_inputs), nest_.outputs()),
                           [&](const Buffer& buffer) { return spell(pattern, buffer); });
    if (plan_.has_bundle) {
      texts.push_back(format(fmt::runtime(pattern), "name"_a = "bundle", "type"_a = "const i64"));
    }
    return texts;
  }

  void unpack_bundle() {
    size_t word = 0;
    for (const Buffer& buffer : part(nest_.inputs(), plan_.direct_inputs)) {
      out_.line(format("{0}const {1}* {2} = ({0}const {1}*)(({0}const u8*)bundle + bundle[{3}]);",
                       dialect_.global, c_memory_type(buffer->dtype), names_.at(buffer), word++));
    }
    for (const Symbol& size : nest_.sizes) bind(size, format("bundle[{}]", word++));
  }

  void declare_memory() {
    for (const std::string& statement : spell_passed(dialect_.pointer)) {
      if (!statement.empty()) out_.line(statement);
    }
    if (plan_.has_bundle) unpack_bundle();
    for (const Buffer& buffer : joined(nest_.shared, nest_.locals)) {
      names_[buffer] = out_.fresh(buffer->name);
      const bool is_shared = contains(nest_.shared, buffer);
      out_.line(spell(is_shared ? dialect_.shared : "{type} {name}[{count}];", buffer));
    }
  }

  void bind(const Symbol& symbol, std::string_view value) {
    out_.line(format("const {} = {};", out_.declare(symbol), value));
  }

  void find_place() {
    const Dims extents = map_each(nest_.tasks, std::mem_fn(&Symbol::extent));
    const Symbol block =
        Symbol::index("block", std::clamp<int64_t>(product(extents).range().high, 1, INT32_MAX));
    bind(*nest_.thread, dialect_.thread);
    bind(block, dialect_.block);
    const Dims coordinates =
        product(extents) == 0 ? Dims(extents.size()) : unflatten(block, extents);
    for (size_t i = 0; i < coordinates.size(); ++i) {
      bind(nest_.tasks[i], out_.value_of(coordinates[i]));
    }
  }

  // ---- Statements

  void emit(const Block& block) {
    for (const Stmt& stmt : block) {
      known_.clear();
      if (stmt.as<Mma>() == nullptr) write_instructions();
      if (lane_ && !keeps_lanes_together(stmt)) {
        in_turn({stmt});
      } else {
        std::visit([&](const auto& kind) { emit(kind, stmt.body); }, stmt.kind);
      }
    }
    write_instructions();
  }

  /// Tensor-core instructions are written after all their loads, since a compiler would not merge
  /// loads across one of them.
  void write_instructions() {
    for (const std::string& call : std::exchange(instructions_, {})) out_.line(call);
  }

  bool keeps_lanes_together(const Stmt& stmt) const {
    if (const auto* when = stmt.as<When>()) return uniform(when->condition).has_value();
    if (const auto* index = stmt.as<DataIndex>()) return !varies(index->position);
    const std::vector<Access> targets = targets_of(stmt);
    return targets.empty() || stmt.as<Mma>() != nullptr || varies(targets[0].position());
  }

  void in_turn(const Block& block) {
    const Symbol lane = std::exchange(lane_, std::nullopt).value();
    for (const int64_t i : sequence(0, lane.extent().constant_term())) {
      emit(unroll(substitute(block, {{lane, i}})));
    }
    lane_ = lane;
  }

  void emit(const For& loop, const Block& body) {
    if (loop.mode == LoopMode::Vector) {
      lane_ = loop.variable;
      if (loop.extent != 0) emit(body);
      lane_.reset();
      return;
    }
    const std::string extent = out_.value_of(loop.extent);
    for_each_stmt(body, [&](const Stmt& stmt) {
      for (const Access& target : targets_of(stmt)) ++versions_[target.buffer];
    });
    const std::string variable = out_.declare(loop.variable);
    const std::string& name = out_.name_of(loop.variable);
    // See make_barriers_unconditional.
    const bool runs_once = api_ == Device::Api::OpenCl && std::ranges::any_of(body, has_barrier);
    out_.scope(format("for ({0} = 0; {3}{1} < {2}; ++{1})", variable, name, extent,
                      runs_once ? name + " == 0 || " : ""),
               [&] { emit(body); });
  }

  void emit(const When& when, const Block& body) {
    out_.scope(test(uniform(when.condition).value()), [&] { emit(body); });
  }

  void emit(const DataIndex& index, const Block& body) {
    const std::string position = value_of(index.position)[0];
    out_.scope(is_inside(index.symbol, position), [&] {
      bind(index.symbol, position);
      emit(body);
    });
  }

  void emit(const Store& store, const Block& /*body*/) {
    Expr value = store.value;
    if (store.combiner) {
      const Expr old = load(store.target.buffer, store.target.index);
      const auto* top = value->as<Apply>();
      const bool is_product = store.combiner == ScalarOp::Add && top != nullptr &&
                              top->op == ScalarOp::Mul && !is_narrow_float(value->dtype);
      value = is_product ? kernel::apply(ScalarOp::MulAdd, joined(value->operands, {old}))
                         : kernel::apply(*store.combiner, {old, value});
    }
    write(store.target, value_of(value));
  }

  void emit(const StoreAll& all, const Block& /*body*/) {
    const auto values =
        map_each(all.results, [&](const Result& one) { return value_of(one.value); });
    for (size_t i = 0; i < values.size(); ++i) write(all.results[i].target, values[i]);
  }

  void emit(const Mma& mma, const Block& /*body*/) {
    Texts arguments = map_each(mma.sums, [&](const Access& sum) { return element(sum, 0); });
    const Exprs halves = joined(mma.a, mma.b);
    for (size_t i = 0; i < halves.size(); i += 2) {
      const Texts pair{value_of(halves[i])[0], value_of(halves[i + 1])[0]};
      arguments.push_back(
          out_.define("u32", c_reinterpret(pair, DataType::UInt16, DataType::UInt32)));
    }
    instructions_.push_back(format("mma_{}({});", narrow_name(halves[0]->dtype), join(arguments)));
    ++versions_[mma.sums[0].buffer];
  }

  void emit(const Barrier& /*barrier*/, const Block& /*body*/) {
    out_.line(std::string(dialect_.barrier));
  }

  template <class Kind>
    requires std::same_as<Kind, Repeat> || std::same_as<Kind, Return>
  static void emit(const Kind& /*kind*/, const Block& /*body*/) {
    internal_error("a nest of scalars is being compiled for a GPU");
  }

  /// A GPU needs no prefetch, since other threads run while one waits for memory.
  void emit(const Prefetch& /*hint*/, const Block& /*body*/) {}

  // ---- Lanes and tests

  int64_t lanes() const { return lane_ ? lane_->extent().constant_term() : 1; }
  bool varies(const Dim& dim) const { return lane_ && mentions(dim, *lane_); }
  bool varies(const Expr& expr) const {
    return lane_ && std::ranges::any_of(dims_of(expr), [&](const Dim& dim) { return varies(dim); });
  }
  Substitution only(int64_t lane) const {
    return lane_ ? Substitution{{*lane_, lane}} : Substitution{};
  }

  Lanes each_lane(bool differ, const std::function<std::string(int64_t)>& make) const {
    return map_each(sequence(0, differ ? lanes() : 1), make);
  }

  /// The condition without the lane, if it holds in all of them or in none.
  std::optional<Condition> uniform(const Condition& condition) const {
    if (!varies(condition.slack)) return condition;
    Condition all;
    for (Condition part : open_parts(condition)) {
      if (varies(part.slack)) part.slack = floordiv(part.slack, lanes());
      if (varies(part.slack)) return std::nullopt;
      all = all & part;
    }
    return all;
  }

  std::string test(const Condition& condition) {
    const Texts parts = map_each(open_parts(condition), [&](const Condition& part) {
      return out_.value_of(part.slack) + " >= 0";
    });
    return format("if ({})", parts.empty() ? "true" : join(parts, " && "));
  }

  std::string is_inside(const Symbol& symbol, const std::string& position) {
    return format("if ({0} >= 0 && {0} < {1})", position, out_.value_of(symbol.extent()));
  }

  // ---- Expressions

  Lanes value_of(const Expr& expr) {
    if (const auto found = known_.find(expr); found != known_.end()) return found->second;
    const Exprs& x = expr->operands;
    const DataType from = x.empty() ? expr->dtype : x.back()->dtype;
    const auto pointwise = [&](const std::function<std::string(const Texts&)>& spell) {
      const auto operands = map_each(x, [&](const Expr& operand) { return value_of(operand); });
      const bool differ = std::ranges::any_of(operands, [](auto& one) { return one.size() > 1; });
      return each_lane(differ, [&](int64_t lane) {
        const Texts here = map_each(operands, [&](const Lanes& one) { return at_lane(one, lane); });
        return out_.define(c_type(expr->dtype), spell(here));
      });
    };
    Lanes value = std::visit(
        Overloaded{
            [&](const Literal& number) { return Lanes{c_literal(number.value)}; },
            [&](const Index& index) {
              return each_lane(varies(index.dim), [&](int64_t lane) {
                return out_.define("i64", out_.value_of(substitute(index.dim, only(lane))));
              });
            },
            [&](const Access& access) { return read(access); },
            [&](const Apply& apply) {
              return pointwise([&](const Texts& v) { return c_apply(apply.op, from, v); });
            },
            [&](const Convert&) {
              return pointwise([&](const Texts& v) { return c_convert(v[0], from, expr->dtype); });
            },
            [&](const Reinterpret&) {
              return pointwise([&](const Texts& v) { return c_reinterpret(v, from, expr->dtype); });
            },
            [&](const Dot&) { return value_of(portable_definition(expr)); },
            [&](const OverflowCheck& check) { return checked(check, x[0]); },
            [&](const Guard& guard) {
              const auto condition = uniform(guard.condition);
              return condition ? choose(
                                     expr, test(*condition), [&] { return x[0]; }, x[1])
                               : lane_by_lane(expr);
            },
            [&](const Lookup& at) { return varies(x[0]) ? lane_by_lane(expr) : look_up(expr, at); },
        },
        expr->kind);
    return known_[expr] = value;
  }

  Lanes checked(const OverflowCheck& check, const Expr& value) {
    if (!has_overflow_flags(nest_)) return value_of(value);
    const auto number = [](double x) {
      return c_literal(Scalar::from_double(DataType::Float32, x));
    };
    for (const std::string& lane : value_of(convert(value, DataType::Float32))) {
      out_.line(format("if (fabs({0}) >= {1} && fabs({0}) < {2}) {3}[{4}] = {5}[0] = 1;", lane,
                       number(kFloat16Overflow), number(kInfinity), names_.at(overflow_flags()),
                       check.flag, names_.at(any_overflow_flag())));
    }
    return value_of(value);
  }

  Lanes lane_by_lane(const Expr& expr) {
    return each_lane(true, [&](int64_t lane) { return value_of(substitute(expr, only(lane)))[0]; });
  }

  Lanes look_up(const Expr& expr, const Lookup& at) {
    const std::string position = value_of(expr->operands[0])[0];
    const auto body = [&] {
      bind(at.symbol, position);
      return expr->operands[1];
    };
    return choose(expr, is_inside(at.symbol, position), body, otherwise_of(expr));
  }

  /// Evaluates only the chosen side, and forgets what it computes there.
  Lanes choose(const Expr& whole, const std::string& header, const std::function<Expr()>& if_true,
               const Expr& if_false) {
    Lanes results = each_lane(varies(whole), [&](int64_t) { return out_.fresh(""); });
    out_.line(format("{} {};", c_type(whole->dtype), join(results)));
    const auto assign = [&](const Expr& side) {
      auto outside = known_;
      const Lanes value = value_of(side);
      for (size_t i = 0; i < results.size(); ++i) {
        out_.line(format("{} = {};", results[i], at_lane(value, i)));
      }
      known_ = std::move(outside);
    };
    out_.scope(header, [&] { assign(if_true()); });
    out_.scope("else", [&] { assign(if_false); });
    return results;
  }

  // ---- Memory

  std::string position(const Access& access, int64_t lane) {
    return out_.value_of(substitute(access.position(), only(lane)));
  }
  std::string element(const Access& access, int64_t lane) {
    return format("{}[{}]", names_.at(access.buffer), position(access, lane));
  }

  /// A tensor lies at a multiple of its own size from some well aligned address.
  bool is_vector(const Access& access) const {
    const Buffer& buffer = access.buffer;
    return lanes() > 1 && lanes() <= kMostLanes && std::has_single_bit<uint64_t>(lanes()) &&
           lanes() * size_of(buffer->dtype) <= kMostVectorBytes &&
           !contains(nest_.locals, buffer) && stride_of(access.position(), *lane_) == Dim(1) &&
           mod(substitute(access.position(), only(0)), lanes()) == 0 &&
           (contains(nest_.shared, buffer) || mod(product(buffer->shape), lanes()) == 0);
  }

  std::string vector_type(const Access& access) const {
    return format(fmt::runtime(dialect_.vector_type), "count"_a = lanes(),
                  "type"_a = c_memory_type(access.buffer->dtype));
  }

  std::string spell_vector(std::string_view pattern, const Access& access, const Texts& elements) {
    return format(fmt::runtime(pattern), "vector"_a = vector_type(access), "count"_a = lanes(),
                  "address"_a = format("{} + {}", names_.at(access.buffer), position(access, 0)),
                  "elements"_a = join(elements));
  }

  Lanes read(const Access& access) {
    const std::string type = c_type(access.buffer->dtype);
    const int64_t version = versions_[access.buffer];
    if (!is_vector(access)) {
      return each_lane(varies(access.position()), [&](int64_t lane) {
        return out_.define(type, element(access, lane), version);
      });
    }
    const std::string whole =
        out_.define(vector_type(access), spell_vector(dialect_.vector_load, access, {}), version);
    return each_lane(true, [&](int64_t lane) {
      return out_.define(
          type, format(fmt::runtime(dialect_.vector_lane), "name"_a = whole, "lane"_a = lane));
    });
  }

  void write(const Access& target, const Lanes& value) {
    const Lanes elements = each_lane(true, [&](int64_t lane) {
      return format("({}){}", c_memory_type(target.buffer->dtype), at_lane(value, lane));
    });
    if (is_vector(target)) {
      out_.line(spell_vector(dialect_.vector_store, target, elements));
    } else {
      for (const int64_t lane : sequence(0, lanes())) {
        out_.line(format("{} = {};", element(target, lane), at_lane(value, lane)));
      }
    }
    ++versions_[target.buffer];
  }

  const Nest& nest_;
  Device::Api api_;
  const Dialect& dialect_;
  ArgumentPlan plan_;
  Writer out_;
  std::map<Buffer, std::string> names_;
  /// Counts the writes to each buffer, since a value that was read before one cannot be reused
  /// after it.
  std::map<Buffer, int64_t> versions_;
  std::unordered_map<Expr, Lanes> known_;
  /// The tensor-core instructions that are not yet written.
  Texts instructions_;
  /// The variable of the vector loop that is being written, if any.
  std::optional<Symbol> lane_;
};

}  // namespace

std::string kernel_name(const Nest& nest, size_t index) {
  return format("nest{}_{}", index, identifier(nest.name));
}

ArgumentPlan plan_arguments(const Nest& nest, const Device& device) {
  const Dialect& dialect = dialect_of(device);
  const size_t inputs = nest.inputs().size();
  const size_t bytes =
      (nest.params.size() * dialect.parameter_bytes) + (nest.sizes.size() * sizeof(int64_t));
  if (bytes <= dialect.most_argument_bytes) return {inputs, false};
  return {std::min(inputs,
                   (dialect.most_argument_bytes / dialect.parameter_bytes) - nest.output_count - 1),
          true};
}

std::string device_source(const std::vector<Nest>& nests, const Device& device) {
  std::string kernels;
  for (size_t i = 0; i < nests.size(); ++i) {
    kernels += "\n" + KernelPrinter(nests[i], device).print(kernel_name(nests[i], i));
  }
  const Dialect& dialect = dialect_of(device);
  const bool uses_float64 = kernels.find("f64") != std::string::npos;
  return whole_prelude(dialect) + (uses_float64 ? float64_prelude(dialect) : "") + kernels;
}

}  // namespace minitvm::codegen
