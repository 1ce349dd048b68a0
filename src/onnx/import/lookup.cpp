#include "onnx/import/lookup.h"

#include <cmath>
#include <map>

#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/math.h"
#include "onnx/import/strings.h"
#include "support/base/error.h"

namespace minitvm::onnx {
namespace {

using nn::Array;
using nn::Arrays;

/// Says for each element whether it stands in some relation to the sorted key at a place.
using Relation = std::function<Array(const Array& places)>;

template <class T>
Array listed_constant(ir::Builder& builder, const std::vector<T>& values) {
  return nn::constant(builder, Tensor::of({std::ssize(values)}, values));
}

template <class Key>
struct SortedKeys {
  std::vector<Key> keys;
  /// These are the positions that the keys had before they were sorted.
  Ints origins;

  /// NaN, which has no place in the order, is left out.
  explicit SortedKeys(const std::vector<Key>& unsorted) {
    std::map<Key, int64_t> sorted;
    for (const int64_t i : sequence(0, unsorted.size())) {
      if constexpr (std::is_floating_point_v<Key>) {
        if (std::isnan(unsorted[i])) continue;
      }
      sorted.emplace(unsorted[i], i);
    }
    for (const auto& [key, origin] : sorted) {
      keys.push_back(key);
      origins.push_back(origin);
    }
  }

  /// Every element takes the same steps, each of which halves the range where its key may be.
  Array search(ir::Builder& builder, const Dims& shape, const Relation& is_at_least,
               const Relation& is_equal) const {
    if (keys.empty()) return broadcast_to(nn::scalar(builder, -1), shape);
    Ints halves;
    for (int64_t left = std::ssize(keys); left > 1; left -= halves.back()) {
      halves.push_back(left / 2);
    }
    const auto step = [&](const Arrays& state) {
      const Array middle = state[0] + state[1];
      return Arrays{where(is_at_least(middle), middle, state[0])};
    };
    const Arrays first{broadcast_to(nn::scalar(builder, 0), shape),
                       listed_constant(builder, halves)};
    const Array place = nn::scan({1, std::ssize(halves)}, first, step)[0];
    return where(is_equal(place), gather(listed_constant(builder, origins), {place}), -1);
  }
};

template <class Number>
Array find_keys(const std::vector<Number>& keys, const Array& x) {
  constexpr bool kAreFloats = std::is_floating_point_v<Number>;
  if (!x.type().is_tensor() || is_float(x.dtype()) != kAreFloats) {
    fail("its keys are {}, and its input is not", kAreFloats ? "floats" : "integers");
  }
  const SortedKeys sorted(keys);
  const Array table = listed_constant(x.builder(), sorted.keys);
  const Array wide = cast(x, table.dtype());
  const Array found = sorted.search(
      x.builder(), x.shape(),
      [&](const Array& places) { return greater_equal(wide, gather(table, {places})); },
      [&](const Array& places) { return equal(wide, gather(table, {places})); });
  const auto nan = std::ranges::find_if(keys, [](Number key) { return std::isnan(key); });
  return nan == keys.end() ? found : where(is_nan(x), nan - keys.begin(), found);
}

Array find_keys(const proto::Texts& keys, const Array& x) {
  const Strings strings = strings_in(x);
  const SortedKeys sorted(keys);
  const Strings all = constant_strings(x.builder(), sorted.keys);
  const auto order = [&](const Array& places) {
    return compare(strings, {gather(all.codes, {places}), all.table});
  };
  return sorted.search(
      x.builder(), strings.codes.shape(),
      [&](const Array& places) { return greater_equal(order(places), 0); },
      [&](const Array& places) { return equal(order(places), 0); });
}

}  // namespace

int64_t item_count(const Items& items) {
  return std::visit([](const auto& all) { return std::ssize(all); }, items);
}

Array positions_among(const Items& keys, const Array& x) {
  return std::visit([&](const auto& all) { return find_keys(all, x); }, keys);
}

Array items_at(const Items& items, const Array& positions) {
  ir::Builder& builder = positions.builder();
  const Overloaded gathered{
      [&](const proto::Texts& texts) {
        const Strings all = constant_strings(builder, texts);
        return Strings{gather(all.codes, {positions}), all.table}.value();
      },
      [&](const auto& numbers) { return gather(listed_constant(builder, numbers), {positions}); }};
  return std::visit(gathered, items);
}

}  // namespace minitvm::onnx
