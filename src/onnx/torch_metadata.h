#pragma once

#include "graph/model/source.h"

namespace minitvm::onnx {

/// Sets the source's `layers` and `buffers` from the metadata that PyTorch's exporter has left in
/// its skeleton, if any.
void read_torch_metadata(OnnxSource& source);

}  // namespace minitvm::onnx
