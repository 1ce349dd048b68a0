#pragma once

#include <cstdint>
#include <set>
#include <string_view>

#include "onnx/proto.h"

namespace minitvm::onnx {

/// A survey is a first pass over a model, which finds what it uses before anything is built.
struct Survey {
  std::set<std::string_view> used_names;
  /// This counts every call of a function as the function's nodes.
  int64_t nodes = 0;
  bool is_random = false;
};

/// Throws Error for a model that is too large, or has operators that are not supported.
Survey survey_of(const proto::Model& model);

/// Gives the model's own function that the node calls, or null.
const proto::Function* find_function(const proto::Model& model, const proto::Node& node);

/// Gives the function's nodes as one call sees them: with the call's attributes, and without the
/// inputs that it leaves out.
proto::Graph instantiate(const proto::Function& function, const proto::Node& call);

}  // namespace minitvm::onnx
