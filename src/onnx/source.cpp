// A graph that was imported is saved by patching its original file, so that everything which
// MiniTVM does not understand survives. Importing keeps the file's skeleton: its bytes, less the
// elements of the weights that the graph holds. Saving puts the graph's current weights back in.

#include "onnx/source.h"

#include <functional>
#include <map>

#include "onnx/export/encode.h"
#include "onnx/message.h"
#include "onnx/small_types.h"
#include "onnx/tensor.h"
#include "support/base/checked.h"

namespace minitvm::onnx {
namespace {

using Edit = Message::Edit;
using Weights = std::map<std::string_view, Tensor>;

/// Gives a TensorProto without the fields that hold its elements or say where they are.
std::string without_elements(std::string_view tensor) {
  using enum TensorProto;
  return Message(tensor)
      .remove({FloatData, Int32Data, Int64Data, RawData, DoubleData, UInt64Data, ExternalData,
               DataLocation})
      .take();
}

/// Edits every tensor of a graph: its own initializers by `initializers`, and by `others` the
/// tensors in its nodes' attributes and in the graphs inside them.
std::string edited_graph(std::string_view graph, const Edit& initializers, const Edit& others) {
  const Edit inner = [&](std::string_view bytes) { return edited_graph(bytes, others, others); };
  const Edit attribute = [&](std::string_view bytes) {
    return Message(bytes)
        .edit(
            {{AttributeProto::Tensor, std::ref(others)}, {AttributeProto::Graph, std::ref(inner)}})
        .take();
  };
  const Edit node = [&](std::string_view bytes) {
    return Message(bytes).edit(NodeProto::Attribute, std::ref(attribute)).take();
  };
  return Message(graph)
      .edit({{GraphProto::Node, node}, {GraphProto::Initializer, initializers}})
      .take();
}

std::string edited_model(std::string_view model, const Edit& initializers, const Edit& others) {
  const Edit graph = [&](std::string_view bytes) {
    return edited_graph(bytes, initializers, others);
  };
  return Message(model).edit(ModelProto::Graph, graph).take();
}

/// Gives a ValueInfoProto with another shape.
std::string with_shape(std::string_view info, const Dims& shape) {
  const Edit tensor = [&](std::string_view bytes) {
    return Message(bytes)
        .remove({TensorTypeProto::Shape})
        .add(TensorTypeProto::Shape, encode::shape(shape, std::mem_fn(&Symbol::name)))
        .take();
  };
  const Edit type = [&](std::string_view bytes) {
    return Message(bytes).edit(TypeProto::TensorType, tensor).take();
  };
  return Message(info).edit(ValueInfoProto::Type, type).take();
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
    const std::string name(Message(info).string(ValueInfoProto::Name));
    if (!fixed.ranks.contains(name) && !fixed.shapes.contains(name)) return std::string(info);
    const size_t position = index_of(map_each(module.inputs, std::mem_fn(&ir::Input::name)), name);
    Dims shape = module.entry().signature.params.at(position).shape;
    // The file does not declare the axis that holds the bytes of a string.
    const auto port = std::ranges::find(source.inputs, name, &OnnxSource::Port::name);
    if (port != source.inputs.end() && port->type == "tensor(string)") shape.pop_back();
    return with_shape(info, shape);
  };
  const Edit graph = [&](std::string_view bytes) {
    return Message(bytes).edit(GraphProto::Input, input).take();
  };
  source.skeleton = Message(source.skeleton).edit(ModelProto::Graph, graph).take();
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
