// The instruction gives each thread of a warp two particular rows and two columns of the result.
// But a product does not care how its rows and columns are numbered, so any two of each will do, if
// the operands are loaded to match. A register tile therefore needs only a warp of the right shape.

#include "backend/schedule/device/tensor_cores.h"

#include <algorithm>

#include "backend/schedule/contraction.h"
#include "backend/schedule/device/storage.h"
#include "backend/schedule/device/threads.h"
#include "support/symbolic/bounds.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

/// A register holds two 16-bit elements.
constexpr int64_t kPair = 2;

/// Gives the two loads if the value is a product that the instruction takes, and otherwise nothing.
std::vector<Access> factors_for(const Instruction& instruction, const Expr& value) {
  const auto* top = value->as<Apply>();
  if (top == nullptr || top->op != ScalarOp::Mul) return {};
  const Access* a = plain_element(value->operands[0]);
  const Access* b = plain_element(value->operands[1]);
  if (a == nullptr || b == nullptr ||
      !types_for(instruction, {a->buffer->dtype, b->buffer->dtype}, value->dtype)) {
    return {};
  }
  return {*a, *b};
}

Stmt* find_loop(Stmt& stmt, const std::function<bool(const For&)>& test) {
  if (stmt.as<For>() != nullptr && test(*stmt.as<For>())) return &stmt;
  for (Stmt& inside : stmt.body) {
    if (Stmt* found = find_loop(inside, test)) return found;
  }
  return nullptr;
}

/// A warp runs the instruction together, so its threads compute the spare points of a tile too.
Block without_tests_of(const Block& block, const Symbols& spatial) {
  Block result;
  for (const Stmt& stmt : block) {
    const auto* when = stmt.as<When>();
    if (when == nullptr) {
      result.push_back({stmt.kind, without_tests_of(stmt.body, spatial)});
      continue;
    }
    Condition kept;
    for (const Condition& part : open_parts(when->condition)) {
      if (!mentions_any(part.slack, spatial)) kept = kept & part;
    }
    const Block body = without_tests_of(stmt.body, spatial);
    append(result, always(kept) ? body : Block{{When{kept}, body}});
  }
  return result;
}

class Tensorizer {
 public:
  Tensorizer(Stmt& region, Symbol step, const Instruction& instruction)
      : region_(region), step_(std::move(step)), instruction_(instruction) {}

  Operands run(const Machine& machine) {
    const Symbol across = thread_along(LoopMode::ThreadX, "thread.x", tile_.threads_across);
    const Symbol down = thread_along(LoopMode::ThreadY, "thread.y", tile_.threads_down);
    if (across.extent() != tile_.threads_across) {
      reject(fmt::format("thread.x must have {} threads", tile_.threads_across));
    }
    make_uniform();
    Stmt& loop = *find_loop(region_, [&](const For& each) { return each.variable == step_; });
    if (step_.extent().as_constant().value_or(INT64_MAX) > instruction_.depth) {
      reject(fmt::format("the loop must have at most {} steps", instruction_.depth));
    }
    const Stmt& rows = tile_loop_in(loop, own_rows_);
    const Stmt& columns = tile_loop_in(rows, own_columns_);
    const auto* store = columns.body.size() == 1 ? columns.body[0].as<Store>() : nullptr;
    std::vector<Access> factors;
    if (store != nullptr) factors = factors_for(instruction_, store->value);
    if (factors.empty()) reject("each step must be a plain product of two loads");

    const Symbol row = rows.as<For>()->variable;
    const Symbol column = columns.as<For>()->variable;
    if (mentions(factors[0].position(), column)) std::swap(factors[0], factors[1]);
    if (mentions_any(factors[0].position(), {column, across}) ||
        mentions_any(factors[1].position(), {row, down})) {
      reject("thread.y must go with the outer loop's rows, and thread.x with the inner's columns");
    }
    for (const Access& access : factors) expect_inside(access);
    Operands operands{instruction_.name,
                      {factors[0].buffer->name, factors[1].buffer->name},
                      store->target.buffer->name};
    if (instruction_.is_available_on(machine)) {
      loop = {instruction({row, column, down, across}, store->target, factors, *loop.as<For>())};
    }
    return operands;
  }

 private:
  struct Variables {
    Symbol row;
    Symbol column;
    Symbol down;
    Symbol across;
  };

  [[noreturn]] void reject(const std::string& why) const {
    refuse("{} cannot be tensorized by {}: {}", step_.name(), instruction_.name, why);
  }

  Symbol thread_along(LoopMode axis, const char* index, int64_t multiple) const {
    const Stmt* loop = find_loop(region_, [&](const For& each) { return each.mode == axis; });
    if (loop == nullptr || mod(loop->as<For>()->extent, multiple) != 0) {
      reject(fmt::format("{} must have a multiple of {} threads", index, multiple));
    }
    return loop->as<For>()->variable;
  }

  const Stmt& tile_loop_in(const Stmt& outer, int64_t extent) const {
    const auto* loop = outer.body.size() == 1 ? outer.body[0].as<For>() : nullptr;
    if (loop == nullptr || loop->extent != extent || is_thread(loop->mode)) {
      reject(fmt::format("it must hold just loops over {} rows and {} columns", own_rows_,
                         own_columns_));
    }
    return outer.body[0];
  }

  void make_uniform() {
    if (uses_of(region_).written.size() != 1) reject("another stage is computed in its threads");
    SymbolSet spatial;
    const Symbols threads = thread_variables(region_);
    for_each_stmt(region_.body, [&](const Stmt& stmt) {
      for (const Access& target : targets_of(stmt)) collect_symbols(target.position(), spatial);
      if (stmt.as<For>() != nullptr && mentions_any(stmt.as<For>()->extent, threads)) {
        reject("the loops inside its threads must be unrolled");
      }
    });
    region_.body = without_tests_of(region_.body, {spatial.begin(), spatial.end()});
  }

  void expect_inside(const Access& access) const {
    for (size_t i = 0; i < access.index.size(); ++i) {
      if (always(in_range(access.index[i], access.buffer->shape[i]))) continue;
      reject(fmt::format("a tile may reach outside {}; pack it", access.buffer->name));
    }
  }

  /// The four threads of a row share out the steps, and the eight of a column the warp's columns.
  Mma instruction(const Variables& at, const Access& sums, const std::vector<Access>& factors,
                  const For& steps) const {
    const auto element = [&](const Access& factor, int64_t pair, int64_t half, Substitution where) {
      const Dim step = (Dim(at.across) + (pair * tile_.threads_across)) * kPair + half;
      where.emplace(steps.variable, step);
      return guard(at_most(step, steps.extent - 1),
                   load(factor.buffer, substitute(factor.index, where)),
                   zero(factor.buffer->dtype));
    };
    const Dim group = mod(at.down, tile_.threads_down);
    const Substitution column{{at.across, floordiv(group, own_columns_)},
                              {at.column, mod(group, own_columns_)}};
    Mma mma{.dot = {&instruction_, factors[0].buffer->dtype, factors[1].buffer->dtype}};
    for (const int64_t pair : sequence(0, instruction_.depth / tile_.threads_across / kPair)) {
      for (const int64_t row : sequence(0, own_rows_)) {
        for (const int64_t half : {0, 1}) {
          mma.a.push_back(element(factors[0], pair, half, {{at.row, row}}));
        }
      }
      for (const int64_t half : {0, 1}) mma.b.push_back(element(factors[1], pair, half, column));
    }
    for (const int64_t i : sequence(0, own_rows_ * own_columns_)) {
      const Substitution own{{at.row, i / own_columns_}, {at.column, i % own_columns_}};
      mma.sums.push_back({sums.buffer, substitute(sums.index, own)});
    }
    return mma;
  }

  Stmt& region_;
  Symbol step_;
  const Instruction& instruction_;
  const Instruction::Tile& tile_ = instruction_.tile;
  /// Each thread holds this part of the sums.
  const int64_t own_rows_ = tile_.rows / tile_.threads_down;
  const int64_t own_columns_ = tile_.columns / tile_.threads_across;
};

}  // namespace

void expect_tile_product(const StagePlan& plan, const Name& loop, const Instruction& instruction) {
  const Loop& steps = plan.loops[plan.position(loop)];
  if (steps.kind != AxisKind::Reduce || steps.mode != LoopMode::Serial) {
    refuse("it is no serial reduction loop");
  }
  if (plan.stage.combiner != ScalarOp::Add || factors_for(instruction, plan.stage.value).empty()) {
    refuse("the stage is no float32 sum of products of two float16 or bfloat16 loads");
  }
}

std::vector<Operands> use_tensor_cores(Stmt& region, const TensorizedLoops& tensorized,
                                       const Machine& machine) {
  std::vector<Operands> operands;
  for (const auto& [step, instruction] : tensorized) {
    if (find_loop(region, [&](const For& loop) { return loop.variable == step; }) != nullptr) {
      operands.push_back(Tensorizer(region, step, *instruction).run(machine));
    }
  }
  return operands;
}

void expect_scopes(const Operands& operands, const Nest& nest) {
  const auto expect = [&](const Name& name, const Buffers& scope, const char* where) {
    const auto is_named = [&](const Buffer& buffer) { return buffer->name == name; };
    if (std::ranges::none_of(scope, is_named)) {
      refuse("{} needs {} in {}", operands.instruction, name, where);
    }
  };
  for (const Name& factor : operands.factors) expect(factor, nest.shared, "shared memory");
  expect(operands.sums, nest.locals, "registers");
}

}  // namespace minitvm::schedule
