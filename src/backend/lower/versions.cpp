#include "backend/lower/versions.h"

namespace minitvm::lower {
namespace {

using namespace kernel;

/// Gives the sizes that make the number of rows 1 when they all are, or nothing if that cannot be.
Substitution ones_in(const Dim& rows) {
  Substitution ones;
  for (const Symbol& size : symbols_of(rows)) ones.emplace(size, 1);
  return substitute(rows, ones) == 1 && rows.range().low <= 1 ? ones : Substitution();
}

Substitution sizes_of_one_row(const Stage& stage) {
  if (stage.value->as<Dot>() != nullptr) return ones_in(stage.axes[0].extent());
  if (!stage.combiner || !stage.combiner->is_softmax()) return {};
  // The last three axes are the queries, the columns and the keys.
  const Substitution ones = ones_in(stage.axes.rbegin()[2].extent());
  return substitute(stage.axes.back().extent(), ones).range().high > 1 ? ones : Substitution();
}

/// Rebuilds a kernel with some of its sizes fixed, in its buffers, axes and expressions.
class SizeFixer {
 public:
  explicit SizeFixer(Substitution sizes) : values_(std::move(sizes)) {}

  Kernel fixed(Kernel kernel) {
    for (Buffer& param : kernel.params) param = fixed(param);
    for (Stage& stage : kernel.stages) fix(stage);
    kernel.sizes = sizes_of(kernel.stages);
    verify(kernel);
    return kernel;
  }

 private:
  Buffer fixed(const Buffer& old) {
    Buffer& buffer = buffers_[old];
    if (!buffer)
      buffer = make_buffer(old->name, old->role, old->dtype, substitute(old->shape, values_));
    return buffer;
  }

  Symbol fixed(const Symbol& index) const {
    return Symbol::index(index.name(), substitute(index.extent(), values_));
  }

  void fix(Stage& stage) {
    for (Axis& axis : stage.axes) {
      const Symbol old = std::exchange(axis.symbol, fixed(axis.symbol));
      values_.insert_or_assign(old, coordinates_of({axis})[0]);
    }
    substitute_in(stage, values_);
    stage.target.buffer = fixed(stage.target.buffer);
    for (Result& other : stage.others) other.target.buffer = fixed(other.target.buffer);
    transform_exprs(stage, [&](const Expr& node) {
      if (const auto* access = node->as<Access>())
        return load(fixed(access->buffer), access->index);
      const auto* old = node->as<Lookup>();
      if (old == nullptr) return node;
      const Symbol symbol = fixed(old->symbol);
      const Exprs& x = node->operands;
      return lookup(symbol, x[0], substitute(x[1], {{old->symbol, symbol}}), otherwise_of(node));
    });
  }

  Substitution values_;
  std::map<Buffer, Buffer> buffers_;
};

}  // namespace

std::optional<Version> decoding_version(const FusedKernel& fused) {
  for (const Stage& stage : fused.kernel.stages) {
    const Substitution ones = sizes_of_one_row(stage);
    if (ones.empty()) continue;
    Version version{.kernel = fused};
    for (const auto& [size, one] : ones) version.condition = version.condition & equal(size, one);
    version.kernel.kernel = SizeFixer(ones).fixed(fused.kernel);
    return version;
  }
  return std::nullopt;
}

}  // namespace minitvm::lower
