#include "graph/ir/debugging.h"

#include <algorithm>
#include <utility>

#include "support/base/error.h"

namespace minitvm::ir {
namespace {

constexpr std::string_view kDecimalDigits = "0123456789";

/// `whole` is what stands between a field's braces.
PrintField parse_print_field(std::string_view whole) {
  std::string_view rest = whole;
  const auto accept = [&](std::string_view letters) -> char {
    if (rest.empty() || !contains(letters, rest[0])) return 0;
    return std::exchange(rest, rest.substr(1))[0];
  };
  // Two digits keep every number within the runtime's buffer.
  const auto number = [&]() -> int64_t {
    const char first = accept(kDecimalDigits);
    const char second = accept(kDecimalDigits);
    if (first == 0) return 0;
    return second == 0 ? first - '0' : (10 * (first - '0')) + (second - '0');
  };
  PrintField field;
  if (accept(":") != 0) {
    field.is_left_aligned = accept("<>") == '<';
    field.shows_plus = accept("+") != 0;
    field.pads_with_zeros = accept("0") != 0;
    field.width = number();
    const bool has_precision = accept(".") != 0;
    if (has_precision) field.precision = number();
    field.conversion = accept(has_precision ? "efg" : "defg");
    if (has_precision && field.conversion == 0) field.conversion = 'g';
  }
  if (!rest.empty()) {
    fail(
        "cannot print an array as {{{}}}: a field is {{}}, or has parts of {{:<+08.3f}} with "
        "numbers below 100 and the type d, e, f or g",
        whole);
  }
  return field;
}

}  // namespace

Printing::Printing(const Module& module) {
  const auto is_printing = [this](const Node& node) { return prints(node); };
  size_t known = 0;
  do {
    known = functions_.size();
    for (const Function& function : module.functions) {
      if (std::ranges::any_of(function.body.nodes, is_printing)) functions_.insert(function.name);
    }
  } while (functions_.size() != known);
}

bool Printing::prints(const Node& node) const {
  if (const auto* call = node.as<Call>()) return functions_.contains(call->callee);
  return is_print(node) || std::ranges::any_of(node.regions, [&](const Region& region) {
           return std::ranges::any_of(region.nodes, [&](const Node& each) { return prints(each); });
         });
}

PrintFormat parse_print_format(std::string_view format, const Types& types) {
  PrintFormat parsed{{""}};
  for (size_t i = 0; i < format.size(); ++i) {
    if (format[i] != '{' && format[i] != '}') {
      parsed.texts.back() += format[i];
    } else if (i + 1 < format.size() && format[i + 1] == format[i]) {
      parsed.texts.back() += format[i++];
    } else {
      const size_t end = format.find('}', i);
      if (end == i || end == std::string_view::npos) {
        fail("the format has a single '{0}': write '{0}{0}' to print one", format[i]);
      }
      parsed.fields.push_back(parse_print_field(format.substr(i + 1, end - i - 1)));
      parsed.texts.emplace_back();
      i = end;
    }
  }
  if (parsed.fields.size() != types.size()) {
    fail("the format has {} fields for {} arrays", parsed.fields.size(), types.size());
  }
  for (size_t i = 0; i < types.size(); ++i) {
    if (!types[i].is_tensor()) fail("only arrays can be printed, not {}", to_string(types[i]));
    if (parsed.fields[i].conversion == 'd' && is_float(types[i].dtype)) {
      fail("the type d prints integers, not {}", to_string(types[i]));
    }
  }
  return parsed;
}

bool is_line_of_program(std::string_view source) {
  const size_t colon = source.find_last_not_of(kDecimalDigits);
  return colon != std::string_view::npos && source[colon] == ':' && colon + 1 < source.size() &&
         source[colon + 1] != '0';
}

}  // namespace minitvm::ir
