// These operators join strings, change their case, and drop stop words.

#include <clocale>
#include <cwctype>
#include <memory>

#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/ordering.h"
#include "onnx/import/lookup.h"
#include "onnx/import/ops/table.h"
#include "onnx/import/unicode.h"

namespace minitvm::onnx {
namespace {

/// Changes the case of each character on its own, by the C library's tables.
class CaseChange {
 public:
  CaseChange(const Node& n, std::string_view action) {
    const std::string_view name = n.has("locale") ? n.get<std::string_view>("locale") : "";
    // These languages pair the dotted and the dotless i differently from all others.
    for (const std::string_view language : {"az", "crh", "ku", "tr", "tt"}) {
      if (name.substr(0, name.find_first_of("_-.")) != language) continue;
      refuse("the locale '{}' is not supported", name);
    }
    const char* tables = name == "C" || name == "POSIX" ? "C" : "C.UTF-8";
    const std::unique_ptr<std::remove_pointer_t<locale_t>, void (*)(locale_t)> locale(
        newlocale(LC_CTYPE_MASK, tables, nullptr), freelocale);
    if (!locale) refuse("changing case needs the locale {}, which is not installed", tables);
    const auto change = action == "UPPER" ? towupper_l : towlower_l;
    for (wint_t point = 0; point <= kLastCodePoint; ++point) {
      const wint_t changed = change(point, locale.get());
      if (changed == point) continue;
      offsets_.resize(point);
      offsets_.push_back(static_cast<int32_t>(changed - point));
    }
  }

  std::string operator()(std::string_view text) const {
    std::u32string points = code_points_of(text);
    for (char32_t& point : points) point += point < offsets_.size() ? offsets_[point] : 0;
    return utf8_of(points);
  }

  Strings operator()(const Strings& strings) const {
    const Array points = code_points_of(strings);
    const Array offsets =
        nn::constant(points.builder(), Tensor::of({std::ssize(offsets_)}, offsets_));
    return spelled(points + gather(offsets, {cast(points, DataType::Int64)}));
  }

 private:
  /// This is what to add to each code point, up to the last one that changes.
  std::vector<int32_t> offsets_;
};

Array is_stop_word(const Node& n, const Strings& x) {
  const auto& words = n.get<proto::Texts>("stopwords");
  if (n.flag("is_case_sensitive")) return greater_equal(positions_among(words, x.value()), 0);
  const CaseChange lower(n, "LOWER");
  const std::vector<std::string> lowered = map_each(words, lower);
  const proto::Texts keys(lowered.begin(), lowered.end());
  return greater_equal(positions_among(keys, lower(x).value()), 0);
}

Array normalize_strings(const Node& n) {
  Strings x = strings_in(n.any("X"));
  const size_t rank = x.codes.rank();
  if (rank != 1 && rank != 2) fail("the input has rank {}, not 1 or 2", rank);
  if (rank == 2) x.codes = squeeze(x.codes, {0});
  if (n.has("stopwords") && !n.get<proto::Texts>("stopwords").empty()) {
    // If every string is dropped, the result is one empty string.
    const Array kept = compress(x.codes, ~is_stop_word(n, x), 0);
    const Dim count = x.codes.extent(0) == 1 ? 1 : max(kept.extent(0), 1);
    x.codes = gather(kept, {nn::iota(n.builder(), count)});
  }
  if (rank == 2) x.codes = unsqueeze(x.codes, {0});
  const std::string_view action = n.choice("case_change_action", {"NONE", "LOWER", "UPPER"});
  return (action == "NONE" ? x : CaseChange(n, action)(x)).value();
}

}  // namespace

Operators text_operators() {
  return {
      {"StringConcat", "X Y", "",
       [](const Node& n) {
         return appended(strings_in(n.any("X")), strings_in(n.any("Y"))).value();
       }},
      {"StringNormalizer", "X", "case_change_action is_case_sensitive locale stopwords",
       normalize_strings},
  };
}

}  // namespace minitvm::onnx
