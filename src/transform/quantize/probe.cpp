#include "transform/quantize/probe.h"

#include "graph/nn/movement.h"
#include "support/base/containers.h"
#include "transform/quantize/taps.h"

namespace minitvm::quantize {

ir::Module probed(const Network& network, const std::vector<Observed>& observed) {
  const auto site_of = [&](const Observed& each) -> Taps::Site {
    if (each.layer != nullptr) return {each.layer->node, each.layer->input_channels()};
    // A value that no layer reads comes from a convolution or a carrier, so it has a producer.
    return {network.use_def.producer(each.value), 1};
  };
  const auto sites = map_each(observed, site_of);
  std::multimap<const ir::Node*, size_t> taps_at;
  for (const Taps::Site& site : sites) taps_at.emplace(site.node, taps_at.size());

  std::optional<Taps> taps;
  Editor editor(network.module, [&](const ir::Node& node, const nn::Arrays& operands) {
    const nn::Arrays results = taps->copy(node, operands);
    for (auto [tap, end] = taps_at.equal_range(&node); tap != end; ++tap) {
      const Layer* layer = observed[tap->second].layer;
      taps->add(tap->second, layer != nullptr ? move_axis(operands[0], layer->channel_axis(), -1)
                                              : unsqueeze(results[0], {-1}));
    }
    return results;
  });
  taps.emplace(editor, network.module, sites);
  return editor.run([&] { taps->finish(); });
}

}  // namespace minitvm::quantize
