#pragma once

#include <cstdint>
#include <set>
#include <string_view>

#include "onnx/proto.h"

namespace minitvm::onnx {

/// What a model asks for, gathered before anything is built.
struct Survey {
  std::set<std::string_view> used_names;
  /// With every call of a function replaced by the function's nodes.
  int64_t nodes = 0;
  bool is_random = false;
};

/// Throws Error for a model that is too large, or has operators that are not supported.
Survey survey_of(const proto::Model& model);

/// The model's own function that the node calls, or null.
const proto::Function* find_function(const proto::Model& model, const proto::Node& node);

/// The function's nodes as one call sees them: with its attributes, and without the inputs that it
/// leaves out.
proto::Graph instantiate(const proto::Function& function, const proto::Node& call);

}  // namespace minitvm::onnx
