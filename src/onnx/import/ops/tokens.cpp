// These operators match strings, and split them into tokens.

#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "onnx/import/automaton.h"
#include "onnx/import/ops/table.h"
#include "onnx/import/unicode.h"

namespace minitvm::onnx {
namespace {

/// Gives, along the last axis, the strings for which the mask is true and then the padding.
Strings packed(const Strings& candidates, const Array& mask, std::string_view padding) {
  ir::Builder& builder = mask.builder();
  const std::vector<Strings> both =
      with_one_table({candidates, constant_strings(builder, proto::Texts{padding})});
  const Array counts = cumsum(cast(mask, DataType::Int64), -1);
  Dims shape = mask.shape();
  shape.back() = builder.read(reduce_all(ScalarOp::Max, counts).value(), {0, kMaxExtent});
  const Array places = where(mask, counts - 1, -1);
  return {put_along_axis(broadcast_to(both[1].codes, shape), places, both[0].codes, -1),
          both[0].table};
}

/// Gives the element before each along the last axis, and zero for the first.
Array preceding(const Array& x) { return take(x, nn::iota(x.builder(), x.extent(-1)) - 1, -1); }

// ---- Tokenizer

Array is_in_class(const Array& points, const CharacterClass& characters) {
  const auto ends = [&](char32_t CharacterRange::* end) {
    const auto each = [&](const CharacterRange& range) { return static_cast<int32_t>(range.*end); };
    return nn::constant(points.builder(),
                        Tensor::of({std::ssize(characters)}, map_each(characters, each)));
  };
  const Array x = unsqueeze(points, {-1});
  const Array inside =
      less_equal(ends(&CharacterRange::first), x) & less_equal(x, ends(&CharacterRange::last));
  return reduce(ScalarOp::Or, inside, {-1});
}

Strings single_characters(const Node& n, const Array& points) {
  if (n.positive("mincharnum") > 1) fail("single characters are shorter than mincharnum");
  const Array zero = nn::scalar(n.builder(), 0, points.dtype());
  return packed(spelled(pad(unsqueeze(points, {-1}), -1, 0, 1, zero)), greater(points, 0),
                n.get<std::string_view>("pad_value"));
}

/// Gives the runs of characters between zeros, if they have at least `least` characters.
Strings tokens_between_zeros(const Node& n, const Array& kept, int64_t least) {
  const Array gaps = cumsum(cast(equal(kept, 0), DataType::Int64), -1);
  const Array place = nn::iota(n.builder(), kept.extent(-1));
  const Array is_long_enough =
      equal(take(gaps, minimum(place + (least - 1), kept.extent(-1) - 1), -1), gaps);
  const Array is_first = greater(kept, 0) & equal(preceding(kept), 0);
  return packed(strings_from_each(kept), is_first & is_long_enough,
                n.get<std::string_view>("pad_value"));
}

/// Goes through the text from the left, and takes each longest match of at least `least`
/// characters. Gives two masks: of the places where those start, and of all that they cover.
Arrays leftmost_matches(const Regex& regex, const Array& points, int64_t least) {
  ir::Builder& builder = points.builder();
  const Array lengths = move_axis(longest_matches(regex, points, points.extent(-1)), -1, 0);
  const auto step = [&](const Arrays& state) {
    const Array starts = less_equal(state[0], 0) & greater_equal(state[1], least);
    const Array left = where(starts, state[1], state[0]);
    return Arrays{left - 1, starts, greater(left, 0)};
  };
  const Array none = broadcast_to(nn::scalar(builder, 0), part(lengths.shape(), 1));
  const Arrays results = nn::scan({1, lengths.extent(0)}, {none, lengths}, step);
  return {move_axis(results[1], 0, -1), move_axis(results[2], 0, -1)};
}

Strings matching_tokens(const Node& n, const Array& points, const Regex& regex) {
  const int64_t least = n.positive("mincharnum");
  if (const auto run = as_run(regex)) {
    return tokens_between_zeros(n, where(is_in_class(points, run->characters), points, 0),
                                std::max(run->least_length, least));
  }
  // One token may follow another at once, so each is moved along to leave a zero before it.
  const Arrays matches = leftmost_matches(regex, points, least);
  const Array places =
      nn::iota(n.builder(), points.extent(-1)) + cumsum(cast(matches[0], DataType::Int64), -1);
  Dims shape = points.shape();
  shape.back() *= 2;
  const Array zeros = broadcast_to(nn::scalar(n.builder(), 0, points.dtype()), shape);
  return tokens_between_zeros(n, put_along_axis(zeros, places, where(matches[1], points, 0), -1),
                              1);
}

/// Puts zeros in the place of a separator's matches.
Array without_separator(const Array& points, std::string_view expression) {
  const Regex regex = parse_regex(expression);
  if (may_match_nothing(regex))
    refuse("the separator '{}' is not supported, as it may be empty", expression);
  const auto run =
      regex.kind == Regex::Kind::Character ? CharacterRun{regex.characters, 1} : as_run(regex);
  const bool is_any_run = run && run->least_length == 1;
  return where(
      is_any_run ? is_in_class(points, run->characters) : leftmost_matches(regex, points, 1)[1], 0,
      points);
}

Array tokenize(const Node& n) {
  Array points = code_points_of(strings_in(n.any("X")));
  if (!n.has("separators")) {
    const auto expression = n.get<std::string_view>("tokenexp");
    if (expression == ".") return single_characters(n, points).value();
    return matching_tokens(n, points, parse_regex(expression)).value();
  }
  const auto& separators = n.get<proto::Texts>("separators");
  if (separators.empty()) fail("there are no separators");
  if (separators == proto::Texts{""}) return single_characters(n, points).value();
  for (const std::string_view each : separators) points = without_separator(points, each);
  return tokens_between_zeros(n, points, n.positive("mincharnum")).value();
}

Array matches_fully(const Node& n) {
  const Array points = code_points_of(strings_in(n.any("X")));
  const Array longest = longest_matches(parse_regex(n.get<std::string_view>("pattern")), points, 1);
  return equal(select(longest, -1, 0), sum(cast(greater(points, 0), DataType::Int64), {-1}));
}

// ---- StringSplit

/// Both ways to split give the characters with zeros for those between the parts, and a mask of
/// the places where parts start.
using Parts = std::pair<Array, Array>;

Array running_count(const Array& mask) { return cumsum(cast(mask, DataType::Int64), -1); }

/// Delimiters that are next to each other have an empty part between them.
Parts parts_by_delimiter(const Array& points, int64_t delimiter, int64_t most_cuts) {
  const Array is_delimiter = equal(points, delimiter);
  const Array is_cut = is_delimiter & less_equal(running_count(is_delimiter), most_cuts);
  const Array is_first = greater(points, 0) & equal(preceding(points), 0);
  return {where(is_cut, 0, points), is_first | preceding(is_cut)};
}

/// No part starts or ends with a space, but the last keeps those that are inside it.
Parts parts_by_spaces(const Array& points, int64_t most_cuts) {
  const Array is_word = greater(points, 0) & ~equal(points, ' ');
  const Array is_first = is_word & ~preceding(is_word);
  const Array words = running_count(is_first);
  const Array is_in_last =
      greater(words, most_cuts) & less(words, reduce(ScalarOp::Max, words, {-1}, nn::Keep::Axes));
  return {where(is_word | is_in_last, points, 0), is_first & less_equal(words - 1, most_cuts)};
}

Arrays split_strings(const Node& n) {
  const std::u32string delimiter =
      code_points_of(n.has("delimiter") ? n.get<std::string_view>("delimiter") : "");
  if (delimiter.size() > 1) refuse("a delimiter of several characters is not supported");
  const int64_t most_cuts = std::min(n.integer("maxsplit", kMaxExtent), kMaxExtent);
  if (most_cuts < 0) fail("maxsplit is {}", most_cuts);
  const Array points = code_points_of(strings_in(n.any("X")));
  const auto [kept, is_start] = delimiter.empty()
                                    ? parts_by_spaces(points, most_cuts)
                                    : parts_by_delimiter(points, delimiter[0], most_cuts);
  return {packed(strings_from_each(kept), is_start, "").value(),
          sum(cast(is_start, DataType::Int64), {-1})};
}

}  // namespace

Operators token_operators() {
  return {
      {"RegexFullMatch", "X", "pattern", matches_fully},
      {"StringSplit", "X", "delimiter maxsplit", split_strings},
      {"com.microsoft.Tokenizer", "X", "mark=0 mincharnum pad_value separators tokenexp", tokenize},
  };
}

}  // namespace minitvm::onnx
