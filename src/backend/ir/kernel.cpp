#include "backend/ir/kernel.h"

#include <cmath>
#include <numbers>

#include "backend/ir/instructions.h"
#include "support/base/error.h"

namespace minitvm::kernel {
namespace {

/// The values, and then the data indices' positions.
Exprs exprs_of(const Stage& stage) {
  return joined(stage.values(), map_each(stage.data_indices, std::mem_fn(&DataIndex::position)));
}

constexpr int64_t kSamples = 256;

/// How many of kSamples evenly spread points lie in the stage's domain, at typical sizes.
int64_t samples_inside(const Stage& stage) {
  const SymbolSet symbols = symbols_of(stage.domain.slack);
  return std::ranges::count_if(sequence(0, kSamples), [&](int64_t sample) {
    Substitution point;
    // Multiples of these steps, modulo 1, make a lattice that covers the unit cube evenly.
    double step = 1.0 / kSamples;
    for (const Symbol& symbol : symbols) {
      if (!symbol.is_index()) {
        point.emplace(symbol, estimate(symbol));
        continue;
      }
      const double share = std::fmod((static_cast<double>(sample) + 0.5) * step, 1);
      point.emplace(symbol,
                    static_cast<int64_t>(share * static_cast<double>(estimate(symbol.extent()))));
      step += std::numbers::phi;
    }
    return always(substitute(stage.domain, point));
  });
}

}  // namespace

Buffers Stage::outputs() const {
  return map_each(results(), [](const Result& result) { return result.target.buffer; });
}

Exprs Stage::values() const { return map_each(results(), std::mem_fn(&Result::value)); }

void transform_exprs(Stage& stage, const std::function<Expr(const Expr&)>& rule) {
  const Exprs exprs = transform(exprs_of(stage), rule);
  auto next = exprs.begin();
  stage.value = *next++;
  for (Result& other : stage.others) other.value = *next++;
  for (DataIndex& index : stage.data_indices) index.position = *next++;
}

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

Stage local_stage(std::string name, Axes axes, Expr value, std::optional<Combiner> combiner) {
  const Axes spatial = axes_of_kind(axes, AxisKind::Spatial);
  Buffer buffer = make_buffer(std::move(name), Role::Local, value->dtype, extents_of(spatial));
  return {
      std::move(axes), {std::move(buffer), coordinates_of(spatial)}, std::move(value), combiner};
}

Stage local_stage(const std::string& name, const Axes& axes, const Exprs& values,
                  std::optional<Combiner> combiner) {
  Stage stage = local_stage(name, axes, values[0], combiner);
  for (size_t i = 1; i < values.size(); ++i) {
    const Stage other = local_stage(name + "." + std::to_string(i), axes, values[i]);
    stage.others.push_back({other.target, other.value});
  }
  return stage;
}

std::vector<Access> loads_of(const Stage& stage) { return loads_of(exprs_of(stage)); }

Dims dims_of(const Stage& stage) {
  Dims dims{stage.target.position()};
  for (const Expr& expr : exprs_of(stage)) append(dims, dims_of(expr));
  for (const Condition& inside : open_parts(stage.domain)) dims.push_back(inside.slack);
  return dims;
}

void replace_reads(Stage& stage, const Buffer& buffer,
                   const std::function<Expr(const Dims&)>& element) {
  transform_exprs(stage, [&](const Expr& node) {
    const auto* access = node->as<Access>();
    return access != nullptr && access->buffer == buffer ? element(access->index) : node;
  });
}

void substitute_in(Stage& stage, const Substitution& values) {
  stage.target.index = substitute(stage.target.index, values);
  for (Result& other : stage.others) other.target.index = stage.target.index;
  stage.domain = substitute(stage.domain, values);
  transform_exprs(stage, substituting(values));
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
  // An online reduction multiplies each term by a weight, as well as adding it.
  int64_t operations = stage.is_online() ? 2 : stage.combiner ? 1 : 0;
  for_each_node(stage.values(), [&](const ExprNode& node) {
    if (node.as<Apply>() != nullptr) ++operations;
    if (const auto* dot = node.as<Dot>())
      operations += (std::ssize(node.operands) * dot->instruction->depth) - 1;
  });
  return product(extents_of(stage.axes)) * operations;
}

Dim flops_of(const Kernel& kernel) {
  Dim flops;
  // The stages before an online softmax make its scores.
  for (const Stage& stage : kernel.stages) {
    flops += flops_of(stage);
    if (stage.domain != Condition()) flops = floordiv(flops, kSamples) * samples_inside(stage);
  }
  return flops;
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
    for (const auto& [access, value] : stage.results()) {
      ensure(value->dtype == access.buffer->dtype, "a stage's value and target differ in type");
      ensure(access.index == stage.target.index && access.buffer->shape == target->shape,
             "a stage's targets differ in shape or index");
    }
    ensure(stage.others.empty() || !stage.combiner || stage.is_online(),
           "one operation combines several results");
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
    append(readable, stage.outputs());
  }
  for (const Symbol& size : sizes_of(kernel.stages)) {
    ensure(contains(kernel.sizes, size), "a kernel uses a size that it is not given");
  }
}

}  // namespace minitvm::kernel
