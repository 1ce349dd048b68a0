#pragma once

// ONNX's messages as bytes.

#include <minitvm/tensor.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "support/io/file.h"
#include "support/symbolic/shape.h"

namespace minitvm::onnx::encode {

using Bytes = std::string;

/// The file beside a model that holds the elements of its larger tensors.
class DataFile {
 public:
  /// Its name is the model's and ".data". If a file has that name, and does not belong to the model
  /// that is being replaced, a number goes between the two.
  explicit DataFile(const std::filesystem::path& model);

  /// Gives the entries by which a tensor finds the elements.
  std::map<std::string, std::string> add(std::string_view elements);
  void commit() { file_.commit(); }

 private:
  std::string name_;
  io::PendingFile file_;
  int64_t size_ = 0;
};

struct TensorBytes {
  Bytes bytes;
};
struct GraphBytes {
  Bytes bytes;
};
using Attribute = std::variant<int64_t, Ints, std::string, TensorBytes, GraphBytes>;
using Attributes = std::map<std::string, Attribute>;

struct Graph {
  std::vector<Bytes> nodes;
  std::vector<Bytes> initializers;
  std::vector<Bytes> inputs;
  std::vector<Bytes> outputs;
};

/// The fields of a tensor that give its elements. `data` is null to keep them in the message.
Bytes elements(const Tensor& value, DataFile* data);
Bytes tensor(const std::string& name, const Tensor& value, DataFile* data);
/// Extents that are not constant are named only if there is a `namer`.
Bytes value_info(const std::string& name, DataType dtype, const Dims& shape,
                 const SymbolNamer& namer = {});
Bytes node(const std::string& name, const std::string& op, const std::vector<std::string>& inputs,
           const std::vector<std::string>& outputs, const Attributes& attributes);
Bytes graph(const std::string& name, const Graph& parts);
Bytes model(const Bytes& graph);

}  // namespace minitvm::onnx::encode
