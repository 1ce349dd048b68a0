#pragma once

// Values as the reference evaluator holds them.

#include <minitvm/tensor.h>

#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "graph/ir/type.h"

namespace minitvm::ir::reference {

struct Record;

/// A tensor or a pack, which may be null.
using Leaf = std::variant<Tensor, std::shared_ptr<Record>>;

/// An Object holds the leaves of one value, or of several, in order. Only its type tells how tuples
/// group them.
using Object = std::vector<Leaf>;

struct Record {
  Object fields;

  explicit Record(Object leaves) : fields(std::move(leaves)) {}
  Record(const Record&) = delete;
  Record& operator=(const Record&) = delete;
  /// Frees a list of any length without recursion.
  ~Record();
};

/// Returns the sum of two packs, or nothing if their fields do not allow AddPacks.
std::optional<Leaf> add_packs(const Leaf& a, const Leaf& b);

/// Returns the types of the leaves, with constant extents.
Types types_of(const Object& object);

}  // namespace minitvm::ir::reference
