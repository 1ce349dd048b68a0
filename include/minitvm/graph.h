#pragma once

#include <minitvm/data_type.h>

#include <minitvm/detail.h>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace minitvm {

/// The length of an axis: a number, or the name of a size that is known only at run time.
using Extent = std::variant<int64_t, std::string>;

/// An input or output of a model.
struct TensorInfo {
  std::string name;
  DataType dtype = DataType::Float32;
  std::vector<Extent> shape;
};

struct WeightInfo : TensorInfo {
  /// A name after its layer, such as "encoder.query.weight", if its own says as little as
  /// "onnx::MatMul_787" does. Otherwise it is empty.
  std::string alias;
};

/// A model, before compiling. It is immutable, and copies are cheap.
class Graph {
 public:
  /// The inputs that a caller must give. Weights are not among them.
  std::vector<TensorInfo> inputs() const;
  std::vector<TensorInfo> outputs() const;
  std::vector<WeightInfo> weights() const;

  /// Returns MiniTVM's text form, weights included.
  std::string text() const;

  /// Writes ONNX if the name ends in .onnx, and else the text form. A graph that was read from
  /// ONNX, or trained from one that was, keeps the original's nodes and names.
  void save(const std::filesystem::path& path) const;

 private:
  friend struct detail::Internals;
  struct State;
  explicit Graph(std::shared_ptr<const State> state);

  std::shared_ptr<const State> state_;
};

/// Reads an ONNX model or MiniTVM's text form, told apart by content.
Graph load(const std::filesystem::path& path);
Graph load(std::span<const std::byte> bytes);

}  // namespace minitvm
