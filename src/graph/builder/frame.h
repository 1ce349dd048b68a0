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

namespace minitvm::builder {

/// The names by which users of one function know its sizes.
class SizeNames {
 public:
  /// Whether the extent is a number, or a name that is known.
  bool knows(const Extent& extent) const;
  /// Throws Error for a name that is not known.
  Dim find(const Extent& extent) const;
  /// Converts a user's type to the IR's. A name that is not known makes a new symbol.
  ir::Type declare(const ValueType& type);
  ir::Types declare(const std::vector<ValueType>& types);

  /// Converts a type to the form that users see. The name of each of its extents is known from then
  /// on.
  ValueType publish(const ir::Type& type);

  /// Forgets the names that were learnt since `earlier` was copied from this.
  void restore(const SizeNames& earlier) { dims_ = earlier.dims_; }

 private:
  std::string name_of(const Symbol& symbol);

  std::map<std::string, Dim> dims_;
  std::map<Symbol, std::string> names_;
};

/// The state of one function while it is being built: its nodes so far, and the names of its sizes.
/// Each Value holds its frame, so using one after its builder has gone is an error and not a crash.
struct Frame : std::enable_shared_from_this<Frame> {
  explicit Frame(BuilderState& state) : owner(&state) {}

  /// The owner may have been destroyed, unless the frame is active.
  BuilderState* owner;
  ir::Builder builder;
  SizeNames sizes;
  /// It is false while another function is being defined, and for good once this one has ended.
  bool is_active = true;
  /// Values before this one come from outside the innermost body that is being built.
  ir::Value body_start{};
  /// If this is set, each value goes through it before a user sees it.
  std::function<ir::Value(ir::Builder&, ir::Value)> filter;

  Value wrap(ir::Value value);
  Values wrap(const ir::Values& values);
  /// Throws Error for a value that cannot be used here and now.
  ir::Value unwrap(const Value& value) const;
  ir::Values unwrap(const Values& values) const;
};

}  // namespace minitvm::builder

struct minitvm::Value::State {
  std::shared_ptr<builder::Frame> frame;
  ir::Value value;
  ValueType type;
};
