#include "jobs/train/patterns.h"

#include "support/base/error.h"

namespace minitvm::training {
namespace {

/// Matches a name against a pattern with wildcards. Brackets have no special meaning, as names such
/// as "layers[0].weight" contain them.
bool matches(std::string_view pattern, std::string_view name) {
  // Whether the pattern so far matches the first i letters.
  std::vector<bool> reached(name.size() + 1);
  reached[0] = true;
  for (const char letter : pattern) {
    std::vector<bool> next(reached.size());
    for (size_t i = 0; i <= name.size(); ++i) {
      next[i] = letter == '*' ? reached[i] || (i > 0 && next[i - 1])
                              : i > 0 && reached[i - 1] && (letter == '?' || letter == name[i - 1]);
    }
    reached = std::move(next);
  }
  return reached.back();
}

}  // namespace

bool matches_any(const Names& patterns, std::string_view name) {
  return std::ranges::any_of(patterns,
                             [&](const std::string& each) { return matches(each, name); });
}

Ints chosen_by_patterns(const std::vector<Names>& candidates, const TrainOptions& options,
                        std::string_view noun) {
  const auto matched = [&](const Names& patterns) {
    std::vector<bool> found(candidates.size());
    for (const std::string& pattern : patterns) {
      bool has_hit = false;
      for (size_t i = 0; i < candidates.size(); ++i) {
        if (std::ranges::any_of(candidates[i], std::bind_front(matches, pattern)))
          found[i] = has_hit = true;
      }
      if (has_hit) continue;
      fail("'{}' matches no {}; the model has {}", pattern, noun,
           some_of(map_each(candidates, [](const Names& names) { return names.back(); })));
    }
    return found;
  };
  const std::vector<bool> is_frozen = matched(options.freeze);
  const std::vector<bool> is_named = matched(options.only);
  Ints chosen = sequence(0, candidates.size());
  std::erase_if(chosen,
                [&](int64_t i) { return is_frozen[i] || (!options.only.empty() && !is_named[i]); });
  return chosen;
}

std::map<std::string, std::string> aliases_of(const Graph& graph) {
  std::map<std::string, std::string> aliases;
  for (const WeightInfo& weight : graph.weights()) {
    if (!weight.alias.empty()) aliases[weight.name] = weight.alias;
  }
  return aliases;
}

std::string some_of(const Names& names) {
  constexpr size_t kShown = 6;
  return "'" + join(part(names, 0, kShown), "', '") + "'" +
         (names.size() > kShown ? fmt::format(" and {} more", names.size() - kShown) : "");
}

}  // namespace minitvm::training
