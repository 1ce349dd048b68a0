#include "support/base/suggestion.h"

#include <cctype>

#include "support/base/containers.h"

namespace minitvm {
namespace {

/// Counts the letters that must be inserted, deleted, replaced, or swapped with a neighbour to turn
/// `a` into `b`. It ignores case.
int64_t edit_distance(std::string_view a, std::string_view b) {
  const auto same = [&](size_t i, size_t j) {
    return std::tolower(static_cast<unsigned char>(a[i - 1])) ==
           std::tolower(static_cast<unsigned char>(b[j - 1]));
  };
  std::vector<Ints> least{sequence(0, b.size() + 1)};
  for (size_t i = 1; i <= a.size(); ++i) {
    Ints row{static_cast<int64_t>(i)};
    for (size_t j = 1; j <= b.size(); ++j) {
      row.push_back(std::min(
          {row[j - 1] + 1, least[i - 1][j] + 1, least[i - 1][j - 1] + (same(i, j) ? 0 : 1)}));
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j)) {
        row[j] = std::min(row[j], least[i - 2][j - 2] + 1);
      }
    }
    least.push_back(std::move(row));
  }
  return least.back().back();
}

}  // namespace

std::string suggestion(std::string_view mistyped, const std::vector<std::string>& names) {
  constexpr size_t kLongest = 200;
  constexpr size_t kShortestPrefix = 4;
  int64_t allowed = std::min<int64_t>(std::ssize(mistyped) / 3, 3);
  std::string best;
  for (const std::string& name : names) {
    if (std::max(name.size(), mistyped.size()) > kLongest || name == mistyped) continue;
    const bool is_cut_short = mistyped.size() >= kShortestPrefix && name.starts_with(mistyped);
    const int64_t edits = is_cut_short ? 1 : edit_distance(mistyped, name);
    if (edits > allowed) continue;
    best = name;
    allowed = edits - 1;
  }
  return best.empty() ? "" : ". Did you mean '" + best + "'?";
}

}  // namespace minitvm
