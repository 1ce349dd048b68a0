// Messages are edited as bytes, so that fields which MiniTVM does not know survive. The field
// numbers are those of onnx.proto.

#include "onnx/source.h"

#include <array>
#include <functional>
#include <map>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "onnx/export/encode.h"
#include "onnx/small_types.h"
#include "onnx/tensor.h"
#include "support/base/checked.h"

namespace minitvm::onnx {
namespace {

constexpr uint32_t kGraphOfModel = 7;
constexpr uint32_t kNodeOfGraph = 1;
constexpr uint32_t kInitializerOfGraph = 5;
constexpr uint32_t kInputOfGraph = 11;
constexpr uint32_t kAttributeOfNode = 5;
constexpr uint32_t kTensorOfAttribute = 5;
constexpr uint32_t kGraphOfAttribute = 6;
/// The fields of a tensor that hold its elements, or say where they are.
constexpr std::array<uint32_t, 8> kElementFields{4, 5, 7, 9, 10, 11, 13, 14};

using Edit = std::function<std::string(std::string_view message)>;
using Weights = std::map<std::string_view, Tensor>;

/// The message with the submessages of some fields edited, and without the `dropped` fields.
std::string edited(std::string_view message, const std::map<uint32_t, Edit>& edits,
                   std::span<const uint32_t> dropped = {}) {
  std::string result;
  protozero::pbf_reader in(message.data(), message.size());
  for (const char* start = message.data(); in.next(); start = in.data().data()) {
    const uint32_t field = in.tag();
    if (edits.contains(field) && in.wire_type() == protozero::pbf_wire_type::length_delimited) {
      const protozero::data_view inner = in.get_view();
      const std::string bytes = edits.at(field)({inner.data(), inner.size()});
      if (result.size() + bytes.size() >= INT32_MAX) fail("the model is over ONNX's limit of 2 GB");
      protozero::pbf_writer(result).add_bytes(field, bytes);
    } else {
      in.skip();
      if (!contains(dropped, field)) result.append(start, in.data().data());
    }
  }
  return result;
}

std::string without_elements(std::string_view tensor) { return edited(tensor, {}, kElementFields); }

/// `others` sees the tensors in nodes and in the graphs inside them.
std::string edited_graph(std::string_view graph, const Edit& initializers, const Edit& others) {
  const Edit inner = [&](std::string_view bytes) { return edited_graph(bytes, others, others); };
  const Edit attribute = [&](std::string_view bytes) {
    return edited(bytes, {{kTensorOfAttribute, others}, {kGraphOfAttribute, inner}});
  };
  const Edit node = [&](std::string_view bytes) {
    return edited(bytes, {{kAttributeOfNode, attribute}});
  };
  return edited(graph, {{kNodeOfGraph, node}, {kInitializerOfGraph, initializers}});
}

std::string edited_model(std::string_view model, const Edit& initializers, const Edit& others) {
  const Edit graph = [&](std::string_view bytes) {
    return edited_graph(bytes, initializers, others);
  };
  return edited(model, {{kGraphOfModel, graph}});
}

/// A ValueInfoProto with another shape.
std::string with_shape(std::string_view info, const Dims& shape) {
  constexpr uint32_t kTypeOfInfo = 2;
  constexpr uint32_t kTensorOfType = 1;
  constexpr uint32_t kShapeOfTensor = 2;
  std::string extents;
  protozero::pbf_writer out(extents);
  for (const Dim& extent : shape) {
    protozero::pbf_writer dimension(out, 1);
    if (extent.as_constant()) {
      dimension.add_int64(1, extent.constant_term());
    } else {
      dimension.add_string(2, to_string(extent));
    }
  }
  const Edit tensor = [&](std::string_view bytes) {
    std::string fields = edited(bytes, {}, std::array{kShapeOfTensor});
    protozero::pbf_writer(fields).add_bytes(kShapeOfTensor, extents);
    return fields;
  };
  const Edit type = [&](std::string_view bytes) {
    return edited(bytes, {{kTensorOfType, tensor}});
  };
  return edited(info, {{kTypeOfInfo, type}});
}

Weights weights_of(const ir::Module& module) {
  Weights weights;
  for (const ir::Input& input : module.inputs) {
    if (input.weight) weights.emplace(input.name, *input.weight);
  }
  return weights;
}

void note_unused(OnnxSource& source, const proto::Tensor& message,
                 const std::optional<std::filesystem::path>& model_path) {
  try {
    if (is_float(storage_type(message.data_type)))
      source.unused_weights.emplace(message.name, to_tensor(message, model_path));
  } catch (const Error&) {
    return;  // The model runs without it, so one that cannot be read is no reason to refuse it.
  }
}

}  // namespace

Tensor as_stored(const Tensor& tensor, const proto::Tensor& message) {
  const SmallType* type = small_type(message.data_type);
  if (type == nullptr || type->bits == 8) return tensor;
  Tensor packed(DataType::UInt8, {ceil_div(tensor.size() * type->bits, 8)});
  const std::span<uint8_t> out = packed.values<uint8_t>();
  const auto* in = static_cast<const uint8_t*>(tensor.data());
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const int bits = (in[i] & ((1 << type->bits) - 1)) << (i * type->bits % 8);
    out[i * type->bits / 8] |= bits;
    if (bits > UINT8_MAX) out[i * type->bits / 8 + 1] |= bits >> 8;
  }
  return packed;
}

void keep_skeleton(OnnxSource& source, const ir::Module& module, std::string_view model,
                   const std::optional<std::filesystem::path>& model_path) {
  const Weights weights = weights_of(module);
  const Edit embedded = [&](std::string_view bytes) {
    const proto::Tensor tensor = proto::parse_tensor(bytes);
    try {
      if (tensor.is_external) {
        return without_elements(bytes) +
               encode::elements(as_stored(to_tensor(tensor, model_path), tensor), nullptr);
      }
    } catch (const Error&) {
      // The import did not need it, so it is no reason to refuse the model.
      return std::string(bytes);
    }
    return std::string(bytes);
  };
  const Edit initializer = [&](std::string_view bytes) {
    const proto::Tensor tensor = proto::parse_tensor(bytes);
    if (!weights.contains(tensor.name)) {
      note_unused(source, tensor, model_path);
      return embedded(bytes);
    }
    if (tensor.is_external) source.external.emplace(tensor.name);
    return without_elements(bytes);
  };
  source.skeleton = edited_model(model, initializer, embedded);
}

void declare_fixed_shapes(OnnxSource& source, const ir::Module& module, const FixedInputs& fixed) {
  if (fixed.ranks.empty() && fixed.shapes.empty()) return;
  const Edit input = [&](std::string_view info) {
    protozero::pbf_reader in(info.data(), info.size());
    const std::string name = in.next(1) ? in.get_string() : "";
    if (!fixed.ranks.contains(name) && !fixed.shapes.contains(name)) return std::string(info);
    const size_t position = index_of(map_each(module.inputs, std::mem_fn(&ir::Input::name)), name);
    return with_shape(info, module.entry().signature.params.at(position).shape);
  };
  const Edit graph = [&](std::string_view bytes) {
    return edited(bytes, {{kInputOfGraph, input}});
  };
  source.skeleton = edited(source.skeleton, {{kGraphOfModel, graph}});
}

void save_source(const OnnxSource& source, const ir::Module& module,
                 const std::filesystem::path& path) {
  const Weights weights = weights_of(module);
  io::PendingFile file(path);
  std::optional<encode::DataFile> data;
  if (!source.external.empty()) data.emplace(path);
  const Edit unchanged = [](std::string_view bytes) { return std::string(bytes); };
  const Edit filled_in = [&](std::string_view bytes) {
    const proto::Tensor tensor = proto::parse_tensor(bytes);
    const std::string name(tensor.name);
    if (!weights.contains(name)) return std::string(bytes);
    encode::DataFile* outside = data && source.external.contains(name) ? &*data : nullptr;
    return std::string(bytes) + encode::elements(as_stored(weights.at(name), tensor), outside);
  };
  file.append(edited_model(source.skeleton, filled_in, unchanged));
  if (data) data->commit();
  file.commit();
}

}  // namespace minitvm::onnx
