#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "support/base/data_type.h"
#include "support/symbolic/condition.h"
#include "support/symbolic/shape.h"

namespace minitvm::ir {

/// The overloads below would otherwise hide the outer ones.
using minitvm::to_string;

/// The C interface has room for this many axes.
inline constexpr size_t kMaxRank = 16;

struct Type;
using Types = std::vector<Type>;

/// A tensor, a tuple of values, or a pack: an immutable record whose fields are known only at run
/// time, so that it can hold a closure's captures, a list or a tree.
struct Type {
  enum class Kind : uint8_t { Tensor, Tuple, Pack };

  Kind kind = Kind::Tensor;
  DataType dtype = DataType::Float32;
  Dims shape;
  /// Only a tuple has elements.
  Types elements;

  static Type tensor(DataType dtype, Dims shape) { return {Kind::Tensor, dtype, std::move(shape)}; }
  static Type tuple(Types elements) {
    return {.kind = Kind::Tuple, .elements = std::move(elements)};
  }
  static Type pack() { return {.kind = Kind::Pack}; }

  bool is_tensor() const { return kind == Kind::Tensor; }
  size_t rank() const { return shape.size(); }
  bool operator==(const Type&) const = default;
};

/// These write types, as in "float32[batch, 3]" or "(int64[], pack)".
std::string to_string(const Type& type, const SymbolNamer& name = &Symbol::name);
std::string to_string(const Types& types, const SymbolNamer& name = &Symbol::name);

/// The tensor and pack types within `types`, in order.
Types leaf_types(const Types& types);

/// Every extent in the types, in order.
Dims extents_of(const Types& types);
/// Returns the types with their extents replaced, in the order of `extents_of`.
Types with_extents(Types types, const Dims& extents);

/// The symbols that are extents on their own, each once, in order.
Symbols bare_symbols(const Types& types);

Types substitute(const Types& types, const Substitution& values);

/// Whether the types are equal but for their extents.
bool same_structure(const Types& a, const Types& b);

/// For each of `symbols`, the extent of `actual` at the first place where `pattern`, which has the
/// same structure, holds that symbol alone. This is how parameters and results bind symbols.
Substitution match(const Symbols& symbols, const Types& pattern, const Types& actual);

}  // namespace minitvm::ir
