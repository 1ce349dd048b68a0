#pragma once

#include "graph/nn/array.h"
#include "transform/state/decoder_ports.h"

namespace minitvm::state {

/// One tensor of a language model's cache. Nobody but the model reads it, so it is stored as
/// attention reads it best. Keys lie in panels, as a product would otherwise pack them at each
/// step:
///
///   [..., positions / width, depth, width]
class KvCache {
 public:
  /// Adds the buffer as a parameter. If it is `narrow`, float32 is stored as float16.
  KvCache(ir::Builder& builder, const CachePort& port, int64_t capacity, bool is_narrow);

  /// Gives the first positions as the model sees them.
  nn::Array first(const Dim& length) const;
  void write(const nn::Array& added, const Dim& start);
  const nn::Array& buffer() const { return buffer_; }

 private:
  DataType dtype_;
  int64_t axis_;
  bool is_in_panels_;
  nn::Array buffer_;
};

}  // namespace minitvm::state
