#include "support/base/option.h"

#include <fmt/ranges.h>

#include <charconv>
#include <cmath>

#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/base/suggestion.h"

namespace minitvm {
namespace {

namespace fs = std::filesystem;

// ---- Each `read_value` parses text into a member, and returns false if it cannot.

template <class Number>
  requires std::is_arithmetic_v<Number>
bool read_value(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size();
}

bool read_value(std::string_view text, bool& value) {
  value = text == "true";
  return value || text == "false";
}

bool read_value(std::string_view text, std::string& value) {
  value = text;
  return true;
}

bool read_value(std::string_view text, fs::path& path) {
  path = text;
  return !text.empty();
}

template <class T>
bool read_value(std::string_view text, std::optional<T>& value) {
  value.reset();
  return (std::is_arithmetic_v<T> && text == "none") || read_value(text, value.emplace());
}

bool read_value(std::string_view text, std::vector<std::string>& names) {
  names.emplace_back(text);
  return true;
}

bool read_value(std::string_view text, std::set<std::string>& names) {
  names.emplace(text);
  return true;
}

/// Reads numbers that are separated by commas, or by x as in the shape 1x3x224x224.
template <class Number>
bool read_value(std::string_view text, std::vector<Number>& numbers) {
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    const size_t end = std::min(text.find_first_of("x,", start), text.size());
    if (!read_value(text.substr(start, end - start), numbers.emplace_back())) return false;
    start = end + 1;
  }
  return true;
}

template <class T>
bool read_value(std::string_view text, std::map<std::string, T>& values) {
  const size_t split = text.rfind('=');  // The name may hold an equals sign too.
  if (split == std::string_view::npos) return false;
  const auto [entry, is_new] = values.try_emplace(std::string(text.substr(0, split)));
  if (!is_new) fail("'{}' is given twice", entry->first);
  return read_value(text.substr(split + 1), entry->second);
}

bool read_member(std::string_view text, const Option::Member& member) {
  const auto read_custom = [&](const CustomMember& custom) {
    if (!custom.words.empty() && !contains(custom.words, text)) return false;
    custom.parse(text);
    return true;
  };
  return std::visit(Overloaded{read_custom, [&](auto* value) { return read_value(text, *value); }},
                    member);
}

/// Completes the sentence "--lr takes ...", for the types whose parsing can fail.
std::string expected_text(const Option& option) {
  if (option.has_type<double, std::optional<double>>()) return "a number";
  if (option.has_type<int, int64_t, uint64_t, std::optional<int64_t>>()) return "a whole number";
  if (option.has_type<fs::path, std::optional<fs::path>>()) return "a file's name";
  return "a form like " + option.traits.placeholder;
}

template <class T>
std::string value_text(const T& value) {
  if constexpr (std::is_same_v<T, fs::path>) {
    return value.string();
  } else if constexpr (requires { value.has_value(); }) {
    return value ? value_text(*value) : "none";
  } else {
    return fmt::format("{}", value);
  }
}

/// Says whether every number that a value holds lies in the range.
template <class T>
bool lies_in(const OptionRange& range, const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return range.least <= static_cast<double>(value) && static_cast<double>(value) <= range.most;
  } else if constexpr (requires { value.has_value(); }) {
    return !value || lies_in(range, *value);
  } else if constexpr (requires { value.second; }) {
    return lies_in(range, value.second);
  } else if constexpr (std::is_convertible_v<T, std::string>) {
    return true;
  } else {
    return std::ranges::all_of(value, [&](const auto& each) { return lies_in(range, each); });
  }
}

bool is_in_range(const Option& option) {
  const std::optional<OptionRange>& range = option.traits.range;
  return std::visit(Overloaded{[](const CustomMember& custom) {
                                 return custom.words.empty() ||
                                        contains(custom.words, custom.print());
                               },
                               [&](auto* value) { return !range || lies_in(*range, *value); }},
                    option.member);
}

[[noreturn]] void report_out_of_range(const Option& option, std::string_view spelling) {
  const std::optional<OptionRange>& range = option.traits.range;
  fail("{} must be {}, not {}", spelling, range ? range->text : "one of " + join(option.words()),
       option.text());
}

const Option* find_option(const OptionTable& table, const std::string& name) {
  const auto found = std::ranges::find(table, name, &Option::name);
  return found == table.end() ? nullptr : &*found;
}

}  // namespace

OptionRange at_least(double least) {
  return {.least = least, .text = fmt::format("at least {}", least)};
}

OptionRange above(double bound) {
  return {.least = std::nextafter(bound, HUGE_VAL), .text = fmt::format("above {}", bound)};
}

std::string Option::text() const {
  return std::visit(
      Overloaded{[](const CustomMember& custom) { return custom.print ? custom.print() : ""; },
                 [](auto* value) { return value_text(*value); }},
      member);
}

std::vector<std::string> Option::words() const {
  const auto* custom = std::get_if<CustomMember>(&member);
  return custom != nullptr ? custom->words : std::vector<std::string>();
}

bool Option::help_states_default() const { return help.find("by default") != std::string::npos; }

bool Option::try_set(std::string_view text) const {
  return read_member(text, member) && is_in_range(*this);
}

void Option::set(std::string_view text, std::string_view spelling) const {
  if (read_member(text, member)) {
    if (!is_in_range(*this)) report_out_of_range(*this, spelling);
  } else if (words().empty()) {
    fail("{} takes {}, not '{}'", spelling, expected_text(*this), text);
  } else {
    fail("there is no {} '{}'; there are {}{}", name, text, join(words()),
         suggestion(text, words()));
  }
}

void Option::check() const {
  if (!is_in_range(*this)) report_out_of_range(*this, name);
}

OptionTable operator+(OptionTable first, const OptionTable& second) {
  append(first, second);
  return first;
}

OptionTable only(const OptionTable& table, const std::vector<std::string>& names) {
  return map_each(names, [&](const std::string& name) {
    const Option* option = find_option(table, name);
    ensure(option != nullptr, "a table has no option " + name);
    return *option;
  });
}

OptionTable without(OptionTable table, const std::vector<std::string>& names) {
  std::erase_if(table, [&](const Option& option) { return contains(names, option.name); });
  return table;
}

void copy_options(const OptionTable& from, const OptionTable& to) {
  for (const Option& target : to) {
    const Option* source = find_option(from, target.name);
    if (source == nullptr) continue;
    const auto copy_custom = [&](const CustomMember& custom) {
      custom.copy_from(std::get<CustomMember>(source->member));
    };
    const auto copy_plain = [&]<class T>(T* value) { *value = *std::get<T*>(source->member); };
    std::visit(Overloaded{copy_custom, copy_plain}, target.member);
  }
}

}  // namespace minitvm
