#include "backend/codegen/llvm/lanes.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/MDBuilder.h>

#include <bit>

namespace minitvm::codegen {

using kernel::Access;
using kernel::Buffer;
using kernel::Expr;

Value* LaneEmitter::value_of(const Dim& dim) {
  return b_.evaluate(dim, [&](const Symbol& symbol) { return symbols_.at(symbol); });
}

LaneEmitter::LaneTest LaneEmitter::summarise(Value* each) {
  if (Emitter::lanes_of(each) == 1) return {each, each, each};
  return {each, b_.CreateAndReduce(each), b_.CreateOrReduce(each)};
}

LaneEmitter::LaneTest LaneEmitter::test(const Condition& condition) {
  const Dim& slack = condition.slack;
  const auto holds = [&](const Dim& dim) {
    Value* value = value_of(dim);
    return b_.CreateICmpSGE(value, llvm::Constant::getNullValue(value->getType()));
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
  Value* last_holds = holds(at_lane(slack, lanes_ - 1));
  Value* start = b_.CreateTrunc(value_of(max(min(first, 1 << 30), -(1 << 30))), b_.getInt32Ty());
  Value* needed =
      b_.CreateTrunc(value_of(first - slack), b_.register_type(DataType::Int32, lanes_));
  Value* each = b_.CreateICmpSGE(b_.splat(start, lanes_), needed);
  if (stride == Dim(-1)) last_lanes_[each] = start;
  return {each, b_.CreateAnd(first_holds, last_holds), b_.CreateOr(first_holds, last_holds)};
}

LaneEmitter::LaneTest LaneEmitter::test_each(const Dims& slacks) {
  Value* each = b_.splat(b_.getTrue(), lanes_);
  Value* all = b_.getTrue();
  for (const Dim& slack : slacks) {
    const LaneTest one = test({slack});
    each = b_.CreateAnd(each, b_.splat(one.each, lanes_));
    all = b_.CreateAnd(all, one.all);
  }
  return {each, all, b_.CreateOrReduce(each)};
}

LaneEmitter::LaneTest LaneEmitter::masked(const LaneTest& outcome) {
  if (mask_ == nullptr || Emitter::lanes_of(outcome.each) == 1) return outcome;
  Value* each = b_.CreateAnd(mask_, outcome.each);
  return {each, outcome.all, b_.CreateOrReduce(each)};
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
  return machine_.has(size_of(dtype) >= 4 ? "avx2" : "avx512bw");
}

bool LaneEmitter::is_vector(const Symbol& symbol) const {
  return Emitter::lanes_of(symbols_.at(symbol)) > 1;
}

bool LaneEmitter::varies(const Dim& dim) const {
  return lanes_ > 1 &&
         std::ranges::any_of(symbols_of(dim), [&](const Symbol& s) { return is_vector(s); });
}

Dim LaneEmitter::at_lane(const Dim& dim, int64_t lane) const {
  return substitute(dim, {{lane_.value(), lane}});
}

std::optional<Dim> LaneEmitter::lane_stride(const Dim& dim) const {
  auto stride = stride_of(dim, lane_.value());
  return stride && !varies(*stride) && !varies(at_lane(dim, 0)) ? stride : std::nullopt;
}

std::optional<LanePattern> LaneEmitter::lane_pattern(const Dim& position) const {
  if (varies(at_lane(position, 0))) return std::nullopt;
  return LanePattern::of(position, lane_.value(), lanes_);
}

Value* LaneEmitter::address(const Buffer& buffer, const Dim& position) {
  llvm::Type* type = b_.memory_type(buffer->dtype);
  Value* base = b_.CreateGEP(type, buffers_.at(buffer), value_of(Dim(0, position.terms())));
  return b_.CreateGEP(type, base, b_.number(position.constant_term()));
}

void LaneEmitter::tag(llvm::Instruction* access, const Buffer& buffer) {
  llvm::MDBuilder metadata(b_.getContext());
  llvm::MDNode* type =
      metadata.createTBAAScalarTypeNode(buffer->name, metadata.createTBAARoot("buffers"));
  access->setMetadata(llvm::LLVMContext::MD_tbaa, metadata.createTBAAStructTagNode(type, type, 0));
}

Value* LaneEmitter::lane_by_lane(llvm::Type* type, const Dim& position,
                                 const std::function<Value*(const Dim&)>& load_at) {
  Value* value = llvm::Constant::getNullValue(type);
  for (unsigned lane = 0; lane < lanes_; ++lane) {
    value = b_.CreateInsertElement(value, load_at(at_lane(position, lane)), lane);
  }
  return value;
}

Value* LaneEmitter::read(const Buffer& buffer, const Dim& position) {
  const llvm::Align align(size_of(buffer->dtype));
  const auto plain = [&](const Dim& at, unsigned lanes) {
    auto* load =
        b_.CreateAlignedLoad(b_.memory_type(buffer->dtype, lanes), address(buffer, at), align);
    tag(load, buffer);
    if (contains(inputs_, buffer)) {
      load->setMetadata(llvm::LLVMContext::MD_invariant_load,
                        llvm::MDNode::get(b_.getContext(), {}));
    }
    return load;
  };
  llvm::Type* type = b_.memory_type(buffer->dtype, lanes_);
  Value* value = llvm::Constant::getNullValue(type);
  // A masked load would keep a register tile in memory.
  const auto needed_mask = [&] {
    return mask_ == nullptr || always(in_range(position, product(buffer->shape))) ? nullptr : mask_;
  };
  const auto run_from = [&](const Dim& first, unsigned count, Value* mask) -> Value* {
    if (mask == nullptr) return plain(first, count);
    return b_.CreateMaskedLoad(type, address(buffer, first), align, mask,
                               llvm::Constant::getNullValue(type));
  };
  if (!varies(position)) {
    value = plain(position, 1);
  } else if (const auto stride = lane_stride(position); stride == Dim(1)) {
    value = run_from(at_lane(position, 0), lanes_, needed_mask());
  } else if (const auto pattern = lane_pattern(position);
             pattern &&
             (mask_ == nullptr || (pattern->is_one_to_one() && has_masked_loads(buffer->dtype)))) {
    value = pattern->load(b_, run_from, mask_);
  } else if (stride && mask_ == nullptr) {
    value = lane_by_lane(type, position, [&](const Dim& at) { return plain(at, 1); });
  } else {
    value = b_.CreateMaskedGather(type, address(buffer, position), align, mask_, value);
  }
  return buffer->dtype == DataType::Bool ? b_.convert(value, DataType::UInt8, DataType::Bool)
                                         : value;
}

void LaneEmitter::write(const Buffer& buffer, const Dim& position, Value* value) {
  const llvm::Align align(size_of(buffer->dtype));
  if (buffer->dtype == DataType::Bool) value = b_.convert(value, DataType::Bool, DataType::UInt8);
  if (!varies(position) && Emitter::lanes_of(value) == 1) {
    tag(b_.CreateAlignedStore(value, address(buffer, position), align), buffer);
    return;
  }
  value = b_.splat(value, lanes_);
  if (lane_stride(position) != Dim(1)) {
    b_.CreateMaskedScatter(value, b_.splat(address(buffer, position), lanes_), align, mask_);
  } else if (last_lanes_.contains(mask_) && std::has_single_bit(lanes_) &&
             !machine_.has("avx512f")) {
    store_leading(value, address(buffer, at_lane(position, 0)), align,
                  b_.CreateAdd(last_lanes_.at(mask_), b_.getInt32(1)));
  } else if (mask_ != nullptr) {
    b_.CreateMaskedStore(value, address(buffer, at_lane(position, 0)), align, mask_);
  } else {
    tag(b_.CreateAlignedStore(value, address(buffer, at_lane(position, 0)), align), buffer);
  }
}

void LaneEmitter::store_leading(Value* vector, Value* to, llvm::Align align, Value* count) {
  llvm::Type* element = vector->getType()->getScalarType();
  for (unsigned size = lanes_ / 2; size > 0; size /= 2) {
    Value* front = b_.CreateShuffleVector(vector, llvm::createSequentialMask(0, size, 0));
    Value* back = b_.CreateShuffleVector(vector, llvm::createSequentialMask(size, size, 0));
    Value* taken = b_.CreateAnd(count, size);
    Value* is_taken = b_.CreateIsNotNull(taken);
    b_.branch(is_taken, [&] { b_.CreateAlignedStore(front, to, align); });
    vector = b_.CreateSelect(is_taken, back, front);
    to = b_.CreateGEP(element, to, taken);
  }
}

}  // namespace minitvm::codegen
