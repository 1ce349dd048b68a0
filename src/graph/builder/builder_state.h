#pragma once

#include <minitvm/graph_builder.h>

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "graph/builder/draft.h"

namespace minitvm {
namespace nn {

struct Declaration {
  ir::Signature signature;
  /// Of the parameters' sizes.
  SizeNames sizes;
  std::optional<ir::Function> definition;
  /// Counts the builder's functions from 1, as they are added. It is also a closure's tag.
  size_t serial = 0;
  bool is_called = false;
  /// Of a closure's function: how many of its first parameters come from the closure.
  std::optional<size_t> captures;
  /// A dispatcher is defined last, once every closure is known.
  bool is_dispatcher = false;
};

/// What a higher folder keeps in a builder.
struct Extension {
  virtual ~Extension() = default;
  /// Adds the functions of its own that the module calls.
  virtual void complete(ir::Module& module) const = 0;
};

}  // namespace nn

struct GraphBuilder::State {
  /// The entry, or the function that is being defined.
  std::shared_ptr<nn::Draft> draft;
  int open_bodies = 0;
  std::vector<ir::Input> inputs;
  std::set<std::string> input_names;
  SymbolSet input_sizes;
  std::vector<std::string> output_names;
  ir::Values outputs;
  std::map<std::string, nn::Declaration> functions;
  size_t functions_added = 0;
  std::unique_ptr<nn::Extension> extension;

  State();
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State();

  void expect_outside_bodies(std::string_view action) const;
  Value add_input(ir::Input input, const ValueType& type);
  /// A user's body as one for the draft's builder.
  ir::Builder::Body adapted(const Body& body);
  /// Throws Error if there is none of this name.
  nn::Declaration& function(const std::string& name);
  nn::Declaration& add_function(const std::string& name, nn::Declaration function);
  /// For a function that users do not name. None is given twice, if each is added.
  std::string unused_name(const std::string& stem) const;
  Values emit(ir::Op op, const Values& operands) const;
  /// The module so far, with these outputs.
  ir::Module module(const std::vector<std::string>& names, const ir::Values& results) const;
};

namespace nn {

/// The builder of a value. Throws Error for one that cannot be used here and now.
inline BuilderState& owner_of(const Value& value) {
  const Draft& draft = *state_of(value).draft;
  draft.unwrap(value);
  return *draft.owner;
}

}  // namespace nn
}  // namespace minitvm
