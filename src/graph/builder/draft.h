#pragma once

// What stands behind the public GraphBuilder and its values.

#include <minitvm/graph_builder.h>

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "graph/nn/array.h"
#include "support/base/handle.h"

namespace minitvm {

using BuilderState = StateOf<GraphBuilder>;

}  // namespace minitvm

namespace minitvm::nn {

/// The names by which users of one function know its sizes.
class SizeNames {
 public:
  /// True of every number.
  bool knows(const Extent& extent) const;
  /// Throws Error for a name that is not known.
  Dim find(const Extent& extent) const;
  /// Here a name that is not known makes a new symbol.
  ir::Type declare(const ValueType& type);
  ir::Types declare(const std::vector<ValueType>& types);

  /// The type as users see it. Each of its extents is known from then on.
  ValueType publish(const ir::Type& type);

  /// Forgets the names that were learnt since `earlier` was copied from this.
  void restore(const SizeNames& earlier) { dims_ = earlier.dims_; }

 private:
  std::string name_of(const Symbol& symbol);

  std::map<std::string, Dim> dims_;
  std::map<Symbol, std::string> names_;
};

/// A function that is being built. Its values share it, so they may outlive their builder.
struct Draft : std::enable_shared_from_this<Draft> {
  explicit Draft(BuilderState& state) : owner(&state) {}

  /// It may be gone unless the draft is open.
  BuilderState* owner;
  ir::Builder builder;
  SizeNames sizes;
  /// False while another function is being defined, and for good once this one has ended.
  bool is_open = true;
  /// Values before this one come from outside the innermost body that is being built.
  ir::Value body_start{};
  /// If set, users are handed what this makes of each value, and not the value itself.
  std::function<ir::Value(ir::Builder&, ir::Value)> filter;

  Value wrap(ir::Value value);
  Values wrap(const ir::Values& values);
  /// Throws Error for a value that cannot be used here and now.
  ir::Value unwrap(const Value& value) const;
  ir::Values unwrap(const Values& values) const;
};

}  // namespace minitvm::nn

struct minitvm::Value::State {
  std::shared_ptr<nn::Draft> draft;
  ir::Value value;
  ValueType type;
};
