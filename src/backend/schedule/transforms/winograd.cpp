#include "backend/schedule/transforms/winograd.h"

#include <algorithm>
#include <cmath>

#include "backend/schedule/transforms/table.h"
#include "backend/schedule/transforms/transforms.h"
#include "backend/schedule/transforms/winograd_fallback.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;
using Row = std::vector<double>;
using Matrix = std::vector<Row>;

constexpr int64_t kWindow = 3;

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
  explicit WinogradMatrices(int64_t tile) : result(tile) {
    // Points that are spread evenly on a log scale round several times less than 0, ±1 and ±2.
    const Row points = tile == 2 ? Row{0, 1, -1} : Row{0, 0.625, -0.625, 1.5, -1.5};
    for (const double point : points) {
      Row others = points;
      std::erase(others, point);
      double scale = 1;
      for (const double other : others) scale *= point - other;
      image.push_back(polynomial(others, points.size() + 1));
      filter.push_back({1 / scale, point / scale, point * point / scale});
      for (int64_t i = 0; i < tile; ++i) result[i].push_back(std::pow(point, i));
    }
    image.push_back(polynomial(points, points.size() + 1));
    filter.push_back({0, 0, 1});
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

/// Gives the image's factor and the filter's, if the stage is a convolution that the method suits.
std::optional<std::pair<Expr, Expr>> match(const Stage& stage) {
  const auto factors = factors_of(stage);
  const Axes& axes = stage.axes;
  if (!factors || !stage.is_reduction() || stage.value->dtype != DataType::Float32 ||
      is_conditional(stage.value) || axes.size() != Count ||
      axes_of_kind(axes, AxisKind::Spatial).size() != Down || axes[Down].extent() != kWindow ||
      axes[Across].extent() != kWindow) {
    return std::nullopt;
  }
  const auto symbol = [&](Position position) { return axes[position].symbol; };
  const auto is_unchanged_by = [](const Expr& factor, const Substitution& values) {
    Dims dims = dims_of(factor);
    for (const Access& access : loads_of(factor)) append(dims, access.index);
    return substitute(dims, values) == dims;
  };
  const Substitution slid{{symbol(Height), Dim(symbol(Height)) + symbol(Down)},
                          {symbol(Width), Dim(symbol(Width)) + symbol(Across)},
                          {symbol(Down), 0},
                          {symbol(Across), 0},
                          {symbol(Filter), 0}};
  const Substitution still{{symbol(Batch), 0}, {symbol(Height), 0}, {symbol(Width), 0}};
  for (const auto& [image, filter] : {*factors, std::pair(factors->second, factors->first)}) {
    if (is_unchanged_by(image, slid) && is_unchanged_by(filter, still)) return {{image, filter}};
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
  WinogradRewriter(const Stage& stage, int64_t tile)
      : stage_(stage), tile_(tile), matrices_(tile) {}

  WinogradStages run(const Expr& image, const Expr& filter) {
    const auto pixel = [&](const Dims& i) { return at(image, {i[0], i[1], i[2], 0, 0, 0, i[3]}); };
    const auto weight = [&](const Dims& i) {
      return at(filter, {0, 0, 0, i[3], i[0], i[1], i[2]});
    };
    const Axes spatial = part(stage_.axes, 0, Down);
    const TiledConvolution convolution{
        stage_.name(), extents_of(spatial), extent(Channel), tile_, pixel, weight};
    const WinogradFallback fallback(convolution);
    grid_ = convolution.grid();
    stages_ = fallback.stages();

    const Buffer u =
        add(names_.filter,
            {side("p"), side("q"), axis("c", extent(Channel)), axis("k", extent(Filter))},
            [&](const Dims& i) {
              const Expr exact = transformed_compactly(matrices_.filter, i[0], [&](int64_t down) {
                return transformed_compactly(matrices_.filter, i[1], [&](int64_t across) {
                  return weight({down, across, i[2], i[3]});
                });
              });
              return convert(exact, factor_type_);
            });
    const Buffer columns = add(names_.columns, tiles(side("p"), "c", Channel), [&](const Dims& i) {
      const Dims place = unflatten(i[0], grid_);
      return transformed(matrices_.image, i[1], [&](int64_t down) {
        const Dim y = place[1] * tile_ + down;
        const Dim x = place[2] * tile_ + i[2];
        return guard(is_inside(y, Height) & is_inside(x, Width), pixel({place[0], y, x, i[3]}),
                     number(0));
      });
    });
    const Buffer v = add(names_.tiles, tiles(side("p"), "c", Channel), [&](const Dims& i) {
      const auto column = [&](int64_t q) { return load(columns, {i[0], i[1], q, i[3]}); };
      return convert(transformed(matrices_.image, i[2], column), factor_type_);
    });
    const Axis depth{axis("c", extent(Channel)).symbol, AxisKind::Reduce};
    const Buffer products =
        add(names_.products, joined(tiles(side("p"), "k", Filter), {depth}), [&](const Dims& i) {
          return kernel::apply(ScalarOp::Mul,
                               {convert(load(v, {i[0], i[1], i[2], i[4]}), DataType::Float32),
                                convert(load(u, {i[1], i[2], i[4], i[3]}), DataType::Float32)});
        });
    const Buffer rows = add(names_.rows, tiles(axis("p", tile_), "k", Filter), [&](const Dims& i) {
      return transformed(matrices_.result, i[1],
                         [&](int64_t p) { return load(products, {i[0], p, i[2], i[3]}); });
    });

    const Dims i = coordinates_of(spatial);
    const Dim t = flatten({i[Batch], floordiv(i[Height], tile_), floordiv(i[Width], tile_)}, grid_);
    const Expr value = transformed(matrices_.result, mod(i[Width], tile_), [&](int64_t q) {
      return load(rows, {t, mod(i[Height], tile_), q, i[Filter]});
    });
    const Dims point{t, mod(i[Height], tile_), mod(i[Width], tile_), i[Filter]};
    return {stages_, {spatial, stage_.target, fallback.result(point, value)}, fallback.schedule()};
  }

 private:
  const Dim& extent(Position position) const { return stage_.axes[position].extent(); }
  static Axis axis(const Name& name, const Dim& extent) { return {Symbol::index(name, extent)}; }
  Axis side(const Name& name) const { return axis(name, tile_ + kWindow - 1); }
  Axes tiles(const Axis& p, const Name& last, Position channels) const {
    return {axis("t", product(grid_)), p, side("q"), axis(last, extent(channels))};
  }

  /// The last tile may reach past the image.
  Condition is_inside(const Dim& coordinate, Position position) const {
    if (mod(extent(position), tile_) == 0) return {};
    return at_most(coordinate, extent(position) + kWindow - 2);
  }

  Expr at(const Expr& factor, const Dims& coordinates) const {
    Substitution values;
    for (size_t i = 0; i < Count; ++i) values.emplace(stage_.axes[i].symbol, coordinates[i]);
    return substitute(factor, values);
  }

  Buffer add(const Name& name, const Axes& axes, const std::function<Expr(const Dims&)>& value) {
    const auto combiner = axes.back().kind == AxisKind::Reduce ? stage_.combiner : std::nullopt;
    return stages_.emplace_back(local_stage(name, axes, value(coordinates_of(axes)), combiner))
        .target.buffer;
  }

  const Stage& stage_;
  int64_t tile_;
  WinogradMatrices matrices_;
  WinogradNames names_{stage_.name()};
  DataType factor_type_ = winograd_factor_type(stage_, tile_);
  Dims grid_;
  std::vector<Stage> stages_;
};

}  // namespace

bool suits_winograd(const Stage& stage) { return match(stage).has_value(); }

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
  const auto factors = match(convolution.stage);
  if (!factors) refuse("it is no 3x3 float32 convolution with strides and dilations of 1");
  const WinogradStages made =
      WinogradRewriter(convolution.stage, tile_size).run(factors->first, factors->second);
  for (const Stage& stage : made.producers) plan.add_producer(convolution, stage);
  convolution = StagePlan(made.result);
  apply_transforms(plan, made.fallback_schedule);
}

}  // namespace minitvm::schedule
