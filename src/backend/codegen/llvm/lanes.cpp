#include "backend/codegen/llvm/lanes.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/MDBuilder.h>

#include <bit>

namespace minitvm::codegen {

using kernel::Access;
using kernel::Buffer;
using kernel::Expr;

Value* LaneEmitter::value_of(const Dim& dim) {
  return builder.evaluate(dim, [&](const Symbol& symbol) { return symbols.at(symbol); });
}

LaneEmitter::LaneTest LaneEmitter::summarise(Value* each) {
  if (Emitter::lanes_of(each) == 1) return {each, each, each};
  return {each, builder.CreateAndReduce(each), builder.CreateOrReduce(each)};
}

LaneEmitter::LaneTest LaneEmitter::test(const Condition& condition) {
  const Dim& slack = condition.slack;
  const auto holds = [&](const Dim& dim) {
    Value* value = value_of(dim);
    return builder.CreateICmpSGE(value, llvm::Constant::getNullValue(value->getType()));
  };
  const auto stride = varies(slack) ? lane_stride(slack) : std::nullopt;
  const Atom* least = slack.as_atom();
  if (varies(slack) && !stride && least != nullptr && least->kind == Atom::Kind::Min) {
    return test_each(least->operands);
  }
  constexpr int64_t kSmall = 1 << 20;
  if (!stride || std::abs(stride->as_constant().value_or(kSmall)) >= kSmall) {
    return summarise(holds(slack));
  }
  // The condition is linear in the lane, so the first and last lanes decide `all` and `any`, and
  // the lanes can be compared in 32 bits.
  const Dim first = at_lane(slack, 0);
  Value* first_holds = holds(first);
  Value* last_holds = holds(at_lane(slack, lane_count - 1));
  Value* start =
      builder.CreateTrunc(value_of(max(min(first, 1 << 30), -(1 << 30))), builder.getInt32Ty());
  Value* needed = builder.CreateTrunc(value_of(first - slack),
                                      builder.register_type(DataType::Int32, lane_count));
  Value* each = builder.CreateICmpSGE(builder.splat(start, lane_count), needed);
  if (stride == Dim(-1)) last_lanes[each] = start;
  return {each, builder.CreateAnd(first_holds, last_holds),
          builder.CreateOr(first_holds, last_holds)};
}

LaneEmitter::LaneTest LaneEmitter::test_each(const Dims& slacks) {
  Value* each = builder.splat(builder.getTrue(), lane_count);
  Value* all = builder.getTrue();
  for (const Dim& slack : slacks) {
    const LaneTest one = test({slack});
    each = builder.CreateAnd(each, builder.splat(one.each, lane_count));
    all = builder.CreateAnd(all, one.all);
  }
  return {each, all, builder.CreateOrReduce(each)};
}

LaneEmitter::LaneTest LaneEmitter::masked(const LaneTest& outcome) {
  if (active_lanes == nullptr || Emitter::lanes_of(outcome.each) == 1) return outcome;
  Value* each = builder.CreateAnd(active_lanes, outcome.each);
  return {each, outcome.all, builder.CreateOrReduce(each)};
}

bool LaneEmitter::is_cheap_under_any_mask(const Expr& expr) const {
  const auto* access = expr->as<Access>();
  if (access == nullptr || !varies(access->position())) return false;
  const bool is_inside = always(in_range(access->position(), product(access->buffer->shape)));
  if (lane_stride(access->position()) == Dim(1)) return has_masked_loads(expr->dtype) || is_inside;
  const auto pattern = lane_pattern(access->position());
  return pattern && pattern->is_one_to_one() && has_masked_loads(expr->dtype);
}

bool LaneEmitter::has_masked_loads(DataType dtype) const {
  return machine.has(size_of(dtype) >= 4 ? "avx2" : "avx512bw");
}

bool LaneEmitter::is_vector(const Symbol& symbol) const {
  return Emitter::lanes_of(symbols.at(symbol)) > 1;
}

bool LaneEmitter::varies(const Dim& dim) const {
  return lane_count > 1 &&
         std::ranges::any_of(symbols_of(dim), [&](const Symbol& s) { return is_vector(s); });
}

Dim LaneEmitter::at_lane(const Dim& dim, int64_t lane) const {
  return substitute(dim, {{lane_variable.value(), lane}});
}

std::optional<Dim> LaneEmitter::lane_stride(const Dim& dim) const {
  auto stride = stride_of(dim, lane_variable.value());
  return stride && !varies(*stride) && !varies(at_lane(dim, 0)) ? stride : std::nullopt;
}

std::optional<LanePattern> LaneEmitter::lane_pattern(const Dim& position) const {
  if (varies(at_lane(position, 0))) return std::nullopt;
  return LanePattern::of(position, lane_variable.value(), lane_count);
}

Value* LaneEmitter::address(const Buffer& buffer, const Dim& position) {
  llvm::Type* type = builder.memory_type(buffer->dtype);
  Value* base = builder.CreateGEP(type, addresses.at(buffer), value_of(Dim(0, position.terms())));
  return builder.CreateGEP(type, base, builder.number(position.constant_term()));
}

void LaneEmitter::tag(llvm::Instruction* access, const Buffer& buffer) {
  llvm::MDBuilder metadata(builder.getContext());
  llvm::MDNode* type =
      metadata.createTBAAScalarTypeNode(buffer->name, metadata.createTBAARoot("buffers"));
  access->setMetadata(llvm::LLVMContext::MD_tbaa, metadata.createTBAAStructTagNode(type, type, 0));
}

Value* LaneEmitter::lane_by_lane(llvm::Type* type, const Dim& position,
                                 const std::function<Value*(const Dim&)>& load_at) {
  Value* value = llvm::Constant::getNullValue(type);
  for (unsigned lane = 0; lane < lane_count; ++lane) {
    value = builder.CreateInsertElement(value, load_at(at_lane(position, lane)), lane);
  }
  return value;
}

Value* LaneEmitter::read(const Buffer& buffer, const Dim& position) {
  const llvm::Align align(size_of(buffer->dtype));
  const auto plain = [&](const Dim& at, unsigned lanes) {
    auto* load = builder.CreateAlignedLoad(builder.memory_type(buffer->dtype, lanes),
                                           address(buffer, at), align);
    tag(load, buffer);
    if (contains(inputs, buffer)) {
      load->setMetadata(llvm::LLVMContext::MD_invariant_load,
                        llvm::MDNode::get(builder.getContext(), {}));
    }
    return load;
  };
  llvm::Type* type = builder.memory_type(buffer->dtype, lane_count);
  Value* value = llvm::Constant::getNullValue(type);
  // A masked load would keep a register tile in memory.
  const auto needed_mask = [&] {
    return active_lanes == nullptr || always(in_range(position, product(buffer->shape)))
               ? nullptr
               : active_lanes;
  };
  const auto run_from = [&](const Dim& first, unsigned count, Value* mask) -> Value* {
    if (mask == nullptr) return plain(first, count);
    return builder.CreateMaskedLoad(type, address(buffer, first), align, mask,
                                    llvm::Constant::getNullValue(type));
  };
  if (!varies(position)) {
    value = plain(position, 1);
  } else if (const auto stride = lane_stride(position); stride == Dim(1)) {
    value = run_from(at_lane(position, 0), lane_count, needed_mask());
  } else if (const auto pattern = lane_pattern(position);
             pattern && (active_lanes == nullptr ||
                         (pattern->is_one_to_one() && has_masked_loads(buffer->dtype)))) {
    value = pattern->load(builder, run_from, active_lanes);
  } else if (stride && active_lanes == nullptr) {
    value = lane_by_lane(type, position, [&](const Dim& at) { return plain(at, 1); });
  } else {
    value = builder.CreateMaskedGather(type, address(buffer, position), align, active_lanes, value);
  }
  return buffer->dtype == DataType::Bool ? builder.convert(value, DataType::UInt8, DataType::Bool)
                                         : value;
}

void LaneEmitter::write(const Buffer& buffer, const Dim& position, Value* value) {
  const llvm::Align align(size_of(buffer->dtype));
  if (buffer->dtype == DataType::Bool)
    value = builder.convert(value, DataType::Bool, DataType::UInt8);
  if (!varies(position) && Emitter::lanes_of(value) == 1) {
    tag(builder.CreateAlignedStore(value, address(buffer, position), align), buffer);
    return;
  }
  value = builder.splat(value, lane_count);
  if (lane_stride(position) != Dim(1)) {
    builder.CreateMaskedScatter(value, builder.splat(address(buffer, position), lane_count), align,
                                active_lanes);
  } else if (last_lanes.contains(active_lanes) && std::has_single_bit(lane_count) &&
             !machine.has("avx512f")) {
    store_leading(value, address(buffer, at_lane(position, 0)), align,
                  builder.CreateAdd(last_lanes.at(active_lanes), builder.getInt32(1)));
  } else if (active_lanes != nullptr) {
    builder.CreateMaskedStore(value, address(buffer, at_lane(position, 0)), align, active_lanes);
  } else {
    tag(builder.CreateAlignedStore(value, address(buffer, at_lane(position, 0)), align), buffer);
  }
}

void LaneEmitter::store_leading(Value* vector, Value* to, llvm::Align align, Value* count) {
  llvm::Type* element = vector->getType()->getScalarType();
  for (unsigned size = lane_count / 2; size > 0; size /= 2) {
    Value* front = builder.CreateShuffleVector(vector, llvm::createSequentialMask(0, size, 0));
    Value* back = builder.CreateShuffleVector(vector, llvm::createSequentialMask(size, size, 0));
    Value* taken = builder.CreateAnd(count, size);
    Value* is_taken = builder.CreateIsNotNull(taken);
    builder.branch(is_taken, [&] { builder.CreateAlignedStore(front, to, align); });
    vector = builder.CreateSelect(is_taken, back, front);
    to = builder.CreateGEP(element, to, taken);
  }
}

}  // namespace minitvm::codegen
