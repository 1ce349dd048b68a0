#include "backend/schedule/transforms/tensorize.h"

#include <algorithm>

#include "backend/schedule/analysis.h"
#include "backend/schedule/device/tensor_cores.h"
#include "backend/schedule/transforms/transforms.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

constexpr DataType kSumType = DataType::Int32;
constexpr int64_t kSignShift = 128;

Expr integer(int64_t value, DataType dtype) { return literal(Scalar::from_int(dtype, value)); }

/// Adds the stages that a sum of Dots needs beside itself.
class ExtraStages {
 public:
  ExtraStages(const Stage& stage, const Axis& bytes)
      : stage_(stage),
        bytes_(bytes),
        words_{Symbol::index(bytes.name(), ceildiv(bytes.extent(), Dot::kBytes)),
               AxisKind::Reduce} {}

  const Axis& words() const { return words_; }

  /// Gives a word of the operand, with its bytes shifted to the given sign. Past the end they are
  /// 0.
  Expr word(const Access& operand, bool is_signed, const Name& suffix) {
    const bool flips = is_signed_integer(operand.buffer->dtype) != is_signed;
    const auto at = [&](int64_t i) { return coordinates_of({words_})[0] * Dot::kBytes + i; };
    const auto byte = [&](const Access& source, int64_t i) {
      return load(source.buffer, substitute(source.index, {{bytes_.symbol, at(i)}}));
    };
    const Ints positions = sequence(0, Dot::kBytes);
    if (mod(bytes_.extent(), Dot::kBytes) == 0 && !varies_along_vectors(stage_, operand) &&
        has_unit_stride(operand, bytes_)) {
      const Expr whole = word_of(map_each(positions, [&](int64_t i) { return byte(operand, i); }));
      return flips ? kernel::apply(ScalarOp::Xor, {whole, integer(0x80808080, whole->dtype)})
                   : whole;
    }
    const auto copied = [&](const Access& source, const Axes& axes, const Dims& index) {
      const auto guarded = [&](int64_t i) {
        const DataType dtype = source.buffer->dtype;
        const Expr moved =
            flips ? kernel::apply(ScalarOp::Xor, {byte(source, i), integer(kSignShift, dtype)})
                  : byte(source, i);
        return guard(at_most(at(i), bytes_.extent() - 1), moved, zero(dtype));
      };
      return load(add("words" + suffix, axes, word_of(map_each(positions, guarded)), {}), index);
    };
    const auto is_along = [&](const Dim& index) { return mentions(index, bytes_.symbol); };
    const size_t place = index_of(operand.index, Dim(bytes_.symbol));
    if (std::ranges::count_if(operand.index, is_along) == 1 && place < operand.index.size() &&
        !varies_along_vectors(stage_, operand)) {
      // The copy keeps the buffer's own shape, so that overlapping windows share their words.
      const Ints others = complement({static_cast<int64_t>(place)}, operand.index.size());
      const Axes axes = make_axes("j", pick(operand.buffer->shape, others));
      Access whole{operand.buffer, coordinates_of(axes)};
      whole.index.insert(whole.index.begin() + static_cast<ptrdiff_t>(place), bytes_.symbol);
      return copied(whole, joined(axes, {{words_.symbol}}),
                    joined(pick(operand.index, others), coordinates_of({words_})));
    }
    // The spatial axes go last, where the vectors are.
    Axes axes;
    for (const Axis& axis : joined(reduction_axes(stage_), spatial_axes(stage_))) {
      if (axis.symbol == bytes_.symbol) {
        axes.push_back({words_.symbol});
      } else if (uses(operand, axis)) {
        axes.push_back({axis.symbol});
      }
    }
    return copied(operand, axes, coordinates_of(axes));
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

  Buffer add(const Name& name, const Axes& axes, const Expr& value,
             std::optional<ScalarOp> combiner) {
    stages.push_back(
        transforms::with_own_axes(local_stage(stage_.name() + "." + name, axes, value, combiner)));
    return stages.back().target.buffer;
  }

  const Stage& stage_;
  Axis bytes_;
  Axis words_;
};

/// The amount that is subtracted from a byte to shift it to the given sign.
int64_t shift_of(const Access& operand, bool is_signed) {
  if (is_signed_integer(operand.buffer->dtype) == is_signed) return 0;
  return is_signed ? kSignShift : -kSignShift;
}

}  // namespace

bool varies_along_vectors(const Stage& stage, const Access& access) {
  const Axes spatial = non_unit_axes(stage, AxisKind::Spatial);
  return !spatial.empty() && depends_on(access, spatial.back());
}

std::optional<ByteOperands> byte_operands(const Stage& stage) {
  const auto factors = factors_of(stage);
  if (!factors || !stage.is_reduction() || stage.value->dtype != kSumType) return std::nullopt;
  const auto bytes_in = [](const Expr& operand) -> const Access* {
    if (operand->as<Convert>() == nullptr) return nullptr;
    const Expr& byte = operand->operands[0];
    return is_integer(byte->dtype) && size_of(byte->dtype) == 1 ? byte->as<Access>() : nullptr;
  };
  const Access* left = bytes_in(factors->first);
  const Access* right = bytes_in(factors->second);
  if (left == nullptr || right == nullptr) return std::nullopt;
  const bool swaps = varies_along_vectors(stage, *left) && !varies_along_vectors(stage, *right);
  return swaps ? ByteOperands{*left, *right} : ByteOperands{*right, *left};
}

Name instruction_name(Dot::Instruction instruction) {
  return Name(kDotInstructions.at(static_cast<size_t>(instruction)));
}

void transforms::tensorize(Plan& plan, StagePlan& sum, const Name& loop, const Name& instruction) {
  using enum Dot::Instruction;
  plan.tensorized.push_back({{sum.name(), loop}, instruction});
  const Stage stage = sum.stage;
  if (instruction == kMma.name) return expect_tile_product(sum, loop);
  const Names names(kDotInstructions.begin(), kDotInstructions.end());
  if (!contains(names, instruction)) {
    refuse("the instructions are {}, {}", join(names), kMma.name);
  }
  const std::optional<ByteOperands> operands = byte_operands(stage);
  if (!operands) refuse("the stage is no int32 sum of products of two bytes from memory");
  const size_t axis = sum.axis_position(loop);
  if (stage.axes[axis].kind != AxisKind::Reduce) refuse("it is no reduction loop");
  if (std::ranges::count(sum.relations, AxisKind::Reduce, &LoopRelation::kind) != 0) {
    refuse("it must come before the reduction is split");
  }

  const auto& [b, a] = *operands;
  const auto wanted = static_cast<Dot::Instruction>(index_of(names, instruction));
  // vpmaddubsw may saturate, so vpmaddwd stands in until nests/vpmaddubsw.h proves it safe.
  Dot kind{wanted == Vpmaddubsw ? Vpmaddwd : wanted, wanted == Sdot, true};
  if (wanted == Vpmaddwd)
    kind = {wanted, is_signed_integer(a.buffer->dtype), is_signed_integer(b.buffer->dtype)};
  const int64_t a_shift = shift_of(a, kind.is_a_signed);
  const int64_t b_shift = shift_of(b, kind.is_b_signed);
  if ((a_shift != 0 || b_shift != 0) && stage.target.buffer->role != Role::Local) {
    refuse("a factor's sign needs an offset, so cache the write first");
  }

  ExtraStages extra(stage, stage.axes[axis]);
  const Expr b_word = extra.word(b, kind.is_b_signed, "0");
  const Expr a_word = extra.word(a, kind.is_a_signed, "1");

  // a * b = (a - a_shift) * (b - b_shift) + a_shift * b + b_shift * (a - a_shift)
  Exprs offsets;
  const auto add_offset = [&](const Access& operand, int64_t less, int64_t times,
                              const Name& suffix) {
    if (times == 0) return;
    const Expr element = convert(load(operand.buffer, operand.index), kSumType);
    const Expr moved = kernel::apply(ScalarOp::Sub, {element, integer(less, kSumType)});
    offsets.push_back(kernel::apply(
        ScalarOp::Mul, {extra.total(operand, moved, suffix), integer(times, kSumType)}));
  };
  add_offset(b, 0, a_shift, "0");
  add_offset(a, a_shift, b_shift, "1");
  for (const Stage& added : extra.stages) plan.add_producer(sum, added);
  sum.stage.value = dot(kind, b_word, a_word);
  sum.stage.axes[axis] = extra.words();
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
