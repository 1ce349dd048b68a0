#pragma once

#include <optional>

#include "backend/codegen/llvm/emitter.h"

namespace minitvm::codegen {

/// The elements that a vector's lanes read, if they lie at fixed and short distances from each
/// other: every second one, say, or each twice, or in reverse. A few plain loads and a shuffle then
/// get them far faster than a gather does.
class LanePattern {
 public:
  static std::optional<LanePattern> of(const Dim& position, const Symbol& lane, unsigned lanes);

  /// Whether no two lanes read the same element, which a load under a mask needs.
  bool is_one_to_one() const;

  /// Loads `count` consecutive elements, under a mask of as many lanes unless that is null.
  using LoadRun = std::function<Value*(const Dim& first, unsigned count, Value* mask)>;
  /// It reads nothing before the first of the elements or after the last. `mask` may be null.
  Value* load(Emitter& b, const LoadRun& load_run, Value* mask) const;

 private:
  Dim first_;
  /// Each lane's distance from `first_`.
  std::vector<int> offsets_;
};

}  // namespace minitvm::codegen
