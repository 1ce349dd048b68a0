#include "backend/codegen/llvm/overflow_checks.h"

#include <bit>

#include "support/base/float16.h"

namespace minitvm::codegen {
namespace {

/// Adding this to the bits of magnitudes keeps their order as integers, except that an infinity or
/// a NaN carries into the sign and becomes negative. A maximum then ignores those.
constexpr int32_t kExponentStep = 1 << 23;

}  // namespace

void OverflowChecks::observe(int64_t flag, Value* values, Value* mask) {
  const unsigned lanes = Emitter::lanes_of(values);
  llvm::Type* type = b_.register_type(DataType::Int32, lanes);
  Value* none = llvm::Constant::getNullValue(type);
  llvm::AllocaInst*& largest = largest_[{flag, lanes}];
  if (largest == nullptr) {
    largest = b_.variable(type);
    llvm::IRBuilder<>(largest->getParent(), std::next(largest->getIterator()))
        .CreateStore(none, largest);
  }
  Value* key = b_.CreateAdd(b_.CreateAnd(b_.CreateBitCast(values, type), INT32_MAX),
                            llvm::ConstantInt::get(type, kExponentStep));
  if (mask != nullptr && lanes > 1) key = b_.CreateSelect(mask, key, none);
  b_.CreateStore(b_.apply(ScalarOp::Max, DataType::Int32, {b_.CreateLoad(type, largest), key}),
                 largest);
}

void OverflowChecks::raise(Value* flags, Value* any) {
  for (const auto& [check, largest] : largest_) {
    llvm::Type* type = largest->getAllocatedType();
    Value* overflows = b_.CreateICmpSGE(
        b_.CreateLoad(type, largest),
        llvm::ConstantInt::get(type, std::bit_cast<int32_t>(kFloat16Overflow) + kExponentStep));
    b_.branch(type->isVectorTy() ? b_.CreateOrReduce(overflows) : overflows, [&] {
      b_.CreateStore(b_.getInt8(1), b_.advance(flags, b_.number(check.first)));
      b_.CreateStore(b_.getInt8(1), any);
    });
  }
}

}  // namespace minitvm::codegen
