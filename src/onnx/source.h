#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "graph/ir/ir.h"
#include "graph/model/source.h"
#include "onnx/proto.h"

namespace minitvm::onnx {

/// Gives a tensor's elements as the raw data of `message` would hold them. Elements of fewer than 8
/// bits are packed into bytes.
Tensor as_stored(const Tensor& tensor, const proto::Tensor& message);

/// Sets the source's skeleton. `module` is what `model` was imported as.
void keep_skeleton(OnnxSource& source, const ir::Module& module, std::string_view model,
                   const std::optional<std::filesystem::path>& model_path);

/// Has the skeleton declare the ranks and shapes that the module was imported for, so that a model
/// which is saved or edited from it is not open again.
void declare_fixed_shapes(OnnxSource& source, const ir::Module& module, const FixedInputs& fixed);

/// Writes the source with the module's weights. Weights that were external go to a data file.
void save_source(const OnnxSource& source, const ir::Module& module,
                 const std::filesystem::path& path);

}  // namespace minitvm::onnx
