#include "backend/schedule/transforms/winograd.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "backend/schedule/transforms/table.h"
#include "backend/schedule/transforms/transforms.h"
#include "backend/schedule/transforms/winograd_fallback.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;
using Row = std::vector<double>;
using Matrix = std::vector<Row>;

enum Position : uint8_t { Batch, Height, Width, Filter, Down, Across, Channel, Count };

/// The coefficients, the constant first, of the polynomial with these roots.
Row polynomial(const Row& roots, size_t size) {
  Row coefficients(size);
  coefficients[0] = 1;
  for (const double root : roots) {
    for (size_t i = size; i-- > 0;) {
      coefficients[i] = (i > 0 ? coefficients[i - 1] : 0) - (root * coefficients[i]);
    }
  }
  return coefficients;
}

/// Toom and Cook's construction: evaluate at some points and at infinity, then interpolate.
struct WinogradMatrices {
  explicit WinogradMatrices(const Tiling& tiling) : result(tiling.tile) {
    // Points that are spread evenly on a log scale round several times less than 0, ±1 and ±2.
    const std::map<int64_t, Row> for_size{{1, {}},
                                          {4, {0, 1, -1}},
                                          {6, {0, 0.625, -0.625, 1.5, -1.5}},
                                          {7, {0.4375, -0.4375, 1, -1, 2.25, -2.25}}};
    const Row& points = for_size.at(tiling.points());
    const int64_t tile = tiling.tile;
    const Ints taps = sequence(0, tiling.piece());
    for (const double point : points) {
      Row others = points;
      std::erase(others, point);
      double scale = 1;
      for (const double other : others) scale *= point - other;
      image.push_back(polynomial(others, points.size() + 1));
      filter.push_back(map_each(taps, [&](int64_t i) { return std::pow(point, i) / scale; }));
      for (int64_t i = 0; i < tile; ++i) result[i].push_back(std::pow(point, i));
    }
    image.push_back(polynomial(points, points.size() + 1));
    filter.push_back(map_each(taps, [&](int64_t i) { return i == taps.back() ? 1.0 : 0.0; }));
    for (int64_t i = 0; i < tile; ++i) result[i].push_back(i + 1 == tile ? 1 : 0);
  }

  Matrix image;
  Matrix filter;
  Matrix result;
};

Expr number(double value) { return literal(Scalar::from_double(DataType::Float32, value)); }

/// Gives options[index]. The tests vanish where the loop over the index is unrolled.
Expr select_by(const Dim& index, const Exprs& options) {
  Expr chosen = options.back();
  for (int64_t i = std::ssize(options) - 1; i-- > 0;) {
    chosen = guard(at_most(index, i), options[i], chosen);
  }
  return chosen;
}

Expr weighted_sum(const Row& weights, const Exprs& terms) {
  Expr sum;
  for (size_t i = terms.size(); i-- > 0;) {
    if (weights[i] == 0) continue;
    const Expr weight = number(weights[i]);
    sum = sum ? kernel::apply(ScalarOp::MulAdd, {weight, terms[i], sum})
              : kernel::apply(ScalarOp::Mul, {weight, terms[i]});
  }
  return sum;
}

/// Element `index` of the matrix times a vector.
Expr transformed(const Matrix& matrix, const Dim& index, const std::function<Expr(int64_t)>& term) {
  const Exprs terms = map_each(sequence(0, matrix[0].size()), term);
  return select_by(index,
                   map_each(matrix, [&](const Row& row) { return weighted_sum(row, terms); }));
}

/// This equals `transformed`, and makes less code where the loop over the index is not unrolled.
Expr transformed_compactly(const Matrix& matrix, const Dim& index,
                           const std::function<Expr(int64_t)>& term) {
  Expr sum = number(0);
  for (const int64_t i : sequence(0, matrix[0].size())) {
    const Exprs column = map_each(matrix, [&](const Row& row) { return number(row[i]); });
    sum = kernel::apply(ScalarOp::MulAdd, {select_by(index, column), term(i), sum});
  }
  return sum;
}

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
  const auto is_unchanged_by = [](const Expr& factor, const Substitution& values) {
    Dims dims = dims_of(factor);
    for (const Access& access : loads_of(factor)) append(dims, access.index);
    return substitute(dims, values) == dims;
  };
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

struct WinogradStages {
  /// Each comes after those that it reads.
  std::vector<Stage> producers;
  Stage result;
  autoschedule::ScheduleConfig fallback_schedule;
};

class WinogradRewriter {
 public:
  WinogradRewriter(const Stage& stage, Match found) : stage_(stage), found_(std::move(found)) {}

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

    const Buffer u = transformed_filter();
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
  Buffer transformed_filter() {
    const Axes axes = joined(
        joined({axis("p", down_.points()), axis("q", across_.points())}, depth(AxisKind::Spatial)),
        {axis("k", extent(Filter))});
    return add(names_.filter, axes, [&](const Dims& i) {
      const Dim first = across_.pieces() > 1 ? i[2] * across_.piece() : 0;
      const Expr exact = transformed_compactly(by_rows_.filter, i[0], [&](int64_t down) {
        return transformed_compactly(by_columns_.filter, i[1], [&](int64_t across) {
          return guard(at_most(first + across, across_.window - 1),
                       weight({down, first + across, i.rbegin()[1], i.back()}), number(0));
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
                     pixel({place[0], y, x, i[3]}), number(0));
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
      const Dims in_filter = joined(joined({i[1], i[2]}, part(i, 4)), {i[3]});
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
  Axes axes_ = image_axes(stage_);
  const Tiling& down_ = found_.tilings.down;
  const Tiling& across_ = found_.tilings.across;
  WinogradMatrices by_rows_{down_};
  WinogradMatrices by_columns_{across_};
  WinogradNames names_{stage_.name()};
  DataType factor_type_ = winograd_factor_type(stage_, across_.tile);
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

bool uses_winograd(const autoschedule::ScheduleConfig& config) {
  return std::ranges::any_of(config.transforms(), [](const auto& entry) {
    return entry.param.transform == autoschedule::ScheduleTransform::Winograd;
  });
}

void transforms::winograd(Plan& plan, StagePlan& convolution, int64_t tile_size) {
  if (convolution.is_transformed) refuse("it must come before the stage's other transforms");
  if (tile_size != 2 && tile_size != 4) refuse("the tile must be 2 or 4");
  const auto found = match(convolution.stage, tile_size);
  if (!found) {
    refuse(
        "it is no 3x3 float32 convolution with strides and dilations of 1, nor one along a single "
        "axis with a stride of 1 and a tile of 4");
  }
  const WinogradStages made = WinogradRewriter(convolution.stage, *found).run();
  for (const Stage& stage : made.producers) plan.add_producer(convolution, stage);
  convolution = StagePlan(made.result);
  apply_transforms(plan, made.fallback_schedule);
}

}  // namespace minitvm::schedule
