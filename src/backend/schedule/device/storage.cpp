#include "backend/schedule/device/storage.h"

#include <algorithm>
#include <map>

#include "backend/schedule/plan.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

constexpr size_t kMostRegisters = 256;
/// Rows whose length is a multiple of this would all start in the same bank, so they are padded.
constexpr int64_t kBankBytes = 128;
constexpr int64_t kPaddingBytes = 16;

using Move = std::function<Access(const Access&)>;

void move_buffer(Block& block, const Buffer& buffer, const Move& move) {
  for_each_stmt(block, [&](Stmt& stmt) {
    transform_accesses(stmt, [&](const Access& at) { return at.buffer == buffer ? move(at) : at; });
  });
}

Buffer reshaped(Block& block, const Buffer& buffer, Dims shape) {
  if (shape == buffer->shape) return buffer;
  Buffer larger = make_buffer(buffer->name, buffer->role, buffer->dtype, std::move(shape));
  move_buffer(block, buffer, [&](const Access& at) { return Access{larger, at.index}; });
  return larger;
}

/// A position as the sum of a part that depends on the thread, a constant, and perhaps a lane.
struct Parts {
  Dim start;
  int64_t offset;
  Dim lane;
};

Parts parts_of(const Access& access, const Symbols& lanes) {
  const Dim position = access.position();
  const auto lane = std::ranges::find_if(
      lanes, [&](const Symbol& symbol) { return stride_of(position, symbol) == Dim(1); });
  const Dim along = lane != lanes.end() ? Dim(*lane) : 0;
  return {Dim(0, (position - along).terms()), position.constant_term(), along};
}

bool are_disjoint(const Dim& start, const Ints& offsets, const Symbol& thread, int64_t threads) {
  Ints all;
  for (const int64_t index : sequence(0, threads)) {
    const auto first = substitute(start, {{thread, index}}).as_constant();
    if (!first) return false;
    for (const int64_t offset : offsets) all.push_back(*first + offset);
  }
  std::ranges::sort(all);
  return std::ranges::adjacent_find(all) == all.end();
}

/// Moves a buffer into each thread's registers, and gives the new buffer. It gives null unless
/// every access is at a constant distance from one place, and no two threads touch the same
/// element.
Buffer try_registers(Nest& nest, const Buffer& buffer, int64_t threads) {
  Symbols lanes;
  std::optional<Dim> start;
  bool is_alike = true;
  std::set<int64_t> touched;
  for_each_stmt(nest.body, [&](const Stmt& stmt) {
    const auto* loop = stmt.as<For>();
    if (loop != nullptr && loop->mode == LoopMode::Vector) lanes = joined(lanes, {loop->variable});
    for (const Access& access : joined(own_loads(stmt), targets_of(stmt))) {
      if (access.buffer != buffer || !is_alike) continue;
      const Parts parts = parts_of(access, lanes);
      is_alike = parts.start == start.value_or(parts.start);
      start = parts.start;
      for (int64_t i = 0; i <= parts.lane.range().high; ++i) touched.insert(parts.offset + i);
    }
  });
  const Ints offsets(touched.begin(), touched.end());
  if (!is_alike || offsets.size() > kMostRegisters ||
      !are_disjoint(start.value_or(0), offsets, nest.thread.value(), threads)) {
    return nullptr;
  }
  Buffer own = make_buffer(buffer->name, Role::Local, buffer->dtype, {std::ssize(offsets)});
  move_buffer(nest.body, buffer, [&](const Access& access) {
    const Parts parts = parts_of(access, lanes);
    return Access{own, {parts.lane + static_cast<int64_t>(index_of(offsets, parts.offset))}};
  });
  return own;
}

Buffer padded(Block& block, const Buffer& buffer) {
  Dims shape = buffer->shape;
  const int64_t size = size_of(buffer->dtype);
  if (!shape.empty() && product(shape) != shape.back() &&
      shape.back().constant_term() * size % kBankBytes == 0) {
    shape.back() += kPaddingBytes / size;
  }
  return reshaped(block, buffer, shape);
}

/// Only one stage writes a buffer, and it always gives an element to the same thread. So two writes
/// never race, and a barrier is needed only between a read and a write.
class BarrierInserter {
 public:
  explicit BarrierInserter(const Nest& nest) : shared_(nest.shared), thread_(nest.thread.value()) {}

  /// `pending` is what has been used since the last barrier.
  Block with_barriers(const Block& block, Uses& pending) const {
    Block result;
    for (const Stmt& stmt : block) {
      const Uses uses = exchanges_in(stmt);
      if (race(uses, uses)) {
        result.push_back({stmt.kind, body_with_barriers(stmt, pending)});
        continue;
      }
      if (race(pending, uses)) {
        result.push_back({Barrier{}});
        pending = {};
      }
      result.push_back(stmt);
      merge(pending, uses);
    }
    return result;
  }

 private:
  /// An access, which a thread makes only if none of the guards is negative.
  struct Visit {
    Access access;
    Dims guards;
  };

  /// Finds the accesses to shared buffers, through which alone threads can race.
  void collect(const Stmt& stmt, Dims guards, std::vector<Visit>& loads,
               std::vector<Visit>& stores) const {
    const auto note = [&](const Access& access, std::vector<Visit>& visits) {
      if (contains(shared_, access.buffer)) visits.push_back({access, guards});
    };
    for (const Access& access : own_loads(stmt)) note(access, loads);
    for (const Access& access : targets_of(stmt)) note(access, stores);
    if (const auto* when = stmt.as<When>()) guards.push_back(when->condition.slack);
    if (const auto* loop = stmt.as<For>()) guards.push_back(loop->extent - 1);
    std::erase_if(guards, [&](const Dim& guard) { return !mentions(guard, thread_); });
    for (const Stmt& inner : stmt.body) collect(inner, guards, loads, stores);
  }

  /// Whether each thread that makes the load also makes the store, to the same element.
  static bool reads_back(const Visit& load, const Visit& store) {
    const auto is_implied = [&](const Dim& guard) {
      return std::ranges::any_of(load.guards,
                                 [&](const Dim& known) { return always(at_most(known, guard)); });
    };
    return store.access.buffer == load.access.buffer && store.access.index == load.access.index &&
           std::ranges::all_of(store.guards, is_implied);
  }

  /// Leaves out a thread's reading of its own element, as in a long sum, since it has no one to
  /// wait for. An equal index is not enough: many threads may read what only the first one wrote.
  Uses exchanges_in(const Stmt& stmt) const {
    std::vector<Visit> loads;
    std::vector<Visit> stores;
    collect(stmt, {}, loads, stores);
    Uses uses;
    for (const Visit& store : stores) uses.written.insert(store.access.buffer);
    for (const Visit& load : loads) {
      const auto is_own = [&](const Visit& store) { return reads_back(load, store); };
      if (std::ranges::none_of(stores, is_own)) uses.read.insert(load.access.buffer);
    }
    return uses;
  }

  /// The body may not run at all, and a loop's next round overwrites what this one reads.
  Block body_with_barriers(const Stmt& stmt, Uses& pending) const {
    const auto* when = stmt.as<When>();
    const auto* loop = stmt.as<For>();
    if ((when != nullptr && mentions(when->condition.slack, thread_)) ||
        (loop != nullptr && mentions(loop->extent, thread_))) {
      refuse("a barrier is needed where only some of a block's threads would reach it");
    }
    Uses after = pending;
    Block body = with_barriers(stmt.body, after);
    if (loop != nullptr) return joined(body, {{Barrier{}}});
    merge(pending, after);
    return body;
  }

  bool race(const Uses& a, const Uses& b) const {
    return std::ranges::any_of(shared_, [&](const Buffer& buffer) {
      return (a.read.contains(buffer) && b.written.contains(buffer)) ||
             (a.written.contains(buffer) && b.read.contains(buffer));
    });
  }

  static void merge(Uses& into, const Uses& more) {
    into.read.insert(more.read.begin(), more.read.end());
    into.written.insert(more.written.begin(), more.written.end());
  }

  const Buffers& shared_;
  const Symbol& thread_;
};

/// Gives an equal test that mentions the thread. PoCL 3.1 does not finish compiling a few dozen
/// tests in a row if it can tell that all threads agree on them.
Condition for_each_thread(const Condition& test, const Symbol& thread) {
  return at_most(thread + 1, (test.slack + 1) * thread.extent());
}

/// Puts everything but the barriers under a test.
Block predicated(const Block& block, const Condition& test, const Symbol& thread) {
  Block result;
  for (const Stmt& stmt : block) {
    if (has_barrier(stmt)) {
      const auto* when = stmt.as<When>();
      const auto* loop = stmt.as<For>();
      const Condition own = when != nullptr   ? when->condition
                            : loop != nullptr ? at_most(1, loop->extent)
                                              : Condition();
      const Block body = predicated(stmt.body, test & own, thread);
      append(result, when != nullptr ? body : Block{{stmt.kind, body}});
    } else {
      result.push_back(always(test) ? stmt : Stmt{When{for_each_thread(test, thread)}, {stmt}});
    }
  }
  return result;
}

}  // namespace

Uses uses_of(const Stmt& stmt) {
  Uses uses;
  const auto note = [&](const Stmt& one) {
    for (const Access& access : own_loads(one)) uses.read.insert(access.buffer);
    for (const Access& access : targets_of(one)) uses.written.insert(access.buffer);
  };
  note(stmt);
  for_each_stmt(stmt.body, note);
  return uses;
}

void fix_sizes(Nest& nest) {
  constexpr double kBeyondAnyDevice = 1 << 24;
  for (Buffer& local : nest.locals) {
    const Ints most = map_each(
        local->shape, [](const Dim& extent) { return std::max<int64_t>(extent.range().high, 1); });
    double elements = 1;
    for (const int64_t extent : most) elements *= static_cast<double>(extent);
    if (elements > kBeyondAnyDevice) {
      refuse("a block has no room for {}{}; compute it further in, or at the root", local->name,
             to_string(local->shape));
    }
    local = reshaped(nest.body, local, to_dims(most));
  }
}

void place_locals(Nest& nest, const CrossRegionBuffers& passed) {
  for (const Buffer& local : std::exchange(nest.locals, {})) {
    if (const Buffer own =
            passed.contains(local) ? try_registers(nest, local, passed.at(local)) : local) {
      nest.locals.push_back(own);
    } else {
      nest.shared.push_back(padded(nest.body, local));
    }
  }
}

void add_barriers(Nest& nest) {
  Uses pending;
  nest.body = BarrierInserter(nest).with_barriers(nest.body, pending);
}

void make_barriers_unconditional(Nest& nest) {
  nest.body = predicated(nest.body, {}, nest.thread.value());
}

}  // namespace minitvm::schedule
