#include "backend/ir/kernel.h"

#include "support/base/error.h"

namespace minitvm::kernel {
namespace {

/// The value and the data indices' positions.
Exprs exprs_of(const Stage& stage) {
  return joined({stage.value}, map_each(stage.data_indices, std::mem_fn(&DataIndex::position)));
}

void transform_exprs(Stage& stage, const std::function<Expr(const Expr&)>& rule) {
  stage.value = rule(stage.value);
  for (DataIndex& index : stage.data_indices) index.position = rule(index.position);
}

}  // namespace

Axes make_axes(const std::string& prefix, const Dims& extents, AxisKind kind) {
  Axes axes;
  for (const Dim& extent : extents) {
    axes.push_back({Symbol::index(prefix + std::to_string(axes.size()), extent), kind});
  }
  return axes;
}

Axes axes_of_kind(const Axes& axes, AxisKind kind) {
  Axes chosen = axes;
  std::erase_if(chosen, [&](const Axis& axis) { return axis.kind != kind; });
  return chosen;
}

Dims extents_of(const Axes& axes) { return map_each(axes, std::mem_fn(&Axis::extent)); }

Dims coordinates_of(const Axes& axes) {
  return map_each(axes, [](const Axis& axis) { return axis.extent() == 1 ? 0 : Dim(axis.symbol); });
}

Stage local_stage(std::string name, Axes axes, Expr value, std::optional<ScalarOp> combiner) {
  const Axes spatial = axes_of_kind(axes, AxisKind::Spatial);
  Buffer buffer = make_buffer(std::move(name), Role::Local, value->dtype, extents_of(spatial));
  return {
      std::move(axes), {std::move(buffer), coordinates_of(spatial)}, std::move(value), combiner};
}

std::vector<Access> loads_of(const Stage& stage) {
  std::vector<Access> loads;
  for (const Expr& expr : exprs_of(stage)) append(loads, loads_of(expr));
  return loads;
}

Dims dims_of(const Stage& stage) {
  Dims dims{stage.target.position()};
  for (const Expr& expr : exprs_of(stage)) append(dims, dims_of(expr));
  return dims;
}

void replace_reads(Stage& stage, const Buffer& buffer,
                   const std::function<Expr(const Dims&)>& element) {
  transform_exprs(stage, [&](const Expr& expr) {
    return transform(expr, [&](const Expr& node) {
      const auto* access = node->as<Access>();
      return access != nullptr && access->buffer == buffer ? element(access->index) : node;
    });
  });
}

void substitute_in(Stage& stage, const Substitution& values) {
  stage.target.index = substitute(stage.target.index, values);
  transform_exprs(stage, [&](const Expr& expr) { return substitute(expr, values); });
}

Symbols sizes_of(const std::vector<Stage>& stages) {
  SymbolSet symbols;
  for (const Stage& stage : stages) {
    Dims dims = joined(joined(dims_of(stage), extents_of(stage.axes)), stage.target.buffer->shape);
    for (const Access& access : loads_of(stage)) {
      append(dims, joined(access.index, access.buffer->shape));
    }
    for (const Dim& dim : dims) collect_symbols(dim, symbols);
  }
  std::erase_if(symbols, std::mem_fn(&Symbol::is_index));
  return {symbols.begin(), symbols.end()};
}

Dim flops_of(const Stage& stage) {
  int64_t operations = stage.combiner ? 1 : 0;
  for_each_node(stage.value, [&](const ExprNode& node) {
    if (node.as<Apply>() != nullptr) ++operations;
    if (node.as<Dot>() != nullptr) operations += (2 * Dot::kBytes) - 1;
  });
  return product(extents_of(stage.axes)) * operations;
}

std::optional<std::pair<Expr, Expr>> factors_of(const Stage& stage) {
  const auto* top = stage.value->as<Apply>();
  const bool multiplies =
      top != nullptr ? top->op == ScalarOp::Mul : stage.value->as<Dot>() != nullptr;
  if (stage.combiner != ScalarOp::Add || !multiplies) return {};
  return std::pair(stage.value->operands[0], stage.value->operands[1]);
}

void verify(const Kernel& kernel) {
  Buffers readable = kernel.params;
  std::erase_if(readable, [](const Buffer& buffer) { return buffer->role == Role::Output; });
  for (const Stage& stage : kernel.stages) {
    const Buffer& target = stage.target.buffer;
    const bool ordered = !axes_of_kind(stage.axes, AxisKind::Ordered).empty();
    const bool reduces = !axes_of_kind(stage.axes, AxisKind::Reduce).empty();
    ensure(target->role != Role::Input && target->role != Role::Constant,
           "a stage writes an input");
    ensure(stage.value->dtype == target->dtype, "a stage's value and target differ in type");
    ensure(!reduces || stage.combiner, "a stage has reduction axes and no combiner");
    ensure(!ordered || !stage.is_reduction(), "a reduction has ordered axes");
    if (target->role == Role::Local) {
      const Axes spatial = axes_of_kind(stage.axes, AxisKind::Spatial);
      ensure(!ordered && stage.target.index == coordinates_of(part(stage.axes, 0, spatial.size())),
             "a local buffer is not indexed by its stage's leading spatial axes");
    } else {
      ensure(contains(kernel.params, target), "a stage writes a buffer that is no parameter");
    }
    for (const Access& access : loads_of(stage)) {
      ensure(contains(readable, access.buffer) || (ordered && access.buffer == target),
             "a stage reads a buffer before it is written");
    }
    readable.push_back(target);
  }
  for (const Symbol& size : sizes_of(kernel.stages)) {
    ensure(contains(kernel.sizes, size), "a kernel uses a size that it is not given");
  }
}

}  // namespace minitvm::kernel
