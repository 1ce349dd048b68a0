#pragma once

// The values of two branches, or of a loop's iterations, must have one type in the graph IR. These
// functions find a form that suits them all, and convert to it. containers.h lists the forms.

#include "onnx/import/containers.h"

namespace minitvm::onnx {

/// Whether int64 vectors of different fixed lengths become a variant, or one vector of an unknown
/// length. The shape of a variant must stay one, so that it can give another tensor its shape.
enum class Lengths : uint8_t { Merged, Kept };

/// Gives types that values of both can be converted to. Only their structure and their tables'
/// widths matter.
ir::Types common_types(const ir::Types& a, const ir::Types& b, Lengths lengths = Lengths::Merged);
/// Converts values to the forms of the types, as far as they can be.
nn::Arrays in_forms_of(const nn::Arrays& values, const ir::Types& types);

// ---- Variants

inline bool is_variant(const ir::Type& type) { return form_of(type) == Form::Variant; }
/// Gives the types of a variant's tensors. Any other type is its own only alternative.
ir::Types alternatives_of(const ir::Type& type);
/// Gives a bool scalar.
nn::Array holds_alternative(const nn::Array& variant, int64_t which);
/// Gives one of a variant's tensors, which means nothing unless the variant holds it.
nn::Array alternative(const nn::Array& variant, int64_t which);

}  // namespace minitvm::onnx
