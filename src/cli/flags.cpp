#include "cli/flags.h"

#include <cctype>

#include "support/base/containers.h"

namespace minitvm::cli {
namespace {

std::string dashed(std::string name) {
  std::ranges::replace(name, '_', '-');
  return name;
}

std::string placeholder_of(const Option& option) {
  using Path = std::filesystem::path;
  if (!option.traits.placeholder.empty()) return option.traits.placeholder;
  if (option.has_type<Path, std::optional<Path>>()) return "FILE";
  if (option.has_type<double, std::optional<double>>()) return "X";
  return option.has_type<int, int64_t, uint64_t, std::optional<int64_t>>() ? "N" : "NAME";
}

bool is_repeatable(const Option& option) {
  using Text = std::string;
  return option.has_type<std::vector<Text>, std::set<Text>, std::vector<double>,
                         std::map<Text, int64_t>, std::map<Text, Shape>, std::map<Text, Text>>();
}

std::string help_of(const Option& option) {
  std::string help = option.help;
  if (!option.words().empty()) help += ": " + join(option.words());
  if (is_repeatable(option))
    return option.has_type<std::vector<double>>() ? help : help + ". Repeatable";
  const std::string initial = option.text();
  const bool shows_default = !option.help_states_default() && !initial.empty() && initial != "none";
  return shows_default ? help + "; by default " + initial : help;
}

std::vector<Flag> switches_of(const Option& option) {
  const auto setting = [&](const char* value) {
    return [option, value](const std::string&) { option.set(value, option.name); };
  };
  std::vector<Flag> flags;
  if (option.text() != "true")
    flags.push_back({"--" + dashed(option.name), "", option.help, setting("true")});
  if (option.text() != "false") {
    const std::string& flag = option.traits.flag;
    const char first = static_cast<char>(std::tolower(option.help.front()));
    flags.push_back({flag.empty() ? "--no-" + dashed(option.name) : flag, "",
                     "Do not " + (first + option.help.substr(1)), setting("false")});
  }
  return flags;
}

}  // namespace

std::vector<Flag> flags_of(const Option& option) {
  if (!option.traits.has_flag) return {};
  if (option.has_type<bool, std::optional<bool>>()) return switches_of(option);
  const std::string name =
      option.traits.flag.empty() ? "--" + dashed(option.name) : option.traits.flag;
  return {{name, placeholder_of(option), help_of(option),
           [option, name](const std::string& text) { option.set(text, name); },
           is_repeatable(option)}};
}

}  // namespace minitvm::cli
