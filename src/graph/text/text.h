#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "graph/ir/ir.h"

namespace minitvm::ir {

/// How the elements of large tensors are written.
enum class Elements : uint8_t {
  Whole,   // the text parses back to the same module
  Digest,  // as a hash: short, and still different for different modules
};

/// The text form, which docs/text-form.md describes.
std::string print(const Module& module, Elements elements = Elements::Whole);

/// Throws Error, with the line and column, for text that is not a valid module.
Module parse(std::string_view text);

/// Whether a file's first bytes are those of the text form.
bool looks_like_text_form(std::string_view text);

}  // namespace minitvm::ir
