#pragma once

// Finds what each input and output of an exported decoder is for. Caches and logits are found from
// the graph. The mask and the positions are told by their names.

#include <map>

#include "transform/state/appends.h"
#include "transform/state/decoder_mask.h"

namespace minitvm::state {

enum class Role : uint8_t {
  Tokens,
  /// A mask with an element for each key.
  KeyMask,
  /// A mask with an element for each query and key.
  CausalMask,
  Positions,
  /// The position of the first token that is added.
  Start,
  Cache,
};

struct CachePort {
  size_t input = 0;
  /// If the model does more than concatenate, the node is null. The added positions are then taken
  /// from the end of the output.
  Append append;
  /// Whether the positions become the columns of a product, as those of attention's keys do.
  bool holds_keys = false;
};

struct DecoderPorts {
  /// There is one for each input.
  std::vector<Role> roles;
  /// The keys are positions among the inputs.
  std::map<size_t, MaskValues> masks;
  std::vector<CachePort> caches;
  size_t logits = 0;
  int64_t vocabulary = 0;
  /// The lookups in tables of positions.
  std::set<const ir::Node*> position_lookups;
  /// How many positions the model's tables have embeddings for, if it has such tables.
  std::optional<int64_t> most_positions;
};

/// Gives constants to the inputs that only switch the model between modes.
ir::Module with_switches_set(ir::Module module);

/// Takes a module from `with_appends_exposed`, and points into it. Throws Error, saying what is
/// missing, if the model is no decoder.
DecoderPorts ports_of(const ir::Module& module);

}  // namespace minitvm::state
