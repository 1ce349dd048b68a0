#include "transform/quantize/probe.h"

#include "graph/nn/movement.h"
#include "support/base/containers.h"
#include "transform/quantize/taps.h"

namespace minitvm::quantize {

ir::Module probed(const Network& network, const std::vector<Observed>& observed) {
  const auto site_of = [&](const Observed& each) -> Taps::Site {
    if (each.layer != nullptr) return {each.layer->node, each.layer->input_channels()};
    const ir::Node* producer = network.use_def.producer(each.value);
    const auto reads = [&](const ir::Node* node) { return contains(node->operands, each.value); };
    return {producer != nullptr ? producer : *std::ranges::find_if(network.nodes, reads),
            each.channels};
  };
  const auto sites = map_each(observed, site_of);
  std::multimap<const ir::Node*, size_t> taps_at;
  for (const Taps::Site& site : sites) taps_at.emplace(site.node, taps_at.size());

  std::optional<Taps> taps;
  Editor editor(network.module, [&](const ir::Node& node, const nn::Arrays& operands) {
    const nn::Arrays results = taps->copy(node, operands);
    for (auto [tap, end] = taps_at.equal_range(&node); tap != end; ++tap) {
      const auto& [value, layer, channels] = observed[tap->second];
      const nn::Array x =
          joined(results, operands)[index_of(joined(node.results, node.operands), value)];
      taps->add(tap->second, layer != nullptr ? move_axis(x, layer->channel_axis(), -1)
                             : channels > 1   ? move_axis(x, 1, -1)
                                              : unsqueeze(x, {-1}));
    }
    return results;
  });
  taps.emplace(editor, network.module, sites);
  return editor.run([&] { taps->finish(); });
}

}  // namespace minitvm::quantize
