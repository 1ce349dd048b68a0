#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include <functional>
#include <string>
#include <vector>

#include "backend/ir/expr.h"
#include "support/base/machine.h"
#include "support/base/scalar_op.h"
#include "support/symbolic/condition.h"

namespace minitvm::codegen {

using llvm::Value;
using Values = std::vector<Value*>;

/// Builds one LLVM function. Wherever values meet, a scalar is repeated to match a vector.
///
/// In registers a bool is an i1, and a narrow float is its bits in an i16.
class Emitter : public llvm::IRBuilder<> {
 public:
  /// Starts the definition of a function that takes `params` and returns nothing.
  Emitter(llvm::Module& module, const Machine& machine, const std::string& name,
          llvm::ArrayRef<llvm::Type*> params);

  llvm::Module& module() const { return *function_->getParent(); }
  const Machine& machine() const { return machine_; }
  Value* param(unsigned index) const { return function_->getArg(index); }

  // ---- Structure: emitter.cpp

  Value* number(int64_t value) { return getInt64(value); }
  llvm::AllocaInst* variable(llvm::Type* type, int64_t count = 1);
  Value* advance(Value* pointer, Value* bytes) { return CreateGEP(getInt8Ty(), pointer, bytes); }
  /// The address of words[index].
  Value* word(Value* words, int64_t index) { return advance(words, number(index * 8)); }
  /// Calls a function that is defined elsewhere.
  llvm::CallInst* call(const std::string& name, llvm::Type* result, const Values& arguments);

  llvm::BasicBlock* new_block();
  void branch(
      Value* condition, const std::function<void()>& if_true,
      const std::function<void()>& if_false = [] {});
  /// Evaluates only the chosen side.
  Value* choose(Value* condition, const std::function<Value*()>& if_true,
                const std::function<Value*()>& if_false);
  void count(Value* first, Value* end, const std::function<void(Value*)>& body);

  static unsigned lanes_of(Value* value);
  Value* splat(Value* value, unsigned lanes);
  Values splat_to_match(Values values);
  /// Applies an instruction whose operands and result have `width` lanes to vectors of any length.
  Value* in_pieces(const Values& operands, unsigned width,
                   const std::function<Value*(const Values&)>& instruction);

  // ---- Dims: dims.cpp

  using SymbolValues = std::function<Value*(const Symbol&)>;
  /// If `overflowed` is given, it collects whether any step overflowed.
  Value* evaluate(const Dim& dim, const SymbolValues& symbols, Value** overflowed = nullptr);

  // ---- Elements: arithmetic.cpp

  llvm::Type* register_type(DataType dtype, unsigned lanes = 1);
  llvm::Type* memory_type(DataType dtype, unsigned lanes = 1);
  Value* constant(Scalar value);
  Value* convert(Value* value, DataType from, DataType to);
  /// `dtype` is that of the operands, or of a select's choices.
  Value* apply(ScalarOp op, DataType dtype, const Values& operands);

 private:
  Value* apply_float(ScalarOp op, DataType dtype, const Values& x);
  Value* multiply_add(const Values& x);
  Value* apply_integer(ScalarOp op, bool is_signed, const Values& x);
  /// Calls a function of libm or of the runtime, whose name for float32 ends in "f".
  Value* call_by_lane(const std::string& name, DataType dtype, const Values& x);
  Value* widen(Value* bits, DataType from);
  Value* narrow(Value* single, DataType to);
  Value* narrow_with_avx512(Value* bits);
  Value* round_to_odd(Value* wide);
  /// These are for processors without F16C, on which LLVM would call a function for each lane.
  Value* widen_half_by_bits(Value* half);
  Value* narrow_half_by_bits(Value* single);

  const Machine& machine_;
  llvm::Function* function_;
};

/// Declares a function, with hidden visibility.
llvm::Function* declare(llvm::Module& module, const std::string& name,
                        llvm::ArrayRef<llvm::Type*> params);

}  // namespace minitvm::codegen
