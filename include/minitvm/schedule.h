#pragma once

// A loop is named "stage:loop". The stage may be left out, and is then the last one that has such a
// loop. Splitting `i` gives `io` around `ii`.

#include <minitvm/target.h>

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace minitvm::autoschedule {

class Kernel;

enum class ScheduleTransform : uint8_t {
  Split,
  Fuse,
  Reorder,
  Parallel,
  Vectorize,
  Unroll,
  Tile,
  Bind,
  CacheRead,
  CacheWrite,
  ComputeAt,
  ComputeInline,
  ComputeRoot,
  Rfactor,
  Pack,
  Prefetch,
  Winograd,
  Tensorize,
  StoreAt,
  Blockwise,
};

/// The transform's name in text and JSON, such as "cache_read".
std::string to_string(ScheduleTransform transform);

/// One transform with its arguments. It applies to a loop, unless its description speaks of a
/// stage.
struct ScheduleParam {
  ScheduleTransform transform = ScheduleTransform::Split;
  std::vector<int64_t> factors;
  std::vector<std::string> names;

  using Names = std::vector<std::string>;

  static ScheduleParam split(int64_t factor) { return {Split, {factor}, {}}; }
  /// Merges the loop with the one just inside it. The merged loop keeps this one's name.
  static ScheduleParam fuse(const std::string& inner) { return {Fuse, {}, {inner}}; }
  /// This loop and then the others take each other's places, to stand in that order.
  static ScheduleParam reorder(const Names& others) { return {Reorder, {}, others}; }
  static ScheduleParam parallel() { return {Parallel, {}, {}}; }
  /// Splits off `width` lanes and moves them innermost; 0 takes the whole loop where it stands.
  static ScheduleParam vectorize(int64_t width = 0) { return {Vectorize, {width}, {}}; }
  /// Splits off `factor` copies; 0 takes the whole loop.
  static ScheduleParam unroll(int64_t factor = 0) { return {Unroll, {factor}, {}}; }
  /// Splits this loop and the others, one size each, and puts the outer parts around the inner.
  static ScheduleParam tile(const Names& others, const std::vector<int64_t>& sizes) {
    return {Tile, sizes, others};
  }
  /// Maps the loop to a GPU index, from "block.x" to "thread.z". On a CPU the thread pool shares
  /// out the blocks, and a block's threads run in turn.
  static ScheduleParam bind(const std::string& index) { return {Bind, {}, {index}}; }
  /// Makes a stage read `buffer` through a copy, the new stage "STAGE.BUFFER".
  static ScheduleParam cache_read(const std::string& buffer) { return {CacheRead, {}, {buffer}}; }
  /// Moves a stage's work to the new stage "STAGE.cache", whose result it then only copies.
  static ScheduleParam cache_write() { return {CacheWrite, {}, {}}; }
  /// Computes a stage inside a consumer's loop, each iteration making just the part that it reads.
  static ScheduleParam compute_at(const std::string& loop) { return {ComputeAt, {}, {loop}}; }
  /// Keeps a stage's buffer from one iteration of its `compute_at` loop to the next, as long as
  /// this outer loop's iteration lasts. Each then computes only the rows that are new, over the
  /// oldest, as in a line buffer.
  static ScheduleParam store_at(const std::string& loop) { return {StoreAt, {}, {loop}}; }
  /// Makes a stage's consumers compute each element where they read it.
  static ScheduleParam compute_inline() { return {ComputeInline, {}, {}}; }
  /// Computes all of a stage before its consumers start.
  static ScheduleParam compute_root() { return {ComputeRoot, {}, {}}; }
  /// Keeps partial results of a reduction loop in the new stage "STAGE.partial": `width` of them,
  /// or for 0, one for each iteration.
  static ScheduleParam rfactor(int64_t width = 0) { return {Rfactor, {width}, {}}; }
  /// Copies what the stage's nth load reads to the new stage "STAGE.packN", in the order in which
  /// tiles of `width` along this loop read it. For a constant, that runs at compile time.
  static ScheduleParam pack(int64_t load, int64_t width) { return {Pack, {load, width}, {}}; }
  /// While one iteration runs, fetches what the next reads of `buffer`.
  static ScheduleParam prefetch(const std::string& buffer) { return {Prefetch, {}, {buffer}}; }
  /// Uses Winograd's method for a stage that is a 3x3 convolution, on tiles of 2 or 4 square.
  static ScheduleParam winograd(int64_t tile) { return {Winograd, {tile}, {}}; }
  /// Computes a stage that is an online softmax, or a mean with a variance, by plain reductions
  /// over blocks of `length` iterations of this loop. The stage then only merges the blocks. With a
  /// length of 0 there is one block, and the stage disappears.
  static ScheduleParam blockwise(int64_t length) { return {Blockwise, {length}, {}}; }
  /// Makes each iteration of a reduction loop add four products of bytes, by "vpdpbusd",
  /// "vpmaddubsw", "vpmaddwd" or "sdot". The sums stay exact, and a target without the instruction
  /// emulates it. "mma.m16n8k16" gives a loop to a GPU's tensor cores.
  static ScheduleParam tensorize(const std::string& instruction) {
    return {Tensorize, {}, {instruction}};
  }

  bool operator==(const ScheduleParam&) const = default;

 private:
  using enum ScheduleTransform;
};

/// Each figure is from 0 to 1, and comes from a model, not from a run.
struct ScheduleQuality {
  /// The share of the target's peak arithmetic.
  double estimated_speed = 0;
  /// The least memory traffic possible, over the schedule's.
  double memory_efficiency = 0;
  /// How evenly it keeps the threads busy.
  double parallelism = 0;
  double overall = 0;
};

/// How a kernel runs: transforms, in the order in which they are applied.
class ScheduleConfig {
 public:
  struct Entry {
    /// The loop that the transform applies to, or the stage if it applies to a stage.
    std::string loop;
    ScheduleParam param;

    bool operator==(const Entry&) const = default;
  };

  /// Throws Error if the parameter lacks a factor or a name that its transform needs.
  ScheduleConfig& add_transform(std::string loop, ScheduleParam param);
  ScheduleConfig& add_compute_at(std::string stage, const std::string& loop);
  ScheduleConfig& append(const ScheduleConfig& more);
  const std::vector<Entry>& transforms() const { return entries_; }

  /// The schedule as text, with a line for each transform.
  std::string text() const;
  std::string to_json() const;
  static ScheduleConfig from_json(std::string_view json);

  /// Rates the schedule by the cost model. Every figure is 0 if the schedule is illegal. A thread
  /// count of 0 stands for every core.
  ScheduleQuality evaluate_quality(const Kernel& kernel, const Target& target = {},
                                   int threads = 0) const;

  bool operator==(const ScheduleConfig&) const = default;

 private:
  std::vector<Entry> entries_;
};

/// Schedules for a model's kernels, by the kernels' keys.
using Schedules = std::map<std::string, ScheduleConfig>;

}  // namespace minitvm::autoschedule
