#include "backend/codegen/llvm/lane_pattern.h"

#include <llvm/Analysis/VectorUtils.h>

#include <algorithm>
#include <set>

namespace minitvm::codegen {

std::optional<LanePattern> LanePattern::of(const Dim& position, const Symbol& lane,
                                           unsigned lanes) {
  constexpr int64_t kMostLoads = 4;
  const Dim at_first = substitute(position, {{lane, 0}});
  Ints distances;
  for (int64_t i = 0; i < lanes; ++i) {
    const auto distance = (substitute(position, {{lane, i}}) - at_first).as_constant();
    if (!distance || std::abs(*distance) >= kMostLoads * lanes) return std::nullopt;
    distances.push_back(*distance);
  }
  const auto [least, greatest] = std::ranges::minmax(distances);
  if (least == greatest) return std::nullopt;
  LanePattern pattern;
  pattern.first_ = at_first + least;
  for (const int64_t distance : distances)
    pattern.offsets_.push_back(static_cast<int>(distance - least));
  return pattern;
}

bool LanePattern::is_one_to_one() const {
  return std::set(offsets_.begin(), offsets_.end()).size() == offsets_.size();
}

Value* LanePattern::load(Emitter& b, const LoadRun& load_run, Value* mask) const {
  const auto lanes = static_cast<int>(offsets_.size());
  const int span = std::ranges::max(offsets_) + 1;
  const int width = std::min(lanes, span);
  // The last load overlaps the one before it, so that it ends with the last element.
  const auto start_of = [&](int piece) { return std::min(piece * width, span - width); };
  Values pieces;
  for (int piece = 0; piece * width < span; ++piece) {
    Value* wanted = nullptr;
    if (mask != nullptr) {
      // An element that no lane reads takes its flag from the zeros that follow the mask.
      std::vector<int> readers(width, lanes);
      for (int lane = 0; lane < lanes; ++lane) {
        if (offsets_[lane] / width == piece) readers[offsets_[lane] - start_of(piece)] = lane;
      }
      wanted = b.CreateShuffleVector(mask, llvm::Constant::getNullValue(mask->getType()), readers);
    }
    pieces.push_back(load_run(first_ + start_of(piece), width, wanted));
  }
  const std::vector<int> places = map_each(offsets_, [&](int offset) {
    return (offset / width * width) + offset - start_of(offset / width);
  });
  return b.CreateShuffleVector(pieces.size() > 1 ? llvm::concatenateVectors(b, pieces) : pieces[0],
                               places);
}

}  // namespace minitvm::codegen
