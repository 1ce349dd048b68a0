#include "schedule/tensorize.h"

#include <algorithm>

#include "schedule/apply.h"
#include "schedule/default_rules.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;
using enum Dot::Instruction;

constexpr DataType kSum = DataType::Int32;
constexpr int64_t kHalf = 128;
/// Of a panel: they are tested in one vector.
constexpr int64_t kMostColumns = 128;

Name name_of(Dot::Instruction instruction) {
  return Name(kDotInstructions.at(static_cast<size_t>(instruction)));
}
Expr number(int64_t value, DataType dtype) { return literal(Scalar::from_int(dtype, value)); }

// ---- The step

/// `b` is the one that runs along the vectors, if just one does.
struct Factors {
  Access b;
  Access a;
};

bool runs_along_vectors(const Stage& stage, const Access& access) {
  const Axes spatial = long_axes(stage, AxisKind::Spatial);
  return !spatial.empty() && mentions(access.position(), spatial.back().symbol);
}

std::optional<Factors> byte_factors(const Stage& stage) {
  const auto factors = factors_of(stage);
  if (!factors || !stage.is_reduction() || stage.value->dtype != kSum) return std::nullopt;
  const auto bytes_in = [](const Expr& factor) -> const Access* {
    if (factor->as<Convert>() == nullptr) return nullptr;
    const Expr& byte = factor->operands[0];
    return is_integer(byte->dtype) && size_of(byte->dtype) == 1 ? byte->as<Access>() : nullptr;
  };
  const Access* left = bytes_in(factors->first);
  const Access* right = bytes_in(factors->second);
  if (left == nullptr || right == nullptr) return std::nullopt;
  const bool swaps = runs_along_vectors(stage, *left) && !runs_along_vectors(stage, *right);
  return swaps ? Factors{*left, *right} : Factors{*right, *left};
}

/// Adds the stages that a sum of Dots needs beside itself.
class Helpers {
 public:
  Helpers(const Stage& stage, const Axis& bytes)
      : stage_(stage),
        bytes_(bytes),
        words_{Symbol::index(bytes.name(), ceildiv(bytes.extent(), Dot::kBytes)),
               AxisKind::Reduce} {}

  const Axis& words() const { return words_; }

  /// A word of the factor, its bytes moved to the given sign. Past the end they are 0.
  Expr word(const Access& factor, bool is_signed, const Name& suffix) {
    const bool flips = is_signed_integer(factor.buffer->dtype) != is_signed;
    const auto at = [&](int64_t i) { return coordinates_of({words_})[0] * Dot::kBytes + i; };
    const auto byte = [&](const Access& source, int64_t i) {
      return load(source.buffer, substitute(source.index, {{bytes_.symbol, at(i)}}));
    };
    const Ints positions = sequence(0, Dot::kBytes);
    if (mod(bytes_.extent(), Dot::kBytes) == 0 && !runs_along_vectors(stage_, factor) &&
        stride_of(factor.position(), bytes_.symbol) == Dim(1)) {
      const Expr whole = word_of(map_each(positions, [&](int64_t i) { return byte(factor, i); }));
      return flips ? kernel::apply(ScalarOp::Xor, {whole, number(0x80808080, whole->dtype)})
                   : whole;
    }
    const auto copied = [&](const Access& source, const Axes& axes, const Dims& index) {
      const auto guarded = [&](int64_t i) {
        const DataType dtype = source.buffer->dtype;
        const Expr moved =
            flips ? kernel::apply(ScalarOp::Xor, {byte(source, i), number(kHalf, dtype)})
                  : byte(source, i);
        return guard(at_most(at(i), bytes_.extent() - 1), moved, zero(dtype));
      };
      return load(add("words" + suffix, axes, word_of(map_each(positions, guarded)), {}), index);
    };
    const auto is_along = [&](const Dim& index) { return mentions(index, bytes_.symbol); };
    const size_t place = index_of(factor.index, Dim(bytes_.symbol));
    if (std::ranges::count_if(factor.index, is_along) == 1 && place < factor.index.size() &&
        !runs_along_vectors(stage_, factor)) {
      // In the buffer's own shape, so that windows which overlap share their words.
      const Ints others = complement({static_cast<int64_t>(place)}, factor.index.size());
      const Axes axes = make_axes("j", pick(factor.buffer->shape, others));
      Access whole{factor.buffer, coordinates_of(axes)};
      whole.index.insert(whole.index.begin() + static_cast<ptrdiff_t>(place), bytes_.symbol);
      return copied(whole, joined(axes, {{words_.symbol}}),
                    joined(pick(factor.index, others), coordinates_of({words_})));
    }
    // The spatial axes go last, where the vectors are.
    Axes axes;
    for (const Axis& axis : joined(axes_of_kind(stage_.axes, AxisKind::Reduce),
                                   axes_of_kind(stage_.axes, AxisKind::Spatial))) {
      if (axis.symbol == bytes_.symbol) {
        axes.push_back({words_.symbol});
      } else if (uses(factor, axis)) {
        axes.push_back({axis.symbol});
      }
    }
    return copied(factor, axes, coordinates_of(axes));
  }

  /// The sum of `term`, which reads `factor`, at the stage's spatial point.
  Expr total(const Access& factor, const Expr& term, const Name& suffix) {
    Axes axes = stage_.axes;
    std::erase_if(axes, [&](const Axis& axis) {
      return axis.kind == AxisKind::Spatial && !uses(factor, axis);
    });
    return load(add("offset" + suffix, axes, term, ScalarOp::Add),
                coordinates_of(axes_of_kind(axes, AxisKind::Spatial)));
  }

  std::vector<Stage> stages;

 private:
  static bool uses(const Access& factor, const Axis& axis) {
    return std::ranges::any_of(factor.index,
                               [&](const Dim& dim) { return mentions(dim, axis.symbol); });
  }

  Buffer add(const Name& name, Axes axes, const Expr& value, std::optional<ScalarOp> combiner) {
    Substitution renamed;
    for (Axis& axis : axes) {
      const Symbol own = Symbol::index(axis.name(), axis.extent());
      renamed.emplace(std::exchange(axis.symbol, own), own);
    }
    stages.push_back(
        local_stage(stage_.name() + "." + name, axes, substitute(value, renamed), combiner));
    return stages.back().target.buffer;
  }

  const Stage& stage_;
  Axis bytes_;
  Axis words_;
};

/// What a byte loses when it is moved to the given sign.
int64_t shift_of(const Access& factor, bool is_signed) {
  if (is_signed_integer(factor.buffer->dtype) == is_signed) return 0;
  return is_signed ? kHalf : -kHalf;
}

// ---- The remainder

/// 1 if some unsigned bytes would make vpmaddubsw saturate with this word of weights.
Expr may_saturate(const Expr& word) {
  const auto weight = [&](int64_t i) {
    const Expr shifted = kernel::apply(ScalarOp::ShiftRight, {word, number(8 * i, word->dtype)});
    return convert(convert(shifted, DataType::Int8), kSum);
  };
  // Weights of opposite signs add up to less than either, and either alone is safe.
  const auto pair = [&](int64_t i) {
    const Expr size =
        kernel::apply(ScalarOp::Abs, {kernel::apply(ScalarOp::Add, {weight(i), weight(i + 1)})});
    return kernel::apply(ScalarOp::Less, {number(kHalf, kSum), size});
  };
  return convert(kernel::apply(ScalarOp::Or, {pair(0), pair(2)}), kSum);
}

/// A run of rows in packed weights, one for each step of a loop.
struct Panel {
  Buffer weights;
  Dim steps;
  /// Which of such runs it is.
  Dim number;
};

Dims rows_of(const Dims& dims) { return part(dims, 0, dims.size() - 1); }

/// Fills [panels, steps + 1]: the safe steps, then the others, and last how many are safe.
Nest sorting_nest(const Buffer& weights, const Dim& steps) {
  const Dims rows = rows_of(weights->shape);
  const Axes axes = make_axes("i", {floordiv(product(rows), steps), steps, weights->shape.back()});
  const Axis& step = axes[1];
  const Dims panel{axes[0].symbol};
  const Dims index = joined(unflatten(panel[0] * steps + step.symbol, rows), {axes[2].symbol});
  const Buffer order =
      make_buffer(weights->name + ".order", Role::Local, kSum, {axes[0].extent(), steps + 1});
  const Buffer flag = make_buffer("saturates", Role::Local, kSum, {});
  const Access count{order, joined(panel, {step.extent()})};
  const Expr safe = load(order, count.index);
  const Expr saturates = load(flag, {});
  const auto integer = [](const Dim& dim) { return convert(index_value(dim), kSum); };
  // The others fill the list from its end.
  const Expr skipped =
      kernel::apply(ScalarOp::Mul, {saturates, integer(step.extent() - 1 - step.symbol)});
  const Symbol place = Symbol::index("place", step.extent());

  Block body{
      {Store{count, zero(kSum)}},
      {For{step.symbol, step.extent()},
       {{Store{{flag, {}}, zero(kSum)}},
        {For{axes.back().symbol, axes.back().extent(), LoopMode::Vector},
         {{Store{{flag, {}}, may_saturate(load(weights, index)), ScalarOp::Max}}}},
        {DataIndex{place, convert(kernel::apply(ScalarOp::Add, {safe, skipped}), DataType::Int64)},
         {{Store{{order, joined(panel, {place})}, integer(step.symbol)}}}},
        {Store{count, kernel::apply(ScalarOp::Sub, {number(1, kSum), saturates}),
               ScalarOp::Add}}}}};
  return {.name = order->name,
          .params = {weights, order},
          .locals = {flag},
          .tasks = {axes[0].symbol},
          .body = std::move(body),
          .work = product(weights->shape)};
}

/// If the loop holds one Dot, and reads a panel of constant weights for it.
std::optional<Panel> panel_read(const Stmt& loop, const Buffers& prepared) {
  std::vector<const Store*> stores;
  SymbolSet inside{loop.as<For>()->variable};
  for_each_stmt(loop.body, [&](const Stmt& stmt) {
    if (const auto* store = stmt.as<Store>()) stores.push_back(store);
    if (const auto* inner_loop = stmt.as<For>()) inside.insert(inner_loop->variable);
  });
  const Dot* dot = stores.size() == 1 ? stores[0]->value->as<Dot>() : nullptr;
  if (dot == nullptr || dot->instruction != Vpmaddwd || dot->is_a_signed || !dot->is_b_signed)
    return std::nullopt;
  const auto* weights = stores[0]->value->operands[0]->as<Access>();
  if (weights == nullptr || !contains(prepared, weights->buffer) || weights->index.size() < 2)
    return std::nullopt;
  const auto& [variable, steps, mode] = *loop.as<For>();
  const Dims rows = rows_of(weights->buffer->shape);
  const Dim first = flatten(rows_of(weights->index), rows) - variable;
  if (steps.as_constant().value_or(0) < 2 || mod(first, steps) != 0 ||
      mod(product(rows), steps) != 0 ||
      weights->buffer->shape.back().constant_term() > kMostColumns ||
      std::ranges::any_of(inside, [&](const Symbol& symbol) { return mentions(first, symbol); })) {
    return std::nullopt;
  }
  return Panel{weights->buffer, steps, floordiv(first, steps)};
}

Stmt in_two_parts(const Stmt& loop, const Panel& panel, const Buffer& order) {
  const Symbol& variable = loop.as<For>()->variable;
  const Dim& steps = panel.steps;
  const auto entry = [&](const Dim& i) {
    return convert(convert(load(order, {panel.number, i}), DataType::UInt32), DataType::Int64);
  };
  const auto over = [&](const Dim& first, const Dim& count, Dot::Instruction instruction) {
    const Symbol nth = Symbol::index(variable.name() + ".nth", steps);
    // No entry can be outside this extent, so the hot loop is spared the test.
    const Symbol step = Symbol::index(variable.name(), int64_t{UINT32_MAX} + 1);
    Block body = substitute(loop.body, {{variable, step}});
    for_each_stmt(body, [&](Stmt& stmt) {
      if (auto* store = std::get_if<Store>(&stmt.kind)) {
        store->value = dot({instruction}, store->value->operands[0], store->value->operands[1]);
      }
    });
    return Stmt{For{nth, count}, {{DataIndex{step, entry(first + nth)}, std::move(body)}}};
  };
  const Symbol safe = Symbol::index(variable.name() + ".safe", steps + 1);
  return {DataIndex{safe, entry(steps)},
          {over(0, safe, Vpmaddubsw), over(safe, steps - safe, Vpmaddwd)}};
}

}  // namespace

void Plan::run(const Tensorize& step) {
  StagePlan& plan = *find(step.stage);
  const Stage stage = plan.stage;
  const Names names(kDotInstructions.begin(), kDotInstructions.end());
  if (!contains(names, step.instruction)) refuse("the instructions are {}", join(names));
  const std::optional<Factors> factors = byte_factors(stage);
  if (!factors) refuse("the stage is no int32 sum of products of two bytes from memory");
  const size_t axis = plan.axis_position(step.axis);
  if (stage.axes[axis].kind != AxisKind::Reduce) refuse("it is no reduction loop");
  if (std::ranges::count(plan.history, AxisKind::Reduce, &Reshaping::kind) != 0) {
    refuse("it must come before the reduction is split");
  }

  const auto& [b, a] = *factors;
  const auto wanted = static_cast<Dot::Instruction>(index_of(names, step.instruction));
  Dot kind{wanted == Vpmaddubsw ? Vpmaddwd : wanted, wanted == Sdot, true};
  if (wanted == Vpmaddwd)
    kind = {wanted, is_signed_integer(a.buffer->dtype), is_signed_integer(b.buffer->dtype)};
  const int64_t a_shift = shift_of(a, kind.is_a_signed);
  const int64_t b_shift = shift_of(b, kind.is_b_signed);
  if ((a_shift != 0 || b_shift != 0) && stage.target.buffer->role != Role::Local) {
    refuse("a factor's sign needs an offset, so cache the write first");
  }

  Helpers helpers(stage, stage.axes[axis]);
  const Expr b_word = helpers.word(b, kind.is_b_signed, "0");
  const Expr a_word = helpers.word(a, kind.is_a_signed, "1");

  // a * b = (a - a_shift) * (b - b_shift) + a_shift * b + b_shift * (a - a_shift)
  Exprs offsets;
  const auto add_offset = [&](const Access& factor, int64_t less, int64_t times,
                              const Name& suffix) {
    if (times == 0) return;
    const Expr element = convert(load(factor.buffer, factor.index), kSum);
    const Expr moved = kernel::apply(ScalarOp::Sub, {element, number(less, kSum)});
    offsets.push_back(
        kernel::apply(ScalarOp::Mul, {helpers.total(factor, moved, suffix), number(times, kSum)}));
  };
  add_offset(b, 0, a_shift, "0");
  add_offset(a, a_shift, b_shift, "1");
  for (const Stage& helper : helpers.stages) add_producer(step.stage, helper);
  plan.stage.value = dot(kind, b_word, a_word);
  plan.stage.axes[axis] = helpers.words();
  if (offsets.empty()) return;
  replace_reads(stage.target.buffer, [&](const Dims& index) {
    Substitution at;
    for (size_t i = 0; i < index.size(); ++i) at.emplace(stage.axes[i].symbol, index[i]);
    Expr sum = load(stage.target.buffer, index);
    for (const Expr& offset : offsets)
      sum = kernel::apply(ScalarOp::Add, {sum, substitute(offset, at)});
    return sum;
  });
}

std::vector<Nest> with_sparse_remainders(std::vector<Nest> nests, const Schedule& steps) {
  const auto asks = [](const Step& step) {
    const auto* tensorize = std::get_if<Tensorize>(&step);
    return tensorize != nullptr && tensorize->instruction == name_of(Vpmaddubsw);
  };
  if (std::ranges::none_of(steps, asks)) return nests;
  const Buffers prepared = prepared_buffers(nests);
  std::vector<Nest> result;
  for (Nest& nest : nests) {
    const std::function<void(Block&)> visit = [&](Block& block) {
      for (Stmt& stmt : block) {
        const auto* loop = stmt.as<For>();
        const auto panel = loop != nullptr && loop->mode == LoopMode::Serial
                               ? panel_read(stmt, prepared)
                               : std::nullopt;
        if (!panel) {
          visit(stmt.body);
          continue;
        }
        const Buffer order =
            result.emplace_back(sorting_nest(panel->weights, panel->steps)).params.back();
        nest.params.insert(nest.params.end() - 1, order);
        stmt = in_two_parts(stmt, *panel, order);
      }
    };
    visit(nest.body);
    result.push_back(std::move(nest));
  }
  return result;
}

std::optional<Dot::Instruction> try_tensorize(Draft& draft, const Name& sum) {
  const Stage& stage = draft.stage(sum);
  const auto factors = byte_factors(stage);
  if (!factors || !runs_along_vectors(stage, factors->b) || runs_along_vectors(stage, factors->a) ||
      long_axes(stage, AxisKind::Reduce).empty()) {
    return std::nullopt;
  }
  const auto has = [&](const char* feature) { return contains(draft.machine.features, feature); };
  std::vector<Dot::Instruction> options{Vpmaddwd};
  if (has("ssse3") && draft.is_constant(factors->b.buffer)) options = {Vpmaddubsw, Vpmaddwd};
  if (has("avx512vnni") || has("avxvnni")) options = {Vpdpbusd};
  if (draft.machine.architecture == Architecture::AArch64) {
    if (!has("dotprod")) return std::nullopt;
    options = {Sdot};
  }
  const Dot::Instruction instruction =
      options.at(draft.decide(sum, {"instruction", autoschedule::Choice::Kind::Enumeration,
                                    sequence(0, options.size()), 0}));

  draft.plan.apply(
      Tensorize{sum, long_axes(stage, AxisKind::Reduce).back().name(), name_of(instruction)});
  return instruction;
}

}  // namespace minitvm::schedule
