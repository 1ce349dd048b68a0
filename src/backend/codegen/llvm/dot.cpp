// The emitters of the instructions in backend/ir/instructions.h. Each lane holds a word with a few
// elements of each operand, and the sum of their products is added to the lane's accumulator.

#include "backend/codegen/llvm/dot.h"

#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsWebAssembly.h>
#include <llvm/IR/IntrinsicsX86.h>

#include <array>
#include <bit>

#include "backend/ir/instructions.h"
#include "support/base/containers.h"

namespace minitvm::codegen {
namespace {

using namespace llvm::Intrinsic;
using kernel::Dot;

/// An instruction's intrinsics for 4, 8 and 16 lanes.
using ByWidth = std::array<ID, 3>;
constexpr ByWidth kVpdpbusd{x86_avx512_vpdpbusd_128, x86_avx512_vpdpbusd_256,
                            x86_avx512_vpdpbusd_512};
constexpr ByWidth kVpdpwssd{x86_avx512_vpdpwssd_128, x86_avx512_vpdpwssd_256,
                            x86_avx512_vpdpwssd_512};
constexpr ByWidth kVpmaddubsw{x86_ssse3_pmadd_ub_sw_128, x86_avx2_pmadd_ub_sw,
                              x86_avx512_pmaddubs_w_512};
constexpr ByWidth kVpmaddwd{x86_sse2_pmadd_wd, x86_avx2_pmadd_wd, x86_avx512_pmaddw_d_512};
constexpr ByWidth kVdpbf16ps{x86_avx512bf16_dpbf16ps_128, x86_avx512bf16_dpbf16ps_256,
                             x86_avx512bf16_dpbf16ps_512};

/// What an emitter works on. The sums fill one register.
struct Registers {
  Emitter& e;
  const Dot& dot;
  /// The words of B and of A take turns.
  Values words;
  Value* sums;

  unsigned lanes() const { return Emitter::lanes_of(sums); }
  /// x86 takes the unsigned bytes first, whichever operand has them. This is their place in a pair.
  size_t unsigned_word() const { return dot.a_type == DataType::UInt8 ? 1 : 0; }
  Value* word_as(size_t i, DataType element) const {
    return e.CreateBitCast(words[i], e.memory_type(element, lanes() * 4 / size_of(element)));
  }
  Value* word_as_bfloats(size_t i) const {
    return e.CreateBitCast(words[i], llvm::FixedVectorType::get(e.getBFloatTy(), lanes() * 2));
  }
  Value* call(const ByWidth& ids, const Values& operands) const {
    return e.CreateIntrinsic(ids.at(std::countr_zero(lanes() / 4)), {}, operands);
  }
  /// Multiplies 16-bit elements, and adds the two products in each word.
  Value* add_pairs(const Values& operands) const {
    return e.machine().architecture() == Architecture::Wasm32
               ? e.CreateIntrinsic(wasm_dot, {}, operands)
               : call(kVpmaddwd, operands);
  }
};

Value* vpdpbusd(const Registers& r) {
  return r.call(kVpdpbusd, {r.sums, r.words[r.unsigned_word()], r.words[1 - r.unsigned_word()]});
}

Value* vpdpwssd(const Registers& r) { return r.call(kVpdpwssd, {r.sums, r.words[0], r.words[1]}); }

Value* vpmaddwd_i16(const Registers& r) {
  return r.e.CreateAdd(r.sums,
                       r.add_pairs({r.word_as(0, DataType::Int16), r.word_as(1, DataType::Int16)}));
}

/// Several pairs of words are added in 16 bits, and so are widened only once.
Value* vpmaddubsw(const Registers& r) {
  Value* narrow = nullptr;
  for (size_t i = 0; i < r.words.size(); i += 2) {
    Value* next = r.call(kVpmaddubsw, {r.word_as(i + r.unsigned_word(), DataType::Int8),
                                       r.word_as(i + 1 - r.unsigned_word(), DataType::Int8)});
    narrow = narrow != nullptr ? r.e.CreateAdd(narrow, next) : next;
  }
  return r.e.CreateAdd(r.sums, r.add_pairs({narrow, llvm::ConstantInt::get(narrow->getType(), 1)}));
}

/// The instruction multiplies 16-bit elements, so it runs once for their low bytes and once for
/// their high ones.
Value* vpmaddwd(const Registers& r) {
  Value* sums = r.sums;
  for (const unsigned shift : {8, 0}) {
    const auto bytes = [&](size_t i, DataType dtype) {
      Value* top = r.e.CreateShl(r.word_as(i, DataType::Int16), shift);
      return is_signed_integer(dtype) ? r.e.CreateAShr(top, 8) : r.e.CreateLShr(top, 8);
    };
    sums = r.e.CreateAdd(sums, r.add_pairs({bytes(1, r.dot.a_type), bytes(0, r.dot.b_type)}));
  }
  return sums;
}

Value* sdot(const Registers& r) {
  return r.e.CreateIntrinsic(r.sums->getType(), aarch64_neon_sdot,
                             {r.sums, r.word_as(0, DataType::Int8), r.word_as(1, DataType::Int8)});
}

/// Adds to a square of sums the product of two words of A and two of B.
Value* add_square(Emitter& e, const Dot& dot, Value* square, Value* a, Value* b) {
  llvm::Type* bytes = e.memory_type(DataType::Int8, 16);
  return e.CreateIntrinsic(square->getType(),
                           dot.a_type == DataType::UInt8 ? aarch64_neon_usmmla : aarch64_neon_smmla,
                           {square, e.CreateBitCast(a, bytes), e.CreateBitCast(b, bytes)});
}

Value* half_of(Emitter& e, Value* words, int half) {
  return e.CreateShuffleVector(words, {2 * half, (2 * half) + 1});
}

/// Where rows could not be paired, each lane's sum is on the diagonal of a square.
Value* smmla(const Registers& r) {
  const auto square = [&](int half) {
    return add_square(r.e, r.dot, llvm::Constant::getNullValue(r.sums->getType()),
                      half_of(r.e, r.words[1], half), half_of(r.e, r.words[0], half));
  };
  Value* first = square(0);
  return r.e.CreateAdd(r.sums, r.e.CreateShuffleVector(first, square(1), {0, 3, 4, 7}));
}

Value* vdpbf16ps(const Registers& r) {
  return r.call(kVdpbf16ps, {r.sums, r.word_as_bfloats(0), r.word_as_bfloats(1)});
}

Value* bfdot(const Registers& r) {
  return r.e.CreateIntrinsic(r.sums->getType(), aarch64_neon_bfdot,
                             {r.sums, r.word_as_bfloats(0), r.word_as_bfloats(1)});
}

Value* emit(const Registers& registers) {
  static const std::map<std::string_view, Value* (*)(const Registers&)> emitters{
      {"vpdpbusd", vpdpbusd},
      {"vpmaddubsw", vpmaddubsw},
      {"vpmaddwd", vpmaddwd},
      {"sdot", sdot},
      {"smmla", smmla},
      {"vdpbf16ps", vdpbf16ps},
      {"bfdot", bfdot},
      {"vpdpwssd", vpdpwssd},
      {"vpmaddwd.i16", vpmaddwd_i16},
      {"i32x4.dot", vpmaddwd},
      {"i32x4.dot.i16", vpmaddwd_i16}};
  const auto emitter = emitters.at(registers.dot.instruction->name);
  if (emitter == vpmaddubsw) return emitter(registers);
  Value* sums = registers.sums;
  for (size_t i = 0; i < registers.words.size(); i += 2) {
    sums = emitter({registers.e, registers.dot, part(registers.words, i, i + 2), sums});
  }
  return sums;
}

}  // namespace

Value* add_dot(Emitter& emitter, const Machine& machine, const Dot& dot, const Values& words,
               Value* sums) {
  const Values x = emitter.splat_to_match(joined(words, {sums}));
  const unsigned lanes = Emitter::lanes_of(x[0]);
  const unsigned most = machine.has("avx512bw") ? 16 : machine.has("avx2") ? 8 : 4;
  return emitter.in_pieces(
      x, std::clamp(std::bit_ceil(lanes), 4U, most), [&](const Values& pieces) {
        return emit({emitter, dot, part(pieces, 0, words.size()), pieces.back()});
      });
}

Values add_mma(Emitter& emitter, const Dot& dot, const Values& a, Value* b, const Values& squares) {
  Value* rows = emitter.CreateInsertElement(emitter.splat(a[0], 2), a[1], 1);
  return map_each(std::vector{0, 1}, [&](int half) {
    return add_square(emitter, dot, squares[half], rows, half_of(emitter, b, half));
  });
}

}  // namespace minitvm::codegen
