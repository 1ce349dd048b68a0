#include "backend/codegen/llvm/emitter.h"

#include <llvm/Analysis/VectorUtils.h>

#include "support/base/containers.h"

namespace minitvm::codegen {

Value* Emitter::in_pieces(const Values& operands, unsigned width,
                          const std::function<Value*(const Values&)>& instruction) {
  const unsigned lanes = lanes_of(operands[0]);
  if (lanes == width) return instruction(operands);
  Values results;
  for (unsigned first = 0; first < lanes; first += width) {
    const unsigned count = std::min(width, lanes - first);
    results.push_back(instruction(map_each(operands, [&](Value* whole) {
      return CreateShuffleVector(whole, llvm::createSequentialMask(first, count, width - count));
    })));
  }
  Value* all = results.size() == 1 ? results[0] : llvm::concatenateVectors(*this, results);
  return CreateShuffleVector(all, llvm::createSequentialMask(0, lanes, 0));
}

llvm::Function* declare(llvm::Module& module, const std::string& name,
                        llvm::ArrayRef<llvm::Type*> params) {
  auto* type = llvm::FunctionType::get(llvm::Type::getVoidTy(module.getContext()), params, false);
  auto* function = llvm::cast<llvm::Function>(module.getOrInsertFunction(name, type).getCallee());
  function->setVisibility(llvm::GlobalValue::HiddenVisibility);
  return function;
}

Emitter::Emitter(llvm::Module& module, const Machine& machine, const std::string& name,
                 llvm::ArrayRef<llvm::Type*> params)
    : IRBuilder(module.getContext()), machine_(machine), function_(declare(module, name, params)) {
  function_->setDoesNotThrow();
  // Without this, LLVM would swap one libm function for another that the library does not link.
  function_->addFnAttr("no-builtins");
  if (!machine.device) function_->addFnAttr("tune-cpu", machine.cpu);
  function_->addFnAttr("prefer-vector-width", std::to_string(machine.vector_bytes * 8));
  SetInsertPoint(new_block());
}

llvm::AllocaInst* Emitter::variable(llvm::Type* type, int64_t count) {
  llvm::BasicBlock& entry = function_->getEntryBlock();
  return IRBuilder<>(&entry, entry.begin())
      .CreateAlloca(count == 1 ? type : llvm::ArrayType::get(type, count));
}

llvm::CallInst* Emitter::call(const std::string& name, llvm::Type* result,
                              const Values& arguments) {
  const auto types = map_each(arguments, [](Value* argument) { return argument->getType(); });
  return CreateCall(
      module().getOrInsertFunction(name, llvm::FunctionType::get(result, types, false)), arguments);
}

llvm::BasicBlock* Emitter::new_block() {
  return llvm::BasicBlock::Create(getContext(), "", function_);
}

void Emitter::branch(Value* condition, const std::function<void()>& if_true,
                     const std::function<void()>& if_false) {
  llvm::BasicBlock* yes = new_block();
  llvm::BasicBlock* no = new_block();
  llvm::BasicBlock* after = new_block();
  CreateCondBr(condition, yes, no);
  for (const auto& [block, body] : {std::pair(yes, &if_true), std::pair(no, &if_false)}) {
    SetInsertPoint(block);
    (*body)();
    CreateBr(after);
  }
  SetInsertPoint(after);
}

Value* Emitter::choose(Value* condition, const std::function<Value*()>& if_true,
                       const std::function<Value*()>& if_false) {
  std::vector<std::pair<Value*, llvm::BasicBlock*>> sides;
  const auto record = [&](Value* value) { sides.emplace_back(value, GetInsertBlock()); };
  branch(condition, [&] { record(if_true()); }, [&] { record(if_false()); });
  llvm::BasicBlock* after = GetInsertBlock();
  const unsigned lanes = std::max(lanes_of(sides[0].first), lanes_of(sides[1].first));
  for (auto& [value, block] : sides) {
    SetInsertPoint(block->getTerminator());
    value = splat(value, lanes);
  }
  SetInsertPoint(after);
  llvm::PHINode* chosen = CreatePHI(sides[0].first->getType(), 2);
  for (const auto& [value, block] : sides) chosen->addIncoming(value, block);
  return chosen;
}

void Emitter::count(Value* first, Value* end, const std::function<void(Value*)>& body) {
  llvm::BasicBlock* before = GetInsertBlock();
  llvm::BasicBlock* top = new_block();
  llvm::BasicBlock* after = new_block();
  CreateCondBr(CreateICmpSLT(first, end), top, after);
  SetInsertPoint(top);
  llvm::PHINode* index = CreatePHI(getInt64Ty(), 2);
  index->addIncoming(first, before);
  body(index);
  Value* next = CreateNSWAdd(index, number(1));
  index->addIncoming(next, GetInsertBlock());
  CreateCondBr(CreateICmpNE(next, end), top, after);
  SetInsertPoint(after);
}

unsigned Emitter::lanes_of(Value* value) {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
  return vector != nullptr ? vector->getNumElements() : 1;
}

Value* Emitter::splat(Value* value, unsigned lanes) {
  return lanes_of(value) == lanes ? value : CreateVectorSplat(lanes, value);
}

Values Emitter::splat_to_match(Values values) {
  const unsigned lanes = std::ranges::max(map_each(values, lanes_of));
  for (Value*& value : values) value = splat(value, lanes);
  return values;
}

}  // namespace minitvm::codegen
