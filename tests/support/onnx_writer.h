#pragma once

// Writes small ONNX messages. Each function gives fields, which `+` joins into a message.

#include <minitvm/tensor.h>

#include <span>
#include <string>
#include <vector>

#include "support/base/containers.h"

namespace minitvm::onnx::write {

using Names = std::vector<std::string>;

std::string field(int number, int64_t value);
std::string field(int number, const std::string& bytes);

// These write the fields of a node.
std::string attribute(const std::string& name, int64_t value);
std::string attribute(const std::string& name, const Ints& values);
std::string attribute(const std::string& name, const std::string& text);
std::string graph_attribute(const std::string& name, const std::string& graph);
std::string name(const std::string& name);

// These write the fields of a graph.
std::string node(const std::string& op_type, const Names& inputs, const Names& outputs,
                 const std::string& more = "");
/// Each extent is a number or a name.
std::string input(const std::string& name, DataType dtype, const Names& shape);
std::string output(const std::string& name);
std::string initializer(const std::string& name, const Tensor& value);
std::string external_initializer(const std::string& name, DataType dtype, const Shape& shape,
                                 const std::string& location, int64_t offset = 0);

// Whole messages.
std::string tensor(const std::string& name, const Tensor& value);
std::string model(const std::string& graph, int64_t opset = 18);

inline std::span<const std::byte> bytes_of(const std::string& message) {
  return std::as_bytes(std::span(message));
}

}  // namespace minitvm::onnx::write
