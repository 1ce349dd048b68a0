#include "backend/schedule/transforms/winograd_gradient.h"

#include <algorithm>

#include "backend/schedule/analysis.h"
#include "backend/schedule/transforms/table.h"
#include "backend/schedule/transforms/winograd_fallback.h"
#include "backend/schedule/transforms/winograd_matrices.h"
#include "support/base/checked.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

/// A gradient's factors, of which the image comes first. Its axes are [down, across, c, k] and then
/// [n, y, x].
std::optional<std::pair<Expr, Expr>> image_and_cotangent(const Stage& stage) {
  const auto factors = factors_of(stage);
  if (!factors || !stage.is_reduction() || stage.value->dtype != DataType::Float32 ||
      is_conditional(stage.value) || stage.axes.size() != 7 || spatial_axes(stage).size() != 4 ||
      stage.axes[0].extent() != 3 || stage.axes[1].extent() != 3) {
    return std::nullopt;
  }
  const auto i = [&](size_t axis) { return stage.axes[axis].symbol; };
  const Substitution slid{
      {i(5), Dim(i(5)) + i(0)}, {i(6), Dim(i(6)) + i(1)}, {i(0), 0}, {i(1), 0}, {i(3), 0}};
  const Substitution still{{i(0), 0}, {i(1), 0}, {i(2), 0}};
  for (const auto& both : {*factors, std::pair(factors->second, factors->first)}) {
    if (is_unchanged_by(both.first, slid) && is_unchanged_by(both.second, still)) return both;
  }
  return std::nullopt;
}

class GradientRewriter {
 public:
  GradientRewriter(const Stage& stage, int64_t tile)
      : stage_(stage),
        tile_(tile),
        image_{image_and_cotangent(stage).value().first, extent(2), tile + 2, 2},
        cotangent_{image_and_cotangent(stage).value().second, extent(3), tile, 0} {}

  WinogradStages run() {
    const Buffer even = evenness();
    const auto if_uneven = [&] {
      return DataIndex{Symbol::index("uneven", 1), convert(load(even, {}), DataType::Int64), true};
    };
    const Buffer direct =
        add(names_.direct, {"p", "q", "c", "k", "n", "y", "x"}, extents_of(stage_.axes), 3,
            [&](const Dims& i) { return at(stage_.value, i); });
    stages_.back().data_indices = {if_uneven()};

    const Buffer parts = sums_by_part();
    const auto of_part = [&](const Dim& part, const Dims& i) {
      return load(parts, {part, floordiv(i[2], image_.panel), floordiv(i[3], cotangent_.panel),
                          mod(i[2], image_.panel), i[0], i[1], mod(i[3], cotangent_.panel)});
    };
    const Axes axes = spatial_axes(stage_);
    const Dims i = coordinates_of(axes);
    Expr sum = of_part(0, i);
    if (parts_ != 1) {
      const Buffer total = add(stage_.name() + ".total", joined(names_of(axes), {"part"}),
                               joined(extents_of(axes), {parts_}), 1,
                               [&](const Dims& j) { return of_part(j[4], j); });
      sum = load(total, i);
    }
    const DataIndex uneven = if_uneven();
    return {stages_,
            {axes, stage_.target, lookup(uneven.symbol, uneven.position, load(direct, i), sum)},
            direct_schedule()};
  }

 private:
  /// The image or the cotangent.
  struct Factor {
    Expr value;
    Dim channels;
    /// The side of a tile before it is transformed, and how far the factor reaches past the
    /// outputs.
    int64_t side;
    int64_t margin;
    int64_t panel = winograd_panel(channels);
    Dim panels = ceildiv(channels, panel);
  };

  const Dim& extent(size_t axis) const { return stage_.axes[axis].extent(); }

  Expr at(const Expr& value, const Dims& coordinates) const {
    Substitution values;
    for (size_t i = 0; i < coordinates.size(); ++i)
      values.emplace(stage_.axes[i].symbol, coordinates[i]);
    return substitute(value, values);
  }

  Expr element(const Factor& factor, const Dims& pixel, const Dim& channel) const {
    return at(factor.value, joined({0, 0, channel, channel}, pixel));
  }

  /// The factor's [n, y, x]. An image with no outputs may be smaller than a window.
  Dims pixels(const Factor& factor) const {
    const auto side = [&](const Dim& outputs) {
      return outputs + (min(outputs, 1) * factor.margin);
    };
    return {extent(4), side(extent(5)), side(extent(6))};
  }

  /// What `read` gives at a point of a tile. The last tiles repeat the last pixels, which needs no
  /// branch. A factor of 0 in the cotangent then takes those out of the sum.
  Expr in_tile(const Factor& factor, const Dims& tpq,
               const std::function<Expr(const Dims&)>& read) const {
    Exprs weights;
    const auto clamped = [&](const Dim& coordinate, const Dim& size) {
      weights.push_back(guard(at_most(coordinate, size - 1), float_literal(1), float_literal(0)));
      return min(coordinate, size - 1);
    };
    Dims pixel = unflatten(clamped(tpq[0], product(grid_)), grid_);
    for (const size_t i : {1, 2}) {
      pixel[i] = (pixel[i] * tile_) + tpq[i];
      if (mod(extent(4 + i), tile_) != 0) pixel[i] = clamped(pixel[i], pixels(factor)[i]);
    }
    Expr value = read(pixel);
    if (&factor == &image_) return value;
    for (const Expr& weight : weights) value = kernel::apply(ScalarOp::Mul, {value, weight});
    return value;
  }

  Buffer transformed_tiles(const Factor& factor, const CoefficientMatrix& matrix, const Name& half,
                           const Name& whole, const Name& channel) {
    const Names axes{"block", channel + "s", "t", "p", "q", channel};
    const auto shape = [&](int64_t across) {
      return Dims{parts_ * blocks_in_part_, factor.panels, block_, tile_ + 2, across, factor.panel};
    };
    const Buffer columns = add(half, axes, shape(factor.side), 0, [&](const Dims& i) {
      const Dim c = (i[1] * factor.panel) + i[5];
      const auto read = [&](const Dims& pixel) {
        return guard(at_most(c, factor.channels - 1), element(factor, pixel, c), float_literal(0));
      };
      return transformed(matrix, i[3], [&](int64_t down) {
        return in_tile(factor, {(i[0] * block_) + i[2], down, i[4]}, read);
      });
    });
    return add(whole, axes, shape(tile_ + 2), 0, [&](const Dims& i) {
      return transformed(matrix, i[4], [&](int64_t q) {
        return load(columns, {i[0], i[1], i[2], i[3], q, i[5]});
      });
    });
  }

  Buffer sums_by_part() {
    const WinogradMatrices matrices({.window = 3, .tile = tile_});
    const Buffer v = transformed_tiles(image_, matrices.image, names_.columns, names_.tiles, "c");
    const Buffer g = transformed_tiles(cotangent_, transposed(matrices.result), names_.slopes,
                                       names_.cotangents, "k");
    const Dim blocks = parts_ * blocks_in_part_;
    const int64_t points = tile_ + 2;
    const Names axes{"cs", "ks", "c", "p", "q", "k"};
    const auto shape = [&](const Dim& first, int64_t down, int64_t across) {
      return Dims{first, image_.panels, cotangent_.panels, image_.panel,
                  down,  across,        cotangent_.panel};
    };
    const Buffer products =
        add(names_.products, joined(joined({"block"}, axes), {"t"}),
            joined(shape(blocks, points, points), {block_}), 1, [&](const Dims& i) {
              return kernel::apply(ScalarOp::Mul, {load(v, {i[0], i[1], i[7], i[4], i[5], i[3]}),
                                                   load(g, {i[0], i[2], i[7], i[4], i[5], i[6]})});
            });
    const CoefficientMatrix back = transposed(matrices.filter);
    const Buffer rows =
        add(names_.rows, joined({"block"}, axes), shape(blocks, 3, points), 0, [&](const Dims& i) {
          return transformed(back, i[4], [&](int64_t p) {
            return load(products, {i[0], i[1], i[2], i[3], p, i[5], i[6]});
          });
        });
    const auto block = [&](const Dims& i) { return (i[0] * blocks_in_part_) + i[7]; };
    const auto tap = [&](const Dims& i) {
      return transformed(back, i[5], [&](int64_t q) {
        return load(rows, {block(i), i[1], i[2], i[3], i[4], q, i[6]});
      });
    };
    const Buffer parts = add(names_.parts, joined(joined({"part"}, axes), {"block"}),
                             joined(shape(parts_, 3, 3), {blocks_in_part_}), 1, tap);
    stages_.back().domain = at_most(block(coordinates_of(stages_.back().axes)), blocks_ - 1);
    return parts;
  }

  /// Compares the energy of all the pairs of pixels that share a tile with that of the pairs which
  /// the weakest tap multiplies.
  Buffer evenness() {
    using enum ScalarOp;
    const auto named = [&](const Name& suffix) { return stage_.name() + "." + suffix; };
    const auto energies = [&](const Factor& factor, const Name& what) {
      const auto square = [&](const Dims& i) {
        const Expr x = element(factor, part(i, 0, 3), i[3]);
        return kernel::apply(Mul, {x, x});
      };
      const Buffer each = add(named(what + ".energy"), {"n", "y", "x", "c"},
                              joined(pixels(factor), {factor.channels}), 1, square);
      const Buffer tiles =
          add(named(what + ".tile"), {"t", "p", "q"}, {product(grid_), factor.side, factor.side}, 2,
              [&](const Dims& i) {
                return in_tile(factor, i, [&](const Dims& pixel) { return load(each, pixel); });
              });
      return std::pair(each, tiles);
    };
    const auto x = energies(image_, "image");
    const auto g = energies(cotangent_, "cotangent");
    const Buffer all = add(named("all"), {"t"}, {product(grid_)}, 1, [&](const Dims& i) {
      return kernel::apply(Mul, {load(x.second, i), load(g.second, i)});
    });
    const Buffer taps = add(
        named("taps"), {"p", "q", "n", "y", "x"}, joined({3, 3}, pixels(cotangent_)), 3,
        [&](const Dims& i) {
          return kernel::apply(
              Mul, {load(x.first, {i[2], i[3] + i[0], i[4] + i[1]}), load(g.first, part(i, 2))});
        });
    // A difference is compared, and not its two sides, so that infinite ones fail as a NaN does.
    return add(named("even"), {}, {}, 0, [&](const Dims&) {
      Expr weakest = load(taps, {0, 0});
      for (const int64_t tap : sequence(1, 9))
        weakest = kernel::apply(Min, {weakest, load(taps, {tap / 3, tap % 3})});
      const auto pixels = static_cast<double>(image_.side * image_.side);
      const Expr limit = kernel::apply(Mul, {weakest, float_literal(kMostContrast * pixels)});
      return kernel::apply(LessEqual,
                           {kernel::apply(Sub, {load(all, {}), limit}), float_literal(0)});
    });
  }

  /// The direct method and the sums over tiles come with their schedule, as a convolution's do.
  autoschedule::ScheduleConfig direct_schedule() const {
    constexpr int64_t kLanes = 16;  // a target with narrower vectors takes several
    autoschedule::ScheduleConfig config;
    const auto at = [&](const Name& stage, const Name& loop, const Param& param) {
      config.add_transform(LoopRef{stage, loop}.path(), param);
    };
    const Name& direct = names_.direct;
    at(direct, "k", Param::split(kLanes));
    at(direct, "c", Param::reorder({outer("k"), "n", "y", "x", "p", "q", inner("k")}));
    at(direct, "c", Param::parallel());
    for (const char* loop : {"p", "q"}) at(direct, loop, Param::unroll());
    at(direct, inner("k"), Param::vectorize());
    for (const char* suffix : {".image.tile", ".cotangent.tile"}) {
      at(stage_.name() + suffix, "t", Param::parallel());
      at(stage_.name() + suffix, "q", Param::unroll());
    }
    return config;
  }

  /// Adds a stage, which sums over its last `reduced` axes if there are any.
  Buffer add(const Name& name, const Names& axis_names, const Dims& extents, size_t reduced,
             const std::function<Expr(const Dims&)>& value) {
    const Axes axes = named_axes(axis_names, extents, reduced);
    const auto combiner = reduced > 0 ? stage_.combiner : std::nullopt;
    return stages_.emplace_back(local_stage(name, axes, value(coordinates_of(axes)), combiner))
        .target.buffer;
  }

  /// A block has at most this many tiles.
  static constexpr int64_t kBlock = 32;
  /// The parts and the pairs of panels make about this many tasks.
  static constexpr int64_t kTasks = 16;

  const Stage& stage_;
  int64_t tile_;
  Factor image_;
  Factor cotangent_;
  WinogradGradientNames names_{stage_.name()};
  Dims grid_{extent(4), ceildiv(extent(5), tile_), ceildiv(extent(6), tile_)};
  int64_t block_ = balanced_factor(product(grid_).as_constant().value_or(kBlock), kBlock);
  Dim blocks_ = ceildiv(product(grid_), block_);
  int64_t parts_ = std::min(ceil_div(kTasks, typical(product({image_.panels, cotangent_.panels}))),
                            std::max<int64_t>(blocks_.range().high, 1));
  Dim blocks_in_part_ = ceildiv(blocks_, parts_);
  std::vector<Stage> stages_;
};

}  // namespace

bool is_filter_gradient(const Stage& stage) { return image_and_cotangent(stage).has_value(); }

WinogradStages filter_gradient_stages(const Stage& stage, int64_t tile) {
  return GradientRewriter(stage, tile).run();
}

}  // namespace minitvm::schedule
