#pragma once

// An option is declared once. Its default is the initialiser of a member of a public struct, and
// everything else about it is a row of that struct's table:
//
//   OptionTable options_of(FitOptions& o) {
//     return {{"epochs", &o.epochs, "The number of passes over the data", {.range = at_least(0)}},
//             {"shuffle", &o.shuffle, "Shuffle the samples in each epoch"}};
//   }
//
// These two rows give the flags --epochs and --no-shuffle with their help (cli/flags.h), Python's
// keywords with their types and defaults (python/options.h), the check that epochs is not negative,
// and the text that cache keys and checkpoints record. A member that only C++ can set has no row.

#include <minitvm/tensor.h>

#include <any>
#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace minitvm {

/// The numbers that an option allows, both ends included.
struct OptionRange {
  double least = std::numeric_limits<double>::lowest();
  double most = std::numeric_limits<double>::max();
  /// The text completes the sentence "lr must be ...".
  std::string text = "finite";
};

OptionRange at_least(double least);
OptionRange above(double bound);

/// A member whose type is not one of the plain ones in Option::Member, such as an enum.
struct CustomMember {
  /// The member's address. Python's bindings recognise some types by it, and use text for the rest.
  std::any address;
  std::function<void(const CustomMember& other)> copy_from;
  /// These convert to and from text. A flag needs `parse`, and a key needs `print`.
  std::function<std::string()> print;
  std::function<void(std::string_view)> parse;
  /// The names of an enum's values.
  std::vector<std::string> words;
};

template <class T>
CustomMember custom(T& member, std::function<std::string()> print = {},
                    std::function<void(std::string_view)> parse = {}) {
  const auto copy = [&member](const CustomMember& other) {
    member = *std::any_cast<T*>(other.address);
  };
  return {&member, copy, std::move(print), std::move(parse)};
}

/// Describes an enum. `words` name its values, in order.
template <class Enum>
CustomMember one_of(Enum& member, const std::vector<std::string>& words) {
  CustomMember described = custom(
      member,
      [&member, words] {
        const auto position = static_cast<size_t>(member);
        return position < words.size() ? words[position] : std::to_string(position);
      },
      [&member, words](std::string_view text) {
        for (size_t i = 0; i < words.size(); ++i) {
          if (words[i] == text) member = static_cast<Enum>(i);
        }
      });
  described.words = words;
  return described;
}

/// The parts of a row that most rows leave out.
struct OptionTraits {
  /// The flag, if it is not the name with dashes. For a bool that may be true by default, this is
  /// the flag that makes it false, which is otherwise --no-NAME.
  std::string flag;
  /// The word that stands for the value in the flag's help, such as "BYTES".
  std::string placeholder;
  std::optional<OptionRange> range;
  bool has_flag = true;
  /// Whether `option_key` includes the option. It must, unless the option cannot change the result
  /// or the key's user records it in some other way.
  bool is_in_key = true;
};

/// One row of a table. It points into the struct that the table was made from.
struct Option {
  using Member =
      std::variant<bool*, int*, int64_t*, uint64_t*, double*, std::string*, std::filesystem::path*,
                   std::optional<bool>*, std::optional<int64_t>*, std::optional<double>*,
                   std::optional<std::string>*, std::optional<std::filesystem::path>*,
                   std::vector<std::string>*, std::set<std::string>*, std::vector<double>*,
                   std::map<std::string, int64_t>*, std::map<std::string, Shape>*,
                   std::map<std::string, std::string>*, CustomMember>;

  std::string name;
  Member member;
  /// One sentence without a full stop. For a bool it is an order, such as "Shuffle the samples", so
  /// that "Do not" can go before it. The default is added to it, unless it says "by default"
  /// itself because the initial value only stands for the real default.
  std::string help;
  OptionTraits traits = {};

  template <class... T>
  bool has_type() const {
    return (std::holds_alternative<T*>(member) || ...);
  }
  /// Returns the value, such as "0.001", "adam" or "none".
  std::string text() const;
  /// Returns the names of an enum's values, and nothing for any other type.
  std::vector<std::string> words() const;
  bool help_states_default() const;

  /// Sets the member, or adds to it if it is a list or a map. Returns false if the text is not of
  /// the member's type, or the value is out of range.
  bool try_set(std::string_view text) const;
  /// Does the same, but throws an Error that calls the option `spelling`.
  void set(std::string_view text, std::string_view spelling) const;
  /// Throws Error if the value is out of range.
  void check() const;
};

using OptionTable = std::vector<Option>;

OptionTable operator+(OptionTable first, const OptionTable& second);
/// Selects rows by name. `only` returns them in the order of the names.
OptionTable only(const OptionTable& table, const std::vector<std::string>& names);
OptionTable without(OptionTable table, const std::vector<std::string>& names);

/// Gives each option of `to` the value of the option of the same name in `from`, if there is one.
void copy_options(const OptionTable& from, const OptionTable& to);

/// Returns a `To` that has the values of the options that it shares with `from`.
template <class To, class From>
To options_from(From from) {
  To to;
  copy_options(options_of(from), options_of(to));
  return to;
}

/// Returns the options, or throws Error if one is out of range.
template <class Options>
Options checked(Options options) {
  for (const Option& option : options_of(options)) option.check();
  return options;
}

/// Returns the text of each option on which a result depends, by name.
template <class Options>
std::map<std::string, std::string> option_key(Options options) {
  std::map<std::string, std::string> key;
  for (const Option& option : options_of(options)) {
    if (option.traits.is_in_key) key[option.name] = option.text();
  }
  return key;
}

}  // namespace minitvm
