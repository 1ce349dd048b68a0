// Emits a loop nest as an LLVM function that runs a range of its tasks.

#include <llvm/Analysis/VectorUtils.h>

#include <bit>
#include <unordered_map>

#include "backend/codegen/llvm/dot.h"
#include "backend/codegen/llvm/lanes.h"
#include "backend/codegen/llvm/modules.h"
#include "backend/codegen/llvm/overflow_checks.h"
#include "backend/ir/instructions.h"
#include "backend/ir/math.h"
#include "backend/ir/overflow.h"
#include "support/base/error.h"

namespace minitvm::codegen {
namespace {

using namespace kernel;

constexpr int64_t kAlignment = 64;

/// Small buffers go on the stack, from where LLVM moves register tiles into registers.
bool is_on_stack(const Buffer& buffer) {
  return bytes_of(buffer).as_constant().value_or(INT64_MAX) <= 4096;
}

Dim aligned_bytes(const Buffer& buffer) {
  return ceildiv(bytes_of(buffer), kAlignment) * kAlignment;
}

std::vector<llvm::Type*> nest_params(llvm::LLVMContext& context) {
  llvm::Type* pointer = llvm::PointerType::getUnqual(context);
  llvm::Type* integer = llvm::Type::getInt64Ty(context);
  return {pointer, integer, integer, pointer};
}

class NestEmitter : LaneEmitter {
 public:
  NestEmitter(llvm::Module& module, const Machine& machine, const Nest& nest,
              const std::string& scope)
      : LaneEmitter(module, machine, scope + nest.name, nest_params(module.getContext()),
                    nest.inputs()),
        nest_(nest) {}

  void run() {
    int64_t next = 0;
    for (const Buffer& buffer : nest_.params) {
      addresses[buffer] =
          builder.CreateLoad(builder.getPtrTy(), builder.word(builder.param(0), next++));
    }
    for (const Symbol& size : nest_.sizes) {
      symbols[size] =
          builder.CreateLoad(builder.getInt64Ty(), builder.word(builder.param(0), next++));
    }
    Dim used;
    for (const Buffer& local : nest_.locals) {
      if (is_on_stack(local)) {
        auto* memory = builder.variable(builder.memory_type(local->dtype),
                                        product(local->shape).constant_term());
        memory->setAlignment(llvm::Align(kAlignment));
        addresses[local] = memory;
      } else {
        addresses[local] = builder.advance(builder.param(3), value_of(used));
        used += aligned_bytes(local);
      }
    }
    builder.count(builder.param(1), builder.param(2), [&](Value* task) {
      const Symbol flat("task", {0, INT64_MAX});
      const Dims coordinates = unflatten(flat, map_each(nest_.tasks, std::mem_fn(&Symbol::extent)));
      symbols[flat] = task;
      for (size_t i = 0; i < coordinates.size(); ++i) {
        symbols[nest_.tasks[i]] = value_of(coordinates[i]);
      }
      emit(unroll(nest_.body));
    });
    if (has_overflow_flags(nest_)) {
      overflows_.raise(addresses.at(overflow_flags()), addresses.at(any_overflow_flag()));
    }
    builder.CreateRetVoid();
  }

 private:
  // ---- Statements

  void emit(const Block& block) {
    for (const Stmt& stmt : block) {
      known_.clear();
      std::visit([&](const auto& kind) { emit(kind, stmt.body); }, stmt.kind);
    }
  }

  void emit(const For& loop, const Block& body) {
    if (loop.mode != LoopMode::Vector) {
      builder.count(builder.number(0), value_of(loop.extent), [&](Value* index) {
        symbols[loop.variable] = index;
        emit(body);
      });
    } else if (loop.extent != 0) {
      lane_variable = loop.variable;
      lane_count = loop.extent.constant_term();
      symbols[loop.variable] =
          builder.CreateStepVector(builder.register_type(DataType::Int64, lane_count));
      emit(body);
      lane_variable.reset();
      lane_count = 1;
    }
  }

  void emit(const When& when, const Block& body) { emit_if(test(when.condition), body); }

  void emit(const Repeat& loop, const Block& body) {
    llvm::BasicBlock* top = builder.new_block();
    llvm::BasicBlock* inside = builder.new_block();
    llvm::BasicBlock* after = builder.new_block();
    builder.CreateBr(top);
    builder.SetInsertPoint(top);
    builder.CreateCondBr(value_of(loop.condition), inside, after);
    builder.SetInsertPoint(inside);
    emit(body);
    builder.CreateBr(top);
    builder.SetInsertPoint(after);
  }

  void emit(const Return& /*exit*/, const Block& /*body*/) {
    builder.CreateRetVoid();
    builder.SetInsertPoint(builder.new_block());
  }

  void emit(const DataIndex& index, const Block& body) {
    emit_if(bind(index.symbol, index.position), body);
  }

  void emit(const Store& store, const Block& /*body*/) {
    const DataType dtype = store.value->dtype;
    const Dim position = store.target.position();
    if (!store.combiner) {
      write(store.target.buffer, position, value_of(store.value));
      return;
    }
    const ScalarOp combiner = *store.combiner;
    const auto* top = store.value->as<Apply>();
    Value* old = read(store.target.buffer, position);
    Value* combined = nullptr;
    if (lane_count > 1 && !varies(position)) {
      combined = builder.apply(combiner, dtype, {old, across_lanes(combiner, store.value)});
    } else if (combiner == ScalarOp::Add && is_native_dot(store.value)) {
      combined =
          add_dot(builder, machine, *store.value->as<Dot>(), values_of(store.value->operands), old);
    } else if (combiner == ScalarOp::Add && top != nullptr && top->op == ScalarOp::Mul &&
               !is_narrow_float(dtype)) {
      const Exprs& factors = store.value->operands;
      combined =
          builder.apply(ScalarOp::MulAdd, dtype, {value_of(factors[0]), value_of(factors[1]), old});
    } else {
      combined = builder.apply(combiner, dtype, {old, value_of(store.value)});
    }
    write(store.target.buffer, position, combined);
  }

  void emit(const StoreAll& all, const Block& /*body*/) {
    const Values values = values_of(exprs_of({all}));
    for (size_t i = 0; i < values.size(); ++i) {
      write(all.results[i].target.buffer, all.results[i].target.position(), values[i]);
    }
  }

  bool is_native_dot(const Expr& value) const {
    const auto* dot = value->as<Dot>();
    return dot != nullptr && lane_count > 1 && dot->instruction->is_available_on(machine);
  }

  void emit(const Prefetch& hint, const Block& /*body*/) {
    // The arguments ask for a read, of data, into the second-level cache.
    builder.CreateIntrinsic(builder.getVoidTy(), llvm::Intrinsic::prefetch,
                            {address(hint.buffer, hint.position), builder.getInt32(0),
                             builder.getInt32(2), builder.getInt32(1)});
  }

  void emit(const Mma& mma, const Block& /*body*/) {
    const auto read_sums = [&](const Access& sums) { return read(sums.buffer, sums.position()); };
    const Values sums =
        add_mma(builder, mma.dot, values_of(mma.a), builder.splat(value_of(mma.b[0]), lane_count),
                map_each(mma.sums, read_sums));
    for (size_t i = 0; i < sums.size(); ++i)
      write(mma.sums[i].buffer, mma.sums[i].position(), sums[i]);
  }

  static void emit(const Barrier& /*barrier*/, const Block& /*body*/) {
    internal_error("a nest for a GPU is being compiled for a CPU");
  }

  // ---- Tests and masks

  /// Gives an index symbol its value from data, and tests that it is in range.
  LaneTest bind(const Symbol& symbol, const Expr& position) {
    const Values x =
        builder.splat_to_match({value_of(position), value_of(symbol.extent()), builder.number(0)});
    Value* inside = builder.CreateICmpULT(x[0], x[1]);
    symbols[symbol] = builder.CreateSelect(inside, x[0], x[2]);
    return summarise(inside);
  }

  /// Runs `body` with the mask narrowed to `lanes`, if that is a vector, and forgets what it
  /// computes, which holds only there.
  template <class Body>
  auto under(Value* lanes, const Body& body) {
    Value* const outer_mask = active_lanes;
    auto outer_known = known_;
    if (lanes != nullptr && Emitter::lanes_of(lanes) > 1) active_lanes = lanes;
    auto result = body();
    active_lanes = outer_mask;
    known_ = std::move(outer_known);
    return result;
  }

  void emit_if(const LaneTest& unmasked, const Block& body) {
    const LaneTest outcome = masked(unmasked);
    const auto emit_under = [&](Value* lanes) {
      under(lanes, [&] {
        emit(body);
        return true;
      });
    };
    // Masked stores are slow, and only the last vector of a row needs them.
    builder.branch(
        outcome.all, [&] { emit_under(nullptr); },
        [&] {
          if (Emitter::lanes_of(outcome.each) > 1)
            builder.branch(outcome.any, [&] { emit_under(outcome.each); });
        });
  }

  Value* choose(const LaneTest& outcome, const Expr& if_true, const Expr& if_false) {
    const auto side = [&](const Expr& expr, Value* lanes) {
      return [=, this] { return under(lanes, [&] { return value_of(expr); }); };
    };
    if (Emitter::lanes_of(outcome.each) == 1) {
      return builder.choose(outcome.each, side(if_true, nullptr), side(if_false, nullptr));
    }
    if (if_false->as<Literal>() != nullptr && is_cheap_under_any_mask(if_true)) {
      return builder.apply(
          ScalarOp::Select, if_true->dtype,
          {outcome.each, side(if_true, masked(outcome).each)(), value_of(if_false)});
    }
    const auto where = [&](const LaneTest& lanes, const Expr& expr) {
      if (expr->as<Literal>() != nullptr) return value_of(expr);
      return builder.choose(lanes.any, side(expr, lanes.each), side(zero(expr->dtype), nullptr));
    };
    const auto blend = [&] {
      Value* yes = where(masked(outcome), if_true);
      const LaneTest others{builder.CreateNot(outcome.each), builder.CreateNot(outcome.any),
                            builder.CreateNot(outcome.all)};
      return builder.apply(ScalarOp::Select, if_true->dtype,
                           {outcome.each, yes, where(masked(others), if_false)});
    };
    // A second, unmasked copy of nested tests would double the code at each level.
    return is_conditional(if_true) ? blend()
                                   : builder.choose(outcome.all, side(if_true, nullptr), blend);
  }

  // ---- Expressions

  using LaneEmitter::value_of;

  Value* value_of(const Expr& expr) {
    if (const auto found = known_.find(expr); found != known_.end()) return found->second;
    const Exprs& x = expr->operands;
    Value* value = std::visit(
        Overloaded{
            [&](const Literal& number) { return builder.constant(number.value); },
            [&](const Index& index) { return value_of(index.dim); },
            [&](const Access& access) { return read(access.buffer, access.position()); },
            [&](const Apply& apply) { return compute(apply.op, x); },
            [&](const Convert&) { return converted(x[0], expr->dtype); },
            [&](const Reinterpret&) {
              Value* bits = x.size() == 1 ? value_of(x[0]) : word_from(x, expr->dtype);
              return builder.CreateBitCast(
                  bits, builder.register_type(expr->dtype, Emitter::lanes_of(bits)));
            },
            [&](const Dot&) { return value_of(portable_definition(expr)); },
            [&](const OverflowCheck& check) {
              Value* checked = value_of(x[0]);
              overflows_.observe(check.flag,
                                 builder.convert(checked, expr->dtype, DataType::Float32),
                                 active_lanes);
              return checked;
            },
            [&](const Guard& guard) { return choose(test(guard.condition), x[0], x[1]); },
            [&](const Lookup& at) {
              return choose(bind(at.symbol, x[0]), x[1], otherwise_of(expr));
            },
        },
        expr->kind);
    return known_[expr] = value;
  }

  Value* compute(ScalarOp op, const Exprs& operands) {
    const DataType dtype = operands.back()->dtype;
    const auto exact = [&] { return builder.apply(op, dtype, values_of(operands)); };
    if (!is_float(dtype) || op == ScalarOp::Select) return exact();
    const auto [series, is_beyond] = approximate(
        op, map_each(operands, [&](const Expr& x) { return convert(x, widened(dtype)); }));
    if (!series) return exact();
    Value* usual = value_of(convert(series, dtype));
    if (!is_beyond) return usual;
    const LaneTest beyond = summarise(value_of(is_beyond));
    const auto mended = [&] {
      return builder.CreateSelect(beyond.each, under(nullptr, exact), usual);
    };
    return builder.choose(beyond.any, mended, [&] { return usual; });
  }

  Value* converted(const Expr& x, DataType dtype) {
    const auto* top = x->as<Apply>();
    if (top != nullptr && top->op == ScalarOp::Round && x->dtype == DataType::Float32 &&
        is_integer(dtype) && size_of(dtype) <= 2) {
      return value_of(round_to_integer(x->operands[0], dtype));
    }
    return builder.convert(value_of(x), x->dtype, dtype);
  }

  Values values_of(const Exprs& exprs) {
    return map_each(exprs, [&](const Expr& expr) { return value_of(expr); });
  }

  /// Elements that lie side by side are loaded at once.
  Value* word_from(const Exprs& parts, DataType dtype) {
    const auto* first = parts[0]->as<Access>();
    const auto follows = [&](int64_t i) {
      const auto* next = parts[i]->as<Access>();
      return next != nullptr && next->buffer == first->buffer &&
             next->position() == first->position() + i;
    };
    if (first != nullptr && std::ranges::all_of(sequence(1, parts.size()), follows)) {
      const Dim position = first->position();
      const auto word_at = [&](const Dim& at) {
        auto* load = builder.CreateAlignedLoad(builder.memory_type(dtype),
                                               address(first->buffer, at), llvm::Align(1));
        tag(load, first->buffer);
        return load;
      };
      if (!varies(position)) return word_at(position);
      if (active_lanes == nullptr && lane_stride(position)) {
        return lane_by_lane(builder.memory_type(dtype, lane_count), position, word_at);
      }
    }
    Value* word = llvm::Constant::getNullValue(builder.memory_type(dtype));
    for (size_t i = 0; i < parts.size(); ++i) {
      Value* bits = value_of(parts[i]);
      Value* wide = builder.CreateZExt(bits, builder.register_type(dtype, Emitter::lanes_of(bits)));
      word = builder.apply(ScalarOp::Or, dtype,
                           {word, builder.CreateShl(wide, 8 * size_of(dtype) * i / parts.size())});
    }
    return word;
  }

  /// Combines the lanes pairwise.
  Value* across_lanes(ScalarOp combiner, const Expr& expr) {
    const DataType dtype = expr->dtype;
    Value* identity =
        builder.splat(builder.constant(identity_of(combiner, dtype).value()), lane_count);
    Value* value = builder.splat(value_of(expr), lane_count);
    if (active_lanes != nullptr) value = builder.CreateSelect(active_lanes, value, identity);
    const auto lanes_from = [&](Value* a, Value* b, unsigned first, unsigned count) {
      return builder.CreateShuffleVector(a, b, llvm::createSequentialMask(first, count, 0));
    };
    // Each step of a float's minimum or maximum would have to look for NaN, which is slow. So they
    // do not, and all the lanes are tested once.
    const bool is_extreme = value->getType()->isFPOrFPVectorTy() &&
                            (combiner == ScalarOp::Min || combiner == ScalarOp::Max);
    Value* has_nan =
        is_extreme ? builder.CreateOrReduce(builder.CreateFCmpUNO(value, value)) : nullptr;
    const auto combine = [&](Value* x, Value* y) {
      if (!is_extreme) return builder.apply(combiner, dtype, {x, y});
      return builder.CreateSelect(
          combiner == ScalarOp::Min ? builder.CreateFCmpOLT(y, x) : builder.CreateFCmpOGT(y, x), y,
          x);
    };
    value = lanes_from(value, identity, 0, std::bit_ceil(lane_count));
    for (unsigned half = std::bit_ceil(lane_count) / 2; half > 1; half /= 2) {
      value = combine(lanes_from(value, value, 0, half), lanes_from(value, value, half, half));
    }
    value = combine(builder.CreateExtractElement(value, uint64_t{0}),
                    builder.CreateExtractElement(value, 1));
    return is_extreme
               ? builder.CreateSelect(has_nan, llvm::ConstantFP::getNaN(value->getType()), value)
               : value;
  }

  OverflowChecks overflows_{builder};
  const Nest& nest_;
  std::unordered_map<Expr, Value*> known_;
};

}  // namespace

void define_nest(llvm::Module& module, const Machine& machine, const Nest& nest,
                 const std::string& scope) {
  NestEmitter(module, machine, nest, scope).run();
}

llvm::Function* declare_nest(llvm::Module& module, const std::string& name) {
  return declare(module, name, nest_params(module.getContext()));
}

Dim scratch_bytes(const Nest& nest) {
  Dim bytes;
  for (const Buffer& local : nest.locals) {
    if (!is_on_stack(local)) bytes += aligned_bytes(local);
  }
  return bytes;
}

}  // namespace minitvm::codegen
