// A core's time is that of its busiest unit in each innermost loop. A cache misses once on whatever
// a loop touches, if one iteration's data fits in it, and otherwise once for each iteration.

#include "backend/schedule/cost_model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>

#include "backend/schedule/apply.h"
#include "backend/schedule/device/block_cost.h"
#include "support/base/checked.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

constexpr double kCyclesPerSecond = 3e9;
constexpr double kUnits = 2;  // for arithmetic, and for loads
constexpr double kLatency = 4;
constexpr double kLoopEntry = 8;
constexpr double kLineBytes = 64;
/// Bytes a cycle that a core gets on missing the first cache, and the second.
constexpr std::array kBandwidths{32.0, 12.0};
constexpr double kMemoryBytesPerSecond = 20e9;
/// Of the shorter of computing and waiting, the part that the longer does not hide.
constexpr double kExposed = 0.4;
constexpr double kLaunchSeconds = 1e-6;

double operations_in(ScalarOp op) {
  using enum ScalarOp;
  if (contains(std::array{Div, Rem, Sqrt}, op)) return 8;
  return contains(std::array{Exp, Expm1, Log, Log1p, Tanh, Erf, Sin, Cos, Pow, Atan2}, op) ? 20 : 1;
}

struct Level {
  const Atom* variable;
  double extent;
  LoopMode mode;
};

/// An access, with what it covers over the loops that have been closed around it.
struct Touch {
  Buffer buffer;
  Dim position;
  double elements = 1;
  double span = 1;
  /// Elements that lie side by side.
  double run = 1;

  double bytes() const {
    const double size = static_cast<double>(size_of(buffer->dtype));
    const double each = std::max(size, kLineBytes / run);
    return std::min(elements * each, span * size);
  }
};

struct Summary {
  double cycles = 0;
  std::array<double, 2> missed{};
  std::vector<Touch> touches;

  double footprint() const {
    std::map<Buffer, double> largest;
    for (const Touch& touch : touches) {
      largest[touch.buffer] = std::max(largest[touch.buffer], touch.bytes());
    }
    double bytes = 0;
    for (const auto& [buffer, some] : largest) bytes += some;
    return bytes;
  }
};

class Model {
 public:
  explicit Model(const CostContext& given) : machine_(given.machine) {
    for (const auto& [size, value] : given.sizes)
      values_[Dim(size).as_atom()] = value.constant_term();
  }

  Summary run(const Nest& nest) { return tasks(nest, 0); }

  /// Symbols without a value are 0.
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
  double distance(const Dim& position, const Level& level, double steps) {
    const int64_t start = value(position);
    values_[level.variable] = static_cast<int64_t>(steps);
    const int64_t end = value(position);
    values_.erase(level.variable);
    return std::abs(static_cast<double>(end) - static_cast<double>(start));
  }
  bool moves(const Dim& position, const Level& level) {
    return distance(position, level, level.extent - 1) > 0;
  }

  Summary tasks(const Nest& nest, size_t depth) {
    if (depth == nest.tasks.size()) return summarise(nest.body);
    const Symbol& variable = nest.tasks[depth];
    return loop({variable, variable.extent(), LoopMode::Parallel},
                [&] { return tasks(nest, depth + 1); });
  }

  /// Data that must be exactly 0 for a statement to run marks a rare case, such as a fallback.
  static bool is_exception(const Stmt& stmt) {
    return stmt.as<DataIndex>() != nullptr && stmt.as<DataIndex>()->symbol.extent() == 1 &&
           std::ranges::any_of(stmt.body, [](const Stmt& s) { return s.as<For>() != nullptr; });
  }

  Summary summarise(const Block& block) {
    Summary all;
    for (const Stmt& stmt : block) {
      if (is_exception(stmt)) continue;
      const auto body = [&] { return summarise(stmt.body); };
      const auto* store = stmt.as<Store>();
      const auto* header = stmt.as<For>();
      const Summary one = store != nullptr    ? summarise(*store)
                          : header != nullptr ? loop(*header, body)
                                              : body();
      all.cycles += one.cycles;
      for (size_t i = 0; i < all.missed.size(); ++i) all.missed[i] += one.missed[i];
      append(all.touches, one.touches);
    }
    return all;
  }

  Summary loop(const For& header, const std::function<Summary()>& body) {
    const Level level{Dim(header.variable).as_atom(),
                      static_cast<double>(std::max<int64_t>(value(header.extent), 1)), header.mode};
    if (level.extent == 1) return body();
    levels_.push_back(level);
    Summary summary = body();
    levels_.pop_back();

    const double iteration = summary.footprint();
    for (Touch& touch : summary.touches) {
      const double reach = distance(touch.position, level, level.extent - 1);
      if (reach == 0) continue;
      if (distance(touch.position, level, 1) <= touch.run) touch.run += reach;
      touch.span += reach;
      touch.elements = std::min(touch.elements * level.extent, touch.span);
    }
    const std::array caches{machine_.l1_bytes, machine_.l2_bytes};
    for (size_t i = 0; i < caches.size(); ++i) {
      const bool fits = iteration < 0.75 * static_cast<double>(caches[i]);
      summary.missed[i] = fits ? summary.footprint() : summary.missed[i] * level.extent;
    }
    if (!is_tile(level)) summary.cycles = (summary.cycles * level.extent) + kLoopEntry;
    return summary;
  }

  static bool is_tile(const Level& level) {
    return level.mode == LoopMode::Unrolled || level.mode == LoopMode::Vector;
  }

  /// Its cycles are those of all its copies in the unrolled and vector loops around it.
  Summary summarise(const Store& store) {
    Summary summary{.touches = {{store.target.buffer, store.target.position()}}};
    double operations = 0;
    std::set<Expr> seen;
    const std::function<void(const Expr&)> visit = [&](const Expr& node) {
      if (!seen.insert(node).second) return;
      if (const auto* access = node->as<Access>())
        summary.touches.push_back({access->buffer, access->position()});
      if (const auto* apply = node->as<Apply>()) operations += operations_in(apply->op);
      if (node->as<Dot>() != nullptr) {  // each word is one load
        for (const Expr& word : node->operands)
          visit(word->operands.empty() ? word : word->operands[0]);
        return;
      }
      const bool is_test = node->as<Guard>() != nullptr;
      if (is_test) operations += 1;
      for (const Expr& operand : part(node->operands, 0, is_test ? 1 : SIZE_MAX)) visit(operand);
    };
    visit(store.value);
    const auto* top = store.value->as<Apply>();
    if (store.combiner && (top == nullptr || top->op != ScalarOp::Mul)) operations += 1;

    const auto size = static_cast<double>(size_of(widened(store.value->dtype)));
    // The instructions that an access takes, or with no position, that one operation does.
    const auto instructions = [&](const Dim* position) {
      double count = 1;
      for (const Level& level : levels_) {
        if (!is_tile(level) || (position != nullptr && !moves(*position, level))) continue;
        const bool is_dense = level.mode == LoopMode::Vector &&
                              (position == nullptr || distance(*position, level, 1) == 1);
        count *= is_dense
                     ? std::ceil(level.extent * size / static_cast<double>(machine_.vector_bytes))
                     : level.extent;
      }
      return count;
    };
    const double copies = instructions(nullptr);
    double stores = instructions(&summary.touches[0].position);
    double loads = 0;
    double held = INFINITY;  // the operand with the fewest registers stays in them
    for (const Touch& touch : part(summary.touches, 1)) {
      loads += instructions(&touch.position);
      held = std::min(held, instructions(&touch.position));
    }
    double chain = 0;
    if (store.combiner) {
      chain = copies / stores * kLatency;
      const auto serial = std::find_if_not(levels_.rbegin(), levels_.rend(), is_tile);
      if (serial != levels_.rend() && !moves(summary.touches[0].position, *serial)) {
        const double steps = std::max(copies / stores, 1.0);
        const double needed = stores + std::min(held / steps, stores) + 1;
        stores = 2 * steps * std::max(needed - static_cast<double>(machine_.vector_registers), 0.0);
      }
      loads += stores;
    }
    const double busiest = std::max({operations * copies / kUnits, loads / kUnits, stores, chain});
    summary.cycles = busiest + (0.1 * loads) + 0.5;
    return summary;
  }

  const Machine& machine_;
  std::map<const Atom*, int64_t> values_;
  std::vector<Level> levels_;
};

}  // namespace

Cost estimate_cost(const std::vector<Nest>& nests, const CostContext& given) {
  if (given.machine.device) return estimate_block_cost(nests, given);
  const Buffers prepared = prepared_buffers(nests);
  Model model(given);
  Cost cost;
  double alone = 0;
  double together = 0;
  for (const Nest& nest : nests) {
    if (contains(prepared, nest.params.back())) continue;
    const Summary summary = model.run(nest);
    double waiting = (summary.missed[0] / kBandwidths[0]) + (summary.missed[1] / kBandwidths[1]);
    const int64_t tasks = std::max<int64_t>(
        model.value(product(map_each(nest.tasks, std::mem_fn(&Symbol::extent)))), 1);
    const double speedup =
        static_cast<double>(tasks) / static_cast<double>(ceil_div(tasks, given.threads));
    waiting /= kCyclesPerSecond * speedup;
    for (const Buffer& buffer : nest.params) {
      if (given.cold_constants && (buffer->role == Role::Constant || contains(prepared, buffer))) {
        waiting += static_cast<double>(model.value(bytes_of(buffer))) / kMemoryBytesPerSecond;
      }
    }
    const double computing = summary.cycles / kCyclesPerSecond / speedup;
    cost.seconds +=
        std::max(computing, waiting) + (kExposed * std::min(computing, waiting)) + kLaunchSeconds;
    cost.traffic += summary.missed[1];
    alone += computing * speedup;
    together += computing * given.threads;
  }
  if (together > 0) cost.parallelism = alone / together;
  return cost;
}

double peak_flops(const CostContext& given, DataType dtype) {
  if (given.machine.device) return peak_block_flops();
  const int64_t lanes = given.machine.vector_bytes / size_of(widened(dtype));
  return 2 * kUnits * kCyclesPerSecond * static_cast<double>(lanes * given.threads);
}

}  // namespace minitvm::schedule
