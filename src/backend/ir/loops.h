#pragma once

// The loop IR: what a kernel becomes under a schedule.

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "backend/ir/kernel.h"

namespace minitvm::kernel {

enum class LoopMode : uint8_t {
  Serial,
  Parallel,  // only the outermost loops of a nest
  Unrolled,  // the extent is constant
  Vector,    // the extent is constant, and no vector loop is inside
  ThreadX,   // a block's threads take these on a GPU, and on a CPU they are serial
  ThreadY,
  ThreadZ,
};

inline bool is_thread(LoopMode mode) { return mode >= LoopMode::ThreadX; }

/// The extent may stop short of the variable's own, and may be negative.
struct For {
  Symbol variable;
  Dim extent;
  LoopMode mode = LoopMode::Serial;
};

struct When {
  Condition condition;
};

/// Runs its body for as long as a bool holds, which all the lanes share.
struct Repeat {
  Expr condition;
};

/// Ends the nest.
struct Return {};

struct Store {
  Access target;
  Expr value;
  std::optional<ScalarOp> combiner;
};

/// Evaluates all the values, and only then writes them.
struct StoreAll {
  std::vector<Result> results;
};

/// Asks for memory to be brought into the cache. The position may lie outside the buffer.
struct Prefetch {
  Buffer buffer;
  Dim position;
};

/// Waits for the block's other threads, and for what they have written to shared memory.
struct Barrier {};

/// A matrix instruction, whose elements are in the instruction's order. On a GPU this is a thread's
/// part in what a whole warp runs together. On a CPU it stands in a vector loop, and multiplies a
/// word of each of two rows of A by a vector of words of B.
struct Mma {
  Dot dot;
  std::vector<Access> sums = {};
  Exprs a = {};
  Exprs b = {};
};

struct Stmt;
using Block = std::vector<Stmt>;

struct Stmt {
  std::variant<For, When, Repeat, Return, DataIndex, Store, StoreAll, Prefetch, Barrier, Mma> kind;
  Block body;

  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&kind);
  }
};

/// A loop nest is what one launch runs: a stage at the root, with those that are computed inside
/// it.
struct Nest {
  std::string name;
  /// The buffers that the caller passes: those that the nest only reads, and then its outputs.
  Buffers params;
  size_t output_count = 1;
  Symbols sizes;
  /// The temporary buffers, of which each thread has its own.
  Buffers locals;
  /// The variables of the parallel loops. Each combination of their values is one task.
  Symbols tasks;
  Block body;
  /// Roughly how many scalar operations the nest takes. The runtime keeps small launches on one
  /// thread.
  Dim work;
  /// On a GPU a task is a block, each of whose threads runs the body.
  std::optional<Symbol> thread;
  Buffers shared;

  Buffers inputs() const { return part(params, 0, params.size() - output_count); }
  Buffers outputs() const { return part(params, params.size() - output_count); }
  void add_input(const Buffer& buffer) {
    params.insert(params.end() - static_cast<ptrdiff_t>(output_count), buffer);
  }
};

/// Visits statements before their bodies.
void for_each_stmt(const Block& block, const std::function<void(const Stmt&)>& visit);
void for_each_stmt(Block& block, const std::function<void(Stmt&)>& visit);

std::vector<Access> loads_of(const Block& block);
/// These four leave out the statement's body.
Exprs exprs_of(const Stmt& stmt);
std::vector<Access> own_loads(const Stmt& stmt);
std::vector<Access> targets_of(const Stmt& stmt);
void transform_accesses(Stmt& stmt, const std::function<Access(const Access&)>& rule);

/// Whether the statement is a barrier or has one inside.
bool has_barrier(const Stmt& stmt);

Block substitute(Block block, const Substitution& values);

/// Replaces each unrolled loop, and each loop that runs once, by copies of its body.
Block unroll(const Block& block);

}  // namespace minitvm::kernel
