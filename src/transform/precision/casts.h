#pragma once

#include <map>
#include <unordered_map>

#include "graph/ir/rewriter.h"
#include "transform/precision/plan.h"
#include "transform/precision/storage.h"

namespace minitvm::precision {

/// What happens to a value that is too large for float16. Training relies on the infinity to find
/// out that its loss scale is too high.
enum class Overflow : uint8_t { Infinity, Error };

/// Copies a function's nodes in the types that a plan gives them, and inserts the casts between
/// them. A narrow node rounds its operands and its results, but not the values inside it. A value
/// keeps the type in which it was made until a node needs it in another, so it is never cast twice
/// to one type, nor there and back.
class CastInserter {
 public:
  /// Without `storage`, constants and the parameters of callees keep their types.
  CastInserter(const ir::Module& module, const Plan& plan, const Storage* storage,
               Overflow overflow, ir::Builder& builder);

  /// Copies one node, as the rule of a Rewriter that writes to the same builder. The results may be
  /// narrower than the node's own.
  ir::Values rewrite(ir::Rewriter& rewriter, const ir::Node& node, const ir::Op& op,
                     const ir::Values& operands);

  ir::Value cast(ir::Value value, DataType type);
  /// Casts each new value to the type that the matching old value has in `function`.
  ir::Values restore(const ir::Function& function, const ir::Values& old_values, ir::Values values);

 private:
  /// Applies a cast or an elementwise operation whose result is of this type.
  ir::Value round(const ir::Op& op, const ir::Values& operands, DataType type);
  ir::Values narrow_node(ir::Rewriter& rewriter, const ir::Node& node, const ir::Op& op,
                         const ir::Values& operands, DataType type);
  ir::Values exact_node(ir::Rewriter& rewriter, const ir::Node& node, const ir::Op& op,
                        const ir::Values& operands);
  ir::Values control(ir::Rewriter& rewriter, const ir::Node& node, const ir::Op& op,
                     const ir::Values& operands);
  DataType kept_as(const ir::Function& function, ir::Value value) const;

  const ir::Module& module_;
  const Storage* storage_;
  Overflow overflow_;
  ir::Builder& b_;
  std::unordered_map<const ir::Node*, DataType> narrow_;
  /// The last node of each narrow composite. If its operands are narrow already, it computes in the
  /// narrow type, which saves a cast after it.
  std::unordered_map<const ir::Node*, DataType> last_;
  /// The primitive products that round their two factors and nothing else.
  std::unordered_map<const ir::Node*, DataType> factors_;
  std::map<std::pair<ir::Value, DataType>, ir::Value> casts_;
};

/// Rewrites the module in the types of the plan. A float16 overflow ends a run with an error,
/// unless the module has master weights and so is for training.
ir::Module apply_plan(const ir::Module& module, const Hazards& hazards, const Plan& plan,
                      bool master_weights);

}  // namespace minitvm::precision
