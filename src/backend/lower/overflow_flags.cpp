#include "backend/lower/overflow_flags.h"

#include "backend/ir/overflow.h"
#include "support/base/float16.h"

namespace minitvm::lower {

OverflowFlags::OverflowFlags(Frame& frame, const ir::Function& function, const Lifetimes& lifetimes)
    : frame_(frame) {
  ir::for_each_node(function.body, [&](const ir::Node& node) {
    if (const FusedKernel* fused = lifetimes.kernel(node)) {
      count_ += std::ssize(checked_nodes(fused->kernel));
    }
  });
}

void OverflowFlags::clear() {
  if (count_ == 0) return;
  const Tensor zeros(DataType::Bool, {1 + count_});
  any_ = frame_.acquire(zeros.bytes()).address;
  frame_.emit(host::Copy{any_, frame_.in_weights(frame_.weights().place(zeros)), zeros.bytes()});
}

host::Address OverflowFlags::add(const kernel::Kernel& kernel) {
  const host::Address first{any_.slot, any_.offset + 1 + used_};
  for (const auto& [flag, node] : checked_nodes(kernel)) {
    unreported_.emplace_back(host::Address{first.slot, first.offset + flag}, node);
    ++used_;
  }
  return first;
}

void OverflowFlags::report() {
  if (unreported_.empty()) return;
  const Condition all_is_well = is_clear(any_);
  host::Code name_the_first;
  host::Code* const outer = std::exchange(frame_.code, &name_the_first);
  for (const auto& [flag, node] : std::exchange(unreported_, {})) {
    frame_.emit(host::Check{is_clear(flag), node, std::string(kFloat16OverflowMessage)});
  }
  frame_.code = outer;
  frame_.emit(host::Branch{all_is_well}, {{}, name_the_first});
}

Condition OverflowFlags::is_clear(const host::Address& flag) {
  frame_.emit(host::ReadScalar{raised_, flag, DataType::Bool});
  return at_most(raised_, 0);
}

}  // namespace minitvm::lower
