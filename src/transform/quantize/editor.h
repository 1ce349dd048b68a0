// Rewriting a model so that its ONNX file can be patched afterwards.
//
// An imported node is a composite whose tag, settings and source are the operator, attributes and
// name of a node in the file. The editor writes the nodes that it adds in the same form, under the
// source of the node that it is rewriting, and marks them with the settings below. Saving then
// replaces each node of the file by the marked nodes that bear its name. The last of them gives
// that node's result.

#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <unordered_set>

#include "graph/ir/rewriter.h"
#include "graph/nn/array.h"

namespace minitvm::quantize {

/// Every marked node has this. For each operand, it says which input of the file's node that is,
/// or holds -1 for a weight, a constant or the result of another marked node.
inline const std::string kFileInputs = "file_inputs";
/// The file's own node has this too: how many operands it had when it was imported.
inline const std::string kFileOperands = "file_operands";
/// A DequantizeLinear has this if its integers and zero point are to be stored in four bits.
inline const std::string kFourBits = "four_bits";

/// Null unless the node is a composite with such a setting.
template <class T>
const T* setting_of(const ir::Node& node, const std::string& name) {
  const auto* composite = node.as<ir::Composite>();
  if (composite == nullptr || !composite->settings.contains(name)) return nullptr;
  return std::get_if<T>(&composite->settings.at(name));
}

template <class T>
T setting_or(const ir::Node& node, const std::string& name, const T& otherwise) {
  const T* setting = setting_of<T>(node, name);
  return setting != nullptr ? *setting : otherwise;
}

inline bool is_marked(const ir::Node& node) { return setting_of<Ints>(node, kFileInputs); }

/// Whether an editor has changed a module.
bool has_marks(const ir::Module& module);

/// Which input of the file's node an operand of an imported node is. The importer leaves out the
/// inputs that a node does not compute with.
int64_t input_position(const ir::Node& node, size_t operand);

/// Rewrites a module's entry, layer by layer.
class Editor {
 public:
  /// Gives a layer's results. It gets the old node and its operands as new values.
  using Rule = std::function<nn::Arrays(const ir::Node& node, const nn::Arrays& operands)>;
  /// Builds the body of the current node from new parameters. `old_body` builds the old one.
  using Body = std::function<nn::Array(const nn::Arrays& params, const nn::Formula& old_body)>;

  Editor(const ir::Module& module, Rule rule);
  Editor(const Editor&) = delete;
  Editor& operator=(const Editor&) = delete;

  /// Applies the rule, and then removes the nodes and weights that are no longer needed.
  ir::Module run(const std::function<void()>& at_end = {});

  ir::Builder& builder() { return builder_; }
  ir::Rewriter& rewriter() { return rewriter_; }
  /// The operation of the current node, in the new symbols.
  const ir::Op& op() const { return *current_.op; }

  /// The current node as it is.
  nn::Arrays copy();
  /// The current node with other operands. It needs a body if their number has changed.
  nn::Array with_operands(const nn::Arrays& operands, const Body& body = {});
  /// Copies the current node with other operands, and gives all of its results.
  nn::Arrays results_with_operands(const nn::Arrays& operands);
  /// A node of a standard ONNX operator, which must mean what the formula computes.
  nn::Array add(const std::string& op_type, const nn::Arrays& operands, const nn::Formula& formula,
                ir::Settings attributes = {});

  /// A weight of the model, named like `wish`. Equal weights with the same wish are stored once.
  nn::Array weight(const std::string& wish, const Tensor& tensor);
  /// These two may only be called outside `run`'s rule. The first gives the name that it chose.
  std::pair<std::string, nn::Array> add_input(const std::string& wish, const ir::Type& type);
  void add_output(const std::string& name, const nn::Array& value);

 private:
  struct Current {
    const ir::Node* node = nullptr;
    const ir::Op* op = nullptr;
    ir::Values operands;
  };

  ir::Values visit(const ir::Node& node, const ir::Op& op, const ir::Values& operands);
  ir::Composite marked(const nn::Arrays& operands) const;
  Ints file_inputs(const nn::Arrays& operands) const;
  std::string unused_name(const std::string& wish);
  void turn_into_weights(ir::Module& module) const;

  const ir::Module& module_;
  Rule rule_;
  ir::Builder builder_;
  ir::Rewriter rewriter_;
  ir::Values params_;
  std::unordered_set<const ir::Node*> layers_;
  Current current_;
  /// The new module's interface.
  std::vector<ir::Input> inputs_;
  std::vector<std::string> outputs_;
  ir::Values results_;
  std::unordered_set<std::string> names_;
  /// The new weights by their wishes. A builder takes no parameter inside a branch or a loop, so
  /// they are constants until the function is finished.
  std::multimap<std::string, ir::Input> weights_;
  std::map<ir::Value, const ir::Input*> constants_;
};

}  // namespace minitvm::quantize
