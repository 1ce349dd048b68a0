#pragma once

#include <unordered_map>
#include <vector>

#include "graph/ir/ir.h"

namespace minitvm::precision {

/// Numbers the values of all of a module's functions together, for analyses that follow calls.
class Numbering {
 public:
  explicit Numbering(const ir::Module& module) {
    for (const ir::Function& function : module.functions) {
      first_[&function] = size_;
      size_ += function.types.size();
    }
  }

  size_t size() const { return size_; }

  size_t operator()(const ir::Function& function, ir::Value value) const {
    return first_.at(&function) + ir::id(value);
  }
  std::vector<size_t> operator()(const ir::Function& function, const ir::Values& values) const {
    return map_each(values, [&](ir::Value value) { return (*this)(function, value); });
  }

 private:
  std::unordered_map<const ir::Function*, size_t> first_;
  size_t size_ = 0;
};

}  // namespace minitvm::precision
