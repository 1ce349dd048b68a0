// Emits dot products of bytes. Each 32-bit lane holds four bytes of each operand, and the sum of
// their products is added to the lane's accumulator.

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <array>
#include <bit>

#include "backend/codegen/llvm/emitter.h"
#include "support/base/containers.h"

namespace minitvm::codegen {
namespace {

namespace intrinsic = llvm::Intrinsic;
using kernel::Dot;
using enum Dot::Instruction;

/// An instruction's intrinsics for 4, 8 and 16 lanes.
using ByWidth = std::array<intrinsic::ID, 3>;
constexpr ByWidth kVpdpbusd{intrinsic::x86_avx512_vpdpbusd_128, intrinsic::x86_avx512_vpdpbusd_256,
                            intrinsic::x86_avx512_vpdpbusd_512};
constexpr ByWidth kVpmaddubsw{intrinsic::x86_ssse3_pmadd_ub_sw_128, intrinsic::x86_avx2_pmadd_ub_sw,
                              intrinsic::x86_avx512_pmaddubs_w_512};
constexpr ByWidth kVpmaddwd{intrinsic::x86_sse2_pmadd_wd, intrinsic::x86_avx2_pmadd_wd,
                            intrinsic::x86_avx512_pmaddw_d_512};

/// The nth of the bytes in each element, extended to the element's width.
Value* byte_at(Emitter& e, Value* x, unsigned n, bool is_signed) {
  const unsigned bits = x->getType()->getScalarSizeInBits();
  Value* top = e.CreateShl(x, bits - (8 * (n + 1)));
  return is_signed ? e.CreateAShr(top, bits - 8) : e.CreateLShr(top, bits - 8);
}

Value* portable(Emitter& e, const Dot& dot, const Values& words, Value* sums) {
  for (size_t i = 0; i < words.size(); i += 2) {
    for (unsigned n = 0; n < Dot::kBytes; ++n) {
      sums = e.CreateAdd(sums, e.CreateMul(byte_at(e, words[i + 1], n, dot.is_a_signed),
                                           byte_at(e, words[i], n, dot.is_b_signed)));
    }
  }
  return sums;
}

/// Uses the machine's instruction if it has one. The operands must be one register wide.
Value* native(Emitter& e, const Machine& machine, const Dot& dot, const Values& words,
              Value* sums) {
  Value* b = words[0];
  Value* a = words[1];
  const unsigned lanes = Emitter::lanes_of(sums);
  const auto has = [&](const char* feature) { return contains(machine.features, feature); };
  const auto bytes = [&](Value* x) {
    return e.CreateBitCast(x, e.memory_type(DataType::Int8, lanes * 4));
  };
  const auto halves = [&](Value* x) {
    return e.CreateBitCast(x, e.memory_type(DataType::Int16, lanes * 2));
  };
  if (machine.architecture == Architecture::AArch64) {
    if (dot.instruction != Sdot || !has("dotprod")) return portable(e, dot, words, sums);
    return e.CreateIntrinsic(sums->getType(), intrinsic::aarch64_neon_sdot,
                             {sums, bytes(b), bytes(a)});
  }
  const auto call = [&](const ByWidth& ids, const Values& operands) {
    return e.CreateIntrinsic(ids.at(std::countr_zero(lanes / 4)), {}, operands);
  };
  if (dot.instruction == Vpdpbusd && (has("avx512vnni") || has("avxvnni"))) {
    return call(kVpdpbusd, {sums, a, b});
  }
  if (dot.instruction == Vpmaddubsw) {
    if (!has("ssse3")) return portable(e, dot, words, sums);
    Value* pairs = call(kVpmaddubsw, {bytes(a), bytes(b)});
    if (words.size() > 2)
      pairs = e.CreateAdd(pairs, call(kVpmaddubsw, {bytes(words[3]), bytes(words[2])}));
    return e.CreateAdd(sums, call(kVpmaddwd, {pairs, llvm::ConstantInt::get(pairs->getType(), 1)}));
  }
  for (const unsigned n : {0, 1}) {
    sums = e.CreateAdd(sums, call(kVpmaddwd, {byte_at(e, halves(a), n, dot.is_a_signed),
                                              byte_at(e, halves(b), n, dot.is_b_signed)}));
  }
  return sums;
}

}  // namespace

Value* Emitter::add_dot(const Dot& dot, const Values& words, Value* sums) {
  const Values x = splat_to_match(joined(words, {sums}));
  const unsigned lanes = lanes_of(x[0]);
  if (lanes == 1) return portable(*this, dot, words, sums);
  const unsigned most = contains(machine_.features, "avx512bw") ? 16
                        : contains(machine_.features, "avx2")   ? 8
                                                                : 4;
  const unsigned width = std::clamp(std::bit_ceil(lanes), 4U, most);
  Values parts;
  for (unsigned first = 0; first < lanes; first += width) {
    const unsigned count = std::min(width, lanes - first);
    const auto piece = [&](Value* whole) {
      return CreateShuffleVector(whole, llvm::createSequentialMask(first, count, width - count));
    };
    const Values pieces = lanes == width ? x : map_each(x, piece);
    parts.push_back(native(*this, machine_, dot, part(pieces, 0, words.size()), pieces.back()));
  }
  Value* all = parts.size() == 1 ? parts[0] : llvm::concatenateVectors(*this, parts);
  return lanes_of(all) == lanes ? all
                                : CreateShuffleVector(all, llvm::createSequentialMask(0, lanes, 0));
}

}  // namespace minitvm::codegen
