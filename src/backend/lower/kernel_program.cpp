#include "backend/lower/kernel_program.h"

#include <algorithm>

#include "backend/lower/frame.h"
#include "backend/schedule/apply.h"
#include "graph/ir/infer.h"
#include "support/base/error.h"
#include "support/symbolic/bounds.h"

namespace minitvm::lower {
namespace {

using namespace kernel;
using Constants = std::map<std::string, Tensor>;

constexpr const char* kName = "kernel";

/// The loads that no guard or lookup protects.
std::vector<Access> unguarded_loads(const Expr& expr) {
  return loads_of(transform(expr, [](const Expr& node) {
    const bool protects = node->as<Guard>() != nullptr || node->as<Lookup>() != nullptr;
    return protects ? zero(node->dtype) : node;
  }));
}

/// Whether the index is linear in the axes and has no other variable, so that its bounds are exact.
bool is_linear(const Dim& index, const SymbolSet& axes) {
  return std::ranges::all_of(symbols_of(index), [&](const Symbol& symbol) {
    if (!symbol.is_index()) return true;
    const auto stride = stride_of(index, symbol);
    return axes.contains(symbol) && stride &&
           std::ranges::none_of(symbols_of(*stride), &Symbol::is_index);
  });
}

class KernelCoder {
 public:
  KernelCoder(const Kernel& kernel, const Constants& constants)
      : kernel_(kernel), constants_(constants) {}

  Lowered run(const std::vector<Nest>& nests) {
    receive_inputs();
    for (const Stage& stage : kernel_.stages) check_sizes(stage);
    emit(host::Weights{weights_});
    deliver_outputs();

    prepared_ = schedule::prepared_buffers(nests);
    host::Code launches;
    for (const Nest& nest : nests) add_nest(nest, &nest == &nests.back(), launches);
    const Dim bytes = arena_.finish(code_);
    emit(host::Workspace{workspace_, bytes});

    host::Program& program = lowered_.program;
    program.workspace_bytes = bytes.as_constant().value_or(-1);
    program.functions = {{.name = "main", .body = joined(code_, launches)}};
    program.sites = {{kName}};
    return std::move(lowered_);
  }

 private:
  template <class Kind>
  void emit(Kind instruction) {
    code_.push_back({std::move(instruction)});
  }

  host::Slot new_slot() { return static_cast<host::Slot>(slots_++); }

  void check(const ir::Require& need, const std::string& source) {
    if (!always(need.condition))
      emit(host::Check{need.condition, source, need.message, need.shown});
  }

  void receive_inputs() {
    Buffers inputs;
    std::vector<Dims> given;
    for (const Role role : {Role::Input, Role::Updated}) {
      for (const Buffer& buffer : kernel_.params) {
        if (buffer->role != role) continue;
        const Symbols extents = fresh_symbols(buffer->shape.size());
        places_[buffer] = {new_slot()};
        emit(host::Argument{places_[buffer].slot, std::ssize(inputs), extents});
        lowered_.program.inputs.push_back(describe(buffer->name, buffer->dtype, buffer->shape));
        inputs.push_back(buffer);
        given.push_back(to_dims(extents));
      }
    }
    for (const Symbol& size : all_sizes()) bind(size, inputs, given);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Dims& shape = inputs[i]->shape;
      ir::Require fits =
          ir::equal_extents(given[i], shape, "it has the shape {}, and the kernel takes {}");
      if (!as_constants(shape)) fits.message += ", which is " + to_string(shape);
      check(fits, fmt::format("input '{}'", inputs[i]->name));
    }
  }

  SymbolSet all_sizes() const {
    SymbolSet sizes(kernel_.sizes.begin(), kernel_.sizes.end());
    for (const Buffer& buffer : kernel_.params) {
      for (const Dim& extent : buffer->shape) collect_symbols(extent, sizes);
    }
    return sizes;
  }

  void bind(const Symbol& size, const Buffers& inputs, const std::vector<Dims>& given) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const size_t axis = index_of(inputs[i]->shape, Dim(size));
      if (axis == given[i].size()) continue;
      const Dim& extent = given[i][axis];
      const int64_t low = std::max<int64_t>(size.range().low, 0);
      const int64_t high = std::min(size.range().high, kMaxExtent);
      check({at_most(low, extent) & at_most(extent, high),
             "the extent of axis {} is {}, and the kernel takes {} to {}",
             {static_cast<int64_t>(axis), extent, low, high}},
            fmt::format("input '{}'", inputs[i]->name));
      emit(host::Assign{{.symbols = {size}}, {.dims = {extent}}});
      return;
    }
    fail(
        "the kernel cannot run on its own, since its size '{}' is no input's extent; fix the "
        "model's sizes first",
        size.name());
  }

  /// Checks that the stage's extents are valid and its accesses in bounds. Within a model, other
  /// nodes make such checks before the launch, but a kernel on its own has none.
  void check_sizes(const Stage& stage) {
    const std::string source = "stage " + stage.name();
    SymbolSet axes;
    Condition is_idle{-1};
    for (const Axis& axis : stage.axes) {
      check({at_most(0, axis.extent()) & at_most(axis.extent(), kMaxExtent),
             "with these inputs, the extent of " + axis.name() + " would be {}",
             {axis.extent()}},
            source);
      axes.insert(axis.symbol);
      is_idle = is_idle | at_most(axis.extent(), 0);
    }
    std::vector<Access> accesses;
    for (const auto& [target, value] : stage.results()) {
      append(accesses, joined(unguarded_loads(value), {target}));
    }
    for (const auto& [buffer, index] : accesses) {
      for (size_t i = 0; i < index.size(); ++i) {
        const Dim& extent = buffer->shape[i];
        if (always(in_range(index[i], extent)) || !is_linear(index[i], axes)) continue;
        const auto first = lower_bound(index[i], axes);
        const auto last = upper_bound(index[i], axes);
        if (!first || !last) continue;
        check({(at_most(0, *first) & at_most(*last, extent - 1)) | is_idle,
               "with these inputs, it would reach from {} to {} on an axis of {}",
               {*first, *last, extent}},
              source);
      }
    }
  }

  void deliver_outputs() {
    std::vector<TensorInfo>& outputs = lowered_.program.outputs;
    for (const Buffer& buffer : kernel_.params) {
      if (buffer->role != Role::Output && buffer->role != Role::Updated) continue;
      const host::Address result{new_slot()};
      emit(host::Result{result.slot, std::ssize(outputs), buffer->shape});
      if (buffer->role == Role::Updated)
        emit(host::Copy{result, places_[buffer], bytes_of(buffer)});
      places_[buffer] = result;
      outputs.push_back(describe(buffer->name, buffer->dtype, buffer->shape));
    }
  }

  const Tensor& constant(const Buffer& buffer) const {
    const auto found = constants_.find(buffer->name);
    ensure(found != constants_.end() && bytes_of(buffer) == found->second.bytes(),
           "a kernel's constant is missing, or of the wrong size");
    return found->second;
  }

  host::Address address(const Buffer& buffer) {
    if (buffer->role == Role::Constant) return {weights_, lowered_.weights.place(constant(buffer))};
    return places_.at(buffer);
  }

  void add_nest(Nest nest, bool is_last, host::Code& launches) {
    nest.name = fmt::format("{}.{}", kName, nest.name);
    const Buffer& target = nest.params.back();
    const Buffers sources = nest.inputs();
    if (contains(prepared_, target)) {
      const auto source = [&](const Buffer& buffer) -> WeightPlan::Source {
        if (buffer->role == Role::Constant) return constant(buffer);
        return places_.at(buffer).offset.constant_term();
      };
      places_[target] = {weights_, lowered_.weights.place(nest, map_each(sources, source))};
      return;
    }
    for (const Buffer& output : nest.outputs()) {
      if (output->role != Role::Local) continue;
      places_[output] = {workspace_, arena_.offset(arena_.acquire(bytes_of(output)))};
    }
    const Dim flops = is_last ? flops_of(kernel_) : 0;
    const host::Sent arguments{map_each(nest.params, [&](const Buffer& b) { return address(b); }),
                               to_dims(nest.sizes)};
    launches.push_back({host::Launch{lowered_.program.nests.size(), arguments, 0, flops, is_last}});
    lowered_.program.nests.push_back(std::move(nest));
  }

  const Kernel& kernel_;
  const Constants& constants_;
  Lowered lowered_;
  host::Code code_;
  uint32_t slots_ = 0;
  host::Slot weights_ = new_slot();
  host::Slot workspace_ = new_slot();
  Arena arena_;
  Buffers prepared_;
  std::map<Buffer, host::Address> places_;
};

}  // namespace

Lowered lower_kernel(const Kernel& kernel, const std::vector<Nest>& nests,
                     const Constants& constants) {
  return KernelCoder(kernel, constants).run(nests);
}

}  // namespace minitvm::lower
