// Emits scalar operations and conversions, with the semantics of support/base/scalar_op.h.

#include <llvm/IR/IntrinsicsWebAssembly.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <cmath>

#include "backend/codegen/llvm/emitter.h"
#include "support/base/containers.h"
#include "support/base/error.h"

namespace minitvm::codegen {
namespace {

using enum ScalarOp;
using llvm::Intrinsic::ID;
namespace intrinsic = llvm::Intrinsic;

llvm::Type* with_lanes(llvm::Type* element, unsigned lanes) {
  return lanes == 1 ? element : llvm::FixedVectorType::get(element, lanes);
}

Value* like(Value* model, int64_t number) {
  return llvm::ConstantInt::getSigned(model->getType(), number);
}

/// Shortens a 64-bit integer so that float64 holds it exactly. One bit records whether any were cut
/// off, as in round_to_odd.
Value* shortened(llvm::IRBuilderBase& b, Value* x, bool is_signed) {
  constexpr int64_t kCut = (1 << 11) - 1;
  Value* magnitude = is_signed ? b.CreateBinaryIntrinsic(intrinsic::abs, x, b.getFalse()) : x;
  Value* sticky = b.CreateAdd(b.CreateAnd(x, like(x, kCut)), like(x, kCut));
  return b.CreateSelect(b.CreateICmpULT(magnitude, like(x, int64_t{1} << 53)), x,
                        b.CreateAnd(b.CreateOr(x, sticky), like(x, ~kCut)));
}

}  // namespace

llvm::Type* Emitter::memory_type(DataType dtype, unsigned lanes) {
  if (dtype == DataType::Float32) return with_lanes(getFloatTy(), lanes);
  if (dtype == DataType::Float64) return with_lanes(getDoubleTy(), lanes);
  return with_lanes(getIntNTy(size_of(dtype) * 8), lanes);
}

llvm::Type* Emitter::register_type(DataType dtype, unsigned lanes) {
  return dtype == DataType::Bool ? with_lanes(getInt1Ty(), lanes) : memory_type(dtype, lanes);
}

Value* Emitter::constant(Scalar value) {
  llvm::Type* type = register_type(value.dtype());
  return CreateBitCast(getIntN(type->getScalarSizeInBits(), value.bits()), type);
}

Value* Emitter::convert(Value* value, DataType from, DataType to) {
  if (from == to) return value;
  if (is_narrow_float(from)) return convert(widen(value, from), DataType::Float32, to);
  if (is_narrow_float(to)) {
    if (is_integer(from) && size_of(from) == 8) {
      value = shortened(*this, value, is_signed_integer(from));
    }
    const bool fits_single = from == DataType::Float32 || size_of(from) < 4;
    return narrow(fits_single ? convert(value, from, DataType::Float32)
                              : round_to_odd(convert(value, from, DataType::Float64)),
                  to);
  }
  llvm::Type* type = register_type(to, lanes_of(value));
  if (to == DataType::Bool) {
    Value* zero = llvm::Constant::getNullValue(value->getType());
    return is_float(from) ? CreateFCmpUNE(value, zero) : CreateICmpNE(value, zero);
  }
  if (is_float(from) && is_float(to)) return CreateFPCast(value, type);
  if (is_float(from) && size_of(to) < 4) {
    // LLVM would saturate lane by lane. For an unsigned type the lower bound takes care of NaN.
    const auto number = [&](double x) { return llvm::ConstantFP::get(value->getType(), x); };
    Value* low = number(Scalar::lowest(to).to_double());
    Value* high = number(Scalar::highest(to).to_double());
    if (is_signed_integer(to)) value = CreateSelect(CreateFCmpORD(value, value), value, number(0));
    value = CreateSelect(CreateFCmpOGT(value, low), value, low);
    value = CreateSelect(CreateFCmpOLT(value, high), value, high);
    return CreateTrunc(CreateFPToSI(value, register_type(DataType::Int32, lanes_of(value))), type);
  }
  if (is_float(from)) {
    // The bounds are powers of two, which a float holds exactly.
    const auto number = [&](double x) { return llvm::ConstantFP::get(value->getType(), x); };
    const bool is_signed = is_signed_integer(to);
    Value* low = number(Scalar::lowest(to).to_double());
    Value* end = number(std::ldexp(1, static_cast<int>(8 * size_of(to)) - (is_signed ? 1 : 0)));
    Value* is_above = CreateFCmpOGE(value, end);
    Value* within = CreateSelect(CreateFCmpULT(value, low), low, value);
    within = CreateSelect(CreateOr(is_above, CreateFCmpUNO(value, value)), number(0), within);
    return CreateSelect(is_above, splat(constant(Scalar::highest(to)), lanes_of(value)),
                        is_signed ? CreateFPToSI(within, type) : CreateFPToUI(within, type));
  }
  if (!is_float(to)) return CreateIntCast(value, type, is_signed_integer(from));
  return is_signed_integer(from) ? CreateSIToFP(value, type) : CreateUIToFP(value, type);
}

Value* Emitter::apply(ScalarOp op, DataType dtype, const Values& operands) {
  const Values x = splat_to_match(operands);
  if (op == Select) return CreateSelect(x[0], x[1], x[2]);
  if (!is_float(dtype)) return apply_integer(op, is_signed_integer(dtype), x);
  const DataType wide = widened(dtype);
  Value* result =
      apply_float(op, wide, map_each(x, [&](Value* v) { return convert(v, dtype, wide); }));
  return result->getType()->isFPOrFPVectorTy() ? convert(result, wide, dtype) : result;
}

Value* Emitter::apply_float(ScalarOp op, DataType dtype, const Values& x) {
  const auto unary = [&](ID id) { return CreateUnaryIntrinsic(id, x[0]); };
  switch (op) {
    case Neg: return CreateFNeg(x[0]);
    case Abs: return unary(intrinsic::fabs);
    case Floor: return unary(intrinsic::floor);
    case Ceil: return unary(intrinsic::ceil);
    // A run always rounds to nearest. Where this needs a call, roundeven is too new for libm.
    case Round: return unary(intrinsic::rint);
    case Sqrt: return unary(intrinsic::sqrt);
    case Add: return CreateFAdd(x[0], x[1]);
    case Sub: return CreateFSub(x[0], x[1]);
    case Mul: return CreateFMul(x[0], x[1]);
    case Div: return CreateFDiv(x[0], x[1]);
    case MulAdd: return multiply_add(x);
    case Equal: return CreateFCmpOEQ(x[0], x[1]);
    case Less: return CreateFCmpOLT(x[0], x[1]);
    case LessEqual: return CreateFCmpOLE(x[0], x[1]);
    case Min:
    case Max: {
      // The first select is one instruction and keeps a NaN in x[0]; against a constant the
      // second folds away.
      Value* beaten = op == Min ? CreateFCmpOLT(x[1], x[0]) : CreateFCmpOGT(x[1], x[0]);
      return CreateSelect(CreateFCmpUNO(x[1], x[1]), x[1], CreateSelect(beaten, x[1], x[0]));
    }
    case Rem: return call_by_lane("fmod", dtype, x);
    default: return call_by_lane("mt_" + std::string(name_of(op)), dtype, x);
  }
}

/// LLVM does not choose WebAssembly's instruction for this, as it may or may not round the product.
Value* Emitter::multiply_add(const Values& x) {
  if (lanes_of(x[0]) == 1 || !machine_.has("relaxed-simd")) {
    return CreateIntrinsic(x[0]->getType(), intrinsic::fmuladd, x);
  }
  return in_pieces(x, 128 / x[0]->getType()->getScalarSizeInBits(), [&](const Values& piece) {
    return CreateIntrinsic(piece[0]->getType(), intrinsic::wasm_relaxed_madd, piece);
  });
}

Value* Emitter::apply_integer(ScalarOp op, bool is_signed, const Values& x) {
  Value* a = x[0];
  Value* b = x.back();
  const int64_t width = a->getType()->getScalarSizeInBits();
  const auto by_sign = [&](ID if_signed, ID if_unsigned) {
    return CreateBinaryIntrinsic(is_signed ? if_signed : if_unsigned, a, b);
  };
  const auto shifted = [&](Value* result) {
    return CreateSelect(CreateICmpULT(b, like(b, width)), result, like(a, 0));
  };
  switch (op) {
    case Neg: return CreateNeg(a);
    case Abs: return is_signed ? CreateBinaryIntrinsic(intrinsic::abs, a, getFalse()) : a;
    case Not: return CreateNot(a);
    case Add: return CreateAdd(a, b);
    case Sub: return CreateSub(a, b);
    case Mul: return CreateMul(a, b);
    case MulAdd: return CreateAdd(CreateMul(a, x[1]), b);
    case Div:
    case Rem: {
      // Dividing by 0, or the least value by -1, would trap. Both are multiplications instead.
      Value* traps = CreateICmpEQ(b, like(b, 0));
      if (is_signed) traps = CreateOr(traps, CreateICmpEQ(b, like(b, -1)));
      Value* divisor = CreateSelect(traps, like(b, 1), b);
      if (op == Rem) return is_signed ? CreateSRem(a, divisor) : CreateURem(a, divisor);
      return CreateSelect(traps, CreateMul(a, b),
                          is_signed ? CreateSDiv(a, divisor) : CreateUDiv(a, divisor));
    }
    case Min: return by_sign(intrinsic::smin, intrinsic::umin);
    case Max: return by_sign(intrinsic::smax, intrinsic::umax);
    case And: return CreateAnd(a, b);
    case Or: return CreateOr(a, b);
    case Xor: return CreateXor(a, b);
    case ShiftLeft: return shifted(CreateShl(a, b));
    case ShiftRight:
      return is_signed
                 ? CreateAShr(a, CreateBinaryIntrinsic(intrinsic::umin, b, like(b, width - 1)))
                 : shifted(CreateLShr(a, b));
    case Equal: return CreateICmpEQ(a, b);
    case Less: return is_signed ? CreateICmpSLT(a, b) : CreateICmpULT(a, b);
    case LessEqual: return is_signed ? CreateICmpSLE(a, b) : CreateICmpULE(a, b);
    default: internal_error("not an operation on integers");
  }
}

Value* Emitter::call_by_lane(const std::string& name, DataType dtype, const Values& x) {
  const unsigned lanes = lanes_of(x[0]);
  if (lanes == 1) {
    llvm::CallInst* result =
        call(dtype == DataType::Float32 ? name + "f" : name, x[0]->getType(), x);
    result->setDoesNotAccessMemory();
    return result;
  }
  Value* results = llvm::PoisonValue::get(x[0]->getType());
  for (unsigned lane = 0; lane < lanes; ++lane) {
    const Values one = map_each(x, [&](Value* v) { return CreateExtractElement(v, lane); });
    results = CreateInsertElement(results, call_by_lane(name, dtype, one), lane);
  }
  return results;
}

Value* Emitter::widen(Value* bits, DataType from) {
  const unsigned lanes = lanes_of(bits);
  llvm::Type* single = register_type(DataType::Float32, lanes);
  if (from == DataType::Float16) {
    if (!machine_.converts_float16()) return widen_half_by_bits(bits);
    Value* wide = CreateFPExt(CreateBitCast(bits, with_lanes(getHalfTy(), lanes)), single);
    // LLVM would otherwise compare the narrow values, which it does one lane at a time.
    return llvm::isa<llvm::Constant>(wide) ? wide : CreateArithmeticFence(wide, single);
  }
  return CreateBitCast(CreateShl(CreateZExt(bits, register_type(DataType::Int32, lanes)), 16),
                       single);
}

Value* Emitter::narrow(Value* single, DataType to) {
  const unsigned lanes = lanes_of(single);
  llvm::Type* type = register_type(to, lanes);
  if (to == DataType::Float16) {
    if (!machine_.converts_float16()) return narrow_half_by_bits(single);
    return CreateBitCast(CreateFPTrunc(single, with_lanes(getHalfTy(), lanes)), type);
  }
  Value* bits = CreateBitCast(single, register_type(DataType::Int32, lanes));
  if (lanes > 1 && machine_.has("avx512bf16")) return narrow_with_avx512(bits);
  Value* to_even = CreateAdd(CreateAnd(CreateLShr(bits, 16), 1), like(bits, 0x7fff));
  Value* rounded = CreateSelect(CreateFCmpUNO(single, single), CreateOr(bits, 0x400000),
                                CreateAdd(bits, to_even));
  return CreateTrunc(CreateLShr(rounded, 16), type);
}

/// The instruction that rounds to bfloat16 would flush a subnormal number to zero. So that is given
/// the least normal exponent, with which it rounds at the same bit, and loses it again afterwards.
Value* Emitter::narrow_with_avx512(Value* bits) {
  constexpr unsigned kLanes = 16;
  constexpr int64_t kLeastExponent = 1 << 23;
  Value* is_tiny = CreateIsNull(CreateAnd(bits, 0xff * kLeastExponent));
  Value* normal = CreateSelect(is_tiny, CreateOr(bits, kLeastExponent), bits);
  Value* rounded = in_pieces({normal}, kLanes, [&](const Values& x) {
    Value* singles = CreateBitCast(x[0], register_type(DataType::Float32, kLanes));
    return CreateBitCast(CreateIntrinsic(intrinsic::x86_avx512bf16_cvtneps2bf16_512, {}, {singles}),
                         register_type(DataType::BFloat16, kLanes));
  });
  return CreateSelect(is_tiny, CreateSub(rounded, like(rounded, kLeastExponent >> 16)), rounded);
}

/// A float32 whose last bit records that something was cut off, so that rounding it again gives
/// what rounding the float64 once would.
Value* Emitter::round_to_odd(Value* wide) {
  const unsigned lanes = lanes_of(wide);
  Value* single = CreateFPTrunc(wide, register_type(DataType::Float32, lanes));
  Value* back = CreateFPExt(single, wide->getType());
  Value* bits = CreateBitCast(single, register_type(DataType::Int32, lanes));
  Value* rounded_away = CreateFCmpOGT(CreateUnaryIntrinsic(intrinsic::fabs, back),
                                      CreateUnaryIntrinsic(intrinsic::fabs, wide));
  Value* odd = CreateOr(CreateSub(bits, CreateZExt(rounded_away, bits->getType())), 1);
  return CreateBitCast(CreateSelect(CreateFCmpONE(back, wide), odd, bits), single->getType());
}

/// Moved into a float32's fields, a float16 is too small by the difference of the exponents'
/// biases.
Value* Emitter::widen_half_by_bits(Value* half) {
  const unsigned lanes = lanes_of(half);
  llvm::Type* single = register_type(DataType::Float32, lanes);
  Value* bits = CreateZExt(half, register_type(DataType::Int32, lanes));
  Value* moved = CreateShl(CreateAnd(bits, 0x7fff), 13);
  Value* finite = CreateFMul(CreateBitCast(moved, single), llvm::ConstantFP::get(single, 0x1p112));
  Value* magnitude =
      CreateSelect(CreateICmpSLT(moved, like(bits, 0x7c00 << 13)),
                   CreateBitCast(finite, bits->getType()), CreateOr(moved, 0x7f800000));
  return CreateBitCast(CreateOr(magnitude, CreateShl(CreateAnd(bits, 0x8000), 16)), single);
}

/// A normal result is rounded in integers. Adding 0.5 rounds a subnormal one, since the last place
/// of the sum is then float16's least number.
Value* Emitter::narrow_half_by_bits(Value* single) {
  constexpr int64_t kLeastNormal = 0x38800000;
  constexpr int64_t kBiases = 0x38000000;
  const unsigned lanes = lanes_of(single);
  Value* bits = CreateBitCast(single, register_type(DataType::Int32, lanes));
  Value* magnitude = CreateAnd(bits, 0x7fffffff);
  Value* to_even = CreateAdd(CreateAnd(CreateLShr(magnitude, 13), 1), like(bits, 0xfff - kBiases));
  Value* normal = CreateBinaryIntrinsic(
      intrinsic::smin, CreateLShr(CreateAdd(magnitude, to_even), 13), like(bits, 0x7c00));
  Value* sum = CreateFAdd(CreateBitCast(magnitude, single->getType()),
                          llvm::ConstantFP::get(single->getType(), 0.5));
  Value* rounded = CreateSelect(CreateICmpSLT(magnitude, like(bits, kLeastNormal)),
                                CreateAnd(CreateBitCast(sum, bits->getType()), 0x7ff), normal);
  Value* half = CreateSelect(CreateFCmpUNO(single, single), like(bits, 0x7e00), rounded);
  return CreateTrunc(CreateOr(half, CreateAnd(CreateLShr(bits, 16), 0x8000)),
                     register_type(DataType::Float16, lanes));
}

}  // namespace minitvm::codegen
