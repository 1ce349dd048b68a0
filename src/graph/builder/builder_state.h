#pragma once

#include <minitvm/graph_builder.h>

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "graph/builder/frame.h"

namespace minitvm {
namespace builder {

struct Declaration {
  ir::Signature signature;
  /// The names of the parameters' sizes.
  SizeNames sizes;
  std::optional<ir::Function> definition;
  /// The builder numbers its functions from 1, as they are added. The number is also a closure's
  /// tag.
  size_t serial = 0;
  bool is_called = false;
  /// If this is a closure's function, how many of its first parameters are values that the closure
  /// captured.
  std::optional<size_t> captures;
  /// A dispatcher is defined last, once every closure is known.
  bool is_dispatcher = false;
};

/// State that a higher layer, such as autodiff, keeps in a builder.
struct Extension {
  virtual ~Extension() = default;
  /// Adds the functions of its own that the module calls.
  virtual void complete(ir::Module& module) const = 0;
};

}  // namespace builder

struct GraphBuilder::State {
  /// The function that nodes are added to: the entry, or one that is being defined.
  std::shared_ptr<builder::Frame> frame;
  int open_bodies = 0;
  std::vector<ir::Input> inputs;
  std::set<std::string> input_names;
  SymbolSet input_sizes;
  std::vector<std::string> output_names;
  ir::Values outputs;
  std::map<std::string, builder::Declaration> functions;
  size_t functions_added = 0;
  std::unique_ptr<builder::Extension> extension;

  State();
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State();

  void expect_outside_bodies(std::string_view action) const;
  Value add_input(ir::Input input, const ValueType& type);
  /// Turns a user's body, which works on public Values, into one that works on the IR's values.
  ir::Builder::Body adapted(const Body& body);
  /// Throws Error if there is none of this name.
  builder::Declaration& function(const std::string& name);
  builder::Declaration& add_function(const std::string& name, builder::Declaration function);
  /// Makes up a name for a function that users do not name. Add the function before asking for
  /// another name.
  std::string unused_name(const std::string& stem) const;
  Values emit(ir::Op op, const Values& operands) const;
  /// Returns the module as it is so far, with these outputs.
  ir::Module module(const std::vector<std::string>& names, const ir::Values& results) const;
};

namespace builder {

/// Returns the builder that made a value. Throws Error if the value cannot be used here and now.
inline BuilderState& owner_of(const Value& value) {
  const Frame& frame = *state_of(value).frame;
  frame.unwrap(value);
  return *frame.owner;
}

}  // namespace builder
}  // namespace minitvm
