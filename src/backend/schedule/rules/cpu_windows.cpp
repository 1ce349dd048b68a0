// The rule for reductions in which the lanes of a vector share no operand: depthwise convolutions,
// pooling, and sums of columns. The last three spatial axes are taken as an image's height, width
// and channels, though the first two may be missing. Vectors lie along the channels. For a 3x3
// depthwise convolution the loops are:
//
//   parallel for each strip of rows and each group of channels:
//     make a padded copy of the input that they read, which stays in the cache
//     for each row, each tile of up to 8 pixels along it, and each vector of channels:
//       unrolled for the window's rows and columns, and for the tile's pixels: accumulate
//       run the epilogue on the tile
//
// The tile's accumulators stay in registers, and its overlapping windows share their loads. Without
// a width, the tile is several vectors of channels instead. If a chain makes the input, as a
// pointwise convolution does, a task makes it a line at a time, into a line buffer.

#include <algorithm>

#include "backend/schedule/contraction.h"
#include "backend/schedule/rules/chains.h"
#include "backend/schedule/rules/cpu.h"
#include "support/base/checked.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

class CpuWindows {
 public:
  CpuWindows(ScheduleBuilder& builder, const Name& root, const Name& sum)
      : builder_(builder), root_(root), sum_(sum) {
    if (axes_.size() >= 2) width_ = axes_.rbegin()[1];
    if (axes_.size() >= 3) height_ = axes_.rbegin()[2];
    for (const auto& axis : {width_, height_}) {
      if (axis) std::erase(batch_, axis->name());
    }
    std::erase(batch_, channel_);
  }

  void run() {
    const Names chain = chain_before(builder_, {root_, sum_});
    Names inputs = height_ ? builder_.private_producers(sum_) : Names();
    const auto is_product = [&](const Name& name) {
      return contraction_of(builder_.plan(), builder_.stage(name)).has_value();
    };
    const bool is_chained =
        inputs.size() == 1 && std::ranges::any_of(chain, is_product) &&
        window_axis(builder_.stage(sum_), builder_.stage(inputs[0]).target.buffer) &&
        choose_chaining(builder_, sum_, builder_.stage(inputs[0]).target.buffer, chain);
    if (!is_chained && height_) inputs = joined(choose_instruction(), inputs);
    const auto [task, tile] = schedule_root(is_chained);
    builder_.compute_at(sum_, {root_, tile});
    schedule_sum();
    unroll_window();
    if (is_chained) {
      return place_chain(builder_, chain, {root_, inner(height_->name())}, LoopRef{root_, task});
    }
    for (const Name& input : inputs) {
      const bool is_copy = !builder_.stage(input).combiner && !builder_.is_epilogue(input);
      if (is_copy && !builder_.is_nested(input)) place_input(input, task);
    }
  }

 private:
  /// A tile with this many accumulators hides the latency of combining.
  static constexpr int64_t kTilePoints = 8;

  /// The parts of a split-K are tasks, and no axis of an image.
  Axes image_axes() const {
    const Axes axes = non_unit_axes(builder_.stage(sum_), AxisKind::Spatial);
    return builder_.plan()[sum_].is_partial && axes.size() == 2 ? part(axes, 1) : axes;
  }

  /// Lets a depthwise convolution of bytes take four pixels of its window at once. Gathering them
  /// into words pays only if neighbouring windows share those, and the window is wide. Gives the
  /// stage that does it.
  Names choose_instruction() {
    constexpr int64_t kLeastWidth = 5;
    const Stage& sum = builder_.stage(sum_);
    const Axes window = non_unit_axes(sum, AxisKind::Reduce);
    const auto factors = factors_of(sum);
    const Access* image = factors ? plain_element(factors->first) : nullptr;
    const Access* filter = factors ? plain_element(factors->second) : nullptr;
    if (image == nullptr || filter == nullptr || window.empty() ||
        !builder_.plan().is_constant(filter->buffer) ||
        stride_of(image->position(), window.back().symbol) !=
            stride_of(image->position(), width_->symbol)) {
      return {};
    }
    const OperandTypes types{image->buffer->dtype, filter->buffer->dtype};
    for (const Instruction& row : instruction_table()) {
      if (row.depth != 4 || row.rate_on(builder_.machine) < 4 ||
          !row.is_available_on(builder_.machine) || !types_for(row, types, sum.value->dtype)) {
        continue;
      }
      if (!builder_.choose_flag(sum_, "words", typical(window.back().extent()) >= kLeastWidth))
        break;
      builder_.apply(sum_, window.back().name(), Param::tensorize(Name(row.name)));
      return {sum_ + ".words1"};
    }
    return {};
  }

  bool has_small_window() const {
    constexpr int64_t kMostPoints = 9;
    return typical_points(reduction_axes(builder_.stage(sum_))) <= kMostPoints;
  }

  /// Strided pooling reads each element so few times that testing for the border costs less than a
  /// padded copy does. Its tile is shorter, since the tests take registers.
  bool pools_with_stride() const {
    const Stage& sum = builder_.stage(sum_);
    const Names inputs = builder_.private_producers(sum_);
    if (axes_.size() < 3 || factors_of(sum) || !has_small_window() || inputs.size() != 1)
      return false;
    // Where the window slides along the lanes, each test would be a mask.
    if (!loads_vectorize_along(sum, spatial_axes(sum).back())) return false;
    const Stage& input = builder_.stage(inputs[0]);
    bool computes = input.combiner.has_value();
    for_each_node(input.value,
                  [&](const ExprNode& node) { computes |= node.as<Apply>() != nullptr; });
    return !computes && typical_points(input.axes) >= 4 * typical_points(axes_);
  }

  /// The bytes in one row of the image, for one vector of channels.
  int64_t row_bytes() const {
    return (width_ ? typical(width_->extent()) : 1) * builder_.machine.vector_bytes;
  }

  /// How many vectors of channels a task takes. A large image is shared out by rows, each read from
  /// end to end, which suits the hardware prefetcher. One that can stay in the cores' caches is
  /// shared out by channels, as the products before and after it are.
  int64_t choose_vectors() {
    const int64_t all = ceil_div(estimate(axes_.back().extent()), lanes_);
    const int64_t few = width_ ? 2 : 4;
    const int64_t usual =
        is_large_image() ? balanced_factor(all, builder_.machine.l2_bytes / 8 / row_bytes()) : few;
    return builder_.choose_number(sum_, "vectors", usual,
                                  candidate_sizes(width_ ? all : kTilePoints));
  }

  bool is_large_image() const {
    constexpr int64_t kMostSmallRows = 32;
    constexpr int64_t kMostSmallColumns = 128;
    return height_ && (estimate(height_->extent()) > kMostSmallRows ||
                       estimate(width_->extent()) > kMostSmallColumns);
  }

  /// A chain's lines stay in the first-level cache if they have few channels. The product that
  /// makes them wants a whole register tile's.
  int64_t choose_vectors_for_chain() {
    const int64_t all = ceil_div(typical(axes_.back().extent()), lanes_);
    Ints options = sequence(1, all + 1);
    std::erase_if(options, [&](int64_t vectors) { return all % vectors != 0; });
    const int64_t most = builder_.machine.vector_registers / 8;
    const int64_t usual = *std::prev(std::ranges::upper_bound(options, most));
    return builder_.choose_number(sum_, "chain vectors", usual > 1 ? usual : all, options);
  }

  /// How many rows a task takes: usually about as many as fit the first-level cache. Fewer would
  /// copy more of the padded input twice.
  int64_t choose_rows(int64_t vectors) {
    const int64_t all = estimate(height_->extent());
    const int64_t fitting =
        std::max<int64_t>(2 * builder_.machine.l1_bytes / (vectors * row_bytes()), 2);
    return balanced_factor(all, builder_.choose_number(sum_, "rows", balanced_factor(all, fitting),
                                                       candidate_sizes(all)));
  }

  /// Gives the loops whose bodies are one task and one register tile.
  std::pair<Name, Name> schedule_root(bool is_chained) {
    const int64_t vectors = is_chained ? choose_vectors_for_chain() : choose_vectors();
    builder_.split(root_, channel_, lanes_ * vectors);
    builder_.split(root_, inner(channel_), lanes_);
    const Name lane = inner(inner(channel_));
    Names tasks = batch_;
    Names tiles;
    Name unrolled = outer(inner(channel_));
    if (width_) {
      const Name& x = width_->name();
      const bool is_short = pads_in_place_ || loads_early(builder_.machine);
      const int64_t pixels = builder_.choose_number(
          sum_, "points", is_short ? kTilePoints / 2 : kTilePoints, {2, 4, 5, 6, 7, 10, 14});
      builder_.split(root_, x, balanced_factor(estimate(width_->extent()), pixels));
      (height_ ? tiles : tasks).push_back(outer(x));
      tiles.push_back(std::exchange(unrolled, inner(x)));
    }
    if (height_) {
      const Name& y = height_->name();
      const int64_t groups = ceil_div(typical(axes_.back().extent()), vectors * lanes_);
      builder_.split(root_, y,
                     is_chained ? choose_strip(builder_, sum_, height_->extent(), groups)
                                : choose_rows(vectors));
      tasks.push_back(outer(y));
      tiles.insert(tiles.begin(), inner(y));
    }
    tasks.push_back(outer(channel_));
    builder_.reorder(root_, joined(joined(tasks, tiles), {unrolled, lane}));
    builder_.parallel(root_, tasks);
    builder_.unroll(root_, {unrolled});
    builder_.vectorize(root_, lane);
    return {tasks.back(), joined(tasks, tiles).back()};
  }

  void schedule_sum() {
    builder_.split(sum_, channel_, lanes_);
    const Names around = height_ ? joined(batch_, {height_->name()}) : batch_;
    const Names window = names_of(reduction_axes(builder_.stage(sum_)));
    const Names tile = width_ ? Names{width_->name(), outer(channel_)} : Names{outer(channel_)};
    builder_.reorder(sum_, joined(joined(around, window), joined(tile, {inner(channel_)})));
    builder_.unroll(sum_, tile);
    builder_.vectorize(sum_, inner(channel_));
  }

  /// The window's last two axes can be unrolled if they are short. Usually only the last is, unless
  /// the whole window is small.
  void unroll_window() {
    const Axes window = non_unit_axes(builder_.stage(sum_), AxisKind::Reduce);
    size_t most = 0;
    while (most < std::min<size_t>(window.size(), 2) &&
           window.rbegin()[most].extent().as_constant().value_or(kTilePoints) < kTilePoints) {
      ++most;
    }
    const bool unrolls_both = has_small_window() && !loads_early(builder_.machine);
    const int64_t usual = std::min<int64_t>(static_cast<int64_t>(most), unrolls_both ? 2 : 1);
    const int64_t count =
        builder_.choose_number(sum_, "unrolled axes", usual, sequence(0, most + 1));
    builder_.unroll(sum_, names_of(part(window, window.size() - count)));
  }

  /// Each task computes the part that it reads of an elementwise input, such as a padded image.
  void place_input(const Name& input, const Name& task) {
    if (builder_.choose_flag(input, "inline", pads_in_place_)) {
      return builder_.apply(input, Param::compute_inline());
    }
    const size_t rank = builder_.stage(input).axes.size();
    schedule_inside(builder_, input, {root_, task}, rank - std::min<size_t>(rank, 1));
  }

  ScheduleBuilder& builder_;
  const Name& root_;
  const Name& sum_;
  const Axes axes_ = image_axes();
  const Name channel_ = axes_.back().name();
  std::optional<Axis> width_;
  std::optional<Axis> height_;
  /// The root's axes other than those three.
  Names batch_ = names_of(builder_.stage(root_).axes);
  const int64_t lanes_ = builder_.lanes(sum_);
  const bool pads_in_place_ = pools_with_stride();
};

/// Sums of long columns, such as a batch norm's, are too few to share out. Tasks then take a part
/// of the rows each.
void split_long_columns(ScheduleBuilder& builder, const Name& sum) {
  constexpr int64_t kMostParts = 16;
  constexpr int64_t kLeastRows = 1024;
  const Stage& stage = builder.stage(sum);
  const int64_t most = std::min(typical_points(reduction_axes(stage)) / kLeastRows, kMostParts);
  if (non_unit_axes(stage, AxisKind::Spatial).size() == 1 && most > 1 && !builder.is_nested(sum)) {
    try_split_k(builder, sum, most, most);
  }
}

}  // namespace

void schedule_windows(ScheduleBuilder& builder, const Name& root, const Name& sum) {
  split_long_columns(builder, sum);
  CpuWindows(builder, root, sum).run();
}

}  // namespace minitvm::schedule
