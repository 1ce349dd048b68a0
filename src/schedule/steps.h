#pragma once

// A schedule says how a kernel runs, as a list of steps. Steps name stages and loops; a stage
// starts with one loop per axis, named like it.

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "kernel/loops.h"

namespace minitvm::schedule {

using Name = std::string;
using Names = std::vector<Name>;

/// The loop becomes outer(loop) around inner(loop), which has `factor` iterations. Any extent may
/// be split.
struct Split {
  Name stage;
  Name loop;
  int64_t factor = 1;
};

/// Two neighbouring loops become one, with the outer one's name.
struct Fuse {
  Name stage;
  Name outer;
  Name inner;
};

/// The listed loops take each other's places, to stand in this order.
struct Reorder {
  Name stage;
  Names loops;
};

/// Parallel, vectorize or unroll.
struct Annotate {
  Name stage;
  Name loop;
  kernel::LoopMode mode = kernel::LoopMode::Serial;
};

/// Moves the work to a new stage, cached(stage), which this one then copies.
struct CacheWrite {
  Name stage;
};

/// Each iteration of the consumer's loop computes the part of the stage that it reads.
struct ComputeAt {
  Name stage;
  Name consumer;
  Name loop;
};

/// Copies what the stage's nth load reads to a new stage, packed(stage, load), in the order in
/// which a tile of `width` along `axis` reads it: [other spatial axes, tile, reduction axes,
/// width]. A pack of constants that stays at the root runs at compile time.
struct Pack {
  Name stage;
  int64_t load = 0;
  Name axis;
  int64_t width = 1;
};

/// Keeps `width` partial results along a reduction axis, in a new stage, partial(stage), whose
/// last spatial axis is inner(axis).
struct Rfactor {
  Name stage;
  Name axis;
  int64_t width = 1;
};

/// While one iteration of the stage's loop runs, fetches a little at a time what the next one reads
/// of `buffer`.
struct Prefetch {
  Name stage;
  Name loop;
  Name buffer;
};

using Step =
    std::variant<Split, Fuse, Reorder, Annotate, CacheWrite, ComputeAt, Pack, Rfactor, Prefetch>;
using Schedule = std::vector<Step>;

inline Name outer(const Name& loop) { return loop + "o"; }
inline Name inner(const Name& loop) { return loop + "i"; }
inline Name cached(const Name& stage) { return stage + ".cache"; }
inline Name partial(const Name& stage) { return stage + ".partial"; }
inline Name packed(const Name& stage, int64_t load) {
  return stage + ".pack" + std::to_string(load);
}

/// Such as "split out i0 6".
std::string to_string(const Step& step);

}  // namespace minitvm::schedule
