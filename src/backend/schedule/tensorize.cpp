// Products of bytes, four at a time. The step Tensorize leaves a sum of Dots of 32-bit words, which
// is tiled, packed and vectorized like a sum of products of floats.
//
// A factor that cannot be read as words where it lies gets the stage STAGE.wordsN. One whose sign
// does not suit the instruction is moved by 128, and the stage STAGE.offsetN makes up for that.

#include <algorithm>

#include "backend/schedule/default_rules.h"
#include "backend/schedule/device/tensor_cores.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;
using enum Dot::Instruction;

constexpr DataType kSum = DataType::Int32;
constexpr int64_t kHalf = 128;

Name name_of(Dot::Instruction instruction) {
  return Name(kDotInstructions.at(static_cast<size_t>(instruction)));
}
Expr integer(int64_t value, DataType dtype) { return literal(Scalar::from_int(dtype, value)); }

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
      return flips ? kernel::apply(ScalarOp::Xor, {whole, integer(0x80808080, whole->dtype)})
                   : whole;
    }
    const auto copied = [&](const Access& source, const Axes& axes, const Dims& index) {
      const auto guarded = [&](int64_t i) {
        const DataType dtype = source.buffer->dtype;
        const Expr moved =
            flips ? kernel::apply(ScalarOp::Xor, {byte(source, i), integer(kHalf, dtype)})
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

}  // namespace

void Plan::run(const Tensorize& step) {
  StagePlan& plan = *find(step.stage);
  const Stage stage = plan.stage;
  if (step.instruction == kMma.name) return expect_tile_product(plan, step.axis);
  const Names names(kDotInstructions.begin(), kDotInstructions.end());
  if (!contains(names, step.instruction)) {
    refuse("the instructions are {}, {}", join(names), kMma.name);
  }
  const std::optional<Factors> factors = byte_factors(stage);
  if (!factors) refuse("the stage is no int32 sum of products of two bytes from memory");
  const size_t axis = plan.axis_position(step.axis);
  if (stage.axes[axis].kind != AxisKind::Reduce) refuse("it is no reduction loop");
  if (std::ranges::count(plan.history, AxisKind::Reduce, &Reshaping::kind) != 0) {
    refuse("it must come before the reduction is split");
  }

  const auto& [b, a] = *factors;
  const auto wanted = static_cast<Dot::Instruction>(index_of(names, step.instruction));
  // See remainder.h for how vpmaddubsw comes in.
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
    const Expr moved = kernel::apply(ScalarOp::Sub, {element, integer(less, kSum)});
    offsets.push_back(
        kernel::apply(ScalarOp::Mul, {helpers.total(factor, moved, suffix), integer(times, kSum)}));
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
