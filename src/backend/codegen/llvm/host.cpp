// Emits the host program as LLVM IR. A function's slots and symbols are the words of one array,
// which LLVM turns into registers. A long function is compiled in parts, which then share that
// array in memory. Values also cross calls, launches and packs as arrays of words.

#include <cstddef>
#include <map>
#include <span>
#include <utility>

#include "backend/codegen/device/device_code.h"
#include "backend/codegen/llvm/emitter.h"
#include "backend/codegen/llvm/modules.h"
#include "runtime/library.h"

namespace minitvm::codegen {
namespace {

using namespace host;

/// LLVM takes time quadratic in the length of a function, so none gets more instructions than this.
constexpr size_t kLongestPart = 64;
constexpr size_t kMostVariablesOnStack = 4096;

std::string symbol_name(const std::string& scope, size_t function) {
  return scope + "function" + std::to_string(function);
}

std::vector<llvm::Type*> function_params(llvm::LLVMContext& context, size_t count = 2) {
  return {count, llvm::PointerType::getUnqual(context)};
}

/// The number of instructions, counted no further than it takes to pass `limit`.
size_t count_of(std::span<const Instruction> code, size_t limit) {
  size_t length = 0;
  for (const Instruction& instruction : code) {
    if (++length > limit) break;
    for (const Code& body : instruction.bodies) length += count_of(body, limit);
  }
  return length;
}

/// What the parts of one function share.
struct SharedByParts {
  const Machine& machine;
  const Program& program;
  std::string scope;
  std::string name;
  /// The place of each variable. A slot has two: the data pointer, then the block.
  std::map<std::variant<Symbol, std::pair<Slot, int>>, size_t> places;
  size_t parts = 0;
};

/// A function takes the context and either the caller's inputs or an array of words, which holds
/// its arguments and then receives its results. A part takes those, and the function's variables.
class HostEmitter {
 public:
  HostEmitter(llvm::Module& module, SharedByParts& shared, const std::string& name, size_t params)
      : b_(module, shared.machine, name, function_params(module.getContext(), params)),
        shared_(shared) {}

  void define(const Function& function) {
    llvm::AllocaInst* on_stack = b_.variable(b_.getInt64Ty());
    variables_ = on_stack;
    runs_once_ = &function == program_.functions.data();
    if (!runs_once_) runtime("mt_check_stack", {});
    receive(function.params, b_.param(1));
    emit(function.body);
    store_words(values_of(function.results), b_.param(1));
    make_room(on_stack, shared_.places.size());
    finish();
  }

 private:
  // ---- Parts

  void finish() {
    b_.CreateRetVoid();
    words_->setAllocatedType(llvm::ArrayType::get(b_.getInt64Ty(), most_words_));
  }

  void make_room(llvm::AllocaInst* on_stack, size_t count) {
    if (count <= kMostVariablesOnStack) {
      on_stack->setAllocatedType(llvm::ArrayType::get(b_.getInt64Ty(), count));
      return;
    }
    llvm::BasicBlock* last = b_.GetInsertBlock();
    b_.SetInsertPoint(on_stack);
    Value* owner =
        runtime("mt_allocate_on_host", {b_.number(count * sizeof(int64_t))}, b_.getPtrTy());
    on_stack->replaceAllUsesWith(data_of(owner));
    b_.SetInsertPoint(last);
    runtime("mt_release", {owner});
  }

  /// Code that is too long becomes calls of a few parts, which may have parts in their turn.
  void emit(std::span<const Instruction> code) {
    if (code.size() == 1 || count_of(code, kLongestPart) <= kLongestPart) {
      emit_here(code);
      return;
    }
    const size_t step = std::max((code.size() + kLongestPart - 1) / kLongestPart,
                                 std::min(kLongestPart, (code.size() + 1) / 2));
    for (size_t first = 0; first < code.size(); first += step) {
      call_part(code.subspan(first, std::min(step, code.size() - first)));
    }
  }

  void call_part(std::span<const Instruction> code) {
    const std::string name = shared_.name + "." + std::to_string(shared_.parts++);
    HostEmitter part(b_.module(), shared_, name, 3);
    part.variables_ = part.b_.param(2);
    part.runs_once_ = runs_once_;
    part.emit(code);
    part.finish();
    // Optimizing such a part would take most of the compile time, and save nanoseconds in a run.
    if (part.runs_once_ && !part.has_loops_) {
      llvm::Function* function = b_.module().getFunction(name);
      function->addFnAttr(llvm::Attribute::NoInline);
      function->addFnAttr(llvm::Attribute::OptimizeNone);
    }
    runtime(name, {b_.param(1), variables_});
  }

  // ---- Instructions

  void emit_here(std::span<const Instruction> code) {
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
    Value* data = b_.CreateLoad(b_.getPtrTy(), tensor);
    if (on_device()) data = runtime("mt_device_input", {b_.number(i.index)}, b_.getPtrTy());
    set(i.slot, data, null());
    receive({.symbols = i.extents}, b_.advance(tensor, b_.number(offsetof(minitvm_tensor, shape))));
  }
  void emit(const Result& i) {
    Value* shape = as_words(values_of({.dims = i.shape}));
    set(i.slot, find_memory("result", {b_.number(i.index), shape}), null());
  }
  void emit(const Weights& i) {
    const char* find = on_device()   ? "mt_device_weights"
                       : i.is_packed ? "mt_packed_weights"
                                     : "mt_stored_weights";
    set(i.slot, runtime(find, {}, b_.getPtrTy()), null());
  }
  void emit(const ReadSeed& i) {
    Value* cell = b_.variable(b_.getInt64Ty());
    b_.CreateStore(runtime("mt_seed", {}, b_.getInt64Ty()), cell);
    copy("write", pointer(i.to), cell, b_.number(sizeof(uint64_t)));
  }
  void emit(const Workspace& i) {
    if (!on_device()) return set(i.slot, find_memory("workspace", {checked(i.bytes)}), null());
    // The runtime changes the offsets if it has to spread the buffers over several allocations.
    Value* words = as_words(values_of({.dims = joined(to_dims(i.offsets), i.lengths)}));
    set(i.slot, find_memory("workspace", {checked(i.bytes), words, b_.number(i.offsets.size())}),
        null());
    receive({.symbols = i.offsets}, words);
  }
  void emit(const Allocate& i) {
    Value* bytes = checked(i.bytes);
    set_block(i.slot, runtime("mt_allocate", {bytes}, b_.getPtrTy()));
    if (i.zeroed) clear(pointer({i.slot}), bytes);
  }
  void emit(const Retain& i) { b_.call("mt_retain", b_.getVoidTy(), {block(i.slot)}); }
  void emit(const Release& i) { runtime("mt_release", {block(i.slot)}); }
  void emit(const MakeUnique& i) {
    set_block(i.slot, runtime("mt_make_unique",
                              {pointer({i.slot}), block(i.slot), checked(i.bytes)}, b_.getPtrTy()));
  }
  void emit(const Lend& i) {
    set_block(i.slot, runtime("mt_lend", {pointer({i.slot}), b_.number(i.only_appends ? 1 : 0)},
                              b_.getPtrTy()));
  }
  void emit(const ChangeState& /*i*/) { runtime("mt_change_state", {}); }
  void emit(const WriteBack& i) {
    runtime("mt_write_back", {pointer(i.to), pointer(i.from), unchecked(i.bytes)});
  }
  void emit(const Assign& i) { assign(i.to, values_of(i.from)); }
  void emit(const Copy& i) { copy("copy", pointer(i.to), pointer(i.from), unchecked(i.bytes)); }
  void emit(const ReadScalar& i) {
    const DataType stored = i.dtype == DataType::Bool ? DataType::UInt8 : i.dtype;
    Value* cell = b_.variable(b_.memory_type(stored));
    copy("read", cell, pointer(i.from), b_.number(size_of(stored)));
    Value* value = b_.CreateLoad(b_.memory_type(stored), cell);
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
    Values numbers = map_each(i.arguments.dims, [&](const Dim& size) { return unchecked(size); });
    if (on_device()) bundle_arguments(nest, sizes, arguments, numbers);
    Value* words = as_words(joined(arguments, numbers));
    Value* count = unchecked(substitute(tasks, sizes));
    const Values profile{b_.number(i.site), b_.number(i.is_last ? 1 : 0), unchecked(i.flops)};
    if (on_device()) {
      runtime("mt_device_launch",
              joined({b_.number(i.nest), words, b_.number(arguments.size()),
                      b_.number(numbers.size()), count, unchecked(nest.thread.value().extent())},
                     profile));
    } else {
      runtime("mt_launch", joined({declare_nest(b_.module(), shared_.scope + nest.name), words,
                                   count, unchecked(substitute(nest.work, sizes)),
                                   checked(substitute(scratch_bytes(nest), sizes))},
                                  profile));
    }
  }
  void emit(const LaunchRoutine& i) {
    const Values addresses =
        map_each(i.arguments.addresses, [&](const Address& a) { return pointer(a); });
    const Values sizes =
        map_each(i.arguments.dims, [&](const Dim& size) { return unchecked(size); });
    runtime("mt_launch", {declare_nest(b_.module(), i.function), as_words(joined(addresses, sizes)),
                          unchecked(i.tasks), unchecked(i.work), checked(i.scratch_bytes),
                          b_.number(i.site), b_.number(1), b_.number(0)});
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
    Value* sum = runtime("mt_add_packs", {block(i.a), block(i.b), text(i.source)}, b_.getPtrTy());
    b_.branch(
        b_.CreateIsNull(sum), [&] { emit(MakeNull{i.slot}); }, [&] { set_block(i.slot, sum); });
  }
  void emit(const MakeNull& i) { set(i.slot, null(), null()); }
  void emit(const TestNull& i) {
    Value* cell = b_.variable(b_.getInt8Ty());
    b_.CreateStore(b_.CreateZExt(b_.CreateIsNull(block(i.pack)), b_.getInt8Ty()), cell);
    copy("write", pointer(i.to), cell, b_.number(1));
  }
  void emit(const Call& i) {
    most_words_ = std::max(most_words_, (2 * i.results.slots.size()) + i.results.symbols.size());
    b_.CreateCall(declare_host(b_.module(), shared_.scope, i.function),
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
    const bool runs_once = std::exchange(runs_once_, false);
    b_.CreateBr(top);
    b_.SetInsertPoint(top);
    emit(head);
    b_.CreateCondBr(holds(i.condition), inside, after);
    b_.SetInsertPoint(inside);
    emit(body);
    b_.CreateBr(top);
    b_.SetInsertPoint(after);
    runs_once_ = runs_once;
    has_loops_ = true;
  }

  // ---- Variables

  Value* variable(const decltype(SharedByParts::places)::key_type& key) {
    return b_.word(variables_,
                   shared_.places.try_emplace(key, shared_.places.size()).first->second);
  }
  Value* variable(Slot slot, int part) { return variable(std::pair(slot, part)); }
  Value* null() { return llvm::ConstantPointerNull::get(b_.getPtrTy()); }
  Value* block(Slot slot) { return b_.CreateLoad(b_.getPtrTy(), variable(slot, 1)); }
  Value* pointer(const Address& at) {
    return b_.advance(b_.CreateLoad(b_.getPtrTy(), variable(at.slot, 0)), unchecked(at.offset));
  }
  void set(Slot slot, Value* data, Value* owner) { assign({{slot}}, {data, owner}); }
  /// An mt_block starts with the address of its bytes.
  Value* data_of(Value* owner) { return b_.CreateLoad(b_.getPtrTy(), owner); }
  void set_block(Slot slot, Value* owner) { set(slot, data_of(owner), owner); }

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

  // ---- Tensors, which lie on the device if there is one

  bool on_device() const { return shared_.machine.device.has_value(); }

  Value* find_memory(const std::string& what, const Values& arguments) {
    return runtime((on_device() ? "mt_device_" : "mt_") + what, arguments, b_.getPtrTy());
  }
  /// `direction` is "read" from a tensor, "write" to one, or "copy" between two.
  void copy(const std::string& direction, Value* to, Value* from, Value* bytes) {
    if (on_device()) {
      runtime("mt_device_" + direction, {to, from, bytes});
    } else {
      b_.CreateMemCpy(to, {}, from, {}, bytes);
    }
  }
  /// Turns a nest's arguments into those of its kernel, as ArgumentPlan describes.
  void bundle_arguments(const kernel::Nest& nest, const Substitution& sizes, Values& buffers,
                        Values& numbers) {
    const auto [direct, has_bundle] = plan_arguments(nest, shared_.machine.device.value());
    if (!has_bundle) return;
    const size_t inputs = nest.inputs().size();
    const Values bundled = part(buffers, direct, inputs);
    const Values lengths =
        map_each(part(nest.params, direct, inputs), [&](const kernel::Buffer& buffer) {
          return unchecked(substitute(bytes_of(buffer), sizes));
        });
    Value* bundle = find_memory("bundle", {as_words(joined(joined(bundled, lengths), numbers)),
                                           b_.number(bundled.size()), b_.number(numbers.size())});
    buffers = joined(joined(part(buffers, 0, direct), part(buffers, inputs)), {bundle});
    numbers.clear();
  }
  void clear(Value* tensor, Value* bytes) {
    if (on_device()) {
      runtime("mt_device_clear", {tensor, bytes});
    } else {
      b_.CreateMemSet(tensor, b_.getInt8(0), bytes, {});
    }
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
  /// Stores the values in a scratch array, which the next call overwrites.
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
  SharedByParts& shared_;
  const Program& program_ = shared_.program;
  Value* variables_ = nullptr;
  /// Whether a run gets to the code at hand at most once.
  bool runs_once_ = false;
  bool has_loops_ = false;
  llvm::AllocaInst* words_ = b_.variable(b_.getInt64Ty());
  size_t most_words_ = 1;
};

}  // namespace

void define_host(llvm::Module& module, const Machine& machine, const Program& program,
                 const std::string& scope) {
  for (size_t i = 0; i < program.functions.size(); ++i) {
    SharedByParts shared{machine, program, scope, symbol_name(scope, i)};
    HostEmitter(module, shared, shared.name, 2).define(program.functions[i]);
  }
}

llvm::Function* declare_host(llvm::Module& module, const std::string& scope, size_t function) {
  return declare(module, symbol_name(scope, function), function_params(module.getContext()));
}

}  // namespace minitvm::codegen
