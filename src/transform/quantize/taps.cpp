#include "transform/quantize/taps.h"

#include "graph/nn/movement.h"
#include "support/base/containers.h"
#include "transform/optimize/use_def.h"

namespace minitvm::quantize {

Taps::Taps(Editor& editor, const ir::Module& module, const std::vector<Site>& sites)
    : editor_(editor) {
  std::map<const ir::Node*, Ints> taps_at;
  for (const Site& site : sites) {
    taps_at[site.node].push_back(std::ssize(rows_));
    rows_.push_back(
        editor.builder().apply(ir::Constant{Tensor(DataType::Float32, {0, site.columns})}));
  }
  optimize::for_each_layer(module.entry().body, [&](const ir::Node& node) {
    if (!optimize::is_container(node)) return;
    for (const ir::Region& region : node.regions) {
      optimize::for_each_layer(region, [&](const ir::Node& inner) {
        if (taps_at.contains(&inner)) append(inside_[&node], taps_at.at(&inner));
      });
    }
  });
}

void Taps::add(size_t tap, const nn::Array& rows) {
  const nn::Array before(editor_.builder(), rows_[tap]);
  const Dim count = product(part(rows.shape(), 0, rows.rank() - 1));
  const nn::Array matrix = reshape(rows, {count, before.extent(1)});
  rows_[tap] = (before.extent(0) == 0 ? matrix : nn::concat({before, matrix}, 0)).value();
}

nn::Arrays Taps::copy(const ir::Node& node, const nn::Arrays& operands) {
  if (!inside_.contains(&node)) return editor_.copy();
  ir::Builder& builder = editor_.builder();
  const ir::Values x = nn::values_of(operands);
  if (node.is<ir::Composite>()) {
    return nn::arrays_of(builder, editor_.rewriter().splice(node.regions[0], x));
  }

  // The taps go in after a loop's carries, and come out after those or after a branch's results.
  const Ints& taps = inside_.at(&node);
  const size_t place = node.is<ir::Scan>() ? node.as<ir::Scan>()->carries : node.results.size();
  const auto with_rows = [&](const ir::Values& values) {
    return joined(joined(part(values, 0, place), pick(rows_, taps)), part(values, place));
  };
  const auto take_rows = [&](const ir::Values& values) {
    for (size_t i = 0; i < taps.size(); ++i) rows_[taps[i]] = values[place + i];
    return joined(part(values, 0, place), part(values, place + taps.size()));
  };
  const auto splice = [&](size_t region, const ir::Values& params) {
    return editor_.rewriter().splice(node.regions[region], params);
  };
  const auto body = [&](const ir::Values& params) {
    return with_rows(splice(node.regions.size() - 1, take_rows(params)));
  };

  ir::Values results;
  if (node.is<ir::If>()) {
    const auto branch = [&, before = rows_](size_t region) {
      return [&, before, region](const ir::Values&) {
        rows_ = before;
        return with_rows(splice(region, {}));
      };
    };
    results = builder.branch(x[0], branch(0), branch(1));
  } else if (node.is<ir::While>()) {
    const auto test = [&](const ir::Values& params) { return splice(0, part(params, 0, place)); };
    results = builder.loop(with_rows(x), test, body);
  } else {
    ir::Scan scan = std::get<ir::Scan>(editor_.op());
    scan.carries += std::ssize(taps);
    results = builder.scan(scan, with_rows(x), body);
  }
  return nn::arrays_of(builder, take_rows(results));
}

void Taps::finish() {
  for (const ir::Value rows : rows_) editor_.add_output("tap", {editor_.builder(), rows});
}

}  // namespace minitvm::quantize
