#pragma once

#include <minitvm/executable.h>

#include <optional>
#include <span>

#include "graph/nn/array.h"
#include "transform/state/decoder_ports.h"

namespace minitvm::state {

/// Makes the inputs with which an exported decoder runs whole sequences from an empty cache.
class DecoderInputs {
 public:
  /// Gives nothing if the module is no decoder.
  static std::optional<DecoderInputs> of(const ir::Module& module);

  NamedTensors for_tokens(std::span<const int64_t> tokens) const;
  /// Builds the inputs in a graph, for tokens of the shape [batch, length].
  std::map<std::string, nn::Array> for_batch(const nn::Array& tokens) const;

  std::string tokens_name;
  /// This is empty unless the model has a mask with a flag for each token.
  std::string mask_name;
  /// The position of the logits among the outputs.
  size_t logits = 0;
  int64_t vocabulary = 0;
  /// The longest sequence that one run takes.
  int64_t most_tokens = 0;

 private:
  struct Port {
    std::string name;
    Role role;
    /// A cache's type has no positions.
    ir::Type type;
    std::optional<MaskValues> mask = {};
  };

  std::vector<Port> ports_;
  NamedTensors switches_;
};

}  // namespace minitvm::state
