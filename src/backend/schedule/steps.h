#pragma once

// The steps that a ScheduleConfig's transforms come down to. They name stages and loops; a stage
// starts with one loop per axis, named like it.

#include <minitvm/schedule.h>

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "backend/ir/loops.h"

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

/// Gives the loop to an index of a grid, such as "block.x".
struct Bind {
  Name stage;
  Name loop;
  Name index;
};

/// The stage reads `buffer` through a copy, the new stage copied(stage, buffer).
struct CacheRead {
  Name stage;
  Name buffer;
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

/// The stage goes, and its consumers compute its elements where they read them.
struct ComputeInline {
  Name stage;
};

struct ComputeRoot {
  Name stage;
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

/// Keeps `width` partial results along a reduction loop, in a new stage, partial(stage), whose
/// last spatial axis is inner(loop). With a width of 0, that axis is the whole loop, and it comes
/// first if the loop does. Further such stages are numbered from 2.
struct Rfactor {
  Name stage;
  Name loop;
  int64_t width = 1;
};

/// While one iteration of the stage's loop runs, fetches a little at a time what the next one reads
/// of `buffer`.
struct Prefetch {
  Name stage;
  Name loop;
  Name buffer;
};

/// Replaces a 3x3 convolution by the stages that winograd.h describes.
struct Winograd {
  Name stage;
  int64_t tile = 2;
};

/// Makes each step of a reduction over products of bytes a Dot of four, as tensorize.h says, or
/// gives a loop to tensor cores, as device/tensor_cores.h does.
struct Tensorize {
  Name stage;
  Name axis;
  Name instruction;
};

using Step = std::variant<Split, Fuse, Reorder, Annotate, Bind, CacheRead, CacheWrite, ComputeAt,
                          ComputeInline, ComputeRoot, Pack, Rfactor, Prefetch, Winograd, Tensorize>;
using Schedule = std::vector<Step>;

inline Name outer(const Name& loop) { return loop + "o"; }
inline Name inner(const Name& loop) { return loop + "i"; }
inline Name copied(const Name& stage, const Name& buffer) { return stage + "." + buffer; }
inline Name cached(const Name& stage) { return stage + ".cache"; }
inline Name partial(const Name& stage) { return stage + ".partial"; }
inline bool is_partial(const Name& stage) { return stage.find(partial("")) != Name::npos; }
inline Name packed(const Name& stage, int64_t load) {
  return stage + ".pack" + std::to_string(load);
}

autoschedule::ScheduleConfig config_of(const Schedule& steps);

}  // namespace minitvm::schedule
