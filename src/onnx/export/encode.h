#pragma once

// These functions make the messages of an ONNX file, already serialised.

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

  /// Appends a tensor's elements, and gives the `external_data` entries that say where they are.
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

/// Gives the fields of a TensorProto that hold its elements, or say where in `data` they are. If
/// `data` is null, the elements stay in the message.
Bytes elements(const Tensor& value, DataFile* data);
Bytes tensor(const std::string& name, const Tensor& value, DataFile* data);
/// Gives a TensorShapeProto. Extents that are not constant are named only if there is a `namer`.
Bytes shape(const Dims& extents, const SymbolNamer& namer);
Bytes value_info(const std::string& name, DataType dtype, const Dims& extents,
                 const SymbolNamer& namer = {});
Bytes attribute(const std::string& name, const Attribute& value);
Bytes node(const std::string& name, const std::string& op, const std::vector<std::string>& inputs,
           const std::vector<std::string>& outputs, const Attributes& attributes);
Bytes graph(const std::string& name, const Graph& parts);
Bytes model(const Bytes& graph);

}  // namespace minitvm::onnx::encode
