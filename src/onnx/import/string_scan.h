#pragma once

#include <functional>

#include "onnx/import/strings.h"

namespace minitvm::onnx {

/// A loop that stacks strings collects them in these two carries.
struct StringPool {
  nn::Array table;
  /// This is how much of the table is filled.
  nn::Array used;

  static StringPool empty(ir::Builder& builder);
  /// Copies the strings into the table, and gives their codes there.
  nn::Array add(const Strings& strings);
};

/// This is nn::scan, for operands and results of which some may be strings. It can stack strings
/// only if it has some among its operands.
nn::Arrays scan_with_strings(ir::Scan op, nn::Arrays operands,
                             const std::function<nn::Arrays(const nn::Arrays&)>& body);

}  // namespace minitvm::onnx
