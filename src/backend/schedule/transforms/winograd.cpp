#include "backend/schedule/transforms/winograd.h"

#include <algorithm>

#include "backend/schedule/transforms/table.h"
#include "backend/schedule/transforms/transforms.h"
#include "backend/schedule/transforms/winograd_fallback.h"
#include "backend/schedule/transforms/winograd_gradient.h"
#include "backend/schedule/transforms/winograd_matrices.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

enum Position : uint8_t { Batch, Height, Width, Filter, Down, Across, Channel, Count };

/// A signal's stage has no axes for the height, which here are taken to be of size 1.
Axes image_axes(const Stage& stage) {
  Axes axes = stage.axes;
  if (axes.size() + 2 == Count) {
    axes.insert(axes.begin() + Height, {Symbol::index("y", 1)});
    axes.insert(axes.begin() + Down, {Symbol::index("down", 1), AxisKind::Reduce});
  }
  return axes;
}

struct Match {
  Expr image;
  Expr filter;
  Tilings tilings;
};

/// How many outputs apart the pixels are that a signal's neighbouring taps read, or else 0.
int64_t dilation_in(const Expr& factor, const Axes& axes) {
  const Access* access = plain_element(factor);
  const auto stride = [&](Position position) {
    return stride_of(access->position(), axes[position].symbol)
        .value_or(0)
        .as_constant()
        .value_or(0);
  };
  return access != nullptr && stride(Width) > 0 ? stride(Across) / stride(Width) : 0;
}

std::optional<Match> match(const Stage& stage, int64_t tile) {
  constexpr int64_t kLongestWindow = 32;
  const auto factors = factors_of(stage);
  const Axes axes = image_axes(stage);
  if (!factors || !stage.is_reduction() || stage.value->dtype != DataType::Float32 ||
      is_conditional(stage.value) || axes.size() != Count ||
      axes_of_kind(axes, AxisKind::Spatial).size() != Down) {
    return std::nullopt;
  }
  const bool is_signal = stage.axes.size() != Count;
  const int64_t window = axes[Across].extent().as_constant().value_or(0);
  if (is_signal ? window < 3 || window > kLongestWindow || tile != 4
                : window != 3 || axes[Down].extent() != 3) {
    return std::nullopt;
  }
  const auto symbol = [&](Position position) { return axes[position].symbol; };
  const Substitution still{{symbol(Batch), 0}, {symbol(Height), 0}, {symbol(Width), 0}};
  for (const auto& [image, filter] : {*factors, std::pair(factors->second, factors->first)}) {
    const int64_t dilation = is_signal ? dilation_in(image, axes) : 1;
    const Substitution slid{{symbol(Height), Dim(symbol(Height)) + symbol(Down)},
                            {symbol(Width), symbol(Width) + (Dim(symbol(Across)) * dilation)},
                            {symbol(Down), 0},
                            {symbol(Across), 0},
                            {symbol(Filter), 0}};
    if (dilation > 0 && is_unchanged_by(image, slid) && is_unchanged_by(filter, still)) {
      const Tiling down = is_signal ? Tiling() : Tiling{axes[Height].extent(), 3, 1, tile};
      return Match{image, filter, {down, {axes[Width].extent(), window, dilation, tile}}};
    }
  }
  return std::nullopt;
}

class WinogradRewriter {
 public:
  WinogradRewriter(const Stage& stage, Match found, bool has_constant_filter)
      : stage_(stage), found_(std::move(found)), has_constant_filter_(has_constant_filter) {}

  WinogradStages run() {
    const TiledConvolution convolution{stage_.name(),
                                       extent(Batch),
                                       found_.tilings,
                                       extent(Filter),
                                       extent(Channel),
                                       [&](const Dims& i) { return pixel(i); },
                                       [&](const Dims& i) { return weight(i); }};
    const WinogradFallback fallback(convolution);
    grid_ = convolution.grid();
    stages_ = fallback.stages();

    const Buffer u = has_constant_filter_ ? transformed_filter() : filter_in_panels();
    const Buffer products = products_of(transformed_image(), u);
    const Buffer rows = add(names_.rows, tiles(0, down_.tile, "k", Filter), [&](const Dims& i) {
      return transformed(by_rows_.result, i[1],
                         [&](int64_t p) { return load(products, {i[0], p, i[2], i[3]}); });
    });

    const Dims i = coordinates_of(axes_);
    const Dim y = found_.tilings.is_signal() ? 0 : i[Height];
    const Dims point{flatten({i[Batch], down_.tile_of(y), across_.tile_of(i[Width])}, grid_),
                     down_.place_of(y), across_.place_of(i[Width]), i[Filter]};
    const Expr value = transformed(by_columns_.result, point[2], [&](int64_t q) {
      return load(rows, {point[0], point[1], q, i[Filter]});
    });
    return {stages_,
            {spatial_axes(stage_), stage_.target, fallback.result(point, value)},
            fallback.schedule()};
  }

 private:
  const Dim& extent(Position position) const { return axes_[position].extent(); }
  static Axis axis(const Name& name, const Dim& extent, AxisKind kind = AxisKind::Spatial) {
    return {Symbol::index(name, extent), kind};
  }
  Axes tiles(int64_t more, int64_t rows, const Name& last, Position channels) const {
    return {axis("t", product(grid_) + more), axis("p", rows), axis("q", across_.points()),
            axis(last, extent(channels))};
  }
  /// The axes that the products sum over.
  Axes depth(AxisKind kind) const {
    const Axes axes{axis("piece", across_.pieces(), kind), axis("c", extent(Channel), kind)};
    return across_.pieces() > 1 ? axes : part(axes, 1);
  }

  Expr pixel(const Dims& i) const { return at(found_.image, {i[0], i[1], i[2], 0, 0, 0, i[3]}); }
  Expr weight(const Dims& i) const { return at(found_.filter, {0, 0, 0, i[3], i[0], i[1], i[2]}); }

  /// The last piece is filled up with zeros.
  Expr tap(const Dim& down, const Dim& across, const Dim& c, const Dim& k) const {
    return guard(at_most(across, across_.window - 1), weight({down, across, c, k}),
                 float_literal(0));
  }

  Buffer transformed_filter() {
    const Axes axes = joined(
        joined({axis("p", down_.points()), axis("q", across_.points())}, depth(AxisKind::Spatial)),
        {axis("k", extent(Filter))});
    return add(names_.filter, axes, [&](const Dims& i) {
      const Dim first = across_.pieces() > 1 ? i[2] * across_.piece() : 0;
      const Expr exact = transformed_compactly(by_rows_.filter, i[0], [&](int64_t down) {
        return transformed_compactly(by_columns_.filter, i[1], [&](int64_t across) {
          return tap(down, first + across, i.rbegin()[1], i.back());
        });
      });
      return convert(exact, factor_type_);
    });
  }

  /// A filter that is transformed in every run is written just as the products read it. Its taps
  /// are fetched by a stage of their own, since they may have to be gathered.
  Buffer filter_in_panels() {
    const auto axes = [&](int64_t down, int64_t across) {
      return joined(joined({axis("p", down), axis("q", across),
                            axis("panel", ceildiv(extent(Filter), panel_))},
                           depth(AxisKind::Spatial)),
                    {axis("k", panel_)});
    };
    const Buffer taps = add(names_.taps, axes(down_.piece(), across_.piece()), [&](const Dims& i) {
      const Dim across = i[1] + (across_.pieces() > 1 ? i[3] * across_.piece() : 0);
      const Dim k = (i[2] * panel_) + i.back();
      return guard(at_most(k, extent(Filter) - 1), tap(i[0], across, i.rbegin()[1], k),
                   float_literal(0));
    });
    return add(names_.filter, axes(down_.points(), across_.points()), [&](const Dims& i) {
      const Expr exact = transformed(by_rows_.filter, i[0], [&](int64_t down) {
        return transformed(by_columns_.filter, i[1], [&](int64_t across) {
          return load(taps, joined({down, across}, part(i, 2)));
        });
      });
      return convert(exact, factor_type_);
    });
  }

  Buffer transformed_image() {
    const auto axes = [&] { return tiles(across_.overlap(), down_.points(), "c", Channel); };
    const Buffer columns = add(names_.columns, axes(), [&](const Dims& i) {
      const Dims place = unflatten(i[0], grid_);
      const Condition is_tile =
          across_.overlap() > 0 ? at_most(i[0], product(grid_) - 1) : Condition();
      return transformed(by_rows_.image, i[1], [&](int64_t down) {
        const Dim y = down_.position(place[1], down);
        const Dim x = across_.position(place[2], i[2]);
        return guard(is_tile & is_inside(y, down_) & is_inside(x, across_),
                     pixel({place[0], y, x, i[3]}), float_literal(0));
      });
    });
    return add(names_.tiles, axes(), [&](const Dims& i) {
      const auto column = [&](int64_t q) { return load(columns, {i[0], i[1], q, i[3]}); };
      return convert(transformed(by_columns_.image, i[2], column), factor_type_);
    });
  }

  Buffer products_of(const Buffer& v, const Buffer& u) {
    const Axes axes = joined(tiles(0, down_.points(), "k", Filter), depth(AxisKind::Reduce));
    return add(names_.products, axes, [&](const Dims& i) {
      const Dim t = across_.pieces() > 1 ? i[0] + (i[4] * across_.dilation) : i[0];
      const Dims in_filter = has_constant_filter_
                                 ? joined(joined({i[1], i[2]}, part(i, 4)), {i[3]})
                                 : joined(joined({i[1], i[2], floordiv(i[3], panel_)}, part(i, 4)),
                                          {mod(i[3], panel_)});
      return kernel::apply(ScalarOp::Mul,
                           {convert(load(v, {t, i[1], i[2], i.back()}), DataType::Float32),
                            convert(load(u, in_filter), DataType::Float32)});
    });
  }

  /// The last tiles may reach past the image.
  static Condition is_inside(const Dim& coordinate, const Tiling& tiling) {
    if (tiling.overlap() > 0) return at_most(coordinate, tiling.pixels() - 1);
    if (mod(tiling.outputs, tiling.tile * tiling.dilation) == 0) return {};
    return at_most(coordinate, tiling.outputs + ((tiling.window - 1) * tiling.dilation) - 1);
  }

  Expr at(const Expr& factor, const Dims& coordinates) const {
    Substitution values;
    for (size_t i = 0; i < Count; ++i) values.emplace(axes_[i].symbol, coordinates[i]);
    return substitute(factor, values);
  }

  Buffer add(const Name& name, const Axes& axes, const std::function<Expr(const Dims&)>& value) {
    const auto combiner = axes.back().kind == AxisKind::Reduce ? stage_.combiner : std::nullopt;
    return stages_.emplace_back(local_stage(name, axes, value(coordinates_of(axes)), combiner))
        .target.buffer;
  }

  const Stage& stage_;
  Match found_;
  bool has_constant_filter_;
  Axes axes_ = image_axes(stage_);
  const Tiling& down_ = found_.tilings.down;
  const Tiling& across_ = found_.tilings.across;
  WinogradMatrices by_rows_{down_};
  WinogradMatrices by_columns_{across_};
  WinogradNames names_{stage_.name()};
  DataType factor_type_ = winograd_factor_type(stage_, across_.tile);
  int64_t panel_ = winograd_panel(extent(Filter));
  Dims grid_;
  std::vector<Stage> stages_;
};

}  // namespace

std::optional<Tilings> winograd_tilings(const Stage& stage, int64_t tile) {
  const auto found = match(stage, tile);
  return found ? std::optional(found->tilings) : std::nullopt;
}

DataType winograd_factor_type(const Stage& stage, int64_t tile) {
  const auto is_narrow = [](const Access& at) { return at.buffer->dtype == DataType::BFloat16; };
  return tile == 2 && std::ranges::all_of(loads_of(stage), is_narrow) ? DataType::BFloat16
                                                                      : DataType::Float32;
}

bool has_constant_factor(const Plan& plan, const Stage& stage) {
  return std::ranges::any_of(loads_of(stage),
                             [&](const Access& access) { return plan.is_constant(access.buffer); });
}

bool uses_winograd(const autoschedule::ScheduleConfig& config) {
  return std::ranges::any_of(config.transforms(), [](const auto& entry) {
    return entry.param.transform == autoschedule::ScheduleTransform::Winograd;
  });
}

void transforms::winograd(Plan& plan, StagePlan& convolution, int64_t tile_size) {
  if (convolution.is_transformed) refuse("it must come before the stage's other transforms");
  if (tile_size != 2 && tile_size != 4) refuse("the tile must be 2 or 4");
  const auto found = match(convolution.stage, tile_size);
  if (!found && !is_filter_gradient(convolution.stage)) {
    refuse(
        "it is no 3x3 float32 convolution with strides and dilations of 1, nor the gradient of its "
        "filter, nor a convolution along a single axis with a stride of 1 and a tile of 4");
  }
  const Stage& sum = convolution.stage;
  const WinogradStages made =
      found ? WinogradRewriter(sum, *found, has_constant_factor(plan, sum)).run()
            : filter_gradient_stages(sum, tile_size);
  for (const Stage& stage : made.producers) plan.add_producer(convolution, stage);
  convolution = StagePlan(made.result);
  apply_transforms(plan, made.fallback_schedule);
}

}  // namespace minitvm::schedule
