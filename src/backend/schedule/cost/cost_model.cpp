// Estimates the time of loop nests on a CPU without running them, by summarising each from the
// innermost statement outwards.
//
// Computing: a store, with all its copies in the unrolled and vector loops around it, is one Step
// of core.h. A serial loop multiplies its cycles by the loop's extent.
//
// Memory: if the data of one iteration fits a cache, the loop misses just once on each byte that it
// touches. Otherwise every iteration misses as often as the first.
//
// A nest's computing and waiting then overlap, and are divided among as many threads as its tasks
// can keep busy.

#include "backend/schedule/cost/cost_model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "backend/ir/instructions.h"
#include "backend/schedule/apply.h"
#include "backend/schedule/cost/core.h"
#include "backend/schedule/device/cost_model.h"
#include "support/base/checked.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

constexpr double kLineBytes = 64;
constexpr std::array kCaches{Level::L1, Level::L2, Level::L3};
/// So many cores together use up what main memory can deliver.
constexpr double kCoresToFillMemory = 2;

double operations_in(ScalarOp op) {
  using enum ScalarOp;
  if (contains(std::array{Div, Rem, Sqrt}, op)) return 8;
  return contains(std::array{Exp, Expm1, Log, Log1p, Tanh, Erf, Sin, Cos, Pow, Atan2}, op) ? 20 : 1;
}

/// A loop around the statement that is being costed.
struct OpenLoop {
  const Atom* variable;
  double extent;
  LoopMode mode;
};

/// A load or store, with the memory that it covers over the loops that are summarised so far.
struct Reference {
  Buffer buffer;
  Dim position;
  /// How many distinct elements it touches, and how far they stretch from the first to the last.
  double elements = 1;
  double span = 1;
  /// How many of the elements lie side by side.
  double run = 1;

  /// The bytes that it brings into a cache, where a short run still takes a whole line.
  double bytes() const {
    const double size = static_cast<double>(size_of(buffer->dtype));
    const double each = std::max(size, kLineBytes / run);
    return std::min(elements * each, span * size);
  }
};

/// What one run of some statements costs.
struct Summary {
  double cycles = 0;
  /// The bytes that miss each cache.
  std::array<double, kCaches.size()> missed{};
  std::vector<Reference> references;

  /// The bytes of cache that the statements need. References to one buffer are taken to overlap.
  double footprint() const {
    std::map<Buffer, double> largest;
    for (const Reference& reference : references) {
      largest[reference.buffer] = std::max(largest[reference.buffer], reference.bytes());
    }
    double bytes = 0;
    for (const auto& [buffer, some] : largest) bytes += some;
    return bytes;
  }
};

class CpuModel {
 public:
  explicit CpuModel(const CostContext& context) : machine_(context.machine) {
    for (const auto& [size, value] : context.sizes)
      values_[Dim(size).as_atom()] = value.constant_term();
  }

  Summary run(const Nest& nest) { return tasks(nest, 0); }

  /// Evaluates a Dim in the first iteration of every loop.
  int64_t value(const Dim& dim) const {
    auto sum = static_cast<uint64_t>(dim.constant_term());
    for (const Term& term : dim.terms()) {
      auto product = static_cast<uint64_t>(term.coefficient);
      for (const AtomPtr& atom : term.factors) product *= value(*atom);
      sum += product;
    }
    return static_cast<int64_t>(sum);
  }

 private:
  int64_t value(const Atom& atom) const {
    if (atom.kind == Atom::Kind::Symbol) {
      const auto found = values_.find(&atom);
      return found != values_.end() ? found->second : 0;
    }
    int64_t result = value(atom.operands[0]);
    for (size_t i = 1; i < atom.operands.size(); ++i) {
      const int64_t next = value(atom.operands[i]);
      if (atom.kind == Atom::Kind::FloorDiv) return floor_div(result, std::max<int64_t>(next, 1));
      result = atom.kind == Atom::Kind::Min ? std::min(result, next) : std::max(result, next);
    }
    return result;
  }

  /// How far the position moves in so many steps of a loop.
  double distance(const Dim& position, const OpenLoop& level, double steps) {
    const int64_t start = value(position);
    values_[level.variable] = static_cast<int64_t>(steps);
    const int64_t end = value(position);
    values_.erase(level.variable);
    return std::abs(static_cast<double>(end) - static_cast<double>(start));
  }
  bool moves(const Dim& position, const OpenLoop& level) {
    return distance(position, level, level.extent - 1) > 0;
  }

  Summary tasks(const Nest& nest, size_t depth) {
    if (depth == nest.tasks.size()) return summarise(nest.body);
    const Symbol& variable = nest.tasks[depth];
    return loop({variable, variable.extent(), LoopMode::Parallel},
                [&] { return tasks(nest, depth + 1); });
  }

  /// Whether the statement seldom or never runs, at these sizes.
  bool is_skipped(const Stmt& stmt) const {
    if (const auto* index = stmt.as<DataIndex>()) return index->is_rarely_inside;
    const auto* when = stmt.as<When>();
    return when != nullptr && value(when->condition.slack) < 0 &&
           std::ranges::none_of(symbols_of(when->condition.slack), &Symbol::is_index);
  }

  Summary summarise(const Block& block) {
    Summary all;
    for (const Stmt& stmt : block) {
      if (is_skipped(stmt)) continue;
      const auto body = [&] { return summarise(stmt.body); };
      const auto* header = stmt.as<For>();
      const Summary one = !targets_of(stmt).empty() ? summarise_store(stmt)
                          : header != nullptr       ? loop(*header, body)
                                                    : body();
      all.cycles += one.cycles;
      for (size_t i = 0; i < all.missed.size(); ++i) all.missed[i] += one.missed[i];
      append(all.references, one.references);
    }
    return all;
  }

  /// Turns the summary of one iteration into that of the whole loop.
  Summary loop(const For& header, const std::function<Summary()>& body) {
    const OpenLoop level{Dim(header.variable).as_atom(),
                         static_cast<double>(std::max<int64_t>(value(header.extent), 1)),
                         header.mode};
    if (level.extent == 1) return body();
    levels_.push_back(level);
    Summary summary = body();
    levels_.pop_back();

    const double iteration = summary.footprint();
    for (Reference& reference : summary.references) {
      const double reach = distance(reference.position, level, level.extent - 1);
      if (reach == 0) continue;
      if (distance(reference.position, level, 1) <= reference.run) reference.run += reach;
      reference.span += reach;
      reference.elements = std::min(reference.elements * level.extent, reference.span);
    }
    const Level holder = Core(machine_).level_holding(iteration);
    for (size_t i = 0; i < kCaches.size(); ++i) {
      summary.missed[i] =
          holder <= kCaches[i] ? summary.footprint() : summary.missed[i] * level.extent;
    }
    if (!is_tile(level)) summary.cycles = (summary.cycles * level.extent) + Core::kLoopCycles;
    return summary;
  }

  static bool is_tile(const OpenLoop& level) {
    return level.mode == LoopMode::Unrolled || level.mode == LoopMode::Vector;
  }

  /// Counts the operations of one point, and adds its loads to `references`.
  double operations_of(const Stmt& stmt, std::vector<Reference>& references) const {
    double operations = 0;
    std::set<Expr> seen;
    const std::function<void(const Expr&)> visit = [&](const Expr& node) {
      if (!seen.insert(node).second) return;
      if (const auto* access = node->as<Access>()) {
        references.push_back({access->buffer, access->position()});
      }
      if (const auto* apply = node->as<Apply>()) operations += operations_in(apply->op);
      if (const auto* dot = node->as<Dot>()) {
        const auto steps = dot->instruction->depth * std::ssize(node->operands) / 2;
        operations += static_cast<double>(steps) / dot->instruction->rate_on(machine_);
        // Each word is one load.
        for (const Expr& word : node->operands)
          visit(word->operands.empty() ? word : word->operands[0]);
        return;
      }
      const bool is_test = node->as<Guard>() != nullptr;
      if (is_test) operations += 1;
      for (const Expr& operand : part(node->operands, 0, is_test ? 1 : SIZE_MAX)) visit(operand);
    };
    std::ranges::for_each(exprs_of(stmt), visit);
    const auto* store = stmt.as<Store>();
    if (store == nullptr || !store->combiner || store->value->as<Dot>() != nullptr)
      return operations;
    const auto* top = store->value->as<Apply>();
    return operations + (top != nullptr && top->op == ScalarOp::Mul ? 0 : 1);
  }

  /// Counts the instructions, over the unrolled and vector loops, for an access at `position`, or
  /// if that is null, for one operation.
  double copies_of(const Dim* position, DataType dtype) {
    const int64_t lanes = machine_.vector_bytes / size_of(widened(dtype));
    double count = 1;
    for (const OpenLoop& level : levels_) {
      if (!is_tile(level) || (position != nullptr && !moves(*position, level))) continue;
      const bool is_dense = level.mode == LoopMode::Vector &&
                            (position == nullptr || distance(*position, level, 1) == 1);
      count *= is_dense ? std::ceil(level.extent / static_cast<double>(lanes)) : level.extent;
    }
    return count;
  }

  /// The cycles of a store include all its copies in the unrolled and vector loops around it.
  Summary summarise_store(const Stmt& stmt) {
    const std::vector<Access> targets = targets_of(stmt);
    const DataType dtype = targets[0].buffer->dtype;
    const Dim position = targets[0].position();
    Summary summary;
    const double copies = copies_of(nullptr, dtype);
    Step step{.operations = operations_of(stmt, summary.references) * copies,
              .stores = copies_of(&position, dtype) * static_cast<double>(targets.size())};
    double fewest_loads = INFINITY;  // that operand is kept in registers beside the sums
    for (const Reference& reference : summary.references) {
      const bool is_vector = !levels_.empty() && levels_.back().mode == LoopMode::Vector &&
                             moves(reference.position, levels_.back());
      const double loads = copies_of(&reference.position, dtype);
      (is_vector ? step.vector_loads : step.broadcasts) += loads;
      fewest_loads = std::min(fewest_loads, loads);
    }
    if (stmt.as<Store>() != nullptr && stmt.as<Store>()->combiner) {
      step.chain = std::max(copies / step.stores, 1.0);
      const auto serial = std::find_if_not(levels_.rbegin(), levels_.rend(), is_tile);
      if (serial != levels_.rend() && !moves(position, *serial)) {
        // The accumulators stay in registers over this loop, so only those that spill cost
        // anything.
        const double needed = step.stores + std::min(fewest_loads / step.chain, step.stores) + 1;
        const double spilled =
            std::max(needed - static_cast<double>(machine_.vector_registers), 0.0);
        step.stores = 2 * step.chain * spilled;
      }
      step.vector_loads += step.stores;
    }
    summary.cycles = Core::cycles(step);
    for (const Access& target : targets) summary.references.push_back({target.buffer, position});
    return summary;
  }

  const Machine& machine_;
  std::map<const Atom*, int64_t> values_;
  std::vector<OpenLoop> levels_;
};

}  // namespace

Cost estimate_cost(const std::vector<Nest>& nests, const CostContext& context) {
  if (context.machine.device) return estimate_device_cost(nests, context);
  const Buffers prepared = prepared_buffers(nests);
  CpuModel model(context);
  Cost cost;
  double busy_cycles = 0;
  double thread_cycles = 0;
  for (const Nest& nest : nests) {
    if (contains(prepared, nest.params.back())) continue;
    const Summary summary = model.run(nest);
    const int64_t tasks = std::max<int64_t>(
        model.value(product(map_each(nest.tasks, std::mem_fn(&Symbol::extent)))), 1);
    const double speedup =
        static_cast<double>(tasks) / static_cast<double>(ceil_div(tasks, context.threads));
    // What fits the last cache is there from the last run, unless other kernels have pushed it out.
    const bool overflows =
        Core(context.machine).level_holding(summary.footprint()) == Level::Memory;
    double from_memory = overflows ? summary.missed[2] : 0;
    for (const Buffer& buffer : nest.params) {
      const bool is_constant = buffer->role == Role::Constant || contains(prepared, buffer);
      if (context.cold_constants && is_constant && !overflows) {
        from_memory += static_cast<double>(model.value(bytes_of(buffer)));
      }
    }
    const double in_caches = Core::fetch_cycles(summary.missed[0], Level::L2) +
                             Core::fetch_cycles(summary.missed[1], Level::L3);
    const double waiting = (in_caches / speedup) + (Core::fetch_cycles(from_memory, Level::Memory) /
                                                    std::min(speedup, kCoresToFillMemory));
    const double computing = summary.cycles / speedup;
    cost.seconds +=
        (Core::overlapped(computing, waiting) + Core::kLaunchCycles) / Core::kCyclesPerSecond;
    cost.traffic += summary.missed[1];
    busy_cycles += computing * speedup;
    thread_cycles += computing * context.threads;
  }
  if (thread_cycles > 0) cost.parallelism = busy_cycles / thread_cycles;
  return cost;
}

double peak_flops(const CostContext& context, DataType dtype) {
  if (context.machine.device) return peak_device_flops();
  const int64_t lanes = context.machine.vector_bytes / size_of(widened(dtype));
  return 2 * Core::kUnits * Core::kCyclesPerSecond * static_cast<double>(lanes * context.threads);
}

}  // namespace minitvm::schedule
