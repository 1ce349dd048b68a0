// The instruction gives each thread of a warp two particular rows and two columns of the result.
// But a product does not care how its rows and columns are numbered, so any two of each will do, if
// the operands are loaded to match. A register tile therefore needs only a warp of the right shape.

#include "backend/schedule/device/tensor_cores.h"

#include <algorithm>

#include "backend/schedule/device/storage.h"
#include "backend/schedule/device/threads.h"
#include "support/symbolic/bounds.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

constexpr int64_t kOwnRows = kMma.rows / kMma.threads_down;
constexpr int64_t kOwnColumns = kMma.columns / kMma.threads_across;
/// A register holds two 16-bit elements.
constexpr int64_t kPair = 2;

/// Gives the two loads if the value is their product, and otherwise nothing.
std::vector<Access> narrow_factors(const Expr& value) {
  const auto* top = value->as<Apply>();
  if (top == nullptr || top->op != ScalarOp::Mul || value->dtype != DataType::Float32) return {};
  std::vector<Access> loads;
  for (const Expr& factor : value->operands) {
    if (factor->as<Convert>() == nullptr) return {};
    const Expr& narrow = factor->operands[0];
    if (narrow->as<Access>() == nullptr || !is_narrow_float(narrow->dtype)) return {};
    loads.push_back(*narrow->as<Access>());
  }
  return loads[0].buffer->dtype == loads[1].buffer->dtype ? loads : std::vector<Access>();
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
  Tensorizer(Stmt& region, Symbol step) : region_(region), step_(std::move(step)) {}

  Operands run(const Device& device) {
    const Symbol across = thread_along(LoopMode::ThreadX, "thread.x", kMma.threads_across);
    const Symbol down = thread_along(LoopMode::ThreadY, "thread.y", kMma.threads_down);
    if (across.extent() != kMma.threads_across) {
      reject(fmt::format("thread.x must have {} threads", kMma.threads_across));
    }
    make_uniform();
    Stmt& loop = *find_loop(region_, [&](const For& each) { return each.variable == step_; });
    if (step_.extent().as_constant().value_or(INT64_MAX) > kMma.depth) {
      reject(fmt::format("the loop must have at most {} steps", kMma.depth));
    }
    const Stmt& rows = tile_loop_in(loop, kOwnRows);
    const Stmt& columns = tile_loop_in(rows, kOwnColumns);
    const auto* store = columns.body.size() == 1 ? columns.body[0].as<Store>() : nullptr;
    std::vector<Access> factors;
    if (store != nullptr) factors = narrow_factors(store->value);
    if (factors.empty()) reject("each step must be a plain product of two loads");

    const Symbol row = rows.as<For>()->variable;
    const Symbol column = columns.as<For>()->variable;
    if (mentions(factors[0].position(), column)) std::swap(factors[0], factors[1]);
    if (mentions_any(factors[0].position(), {column, across}) ||
        mentions_any(factors[1].position(), {row, down})) {
      reject("thread.y must go with the outer loop's rows, and thread.x with the inner's columns");
    }
    for (const Access& access : factors) expect_inside(access);
    Operands operands{{factors[0].buffer->name, factors[1].buffer->name},
                      store->target.buffer->name};
    if (device.has_tensor_cores()) {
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
    refuse("{} cannot be tensorized by {}: {}", step_.name(), kMma.name, why);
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
      reject(fmt::format("it must hold just loops over {} rows and {} columns", kOwnRows,
                         kOwnColumns));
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
  static Mma instruction(const Variables& at, const Access& sums,
                         const std::vector<Access>& factors, const For& steps) {
    const auto element = [&](const Access& factor, int64_t pair, int64_t half, Substitution where) {
      const Dim step = (Dim(at.across) + (pair * kMma.threads_across)) * kPair + half;
      where.emplace(steps.variable, step);
      return guard(at_most(step, steps.extent - 1),
                   load(factor.buffer, substitute(factor.index, where)),
                   zero(factor.buffer->dtype));
    };
    const Dim group = mod(at.down, kMma.threads_down);
    const Substitution column{{at.across, floordiv(group, kOwnColumns)},
                              {at.column, mod(group, kOwnColumns)}};
    Mma mma;
    for (const int64_t pair : sequence(0, kMma.depth / kMma.threads_across / kPair)) {
      for (const int64_t row : sequence(0, kOwnRows)) {
        for (const int64_t half : {0, 1}) {
          mma.a.push_back(element(factors[0], pair, half, {{at.row, row}}));
        }
      }
      for (const int64_t half : {0, 1}) mma.b.push_back(element(factors[1], pair, half, column));
    }
    for (const int64_t i : sequence(0, kOwnRows * kOwnColumns)) {
      const Substitution own{{at.row, i / kOwnColumns}, {at.column, i % kOwnColumns}};
      mma.sums.push_back({sums.buffer, substitute(sums.index, own)});
    }
    return mma;
  }

  Stmt& region_;
  Symbol step_;
};

}  // namespace

bool suits_tensor_cores(const Stage& stage) {
  return stage.combiner == ScalarOp::Add && !narrow_factors(stage.value).empty();
}

void expect_tile_product(const StagePlan& plan, const Name& loop) {
  const Loop& steps = plan.loops[plan.position(loop)];
  if (steps.kind != AxisKind::Reduce || steps.mode != LoopMode::Serial) {
    refuse("it is no serial reduction loop");
  }
  if (!suits_tensor_cores(plan.stage)) {
    refuse("the stage is no float32 sum of products of two float16 or bfloat16 loads");
  }
}

std::vector<Operands> use_tensor_cores(Stmt& region, const Symbols& tensorized,
                                       const Device& device) {
  std::vector<Operands> operands;
  for (const Symbol& step : tensorized) {
    if (find_loop(region, [&](const For& loop) { return loop.variable == step; }) == nullptr)
      continue;
    operands.push_back(Tensorizer(region, step).run(device));
  }
  return operands;
}

void expect_scopes(const Operands& operands, const Nest& nest) {
  const auto expect = [&](const Name& name, TileIntrinsic::Scope scope) {
    const bool is_shared = scope == TileIntrinsic::Scope::Shared;
    const auto is_named = [&](const Buffer& buffer) { return buffer->name == name; };
    if (std::ranges::any_of(is_shared ? nest.shared : nest.locals, is_named)) return;
    refuse("{} needs {} in {}", kMma.name, name, is_shared ? "shared memory" : "registers");
  };
  for (const Name& factor : operands.factors) expect(factor, kMma.factors);
  expect(operands.sums, kMma.sums);
}

}  // namespace minitvm::schedule
