#include "backend/schedule/rules/builder.h"

#include <algorithm>

#include "backend/schedule/nests/assemble.h"
#include "support/base/checked.h"

namespace minitvm::schedule {

using namespace kernel;
using autoschedule::Choice;

void ScheduleBuilder::apply(const Name& stage, Param param) {
  try {
    apply_transform(plan_, {stage, param});
    config_.add_transform(stage, std::move(param));
  } catch (const Illegal& illegal) {
    skipped_.emplace_back(illegal.what());
  }
}

void ScheduleBuilder::apply(const Name& stage, const Name& loop, Param param) {
  apply(LoopRef{stage, loop}.path(), std::move(param));
}

void ScheduleBuilder::split(const Name& stage, const Name& loop, int64_t factor) {
  apply(stage, loop, Param::split(factor));
}

void ScheduleBuilder::reorder(const Name& stage, const Names& loops) {
  apply(stage, loops.at(0), Param::reorder(part(loops, 1)));
}

Name ScheduleBuilder::fuse(const Name& stage, const Names& loops) {
  for (const Name& next : part(loops, 1)) apply(stage, loops[0], Param::fuse(next));
  return loops.at(0);
}

void ScheduleBuilder::parallel(const Name& stage, const Names& loops) {
  if (is_nested(stage)) return;
  for (const Name& loop : loops) apply(stage, loop, Param::parallel());
}

void ScheduleBuilder::unroll(const Name& stage, const Names& loops) {
  for (const Name& loop : loops) apply(stage, loop, Param::unroll());
}

void ScheduleBuilder::vectorize(const Name& stage, const Name& loop) {
  apply(stage, loop, Param::vectorize());
}

void ScheduleBuilder::bind(const Name& stage, const Name& loop, const Name& index) {
  apply(stage, loop, Param::bind(index));
}

void ScheduleBuilder::compute_at(const Name& stage, const LoopRef& place) {
  apply(stage, Param::compute_at(place.path()));
}

int64_t ScheduleBuilder::choose_number(const Name& stage, const Name& what, int64_t usual,
                                       Ints options) {
  options.push_back(usual);
  return decide(stage, {what, Choice::Kind::Ordered, std::move(options), usual});
}

bool ScheduleBuilder::choose_flag(const Name& stage, const Name& what, bool usual) {
  return decide(stage, {what, Choice::Kind::Flag, {0, 1}, usual ? 1 : 0}) != 0;
}

int64_t ScheduleBuilder::choose_among(const Name& stage, const Name& what, int64_t usual,
                                      Ints options) {
  return decide(stage, {what, Choice::Kind::Enumeration, std::move(options), usual});
}

int64_t ScheduleBuilder::decide(const Name& stage, Decision decision) {
  decision.name = stage + ":" + decision.name;
  const std::set<int64_t> options(decision.options.begin(), decision.options.end());
  decision.options.assign(options.begin(), options.end());
  // A stage that runs at compile time is not worth tuning.
  if (options.size() > 1 && !plan_.is_constant(plan_[stage].stage.target.buffer)) {
    decisions_.push_back(decision);
  }
  const auto found = answers_.find(decision.name);
  return found != answers_.end() ? found->second : decision.usual;
}

int64_t ScheduleBuilder::lanes(const Name& name) const {
  // The words of a Dot may be wider than its sums, and then take several registers.
  if (const Expr& value = stage(name).value; value->as<Dot>() != nullptr) {
    return machine.vector_bytes / size_of(value->dtype);
  }
  // A gather of whole rows has one position for all the lanes, whose type therefore does not count.
  const Axes spatial = spatial_axes(stage(name));
  const auto without_row_positions = [&](const Expr& expr) {
    const auto varies = [&](const Dim& dim) { return mentions(dim, spatial.back().symbol); };
    const bool takes_rows = expr->as<Lookup>() != nullptr && !spatial.empty() &&
                            std::ranges::none_of(dims_of(expr->operands[0]), varies);
    return takes_rows ? expr->operands[1] : expr;
  };
  int64_t widest = 1;
  for_each_node(
      kernel::transform(stage(name).values(), without_row_positions),
      [&](const ExprNode& node) { widest = std::max(widest, size_of(widened(node.dtype))); });
  return machine.vector_bytes / widest;
}

Names ScheduleBuilder::private_producers(const Name& name) const {
  Names producers;
  for (const Access& access : loads_of(stage(name))) {
    if (access.buffer->role != Role::Local) continue;
    const Name& producer = plan_[access.buffer->name].name();
    if (!scheduled.contains(producer) && !contains(producers, producer) &&
        plan_.consumers(producer) == Names{name}) {
      producers.push_back(producer);
    }
  }
  return producers;
}

bool ScheduleBuilder::is_epilogue(const Name& name) const {
  return std::ranges::any_of(private_producers(name), [&](const Name& producer) {
    return stage(producer).is_reduction() && reads_elementwise(stage(name), stage(producer));
  });
}

void fuse_contiguous(ScheduleBuilder& builder, const Name& stage, size_t first, AxisKind kind,
                     const std::function<Dims()>& dims) {
  const Stage& current = builder.stage(stage);  // it changes with each fuse
  for (size_t i = current.axes.size(); i-- > first + 1;) {
    const Axis a = current.axes[i - 1];
    const Axis b = current.axes[i];
    const auto is_contiguous = [&](const Dim& dim) { return is_contiguous_over(dim, a, b); };
    if (a.kind == kind && b.kind == kind &&
        std::ranges::all_of(dims ? dims() : dims_of(current), is_contiguous)) {
      builder.fuse(stage, {a.name(), b.name()});
    }
  }
}

Axes rows_computed_together(const ScheduleBuilder& builder, const Name& stage, Axes rows) {
  if (!builder.is_nested(stage) || rows.size() < 2) return rows;
  const Dims extents = extents_at_a_time(builder.plan(), stage, builder.machine);
  while (rows.size() > 1 && extents[builder.plan()[stage].axis_position(rows[0].name())] == 1) {
    rows.erase(rows.begin());
  }
  return rows;
}

void split_k(ScheduleBuilder& builder, const Name& sum, const Name& loop, int64_t length) {
  const Names spatial = names_of(spatial_axes(builder.stage(sum)));
  builder.split(sum, loop, length);
  Names order = builder.plan()[sum].loop_names();
  std::erase(order, outer(loop));
  builder.reorder(sum, joined({outer(loop)}, order));
  builder.apply(sum, outer(loop), Param::rfactor());
  builder.reorder(sum, joined(spatial, {outer(loop)}));
}

bool try_split_k(ScheduleBuilder& builder, const Name& sum, int64_t most, int64_t wanted) {
  const Axes reduced = non_unit_axes(builder.stage(sum), AxisKind::Reduce);
  const auto extent = reduced.empty() ? std::nullopt : reduced[0].extent().as_constant();
  if (builder.plan()[sum].is_partial) return false;
  if (!extent) {
    // An unknown number of images has no equal parts but the images themselves.
    constexpr int64_t kLeastImage = 256;
    const bool has_images = !builder.machine.device && reduced.size() > 2 &&
                            typical_points(part(reduced, 1)) >= kLeastImage;
    if (!has_images || !builder.choose_flag(sum, "parts", wanted > 1)) return false;
    split_k(builder, sum, reduced[0].name(), 1);
    return true;
  }
  Ints options = sequence(1, most + 1);
  // A shorter last part would put a test in the hot loop.
  std::erase_if(options, [&](int64_t parts) { return *extent % parts != 0; });
  const int64_t usual = *std::prev(std::ranges::upper_bound(options, wanted));
  const int64_t parts = builder.choose_number(sum, "parts", usual, options);
  if (parts > 1) split_k(builder, sum, reduced[0].name(), *extent / parts);
  return parts > 1;
}

Ints candidate_sizes(int64_t limit) {
  Ints sizes{1};
  while (sizes.back() < limit) {
    const int64_t last = sizes.back();
    sizes.push_back(last % 3 == 0 ? last / 3 * 4 : ceil_div(last * 3, 2));
  }
  return sizes;
}

}  // namespace minitvm::schedule
