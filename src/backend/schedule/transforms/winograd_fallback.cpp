#include "backend/schedule/transforms/winograd_fallback.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

/// The [n, y, x] of point (p, q) of tile t. The last tiles repeat the image's last row and column.
Dims output_at(const TiledConvolution& convolution, const Dims& tpq) {
  const Dims place = unflatten(tpq[0], convolution.grid());
  const auto& [down, across] = convolution.tilings;
  return {place[0], min(down.position(place[1], tpq[1]), down.outputs - 1),
          min(across.position(place[2], tpq[2]), across.outputs - 1)};
}

}  // namespace

Axes named_axes(const Names& names, const Dims& extents, size_t reduced) {
  Axes axes;
  for (size_t i = 0; i < names.size(); ++i) {
    const AxisKind kind = i + reduced < names.size() ? AxisKind::Spatial : AxisKind::Reduce;
    axes.push_back({Symbol::index(names[i], extents[i]), kind});
  }
  return axes;
}

WinogradFallback::WinogradFallback(const TiledConvolution& convolution) : name_(convolution.name) {
  using enum ScalarOp;
  const Tiling& down = convolution.tilings.down;
  const Tiling& across = convolution.tilings.across;
  const Dim tiles = product(convolution.grid());
  // Gives the pixel that one tap reads for the output at [n, y, x].
  const auto read = [&](const Dims& at, const Dim& row, const Dim& column) {
    return Dims{at[0], at[1] + (row * down.dilation), at[2] + (column * across.dilation)};
  };

  Axes axes =
      named_axes({"n", "y", "x", "c"},
                 {convolution.batch, down.pixels(), across.pixels(), convolution.channels}, 1);
  const Expr pixel = convolution.pixel(coordinates_of(axes));
  const Buffer energy = add("energy", axes, kernel::apply(Mul, {pixel, pixel}), Add);

  axes = named_axes({"n", "y", "x"}, {convolution.batch, down.outputs, across.outputs});
  Dims i = coordinates_of(axes);
  Expr total = load(energy, i);
  for (const int64_t tap : sequence(1, down.window * across.window)) {
    total = kernel::apply(Add,
                          {total, load(energy, read(i, tap / across.window, tap % across.window))});
  }
  const Buffer window = add("window", axes, total);

  const auto over_tile = [&](const Name& name, ScalarOp combiner, int64_t more) {
    const Axes points = named_axes({"t", "p", "q"}, {tiles, down.tile, across.tile + more}, 2);
    return add(name, points, load(window, output_at(convolution, coordinates_of(points))),
               combiner);
  };
  // The zeros that fill up a window's last piece make a tile read into the windows after it.
  const Buffer all = over_tile("all", Add, (across.pieces() * across.piece()) - across.window);
  const Buffer weakest = over_tile("weakest", Min, 0);

  // A difference is compared, and not its two sides, so that infinite ones fail as a NaN does.
  axes = named_axes({"t"}, {tiles});
  i = coordinates_of(axes);
  const double most = kMostContrast * static_cast<double>(down.tile * across.tile);
  const Expr limit =
      kernel::apply(Mul, {load(weakest, i), literal(Scalar::from_double(DataType::Float32, most))});
  const Expr excess = kernel::apply(Sub, {load(all, i), limit});
  even_ = add("even", axes, kernel::apply(LessEqual, {excess, zero(DataType::Float32)}));

  axes = named_axes({"t", "p", "q", "k", "down", "across", "c"},
                    {tiles, down.tile, across.tile, convolution.filters, down.window, across.window,
                     convolution.channels},
                    3);
  i = coordinates_of(axes);
  const Exprs factors{
      convolution.pixel(joined(read(output_at(convolution, i), i[4], i[5]), {i[6]})),
      convolution.weight({i[4], i[5], i[6], i[3]})};
  direct_ = add("direct", axes, kernel::apply(Mul, factors), Add);
  stages_.back().data_indices = {if_uneven(i[0])};
}

autoschedule::ScheduleConfig WinogradFallback::schedule() const {
  constexpr int64_t kLanes = 16;  // a target with narrower vectors takes several
  const Name energy = name_ + ".energy";
  const Name window = name_ + ".window";
  const Name& even = even_->name;
  const Name& direct = direct_->name;
  autoschedule::ScheduleConfig config;
  const auto at = [&](const Name& stage, const Name& loop, const Param& param) {
    config.add_transform(LoopRef{stage, loop}.path(), param);
  };
  at(energy, "c", Param::rfactor(kLanes));
  at(partial(energy), outer("c"), Param::reorder({inner("c")}));
  at(partial(energy), inner("c"), Param::vectorize());
  config.add_compute_at(partial(energy), LoopRef{energy, "x"}.path());
  at(energy, inner("c"), Param::vectorize());
  at(window, "x", Param::vectorize(kLanes / 2));
  at(even, "t", Param::parallel());
  at(direct, "k", Param::split(kLanes));
  at(direct, outer("k"), Param::reorder({"p", "down", "across", "c", "q", inner("k")}));
  at(direct, "t", Param::parallel());
  at(direct, "q", Param::unroll());
  at(direct, inner("k"), Param::vectorize());
  for (const Name& stage : {energy, window}) {
    at(stage, "n", Param::parallel());
    at(stage, "y", Param::parallel());
  }
  for (const Name& stage : {name_ + ".all", name_ + ".weakest"}) {
    at(stage, "q", Param::unroll());
    config.add_compute_at(stage, LoopRef{even, "t"}.path());
  }
  return config;
}

Expr WinogradFallback::result(const Dims& index, const Expr& transformed) const {
  const DataIndex uneven = if_uneven(index[0]);
  return lookup(uneven.symbol, uneven.position, load(direct_, index), transformed);
}

Buffer WinogradFallback::add(const Name& name, const Axes& axes, const Expr& value,
                             std::optional<ScalarOp> combiner) {
  return stages_.emplace_back(local_stage(name_ + "." + name, axes, value, combiner)).target.buffer;
}

/// An index whose extent is 1 is in range only where it is 0, that is, where the tile is not even.
DataIndex WinogradFallback::if_uneven(const Dim& tile) const {
  return {Symbol::index("uneven", 1), convert(load(even_, {tile}), DataType::Int64), true};
}

}  // namespace minitvm::schedule
