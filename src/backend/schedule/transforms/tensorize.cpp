// The transform `tensorize`, for a sum of products of narrow elements. Dot-product instructions
// such as vpdpbusd multiply four pairs of bytes and add them up, so the transform rewrites
//
//   C[i, j] += int32(A[i, k]) * int32(B[k, j])            for k < K
//   C[i, j] += dot(word of B[k, j], word of A[i, k])      for k < K / 4
//
// where a word holds four bytes that are neighbours along k. The result is a sum over 32-bit
// elements, which is then tiled, packed and vectorized just like a product of floats.
//
// An operand whose bytes cannot be read as words where they lie is copied by a new stage,
// STAGE.wordsN. An instruction also demands certain signs, such as unsigned A and signed B. An
// operand of the other sign is shifted by 128, and a new stage, STAGE.offsetN, sums the correction.
//
// In a depthwise convolution both operands lie along the vectors. A word of the image then holds
// four neighbouring pixels of one channel, and one such word starts at every pixel.
//
// The words of smmla have eight bytes, and nests/matrix_tiles.h gives that instruction its form.
//
// A word holds two 16-bit elements in the same way. If their number may be odd, as attention's
// keys often are, the Dots take only whole words, and whoever reads the sum adds the last product.

#include <algorithm>

#include "backend/schedule/analysis.h"
#include "backend/schedule/contraction.h"
#include "backend/schedule/device/tensor_cores.h"
#include "backend/schedule/transforms/transforms.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

constexpr int64_t kSignShift = 128;

Expr integer(int64_t value, DataType dtype) { return literal(Scalar::from_int(dtype, value)); }

Expr with_signs_flipped(const Expr& bytes) {
  constexpr auto kSigns = static_cast<int64_t>(0x8080'8080'8080'8080);
  return kernel::apply(ScalarOp::Xor, {bytes, integer(kSigns, bytes->dtype)});
}

/// Whether the access depends on the stage's last spatial axis, which is the one to be vectorized.
bool varies_along_vectors(const Stage& stage, const Access& access) {
  const Axes spatial = non_unit_axes(stage, AxisKind::Spatial);
  return !spatial.empty() && depends_on(access, spatial.back());
}

/// Adds the stages that a sum of Dots needs beside itself.
class ExtraStages {
 public:
  /// With `only_whole_words`, a last word that is not full is left out.
  ExtraStages(const Stage& stage, const Axis& steps, int64_t per_word, bool only_whole_words)
      : stage_(stage),
        steps_(steps),
        per_word_(per_word),
        only_whole_words_(only_whole_words),
        covered_(only_whole_words ? floordiv(steps.extent(), per_word) * per_word : steps.extent()),
        words_{Symbol::index(steps.name(), ceildiv(covered_, per_word)), AxisKind::Reduce} {}

  /// The words that lie in the stage's domain. A word that may be padded is judged by its first
  /// element, and any other by its last.
  Condition domain() const {
    const int64_t element = only_whole_words_ ? per_word_ - 1 : 0;
    return substitute(stage_.domain, {{steps_.symbol, words_.symbol * per_word_ + element}});
  }
  const Axis& words() const { return words_; }

  /// Gives a word of the operand, with any bytes shifted to the sign of `wanted`. Past the end its
  /// elements are 0, though they need not be unless `is_padded_with_zeros`.
  Expr word(const Access& operand, DataType wanted, const Name& suffix, bool is_padded_with_zeros) {
    const bool flips = operand.buffer->dtype != wanted;
    const auto at = [&](int64_t i) { return coordinates_of({words_})[0] * per_word_ + i; };
    const auto element = [&](const Access& source, int64_t i) {
      return load(source.buffer, substitute(source.index, {{steps_.symbol, at(i)}}));
    };
    const Ints positions = sequence(0, per_word_);
    if (mod(covered_, per_word_) == 0 && !varies_along_vectors(stage_, operand) &&
        has_unit_stride(operand, steps_)) {
      const Expr whole =
          word_of(map_each(positions, [&](int64_t i) { return element(operand, i); }));
      return flips ? with_signs_flipped(whole) : whole;
    }
    const auto copied = [&](const Access& source, const Axes& axes, const Dims& index) {
      const auto guarded = [&](int64_t i) {
        const DataType dtype = source.buffer->dtype;
        const Expr moved =
            flips ? kernel::apply(ScalarOp::Xor, {element(source, i), integer(kSignShift, dtype)})
                  : element(source, i);
        return guard(at_most(at(i), covered_ - 1), moved, zero(dtype));
      };
      return load(add("words" + suffix, axes, word_of(map_each(positions, guarded)), {}), index);
    };
    const auto is_along = [&](const Dim& index) { return mentions(index, steps_.symbol); };
    if (!is_padded_with_zeros && std::ranges::count_if(operand.index, is_along) == 1 &&
        varies_along_vectors(stage_, operand)) {
      const size_t slides = std::ranges::find_if(operand.index, is_along) - operand.index.begin();
      return overlapping_word(operand, slides, flips, suffix);
    }
    const size_t place = index_of(operand.index, Dim(steps_.symbol));
    if (std::ranges::count_if(operand.index, is_along) == 1 && place < operand.index.size() &&
        !varies_along_vectors(stage_, operand)) {
      // The copy keeps the buffer's own shape, so that overlapping windows share their words. Those
      // go last, unless they are too few to fill a vector.
      constexpr int64_t kFewWords = 2;
      const Ints others = complement({static_cast<int64_t>(place)}, operand.index.size());
      const Axes axes = make_axes("j", pick(operand.buffer->shape, others));
      const size_t own = words_.extent().range().high <= kFewWords ? place : others.size();
      const auto with = []<class List>(const List& list, size_t at, const List& one) {
        return joined(joined(part(list, 0, at), one), part(list, at));
      };
      return copied({operand.buffer, with(coordinates_of(axes), place, {steps_.symbol})},
                    with(axes, own, {{words_.symbol}}),
                    with(pick(operand.index, others), own, coordinates_of({words_})));
    }
    // The spatial axes go last, where the vectors are.
    Axes axes;
    Dims index;
    Substitution shared;
    for (const Axis& axis : joined(reduction_axes(stage_), spatial_axes(stage_))) {
      if (axis.symbol != steps_.symbol && !uses(operand, axis)) continue;
      const Symbol own = axis.symbol == steps_.symbol ? words_.symbol : axis.symbol;
      const auto group = axis.kind == AxisKind::Spatial
                             ? transforms::sharing_factor(operand.index, axis)
                             : std::nullopt;
      axes.push_back({group ? Symbol::index(own.name(), ceildiv(own.extent(), *group)) : own});
      index.push_back(floordiv(own, group.value_or(1)));
      if (group) shared.emplace(own, *group * axes.back().symbol);
    }
    return copied({operand.buffer, substitute(operand.index, shared)}, axes, index);
  }

  /// Adds a stage that sums `term`, which reads `operand`, and gives its value at this stage's
  /// point.
  Expr total(const Access& operand, const Expr& term, const Name& suffix) {
    Axes axes = stage_.axes;
    std::erase_if(axes, [&](const Axis& axis) {
      return axis.kind == AxisKind::Spatial && !uses(operand, axis);
    });
    return load(add("offset" + suffix, axes, term, ScalarOp::Add),
                coordinates_of(axes_of_kind(axes, AxisKind::Spatial)));
  }

  std::vector<Stage> stages;

 private:
  static bool uses(const Access& operand, const Axis& axis) {
    return std::ranges::any_of(operand.index,
                               [&](const Dim& dim) { return mentions(dim, axis.symbol); });
  }

  /// Copies the operand's buffer, with a word in the place of each element. It holds that element
  /// and those that follow it in a window along the axis `slides`.
  Expr overlapping_word(const Access& operand, size_t slides, bool flips, const Name& suffix) {
    const Axes axes = make_axes("j", operand.buffer->shape);
    const Dim dilation = stride_of(operand.index[slides], steps_.symbol).value();
    const Expr whole = word_of(map_each(sequence(0, per_word_), [&](int64_t i) {
      Dims index = coordinates_of(axes);
      index[slides] = min(index[slides] + i * dilation, axes[slides].extent() - 1);
      return load(operand.buffer, index);
    }));
    const Substitution first{{steps_.symbol, coordinates_of({words_})[0] * per_word_}};
    return load(add("words" + suffix, axes, flips ? with_signs_flipped(whole) : whole, {}),
                substitute(operand.index, first));
  }

  Buffer add(const Name& name, const Axes& axes, const Expr& value,
             std::optional<ScalarOp> combiner) {
    Stage added = local_stage(stage_.name() + "." + name, axes, value, combiner);
    added.domain = transforms::part_within(domain(), axes);
    stages.push_back(transforms::with_own_axes(added));
    return stages.back().target.buffer;
  }

  const Stage& stage_;
  Axis steps_;
  int64_t per_word_;
  bool only_whole_words_;
  /// How many steps the words cover.
  Dim covered_;
  Axis words_;
};

/// Whether the access reads a window, whose positions along the axis are evenly spaced.
bool slides_forward(const Access& access, const Axis& axis) {
  return std::ranges::any_of(access.index, [&](const Dim& index) {
    const int64_t step = stride_of(index, axis.symbol).value_or(0).as_constant().value_or(0);
    return step > 0 && !(index - step * Dim(axis.symbol)).as_constant();
  });
}

/// The amount that is subtracted from an element to give it the wanted type.
int64_t shift_of(const Access& operand, DataType wanted) {
  if (operand.buffer->dtype == wanted) return 0;
  return is_signed_integer(wanted) ? kSignShift : -kSignShift;
}

/// How many steps along the axis the stage's domain lets through.
Dim steps_taken(const Stage& stage, const Axis& steps) {
  Dim count = steps.extent();
  for (const Condition& part : open_parts(stage.domain)) {
    if (stride_of(part.slack, steps.symbol) != Dim(-1)) refuse("some of its terms are skipped");
    count = min(count, part.slack + steps.symbol + 1);
  }
  return count;
}

/// The product that whole pairs leave over, or zero if the stage has an even number of terms.
Expr odd_term(const Stage& stage, const Axis& steps) {
  const Dim count = steps_taken(stage, steps);
  Substitution last;
  for (const Axis& axis : reduction_axes(stage)) {
    last.emplace(axis.symbol, axis.symbol == steps.symbol ? count - 1 : 0);
  }
  const Condition is_odd = at_most(1, mod(count, 2)) & at_most(1, count);
  return guard(is_odd, substitute(stage.value, last), zero(stage.value->dtype));
}

const Instruction& instruction_named(const Name& name) {
  const Instruction* found = find_instruction(name);
  if (found != nullptr && found->depth > 1) return *found;
  Names names;
  for (const Instruction& row : instruction_table()) {
    if (row.depth > 1) names.emplace_back(row.name);
  }
  refuse("the instructions are {}", join(names));
}

struct Factors {
  Access a;
  Access b;
  /// The instruction multiplies them as these.
  OperandTypes types;
};

/// If just one factor varies along the vectors, that one is B.
Factors factors_for(const Instruction& instruction, const Stage& stage) {
  const auto factors = factors_of(stage);
  const Access* a = factors && stage.is_reduction() ? plain_element(factors->first) : nullptr;
  const Access* b = a != nullptr ? plain_element(factors->second) : nullptr;
  if (b != nullptr) {
    if (varies_along_vectors(stage, *a) && !varies_along_vectors(stage, *b)) std::swap(a, b);
    const OperandTypes given{a->buffer->dtype, b->buffer->dtype};
    if (const auto types = types_for(instruction, given, stage.value->dtype))
      return {*a, *b, *types};
  }
  const DataType narrow = instruction.operands[0].b;
  refuse("the stage is no {} sum of products of two {} from memory", name_of(instruction.sum),
         size_of(narrow) == 1 ? "bytes" : fmt::format("{} elements", name_of(narrow)));
}

}  // namespace

void transforms::tensorize(Plan& plan, StagePlan& sum, const Name& loop, const Name& name) {
  const Instruction& instruction = instruction_named(name);
  if (!instruction.takes_words()) {
    expect_tile_product(sum, loop, instruction);
    plan.tensorized.push_back({{sum.name(), loop}, &instruction});
    return;
  }
  const Stage stage = sum.stage;
  const auto [a, b, types] = factors_for(instruction, stage);
  const bool has_odd_term = instruction.depth == 2 && stage.target.buffer->role == Role::Local &&
                            non_unit_axes(stage, AxisKind::Reduce).size() == 1;
  const size_t axis = sum.axis_position(loop);
  if (stage.axes[axis].kind != AxisKind::Reduce) refuse("it is no reduction loop");
  for (const Condition& part : has_odd_term ? std::vector<Condition>() : open_parts(stage.domain)) {
    const Symbol& step = stage.axes[axis].symbol;
    if (stride_of(part.slack, step) != Dim(-1) ||
        mod(part.slack + step + 1, instruction.depth) != 0)
      refuse("some of its terms are skipped");
  }
  if (std::ranges::count(sum.relations, AxisKind::Reduce, &LoopRelation::kind) != 0) {
    refuse("it must come before the reduction is split");
  }

  const int64_t a_shift = shift_of(a, types.a);
  const int64_t b_shift = shift_of(b, types.b);
  if ((a_shift != 0 || b_shift != 0) && stage.target.buffer->role != Role::Local) {
    refuse("a factor's sign needs an offset, so cache the write first");
  }

  ExtraStages extra(stage, stage.axes[axis], instruction.depth, has_odd_term);
  const Expr b_word = extra.word(b, types.b, "0", true);
  // Zero times an integer is zero, so the zeros in B's last word hide whatever is in A's.
  const bool a_slides = is_integer(instruction.sum) && slides_forward(a, stage.axes[axis]);
  const Expr a_word = extra.word(a, types.a, "1", !a_slides);

  // a * b = (a - a_shift) * (b - b_shift) + a_shift * b + b_shift * (a - a_shift)
  Exprs offsets;
  const auto add_offset = [&](const Access& operand, int64_t less, int64_t times,
                              const Name& suffix) {
    if (times == 0) return;
    const Expr element = convert(load(operand.buffer, operand.index), instruction.sum);
    const Expr moved = kernel::apply(ScalarOp::Sub, {element, integer(less, instruction.sum)});
    offsets.push_back(kernel::apply(
        ScalarOp::Mul, {extra.total(operand, moved, suffix), integer(times, instruction.sum)}));
  };
  add_offset(b, 0, a_shift, "0");
  add_offset(a, a_shift, b_shift, "1");
  if (const Expr term = has_odd_term ? odd_term(stage, stage.axes[axis]) : nullptr;
      term && term->as<Literal>() == nullptr) {
    offsets.push_back(term);
  }
  for (const Stage& added : extra.stages) plan.add_producer(sum, added);
  sum.stage.value = dot({&instruction, types.a, types.b}, {b_word, a_word});
  sum.stage.axes[axis] = extra.words();
  sum.stage.domain = extra.domain();
  if (offsets.empty()) return;
  plan.replace_reads(stage.target.buffer, [&](const Dims& index) {
    const Substitution at = at_index(stage, index);
    Expr corrected = load(stage.target.buffer, index);
    for (const Expr& offset : offsets) {
      corrected = kernel::apply(ScalarOp::Add, {corrected, substitute(offset, at)});
    }
    return corrected;
  });
}

}  // namespace minitvm::schedule
