// Emits a loop nest as an LLVM function that runs a range of its tasks.
//
// A vector loop's body is emitted once, with its variable bound to the vector 0, 1, 2, ... Whatever
// does not depend on that stays scalar. Tests that differ between lanes become a mask, and code
// under a mask runs only if some lane is on, so its scalar loads are safe.

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/MDBuilder.h>

#include <bit>
#include <map>
#include <unordered_map>

#include "backend/codegen/llvm/dot.h"
#include "backend/codegen/llvm/emitter.h"
#include "backend/codegen/llvm/lane_pattern.h"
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

class NestEmitter {
 public:
  NestEmitter(llvm::Module& module, const Machine& machine, const Nest& nest,
              const std::string& scope)
      : b_(module, machine, scope + nest.name, nest_params(module.getContext())),
        machine_(machine),
        nest_(nest) {}

  void run() {
    int64_t next = 0;
    for (const Buffer& buffer : nest_.params) {
      buffers_[buffer] = b_.CreateLoad(b_.getPtrTy(), b_.word(b_.param(0), next++));
    }
    for (const Symbol& size : nest_.sizes) {
      symbols_[size] = b_.CreateLoad(b_.getInt64Ty(), b_.word(b_.param(0), next++));
    }
    Dim used;
    for (const Buffer& local : nest_.locals) {
      if (is_on_stack(local)) {
        auto* memory =
            b_.variable(b_.memory_type(local->dtype), product(local->shape).constant_term());
        memory->setAlignment(llvm::Align(kAlignment));
        buffers_[local] = memory;
      } else {
        buffers_[local] = b_.advance(b_.param(3), value_of(used));
        used += aligned_bytes(local);
      }
    }
    b_.count(b_.param(1), b_.param(2), [&](Value* task) {
      const Symbol flat("task", {0, INT64_MAX});
      const Dims coordinates = unflatten(flat, map_each(nest_.tasks, std::mem_fn(&Symbol::extent)));
      symbols_[flat] = task;
      for (size_t i = 0; i < coordinates.size(); ++i) {
        symbols_[nest_.tasks[i]] = value_of(coordinates[i]);
      }
      emit(unroll(nest_.body));
    });
    if (has_overflow_flags(nest_)) {
      overflows_.raise(buffers_.at(overflow_flags()), buffers_.at(any_overflow_flag()));
    }
    b_.CreateRetVoid();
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
      b_.count(b_.number(0), value_of(loop.extent), [&](Value* index) {
        symbols_[loop.variable] = index;
        emit(body);
      });
    } else if (loop.extent != 0) {
      lane_ = loop.variable;
      lanes_ = loop.extent.constant_term();
      symbols_[loop.variable] = b_.CreateStepVector(b_.register_type(DataType::Int64, lanes_));
      emit(body);
      lane_.reset();
      lanes_ = 1;
    }
  }

  void emit(const When& when, const Block& body) { emit_if(test(when.condition), body); }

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
    if (lanes_ > 1 && !varies(position)) {
      combined = b_.apply(combiner, dtype, {old, across_lanes(combiner, store.value)});
    } else if (combiner == ScalarOp::Add && is_native_dot(store.value)) {
      combined =
          add_dot(b_, machine_, *store.value->as<Dot>(), values_of(store.value->operands), old);
    } else if (combiner == ScalarOp::Add && top != nullptr && top->op == ScalarOp::Mul &&
               !is_narrow_float(dtype)) {
      const Exprs& factors = store.value->operands;
      combined =
          b_.apply(ScalarOp::MulAdd, dtype, {value_of(factors[0]), value_of(factors[1]), old});
    } else {
      combined = b_.apply(combiner, dtype, {old, value_of(store.value)});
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
    return dot != nullptr && lanes_ > 1 && dot->instruction->is_available_on(machine_);
  }

  void emit(const Prefetch& hint, const Block& /*body*/) {
    // The arguments ask for a read, of data, into the second-level cache.
    b_.CreateIntrinsic(
        b_.getVoidTy(), llvm::Intrinsic::prefetch,
        {address(hint.buffer, hint.position), b_.getInt32(0), b_.getInt32(2), b_.getInt32(1)});
  }

  void emit(const Mma& mma, const Block& /*body*/) {
    const auto read_sums = [&](const Access& sums) { return read(sums.buffer, sums.position()); };
    const Values sums = add_mma(b_, mma.dot, values_of(mma.a), b_.splat(value_of(mma.b[0]), lanes_),
                                map_each(mma.sums, read_sums));
    for (size_t i = 0; i < sums.size(); ++i)
      write(mma.sums[i].buffer, mma.sums[i].position(), sums[i]);
  }

  static void emit(const Barrier& /*barrier*/, const Block& /*body*/) {
    internal_error("a nest for a GPU is being compiled for a CPU");
  }

  // ---- Tests and masks

  /// A test's result in each lane, and over all of them.
  struct LaneTest {
    Value* each;
    Value* all;
    Value* any;
  };

  LaneTest summarise(Value* each) {
    if (Emitter::lanes_of(each) == 1) return {each, each, each};
    return {each, b_.CreateAndReduce(each), b_.CreateOrReduce(each)};
  }

  LaneTest test(const Condition& condition) {
    const Dim& slack = condition.slack;
    const auto holds = [&](const Dim& dim) {
      Value* value = value_of(dim);
      return b_.CreateICmpSGE(value, llvm::Constant::getNullValue(value->getType()));
    };
    const auto stride = varies(slack) ? lane_stride(slack) : std::nullopt;
    const Atom* least = slack.as_atom();
    if (varies(slack) && !stride && least != nullptr && least->kind == Atom::Kind::Min) {
      return test_each(least->operands);
    }
    constexpr int64_t kSmall = 1 << 20;
    if (!stride || std::abs(stride->as_constant().value_or(kSmall)) >= kSmall) {
      return summarise(holds(slack));
    }
    // The condition is linear in the lane, so the first and last lanes decide `all` and `any`, and
    // the lanes can be compared in 32 bits.
    const Dim first = at_lane(slack, 0);
    Value* first_holds = holds(first);
    Value* last_holds = holds(at_lane(slack, lanes_ - 1));
    Value* start = b_.CreateTrunc(value_of(max(min(first, 1 << 30), -(1 << 30))), b_.getInt32Ty());
    Value* needed =
        b_.CreateTrunc(value_of(first - slack), b_.register_type(DataType::Int32, lanes_));
    Value* each = b_.CreateICmpSGE(b_.splat(start, lanes_), needed);
    if (stride == Dim(-1)) last_lanes_[each] = start;
    return {each, b_.CreateAnd(first_holds, last_holds), b_.CreateOr(first_holds, last_holds)};
  }

  /// Tests that no slack is negative. Each on its own may be linear in the lane.
  LaneTest test_each(const Dims& slacks) {
    Value* each = b_.splat(b_.getTrue(), lanes_);
    Value* all = b_.getTrue();
    for (const Dim& slack : slacks) {
      const LaneTest one = test({slack});
      each = b_.CreateAnd(each, b_.splat(one.each, lanes_));
      all = b_.CreateAnd(all, one.all);
    }
    return {each, all, b_.CreateOrReduce(each)};
  }

  /// Gives an index symbol its value from data, and tests that it is in range.
  LaneTest bind(const Symbol& symbol, const Expr& position) {
    const Values x =
        b_.splat_to_match({value_of(position), value_of(symbol.extent()), b_.number(0)});
    Value* inside = b_.CreateICmpULT(x[0], x[1]);
    symbols_[symbol] = b_.CreateSelect(inside, x[0], x[2]);
    return summarise(inside);
  }

  /// Runs `body` with the mask narrowed to `lanes`, if that is a vector, and forgets what it
  /// computes, which holds only there.
  template <class Body>
  auto under(Value* lanes, const Body& body) {
    Value* const outer_mask = mask_;
    auto outer_known = known_;
    if (lanes != nullptr && Emitter::lanes_of(lanes) > 1) mask_ = lanes;
    auto result = body();
    mask_ = outer_mask;
    known_ = std::move(outer_known);
    return result;
  }

  /// The outcome within the current mask.
  LaneTest masked(const LaneTest& outcome) {
    if (mask_ == nullptr || Emitter::lanes_of(outcome.each) == 1) return outcome;
    Value* each = b_.CreateAnd(mask_, outcome.each);
    return {each, outcome.all, b_.CreateOrReduce(each)};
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
    b_.branch(
        outcome.all, [&] { emit_under(nullptr); },
        [&] {
          if (Emitter::lanes_of(outcome.each) > 1)
            b_.branch(outcome.any, [&] { emit_under(outcome.each); });
        });
  }

  /// Whether the expression is one load of a whole vector, which needs no branch around it. That
  /// keeps the loop over a tile that overhangs its axis as fast as any other.
  bool is_cheap_under_any_mask(const Expr& expr) const {
    const auto* access = expr->as<Access>();
    if (access == nullptr || !varies(access->position())) return false;
    const bool is_inside = always(in_range(access->position(), product(access->buffer->shape)));
    if (lane_stride(access->position()) == Dim(1))
      return has_masked_loads(expr->dtype) || is_inside;
    const auto pattern = lane_pattern(access->position());
    return pattern && pattern->is_one_to_one() && has_masked_loads(expr->dtype);
  }

  bool has_masked_loads(DataType dtype) const {
    return machine_.has(size_of(dtype) >= 4 ? "avx2" : "avx512bw");
  }

  Value* choose(const LaneTest& outcome, const Expr& if_true, const Expr& if_false) {
    const auto side = [&](const Expr& expr, Value* lanes) {
      return [=, this] { return under(lanes, [&] { return value_of(expr); }); };
    };
    if (Emitter::lanes_of(outcome.each) == 1) {
      return b_.choose(outcome.each, side(if_true, nullptr), side(if_false, nullptr));
    }
    if (if_false->as<Literal>() != nullptr && is_cheap_under_any_mask(if_true)) {
      return b_.apply(ScalarOp::Select, if_true->dtype,
                      {outcome.each, side(if_true, masked(outcome).each)(), value_of(if_false)});
    }
    const auto where = [&](const LaneTest& lanes, const Expr& expr) {
      if (expr->as<Literal>() != nullptr) return value_of(expr);
      return b_.choose(lanes.any, side(expr, lanes.each), side(zero(expr->dtype), nullptr));
    };
    const auto blend = [&] {
      Value* yes = where(masked(outcome), if_true);
      const LaneTest others{b_.CreateNot(outcome.each), b_.CreateNot(outcome.any),
                            b_.CreateNot(outcome.all)};
      return b_.apply(ScalarOp::Select, if_true->dtype,
                      {outcome.each, yes, where(masked(others), if_false)});
    };
    // A second, unmasked copy of nested tests would double the code at each level.
    return is_conditional(if_true) ? blend()
                                   : b_.choose(outcome.all, side(if_true, nullptr), blend);
  }

  // ---- Expressions

  Value* value_of(const Dim& dim) {
    return b_.evaluate(dim, [&](const Symbol& symbol) { return symbols_.at(symbol); });
  }

  Value* value_of(const Expr& expr) {
    if (const auto found = known_.find(expr); found != known_.end()) return found->second;
    const Exprs& x = expr->operands;
    Value* value = std::visit(
        Overloaded{
            [&](const Literal& number) { return b_.constant(number.value); },
            [&](const Index& index) { return value_of(index.dim); },
            [&](const Access& access) { return read(access.buffer, access.position()); },
            [&](const Apply& apply) { return compute(apply.op, x); },
            [&](const Convert&) { return converted(x[0], expr->dtype); },
            [&](const Reinterpret&) {
              Value* bits = x.size() == 1 ? value_of(x[0]) : word_from(x, expr->dtype);
              return b_.CreateBitCast(bits, b_.register_type(expr->dtype, Emitter::lanes_of(bits)));
            },
            [&](const Dot&) { return value_of(portable_definition(expr)); },
            [&](const OverflowCheck& check) {
              Value* checked = value_of(x[0]);
              overflows_.observe(check.flag, b_.convert(checked, expr->dtype, DataType::Float32),
                                 mask_);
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
    const auto exact = [&] { return b_.apply(op, dtype, values_of(operands)); };
    if (!is_float(dtype) || op == ScalarOp::Select) return exact();
    const auto [series, is_beyond] = approximate(
        op, map_each(operands, [&](const Expr& x) { return convert(x, widened(dtype)); }));
    if (!series) return exact();
    Value* usual = value_of(convert(series, dtype));
    if (!is_beyond) return usual;
    const LaneTest beyond = summarise(value_of(is_beyond));
    const auto mended = [&] { return b_.CreateSelect(beyond.each, under(nullptr, exact), usual); };
    return b_.choose(beyond.any, mended, [&] { return usual; });
  }

  Value* converted(const Expr& x, DataType dtype) {
    const auto* top = x->as<Apply>();
    if (top != nullptr && top->op == ScalarOp::Round && x->dtype == DataType::Float32 &&
        is_integer(dtype) && size_of(dtype) <= 2) {
      return value_of(round_to_integer(x->operands[0], dtype));
    }
    return b_.convert(value_of(x), x->dtype, dtype);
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
        auto* load =
            b_.CreateAlignedLoad(b_.memory_type(dtype), address(first->buffer, at), llvm::Align(1));
        tag(load, first->buffer);
        return load;
      };
      if (!varies(position)) return word_at(position);
      if (mask_ == nullptr && lane_stride(position)) {
        return lane_by_lane(b_.memory_type(dtype, lanes_), position, word_at);
      }
    }
    Value* word = llvm::Constant::getNullValue(b_.memory_type(dtype));
    for (size_t i = 0; i < parts.size(); ++i) {
      Value* bits = value_of(parts[i]);
      Value* wide = b_.CreateZExt(bits, b_.register_type(dtype, Emitter::lanes_of(bits)));
      word = b_.apply(ScalarOp::Or, dtype,
                      {word, b_.CreateShl(wide, 8 * size_of(dtype) * i / parts.size())});
    }
    return word;
  }

  /// Combines the lanes pairwise.
  Value* across_lanes(ScalarOp combiner, const Expr& expr) {
    const DataType dtype = expr->dtype;
    Value* identity = b_.splat(b_.constant(identity_of(combiner, dtype).value()), lanes_);
    Value* value = b_.splat(value_of(expr), lanes_);
    if (mask_ != nullptr) value = b_.CreateSelect(mask_, value, identity);
    const auto lanes_from = [&](Value* a, Value* b, unsigned first, unsigned count) {
      return b_.CreateShuffleVector(a, b, llvm::createSequentialMask(first, count, 0));
    };
    // Each step of a float's minimum or maximum would have to look for NaN, which is slow. So they
    // do not, and all the lanes are tested once.
    const bool is_extreme = value->getType()->isFPOrFPVectorTy() &&
                            (combiner == ScalarOp::Min || combiner == ScalarOp::Max);
    Value* has_nan = is_extreme ? b_.CreateOrReduce(b_.CreateFCmpUNO(value, value)) : nullptr;
    const auto combine = [&](Value* x, Value* y) {
      if (!is_extreme) return b_.apply(combiner, dtype, {x, y});
      return b_.CreateSelect(
          combiner == ScalarOp::Min ? b_.CreateFCmpOLT(y, x) : b_.CreateFCmpOGT(y, x), y, x);
    };
    value = lanes_from(value, identity, 0, std::bit_ceil(lanes_));
    for (unsigned half = std::bit_ceil(lanes_) / 2; half > 1; half /= 2) {
      value = combine(lanes_from(value, value, 0, half), lanes_from(value, value, half, half));
    }
    value = combine(b_.CreateExtractElement(value, uint64_t{0}), b_.CreateExtractElement(value, 1));
    return is_extreme ? b_.CreateSelect(has_nan, llvm::ConstantFP::getNaN(value->getType()), value)
                      : value;
  }

  // ---- Memory

  bool is_vector(const Symbol& symbol) const { return Emitter::lanes_of(symbols_.at(symbol)) > 1; }

  bool varies(const Dim& dim) const {
    return lanes_ > 1 &&
           std::ranges::any_of(symbols_of(dim), [&](const Symbol& s) { return is_vector(s); });
  }

  Dim at_lane(const Dim& dim, int64_t lane) const {
    return substitute(dim, {{lane_.value(), lane}});
  }

  /// The step from lane to lane, if it is the same between all of them.
  std::optional<Dim> lane_stride(const Dim& dim) const {
    auto stride = stride_of(dim, lane_.value());
    return stride && !varies(*stride) && !varies(at_lane(dim, 0)) ? stride : std::nullopt;
  }

  std::optional<LanePattern> lane_pattern(const Dim& position) const {
    if (varies(at_lane(position, 0))) return std::nullopt;
    return LanePattern::of(position, lane_.value(), lanes_);
  }

  /// The constant goes last, where it becomes the displacement of an instruction.
  Value* address(const Buffer& buffer, const Dim& position) {
    llvm::Type* type = b_.memory_type(buffer->dtype);
    Value* base = b_.CreateGEP(type, buffers_.at(buffer), value_of(Dim(0, position.terms())));
    return b_.CreateGEP(type, base, b_.number(position.constant_term()));
  }

  /// Tells LLVM that buffers do not overlap, so that sums in memory stay in registers over a loop.
  void tag(llvm::Instruction* access, const Buffer& buffer) {
    llvm::MDBuilder metadata(b_.getContext());
    llvm::MDNode* type =
        metadata.createTBAAScalarTypeNode(buffer->name, metadata.createTBAARoot("buffers"));
    access->setMetadata(llvm::LLVMContext::MD_tbaa,
                        metadata.createTBAAStructTagNode(type, type, 0));
  }

  Value* lane_by_lane(llvm::Type* type, const Dim& position,
                      const std::function<Value*(const Dim&)>& load_at) {
    Value* value = llvm::Constant::getNullValue(type);
    for (unsigned lane = 0; lane < lanes_; ++lane) {
      value = b_.CreateInsertElement(value, load_at(at_lane(position, lane)), lane);
    }
    return value;
  }

  Value* read(const Buffer& buffer, const Dim& position) {
    const llvm::Align align(size_of(buffer->dtype));
    const auto plain = [&](const Dim& at, unsigned lanes) {
      auto* load =
          b_.CreateAlignedLoad(b_.memory_type(buffer->dtype, lanes), address(buffer, at), align);
      tag(load, buffer);
      if (contains(inputs_, buffer)) {
        load->setMetadata(llvm::LLVMContext::MD_invariant_load,
                          llvm::MDNode::get(b_.getContext(), {}));
      }
      return load;
    };
    llvm::Type* type = b_.memory_type(buffer->dtype, lanes_);
    Value* value = llvm::Constant::getNullValue(type);
    // A masked load would keep a register tile in memory.
    const auto needed_mask = [&] {
      return mask_ == nullptr || always(in_range(position, product(buffer->shape))) ? nullptr
                                                                                    : mask_;
    };
    const auto run_from = [&](const Dim& first, unsigned count, Value* mask) -> Value* {
      if (mask == nullptr) return plain(first, count);
      return b_.CreateMaskedLoad(type, address(buffer, first), align, mask,
                                 llvm::Constant::getNullValue(type));
    };
    if (!varies(position)) {
      value = plain(position, 1);
    } else if (const auto stride = lane_stride(position); stride == Dim(1)) {
      value = run_from(at_lane(position, 0), lanes_, needed_mask());
    } else if (const auto pattern = lane_pattern(position);
               pattern && (mask_ == nullptr ||
                           (pattern->is_one_to_one() && has_masked_loads(buffer->dtype)))) {
      value = pattern->load(b_, run_from, mask_);
    } else if (stride && mask_ == nullptr) {
      value = lane_by_lane(type, position, [&](const Dim& at) { return plain(at, 1); });
    } else {
      value = b_.CreateMaskedGather(type, address(buffer, position), align, mask_, value);
    }
    return buffer->dtype == DataType::Bool ? b_.convert(value, DataType::UInt8, DataType::Bool)
                                           : value;
  }

  void write(const Buffer& buffer, const Dim& position, Value* value) {
    const llvm::Align align(size_of(buffer->dtype));
    if (buffer->dtype == DataType::Bool) value = b_.convert(value, DataType::Bool, DataType::UInt8);
    if (!varies(position) && Emitter::lanes_of(value) == 1) {
      tag(b_.CreateAlignedStore(value, address(buffer, position), align), buffer);
      return;
    }
    value = b_.splat(value, lanes_);
    if (lane_stride(position) != Dim(1)) {
      b_.CreateMaskedScatter(value, b_.splat(address(buffer, position), lanes_), align, mask_);
    } else if (last_lanes_.contains(mask_) && std::has_single_bit(lanes_) &&
               !machine_.has("avx512f")) {
      store_leading(value, address(buffer, at_lane(position, 0)), align,
                    b_.CreateAdd(last_lanes_.at(mask_), b_.getInt32(1)));
    } else if (mask_ != nullptr) {
      b_.CreateMaskedStore(value, address(buffer, at_lane(position, 0)), align, mask_);
    } else {
      tag(b_.CreateAlignedStore(value, address(buffer, at_lane(position, 0)), align), buffer);
    }
  }

  /// Stores a vector's first `count` lanes in pieces of a half, a quarter and so on. Only AVX-512
  /// has a masked store that is quick on every processor.
  void store_leading(Value* vector, Value* to, llvm::Align align, Value* count) {
    llvm::Type* element = vector->getType()->getScalarType();
    for (unsigned size = lanes_ / 2; size > 0; size /= 2) {
      Value* front = b_.CreateShuffleVector(vector, llvm::createSequentialMask(0, size, 0));
      Value* back = b_.CreateShuffleVector(vector, llvm::createSequentialMask(size, size, 0));
      Value* taken = b_.CreateAnd(count, size);
      Value* is_taken = b_.CreateIsNotNull(taken);
      b_.branch(is_taken, [&] { b_.CreateAlignedStore(front, to, align); });
      vector = b_.CreateSelect(is_taken, back, front);
      to = b_.CreateGEP(element, to, taken);
    }
  }

  Emitter b_;
  OverflowChecks overflows_{b_};
  const Machine& machine_;
  const Nest& nest_;
  const Buffers inputs_ = nest_.inputs();
  std::map<Buffer, Value*> buffers_;
  std::map<Symbol, Value*> symbols_;
  std::unordered_map<Expr, Value*> known_;
  /// The variable of the vector loop that is being emitted, if any.
  std::optional<Symbol> lane_;
  unsigned lanes_ = 1;
  Value* mask_ = nullptr;
  /// For each mask that is on up to some lane, this has that lane. Such a mask is used for a store
  /// only where some lanes are on and some are off.
  std::map<Value*, Value*> last_lanes_;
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
