#include <bit>

#include "backend/codegen/llvm/emitter.h"
#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/symbolic/bounds.h"

namespace minitvm::codegen {
namespace {

Value* floor_divide(Emitter& b, const Atom& atom, Value* dividend, Value* divisor) {
  const auto constant = atom.operands[1].as_constant();
  if (constant && std::has_single_bit(static_cast<uint64_t>(*constant))) {
    return b.CreateAShr(dividend, std::countr_zero(static_cast<uint64_t>(*constant)));
  }
  if (!constant) {
    divisor = b.CreateBinaryIntrinsic(llvm::Intrinsic::smax, divisor,
                                      llvm::ConstantInt::get(divisor->getType(), 1));
  }
  if (is_nonnegative(atom.operands[0])) return b.CreateUDiv(dividend, divisor);
  // floor(a / d) = ~(~a / d) for a negative a.
  Value* sign = b.CreateAShr(dividend, 63);
  return b.CreateXor(b.CreateUDiv(b.CreateXor(dividend, sign), divisor), sign);
}

}  // namespace

Value* Emitter::evaluate(const Dim& dim, const SymbolValues& symbols, Value** overflowed) {
  const bool may_overflow = dim.range().low == INT64_MIN || dim.range().high == INT64_MAX;
  const auto combine = [&](Value* a, Value* b, bool multiplies) {
    if (a == nullptr) return b;
    const Values x = splat_to_match({a, b});
    if (overflowed == nullptr || !may_overflow) {
      return multiplies ? CreateMul(x[0], x[1]) : CreateAdd(x[0], x[1]);
    }
    Value* pair = CreateBinaryIntrinsic(
        multiplies ? llvm::Intrinsic::smul_with_overflow : llvm::Intrinsic::sadd_with_overflow, a,
        b);
    *overflowed = CreateOr(CreateExtractValue(pair, 1), *overflowed);
    return CreateExtractValue(pair, 0);
  };
  const auto atom_value = [&](const AtomPtr& atom) {
    if (atom->kind == Atom::Kind::Symbol) return symbols(symbol_of(atom));
    const Values x = splat_to_match(map_each(atom->operands, [&](const Dim& operand) {
      return evaluate(operand, symbols, overflowed);
    }));
    if (atom->kind == Atom::Kind::FloorDiv) return floor_divide(*this, *atom, x[0], x[1]);
    const auto pick = atom->kind == Atom::Kind::Min ? llvm::Intrinsic::smin : llvm::Intrinsic::smax;
    Value* extreme = x[0];
    for (Value* next : part(x, 1)) extreme = CreateBinaryIntrinsic(pick, extreme, next);
    return extreme;
  };

  // Older symbols belong to loops further out, so in this order partial sums are loop-invariant.
  std::vector<Term> terms = dim.terms();
  std::ranges::sort(terms, {}, [](const Term& term) { return term.factors.back()->serial; });
  Value* sum = nullptr;
  for (const Term& term : terms) {
    Value* product = term.coefficient == 1 ? nullptr : number(term.coefficient);
    for (const AtomPtr& atom : term.factors) product = combine(product, atom_value(atom), true);
    sum = combine(sum, product, false);
  }
  return sum != nullptr && dim.constant_term() == 0
             ? sum
             : combine(sum, number(dim.constant_term()), false);
}

}  // namespace minitvm::codegen
