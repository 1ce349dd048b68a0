// Slots and symbols are stack variables, which LLVM then turns into registers. Values cross calls,
// launches and packs as arrays of 64-bit words.

#include <cstddef>
#include <map>

#include "codegen/emitter.h"
#include "codegen/modules.h"
#include "runtime/library.h"

namespace minitvm::codegen {
namespace {

using namespace host;

/// The size of an mt_block, which a block's bytes follow.
constexpr int64_t kBlockHeader = 64;

std::string symbol_name(size_t function) { return "function" + std::to_string(function); }

std::vector<llvm::Type*> function_params(llvm::LLVMContext& context) {
  return {2, llvm::PointerType::getUnqual(context)};
}

/// A function takes the context and either the caller's inputs or an array of words, which holds
/// its arguments and then receives its results.
class HostEmitter {
 public:
  HostEmitter(llvm::Module& module, const Machine& machine, const Program& program, size_t index)
      : b_(module, machine, symbol_name(index), function_params(module.getContext())),
        program_(program),
        index_(index) {}

  void run() {
    const Function& function = program_.functions[index_];
    if (index_ > 0) runtime("mt_check_stack", {});
    receive(function.params, b_.param(1));
    emit(function.body);
    store_words(values_of(function.results), b_.param(1));
    b_.CreateRetVoid();
    words_->setAllocatedType(llvm::ArrayType::get(b_.getInt64Ty(), most_words_));
  }

 private:
  void emit(const Code& code) {
    for (const Instruction& instruction : code) {
      std::visit(
          [&](const auto& kind) {
            if constexpr (requires { this->emit(kind); }) {
              emit(kind);
            } else {
              emit(kind, instruction.bodies[0], instruction.bodies[1]);
            }
          },
          instruction.kind);
    }
  }

  void emit(const Argument& i) {
    Value* tensor = b_.advance(b_.param(1), b_.number(i.index * sizeof(minitvm_tensor)));
    set(i.slot, b_.CreateLoad(b_.getPtrTy(), tensor), null());
    receive({.symbols = i.extents}, b_.advance(tensor, b_.number(offsetof(minitvm_tensor, shape))));
  }
  void emit(const Result& i) {
    Value* shape = as_words(values_of({.dims = i.shape}));
    set(i.slot, runtime("mt_result", {b_.number(i.index), shape}, b_.getPtrTy()), null());
  }
  void emit(const Weights& i) {
    auto* blob = llvm::cast<llvm::GlobalVariable>(
        b_.module().getOrInsertGlobal(kWeightsSymbol, b_.getInt8Ty()));
    blob->setVisibility(llvm::GlobalValue::HiddenVisibility);
    // Opaque, or offsets would fold into 32-bit relocations and limit the weights to 2 GB.
    Value* cell = b_.variable(b_.getPtrTy());
    b_.CreateStore(blob, cell);
    set(i.slot, b_.CreateLoad(b_.getPtrTy(), cell, /*isVolatile=*/true), null());
  }
  void emit(const Workspace& i) {
    set(i.slot, runtime("mt_workspace", {checked(i.bytes)}, b_.getPtrTy()), null());
  }
  void emit(const Allocate& i) {
    Value* bytes = checked(i.bytes);
    set_block(i.slot, runtime("mt_allocate", {bytes}, b_.getPtrTy()));
    if (i.zeroed) b_.CreateMemSet(pointer({i.slot}), b_.getInt8(0), bytes, {});
  }
  void emit(const Retain& i) { b_.call("mt_retain", b_.getVoidTy(), {block(i.slot)}); }
  void emit(const Release& i) { runtime("mt_release", {block(i.slot)}); }
  void emit(const MakeUnique& i) {
    Value* data = runtime("mt_make_unique", {pointer({i.slot}), block(i.slot), checked(i.bytes)},
                          b_.getPtrTy());
    set(i.slot, data, b_.advance(data, b_.number(-kBlockHeader)));
  }
  void emit(const Assign& i) { assign(i.to, values_of(i.from)); }
  void emit(const Copy& i) {
    b_.CreateMemCpy(pointer(i.to), {}, pointer(i.from), {}, unchecked(i.bytes));
  }
  void emit(const ReadScalar& i) {
    const DataType stored = i.dtype == DataType::Bool ? DataType::UInt8 : i.dtype;
    Value* value = b_.CreateAlignedLoad(b_.memory_type(stored), pointer(i.from), llvm::Align(1));
    value = b_.convert(value, stored, DataType::Int64);
    value = b_.apply(ScalarOp::Max, DataType::Int64, {value, b_.number(i.symbol.range().low)});
    value = b_.apply(ScalarOp::Min, DataType::Int64, {value, b_.number(i.symbol.range().high)});
    b_.CreateStore(value, variable(i.symbol));
  }
  void emit(const Launch& i) {
    const kernel::Nest& nest = program_.nests[i.nest];
    Substitution sizes;
    for (size_t k = 0; k < nest.sizes.size(); ++k)
      sizes.emplace(nest.sizes[k], i.arguments.dims[k]);
    const Dim tasks = product(map_each(nest.tasks, std::mem_fn(&Symbol::extent)));
    Values arguments =
        map_each(i.arguments.addresses, [&](const Address& a) { return pointer(a); });
    for (const Dim& size : i.arguments.dims) arguments.push_back(unchecked(size));
    runtime(
        "mt_launch",
        {declare_nest(b_.module(), nest), as_words(arguments), unchecked(substitute(tasks, sizes)),
         unchecked(substitute(nest.work, sizes)), checked(substitute(scratch_bytes(nest), sizes)),
         b_.number(i.site), b_.number(i.is_last ? 1 : 0), unchecked(i.flops)});
  }
  void emit(const Check& i) {
    b_.branch(
        holds(i.condition), [] {},
        [&] {
          Value* shown =
              as_words(map_each(i.shown, [&](const Dim& dim) { return unchecked(dim); }));
          fail_with("mt_fail_check",
                    {text(i.source), text(i.message), shown, b_.number(i.shown.size())});
        });
  }
  void emit(const MakePack& i) {
    const Values words = values_of(i.fields);
    set_block(i.slot, runtime("mt_pack",
                              {text(i.layout), b_.number(i.fields.addresses.size()),
                               b_.number(words.size())},
                              b_.getPtrTy()));
    store_words(words, pointer({i.slot}));
  }
  void emit(const ReadPack& i) {
    runtime("mt_check_pack", {block(i.slot), text(i.source), text(i.layout)});
    receive(i.fields, pointer({i.slot}));
  }
  void emit(const AddPacks& i) {
    set_block(i.slot,
              runtime("mt_add_packs", {block(i.a), block(i.b), text(i.source)}, b_.getPtrTy()));
  }
  void emit(const MakeNull& i) { set(i.slot, null(), null()); }
  void emit(const TestNull& i) {
    b_.CreateStore(b_.CreateZExt(b_.CreateIsNull(block(i.pack)), b_.getInt8Ty()), pointer(i.to));
  }
  void emit(const Call& i) {
    most_words_ = std::max(most_words_, (2 * i.results.slots.size()) + i.results.symbols.size());
    b_.CreateCall(declare(b_.module(), symbol_name(i.function), function_params(b_.getContext())),
                  {b_.param(0), as_words(values_of(i.arguments))});
    receive(i.results, words_);
  }
  void emit(const Branch& i, const Code& if_true, const Code& if_false) {
    b_.branch(holds(i.condition), [&] { emit(if_true); }, [&] { emit(if_false); });
  }
  void emit(const BranchOnNull& i, const Code& if_null, const Code& otherwise) {
    b_.branch(b_.CreateIsNull(block(i.pack)), [&] { emit(if_null); }, [&] { emit(otherwise); });
  }
  void emit(const Loop& i, const Code& head, const Code& body) {
    llvm::BasicBlock* top = b_.new_block();
    llvm::BasicBlock* inside = b_.new_block();
    llvm::BasicBlock* after = b_.new_block();
    b_.CreateBr(top);
    b_.SetInsertPoint(top);
    emit(head);
    b_.CreateCondBr(holds(i.condition), inside, after);
    b_.SetInsertPoint(inside);
    emit(body);
    b_.CreateBr(top);
    b_.SetInsertPoint(after);
  }

  // ---- Variables

  Value* variable(const Symbol& symbol) {
    Value*& cell = symbols_[symbol];
    return cell != nullptr ? cell : cell = b_.variable(b_.getInt64Ty());
  }
  /// The data pointer, then the block.
  Value* variable(Slot slot, int part) {
    Value*& cell = slots_[{slot, part}];
    return cell != nullptr ? cell : cell = b_.variable(b_.getPtrTy());
  }
  Value* null() { return llvm::ConstantPointerNull::get(b_.getPtrTy()); }
  Value* block(Slot slot) { return b_.CreateLoad(b_.getPtrTy(), variable(slot, 1)); }
  Value* pointer(const Address& at) {
    return b_.advance(b_.CreateLoad(b_.getPtrTy(), variable(at.slot, 0)), unchecked(at.offset));
  }
  void set(Slot slot, Value* data, Value* owner) { assign({{slot}}, {data, owner}); }
  void set_block(Slot slot, Value* owner) {
    set(slot, b_.advance(owner, b_.number(kBlockHeader)), owner);
  }

  Value* unchecked(const Dim& dim, Value** overflowed = nullptr) {
    const auto load = [&](const Symbol& s) { return b_.CreateLoad(b_.getInt64Ty(), variable(s)); };
    return b_.evaluate(dim, load, overflowed);
  }
  Value* checked(const Dim& dim) {
    Value* overflowed = b_.getFalse();
    Value* value = unchecked(dim, &overflowed);
    if (overflowed != b_.getFalse())
      b_.branch(overflowed, [&] { fail_with("mt_fail_overflow", {}); });
    return value;
  }
  Value* holds(const Condition& condition) {
    return b_.CreateICmpSGE(checked(condition.slack), b_.number(0));
  }

  // ---- Words

  Values values_of(const Sent& sent) {
    Values values;
    for (const Address& at : sent.addresses) append(values, {pointer(at), block(at.slot)});
    for (const Dim& dim : sent.dims) values.push_back(checked(dim));
    return values;
  }
  void assign(const Received& to, const Values& values) {
    auto next = values.begin();
    for (const Slot slot : to.slots) {
      for (const int part : {0, 1}) b_.CreateStore(*next++, variable(slot, part));
    }
    for (const Symbol& symbol : to.symbols) b_.CreateStore(*next++, variable(symbol));
  }
  void receive(const Received& to, Value* words) {
    const size_t pointers = 2 * to.slots.size();
    assign(to, map_each(sequence(0, pointers + to.symbols.size()), [&](size_t i) -> Value* {
             llvm::Type* pointer_type = b_.getPtrTy();
             return b_.CreateLoad(i < pointers ? pointer_type : b_.getInt64Ty(), b_.word(words, i));
           }));
  }
  void store_words(const Values& values, Value* words) {
    for (size_t i = 0; i < values.size(); ++i) b_.CreateStore(values[i], b_.word(words, i));
  }
  /// Valid until the next use.
  Value* as_words(const Values& values) {
    most_words_ = std::max(most_words_, values.size());
    store_words(values, words_);
    return words_;
  }

  // ---- The runtime

  Value* text(const std::string& words) { return text_constant(b_.module(), words); }
  llvm::CallInst* runtime(const std::string& name, const Values& arguments,
                          llvm::Type* result = nullptr) {
    return b_.call(name, result != nullptr ? result : b_.getVoidTy(),
                   joined({b_.param(0)}, arguments));
  }
  void fail_with(const std::string& name, const Values& arguments) {
    runtime(name, arguments)->setDoesNotReturn();
  }

  Emitter b_;
  const Program& program_;
  size_t index_;
  std::map<Symbol, Value*> symbols_;
  std::map<std::pair<Slot, int>, Value*> slots_;
  llvm::AllocaInst* words_ = b_.variable(b_.getInt64Ty());
  size_t most_words_ = 1;
};

}  // namespace

llvm::Function* define_host(llvm::Module& module, const Machine& machine, const Program& program) {
  for (size_t i = 0; i < program.functions.size(); ++i) {
    HostEmitter(module, machine, program, i).run();
  }
  return module.getFunction(symbol_name(0));
}

}  // namespace minitvm::codegen
