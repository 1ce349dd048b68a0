#pragma once

#include <vector>

#include "transform/precision/numbering.h"
#include "transform/precision/plan.h"

namespace minitvm::precision {

/// The type in which each weight and constant is kept. It is narrow if every node that the weight
/// reaches, through views, loops and calls, takes its weights in that type.
class Storage {
 public:
  Storage(const ir::Module& module, const Hazards& hazards, const Plan& plan);

  /// The type in which a parameter or a constant is stored. One that is not narrowed keeps its
  /// type.
  DataType of(const ir::Function& function, ir::Value value) const;

 private:
  Numbering numbers_;
  std::vector<DataType> types_;
};

}  // namespace minitvm::precision
