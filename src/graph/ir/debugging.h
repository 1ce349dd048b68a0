#pragma once

// What a graph holds for the sake of debugging: prints, and the lines that its nodes came from.

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "graph/ir/markers.h"

namespace minitvm::ir {

/// (tensors...) writes a line to standard output, as its setting "format" says. It has no result
/// and an empty definition. It is never dead or merged, and neither is a node that leads to one.
inline constexpr std::string_view kPrint = "print";
/// Nothing prints inside a composite that has this setting, nor in what it calls, because it
/// repeats work that has printed already.
inline constexpr const char* kSilent = "silent";
/// (term, is_zero) gives a derivative's term, with 0 in place of any NaN where `is_zero` holds.
inline constexpr std::string_view kZeroGuard = "zero_guard";

inline bool is_print(const Node& node) { return is_tagged(node, kPrint); }
inline bool is_silent(const Node& node) {
  return node.is<Composite>() && node.as<Composite>()->settings.contains(kSilent);
}

/// Tells which of a module's nodes may print when they run.
class Printing {
 public:
  explicit Printing(const Module& module);

  /// The functions that hold a print, or call one of these.
  const std::set<std::string>& functions() const { return functions_; }
  bool operator()(const Node& node) const { return !functions_.empty() && prints(node); }

 private:
  bool prints(const Node& node) const;

  std::set<std::string> functions_;
};

/// How one tensor's elements are written. Each member is a part of Python's `{:<+08.3f}`.
struct PrintField {
  bool is_left_aligned = false;
  bool shows_plus = false;
  bool pads_with_zeros = false;
  int64_t width = 0;
  int64_t precision = 6;
  /// One of 'd', 'e', 'f' and 'g', or 0 for the fewest digits that identify a number.
  char conversion = 0;
};

struct PrintFormat {
  /// The text before each field, and then the text after the last.
  std::vector<std::string> texts;
  std::vector<PrintField> fields;
};

/// Throws Error unless the format has one suitable field for each of the types.
PrintFormat parse_print_format(std::string_view format, const Types& types);

/// Whether a node's source is a line of a program, such as "model.py:12". Unlike a name, a line may
/// be shared by many layers, and changes when the program is edited.
bool is_line_of_program(std::string_view source);

}  // namespace minitvm::ir
