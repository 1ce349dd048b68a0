#include "backend/lower/scalars.h"

namespace minitvm::lower {
namespace {

void raise_failed_check(Frame& frame, const host::Address& record,
                        const std::vector<const ir::Node*>& checks) {
  const auto field = [&](int64_t i) {
    const Symbol value("n", Interval());
    const host::Address at{record.slot, record.offset + i * size_of(DataType::Int64)};
    frame.emit(host::ReadScalar{value, at, DataType::Int64});
    return Dim(value);
  };
  const Dim failed = field(0);
  host::Code raise;
  host::Code* const outer = std::exchange(frame.code, &raise);
  for (int64_t i = 0; i < std::ssize(checks); ++i) {
    const auto& check = *checks[i]->as<ir::Require>();
    const Dims shown = map_each(sequence(1, check.shown.size() + 1), field);
    frame.emit(host::Check{at_most(i + 2, failed), checks[i]->source, check.message, shown});
  }
  frame.code = outer;
  frame.emit(host::Branch{at_most(1, failed)}, {raise, {}});
}

}  // namespace

void emit_scalar_launch(const ModuleContext& context, Frame& frame, const ir::Node& composite,
                        const scalar::ScalarNest& made, std::vector<host::Address> outputs) {
  const ir::Region& body = composite.regions[0];
  const bool is_loop = body.nodes[0].is<ir::While, ir::Scan>();
  const size_t nest =
      context.kernels.add_nest(made.nest, is_loop ? name_of(body.nodes[0].op) : "run");
  host::Site& site =
      context.program.sites.emplace_back(host::Site{context.kernels.nests()[nest].name});
  for (const ir::Node& node : body.nodes) {
    if (!node.source.empty() && !contains(site.sources, node.source))
      site.sources.push_back(node.source);
  }

  std::optional<Frame::Place> record;
  if (!made.checks.empty()) {
    record = frame.acquire(bytes_of(made.nest.params.back()));
    outputs.push_back(record->address);
  }
  const auto inputs = map_each(made.inputs, [&](ir::Value x) { return frame.address(x); });
  frame.emit(host::Launch{nest,
                          {joined(inputs, outputs), to_dims(made.nest.sizes)},
                          context.program.sites.size() - 1,
                          0});
  if (!record) return;
  raise_failed_check(frame, record->address, made.checks);
  frame.release(*record);
}

}  // namespace minitvm::lower
