#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "graph/ir/ops.h"
#include "onnx/export/encode.h"
#include "support/base/scalar.h"

namespace minitvm::onnx {

using Name = std::string;
using Names = std::vector<Name>;

/// Gives the carrier of a type, in which its values pass from one exported node to the next: bool,
/// int32, int64, float32 or float64. Runtimes implement few operators for the others.
DataType carrier(DataType dtype);

/// A wire is a tensor of the exported graph, where it has the carrier of `dtype` as its type.
struct Wire {
  Name name;
  DataType dtype = DataType::Float32;
  Dims shape;
};
using Wires = std::vector<Wire>;

/// Adds ONNX nodes to a graph, or to the subgraph that is open. A node that is in scope already is
/// not added again, so sizes and constants can be asked for freely.
class Writer {
 public:
  /// A symbol's value is the extent of an axis of a tensor, or else the element of an int64[1].
  struct Place {
    Name name;
    std::optional<int64_t> axis;

    bool operator==(const Place&) const = default;
  };
  std::map<Symbol, Place> symbols;
  /// For a tensor that was cast to its carrier from some type, the tensor from before the cast.
  std::map<std::pair<Name, DataType>, Name> uncarried;
  /// This goes into the name of each node added from now on.
  std::string source;

  /// No new name will be one of `taken`. `data` may be null.
  Writer(const Names& taken, encode::DataFile* data);

  Name fresh_name();
  Name add(const std::string& op, const Names& inputs, const encode::Attributes& attributes = {});
  void add_named(const std::string& op, const Names& inputs, const Names& outputs,
                 const encode::Attributes& attributes = {});
  Name cast(const Name& x, DataType to);

  /// These two add constants in their own type, rather than in its carrier.
  Name constant(const Tensor& value);
  Name integers(const Ints& values);
  /// Adds a scalar, in the carrier of its type.
  Name scalar(Scalar value);
  Name number(DataType dtype, double value) { return scalar(Scalar::from_double(dtype, value)); }

  /// These compute sizes, as an int64 vector and as an int64 scalar.
  Name sizes(const Dims& dims);
  Name size(const Dim& dim);

  /// Ends the run unless `fault`, an int64[1] that is never negative, is 0. ONNX has no operator
  /// for that, so this gathers at that index from one element, in a node that is named by the
  /// message.
  void check(const Name& fault, const std::string& message);
  void check(const ir::Require& requirement);

  /// Makes a graph that takes `inputs`, with the nodes that `body` adds and the results that it
  /// gives.
  encode::GraphBytes subgraph(const Wires& inputs, const std::function<Wires()>& body);

  std::vector<encode::Bytes> take_nodes() { return std::move(scopes_.back().nodes); }

 private:
  struct Scope {
    std::vector<encode::Bytes> nodes;
    /// This maps each node, serialised without its name and outputs, to its output.
    std::unordered_map<encode::Bytes, Name> made;
  };

  Name polynomial(const Dim& dim);
  Name atom(const AtomPtr& factor);

  std::vector<Scope> scopes_{1};
  std::string prefix_ = "t";
  int64_t names_made_ = 0;
  encode::DataFile* data_;
};

}  // namespace minitvm::onnx
