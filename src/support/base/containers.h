#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <numeric>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace minitvm {

using Ints = std::vector<int64_t>;

/// A visitor for std::visit, made of lambdas.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

template <class Range, class F>
auto map_each(const Range& items, const F& f) {
  std::vector<std::decay_t<decltype(f(*std::begin(items)))>> results;
  results.reserve(std::size(items));
  for (const auto& item : items) results.push_back(f(item));
  return results;
}

template <class Range, class T>
bool contains(const Range& items, const T& item) {
  return std::find(std::begin(items), std::end(items), item) != std::end(items);
}

/// The position of `item`, or the size of `items` if it is absent.
template <class Range, class T>
size_t index_of(const Range& items, const T& item) {
  return std::find(std::begin(items), std::end(items), item) - std::begin(items);
}

template <class T>
void append(std::vector<T>& items, const std::vector<T>& more) {
  items.insert(items.end(), more.begin(), more.end());
}

template <class T>
std::vector<T> joined(std::vector<T> first, const std::vector<T>& second) {
  append(first, second);
  return first;
}

/// Moves the arguments into a vector. A braced list would copy them.
template <class T, class... More>
std::vector<T> moved(T first, More... more) {
  std::vector<T> items;
  items.push_back(std::move(first));
  (items.push_back(std::move(more)), ...);
  return items;
}

/// Returns what Python writes as items[begin:end].
template <class T>
std::vector<T> part(const std::vector<T>& items, size_t begin, size_t end = SIZE_MAX) {
  return {items.begin() + static_cast<ptrdiff_t>(begin),
          items.begin() + static_cast<ptrdiff_t>(std::min(end, items.size()))};
}

/// Returns items[positions[0]], items[positions[1]], and so on.
template <class T>
std::vector<T> pick(const std::vector<T>& items, const Ints& positions) {
  return map_each(positions, [&](int64_t position) { return items[position]; });
}

/// Returns begin, begin + 1, ..., end - 1.
inline Ints sequence(size_t begin, size_t end) {
  Ints numbers(end - begin);
  std::iota(numbers.begin(), numbers.end(), static_cast<int64_t>(begin));
  return numbers;
}

inline Ints inverse_permutation(const Ints& order) {
  Ints inverse(order.size());
  for (size_t i = 0; i < order.size(); ++i) inverse[order[i]] = static_cast<int64_t>(i);
  return inverse;
}

/// The positions below `count` that are not in `taken`.
inline Ints complement(const Ints& taken, size_t count) {
  Ints rest = sequence(0, count);
  std::erase_if(rest, [&](int64_t position) { return contains(taken, position); });
  return rest;
}

inline std::string join(const std::vector<std::string>& words, std::string_view separator = ", ") {
  std::string text;
  for (size_t i = 0; i < words.size(); ++i) text.append(i == 0 ? "" : separator).append(words[i]);
  return text;
}

/// Writes the numbers as in "[1, 3, 224]".
inline std::string to_string(const Ints& numbers) {
  return "[" + join(map_each(numbers, [](int64_t n) { return std::to_string(n); })) + "]";
}

}  // namespace minitvm
