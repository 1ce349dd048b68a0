// Importing turns an ONNX model into a graph. This file handles the model's interface: its inputs,
// weights and outputs. Scope builds the nodes.
//
// Some models cannot be built from what they declare: a ReduceSum whose axes are an input of the
// model has no known rank. Such a model is "open". The import then records which inputs it needs
// to know more of, and gives a placeholder graph with the right interface. Once those inputs are
// given, the model is imported again for them.

#include "onnx/import.h"

#include <map>
#include <set>

#include "graph/ir/rank.h"
#include "graph/model/graph.h"
#include "graph/model/shared_sizes.h"
#include "graph/nn/movement.h"
#include "onnx/import/branches.h"
#include "onnx/import/scope.h"
#include "onnx/import/strings.h"
#include "onnx/import/survey.h"
#include "onnx/proto.h"
#include "onnx/source.h"
#include "onnx/tensor.h"
#include "onnx/torch_metadata.h"
#include "support/base/error.h"
#include "support/base/float_mode.h"
#include "support/base/hash.h"
#include "support/io/file.h"

namespace minitvm::onnx {
namespace {

using nn::Array;
using ModelPath = std::optional<std::filesystem::path>;
using Extents = std::vector<proto::Extent>;
using Port = OnnxSource::Port;

// A sequence, an optional, a variant, a map or a list of maps crosses the interface as several
// tensors, whose names end in these.
constexpr std::string_view kShapes = ".shapes";
constexpr std::string_view kPresent = ".present";
constexpr std::string_view kRank = ".rank";
constexpr std::string_view kKeys = ".keys";
constexpr std::string_view kSeed = "minitvm.seed";

std::string_view as_text(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::string name_with(std::string_view name, std::string_view ending) {
  return fmt::format("{}{}", name, ending);
}

std::string listed_names(const std::set<std::string>& names) {
  return "'" + join({names.begin(), names.end()}, "', '") + "'";
}

std::string advice_for(const NeededInputs& needs) {
  if (!needs.values.empty()) {
    return fmt::format("fix the input {} by making it an initializer", listed_names(needs.values));
  }
  return fmt::format("fix the shape of the input {}",
                     listed_names(needs.ranks.empty() ? needs.shapes : needs.ranks));
}

/// Whether a size's name is what some exporter writes for one that has no name.
bool is_placeholder(std::string_view name) {
  return contains(std::array<std::string_view, 5>{"", "?", "-1", "None", "none"}, name);
}

Port port_of(const proto::ValueInfo& info) {
  std::string type = fmt::format("tensor({})", name_of_code(info.data_type));
  if (info.key_type) type = fmt::format("map({},{})", name_of_code(*info.key_type), type);
  if (info.is_sequence) type = fmt::format("seq({})", type);
  Port port{std::string(info.name), info.is_optional ? fmt::format("optional({})", type) : type};
  if (!info.shape || info.key_type) return port;
  port.shape = map_each(*info.shape, [](const proto::Extent& extent) -> Extent {
    if (const auto* name = std::get_if<std::string_view>(&extent)) return std::string(*name);
    return std::get<int64_t>(extent) < 0 ? Extent("") : Extent(std::get<int64_t>(extent));
  });
  return port;
}

/// Describes the rows of bytes as which a tensor of strings crosses the interface.
proto::ValueInfo as_rows(proto::ValueInfo info) {
  info.data_type = static_cast<int64_t>(DataType::UInt8);
  if (info.shape) info.shape->emplace_back();
  return info;
}

/// Builds the graph of one model. `fixed` says what is known of its inputs beyond their
/// declarations.
class Importer {
 public:
  Importer(const proto::Model& model, const ModelPath& model_path, const FixedInputs& fixed)
      : model_(model),
        survey_(survey_of(model)),
        fixed_(fixed),
        context_{.model = model, .opset = model.opset, .model_path = model_path},
        scope_(context_) {
    if (model.graph.outputs.empty()) fail("the model has no outputs");
    // A loop's body is built a few times, and loops nest.
    constexpr int64_t kMostBuilds = 256;
    context_.builds_left = kMostBuilds * (survey_.nodes + 16);
  }

  /// Also fills in the source's ports and, for an open model, what must be known to build it.
  ir::Module run(OnnxSource& source) && {
    add_inputs(source);
    context_.input_sizes = builder().symbols();
    source.outputs = map_each(model_.graph.outputs, port_of);
    try {
      if (!context_.needs.empty()) fail("its rank is not declared");
      scope_.import_nodes(model_.graph);
    } catch (const Error& error) {
      if (context_.needs.empty()) throw;
      source.open = {context_.needs, fmt::format("{}; to compile ahead of time, {}", error.what(),
                                                 advice_for(context_.needs))};
      add_placeholder_outputs(source.open->refusal);
    }
    for (size_t i = 0; !source.open && i < source.outputs.size(); ++i) {
      source.outputs[i] = port_of(add_output(model_.graph.outputs[i]));
    }
    return {moved(builder().finish("main", results_)), std::move(context_.inputs),
            std::move(outputs_)};
  }

 private:
  ir::Builder& builder() { return context_.builder; }

  // ---- Inputs

  /// Adds the graph's inputs in their order, and then the other initializers that are used.
  void add_inputs(OnnxSource& source) {
    const proto::Graph& graph = model_.graph;
    std::map<std::string_view, const proto::Tensor*> initializers;
    for (const proto::Tensor& initializer : graph.initializers) {
      if (!initializers.emplace(initializer.name, &initializer).second) {
        fail("there are two initializers named '{}'", initializer.name);
      }
    }
    for (const proto::ValueInfo& input : graph.inputs) {
      if (input.name.empty()) fail("an input of the model has no name");
      source.inputs.push_back(port_of(input));
      if (const auto initializer = initializers.extract(input.name)) {
        source.inputs.back().has_default = true;
        add_weight(*initializer.mapped(), true);
        continue;
      }
      try {
        add_input(input);
      } catch (const Error& error) {
        fail("the input '{}': {}", input.name, error.what());
      }
    }
    for (const proto::Tensor& initializer : graph.initializers) {
      const std::string_view name = initializer.name;
      if (!name.empty() && initializers.contains(name) && survey_.used_names.contains(name)) {
        add_weight(initializer, false);
      }
    }
    source.is_random = survey_.is_random;
    if (survey_.is_random) {
      const Array seed =
          parameter({std::string(kSeed), Tensor(DataType::UInt64, {}), true}, DataType::UInt64, {});
      context_.seeds = {seed, seed & UINT32_MAX};
    }
  }

  Array parameter(ir::Input input, DataType dtype, const Dims& shape) {
    if (!names_.insert(input.name).second) fail("'{}' is defined twice", input.name);
    context_.inputs.push_back(std::move(input));
    return {builder(), builder().parameter(ir::Type::tensor(dtype, shape))};
  }

  void add_weight(const proto::Tensor& initializer, bool overridable) {
    if (initializer.data_type == ElementType::String) {
      scope_.define_constant(initializer);
      return;
    }
    const Tensor tensor = to_tensor(initializer, context_.model_path);
    const size_t position = context_.inputs.size();
    const Array weight = parameter({std::string(initializer.name), tensor, overridable},
                                   tensor.dtype(), to_dims(tensor.shape()));
    Binding binding{.type = weight.type(),
                    .value = weight.value(),
                    .contents = contents_of(tensor),
                    .small = small_type(initializer.data_type)};
    if (binding.contents && (overridable || is_float(tensor.dtype()))) binding.weights = {position};
    scope_.define(initializer.name, std::move(binding));
  }

  void add_input(const proto::ValueInfo& input) {
    if (!input.is_tensor) fail("only tensors, sequences of them, maps and optionals are supported");
    if (input.key_type || input.data_type == ElementType::String) {
      if (input.is_sequence || input.is_optional) {
        fail("strings and maps are not supported in an input that is a sequence or an optional");
      }
      const Array value = input.key_type ? map_input(input, *input.key_type) : strings_input(input);
      scope_.define(input.name, {.type = value.type(), .value = value.value(), .is_data = true});
      return;
    }
    const std::string name(input.name);
    const DataType dtype = storage_type(input.data_type);
    Array value =
        input.is_sequence ? sequence_input(input) : parameter({name}, dtype, shape_of(input));
    if (input.is_optional) {
      value =
          tuple_of(builder(), {parameter({name_with(name, kPresent)}, DataType::Bool, {}), value});
    }
    Binding binding{
        .type = value.type(), .value = value.value(), .small = small_type(input.data_type)};
    if (fixed_.values.contains(name)) {
      binding.contents = contents_of(fixed_.values.at(name));
      binding.value.reset();
    } else if (value.type().is_tensor() && !as_constants(value.shape())) {
      context_.dynamic_inputs.insert(name);
    }
    if (!binding.contents && is_control_input(value.type())) {
      binding.origins = {name};
      context_.control_inputs.insert(name);
    }
    binding.is_data = !binding.contents && binding.origins.empty();
    scope_.define(input.name, std::move(binding));
  }

  /// Whether an input may be an axis, a flag or the like, rather than data.
  static bool is_control_input(const ir::Type& type) {
    const bool is_short = type.rank() == 0 || (type.rank() == 1 && !is_float(type.dtype));
    return type.is_tensor() && is_short &&
           product(type.shape).as_constant().value_or(0) <= static_cast<int64_t>(2 * ir::kMaxRank);
  }

  Array strings_input(const proto::ValueInfo& input) {
    const std::string name(input.name);
    const Array rows = parameter({name}, DataType::UInt8, shape_of(as_rows(input)));
    if (!as_constants(rows.shape())) context_.dynamic_inputs.insert(name);
    return from_rows(rows).value();
  }

  Array map_input(const proto::ValueInfo& input, int64_t key_type) {
    const std::string name(input.name);
    const Dim size = Symbol(name + "_size");
    const Array values = parameter({name}, to_data_type(input.data_type), {size});
    const ir::Input keys{name_with(name, kKeys)};
    if (key_type != ElementType::String) {
      return map_of(parameter(keys, to_data_type(key_type), {size}), values);
    }
    const Array rows = parameter(keys, DataType::UInt8, {size, Symbol(name + "_width")});
    return map_of(from_rows(rows).value(), values);
  }

  Array sequence_input(const proto::ValueInfo& input) {
    const std::string name(input.name);
    const std::string shapes = name_with(name, kShapes);
    Dims table{Symbol(name + "_length"), input.shape ? std::ssize(*input.shape) : 0};
    if (fixed_.shapes.contains(shapes)) {
      table = to_dims(fixed_.shapes.at(shapes));
      if (table.size() != 2) fail("'{}' has the shape {}", shapes, to_string(table));
    } else if (!input.shape) {
      context_.needs.shapes.insert(shapes);
    }
    const Array elements =
        parameter({name}, storage_type(input.data_type), {Symbol(name + "_size")});
    return tuple_of(builder(), {elements, parameter({shapes}, DataType::Int64, table)});
  }

  Dims shape_of(const proto::ValueInfo& input) {
    const std::string name(input.name);
    std::optional<Shape> fixed;
    if (fixed_.shapes.contains(name)) fixed = fixed_.shapes.at(name);
    if (fixed_.values.contains(name)) fixed = fixed_.values.at(name).shape();
    if (!input.shape && !fixed_.ranks.contains(name)) context_.needs.ranks.insert(name);
    const Extents undeclared(fixed_.ranks.contains(name) ? fixed_.ranks.at(name) : 1);
    const Extents& declared = input.shape ? *input.shape : undeclared;
    ir::check_rank(declared.size());

    Dims shape;
    for (const proto::Extent& extent : declared) {
      const auto* number = std::get_if<int64_t>(&extent);
      const auto* size = std::get_if<std::string_view>(&extent);
      if (number != nullptr && *number >= 0) {
        if (*number > kMaxExtent) fail("an axis of {} is above the limit of 2^40", *number);
        shape.emplace_back(*number);
      } else if (fixed && fixed->size() == declared.size() &&
                 (*fixed)[shape.size()] != FixedInputs::kUnknown) {
        shape.emplace_back((*fixed)[shape.size()]);
      } else if (size != nullptr && !is_placeholder(*size) &&
                 !(fixed_.has_sizes_apart && sizes_.contains(*size))) {
        shape.emplace_back(sizes_.try_emplace(*size, std::string(*size)).first->second);
      } else {
        shape.emplace_back(Symbol(fmt::format("{}_{}", name, shape.size())));
      }
    }
    const auto fits = [](const Dim& extent, int64_t given) {
      return given == FixedInputs::kUnknown || extent == given;
    };
    if (fixed && !std::ranges::equal(shape, *fixed, fits)) {
      fail("it takes the shape {}, not {}", to_string(shape), to_string(*fixed));
    }
    if (fixed_.values.contains(name)) expect_fit(fixed_.values.at(name), input);
    return shape;
  }

  static void expect_fit(const Tensor& value, const proto::ValueInfo& input) {
    const DataType dtype = storage_type(input.data_type);
    if (value.dtype() != dtype) fail("it is {}, not {}", name_of(dtype), name_of(value.dtype()));
    if (!contents_of(value)) fail("{} elements are too many to take axes from", value.size());
  }

  // ---- Outputs

  /// An output may be listed twice. A name that `ending` completes must not be another output's.
  void add_result(std::string_view output, std::string_view ending, const Array& value) {
    std::string name = name_with(output, ending);
    const auto& [owner, first] = named_.try_emplace(name, output, value.value()).first->second;
    if (owner != output) fail("two outputs are named '{}'", name);
    outputs_.push_back(std::move(name));
    results_.push_back(first);
  }

  /// Adds an output, and gives its description with the type that the import found for it.
  proto::ValueInfo add_output(proto::ValueInfo output) {
    const Binding& binding = scope_.find(output.name);
    Array value = scope_.array_of(binding);
    std::optional<Array> rank;
    if (is_variant(value.type())) std::tie(value, rank) = with_one_rank(value, output);
    const Form form = form_of(value.type());
    if (!output.is_tensor) output.is_optional = form == Form::Nothing || form == Form::Maybe;
    const Array present = output.is_optional ? is_present(value) : value;
    if (!output.is_optional) {
      value = held_value(value);
    } else if (form == Form::Nothing) {
      value = empty_output(output);
    } else if (form == Form::Maybe) {
      value = member(value, 1);
    }

    if (form_of(value.type()) == Form::Map) return add_maps(output, value);
    const Array elements = without_table(value);
    output.key_type.reset();
    output.is_sequence = !elements.type().is_tensor();
    const DataType dtype = output.is_sequence ? element_type(elements) : elements.dtype();
    output.data_type = binding.small != nullptr ? binding.small->code : static_cast<int64_t>(dtype);
    if (has_strings(value)) output.data_type = ElementType::String;
    add_results(output, value, present);
    if (rank) add_result(output.name, kRank, *rank);
    return output;
  }

  /// A list of maps, which only ZipMap makes, is a matrix with a column for each key.
  proto::ValueInfo add_maps(const proto::ValueInfo& output, const Array& maps) {
    const auto [keys, values] = entries_of(maps);
    if (values.rank() != 2 || output.is_optional) {
      fail("the output '{}' holds maps, which are supported only as ZipMap gives them",
           output.name);
    }
    add_result(output.name, "", values);
    add_result(output.name, kKeys, is_strings(keys) ? to_rows(strings_in(keys)) : keys);
    return {
        .name = output.name,
        .is_sequence = true,
        .data_type = static_cast<int64_t>(values.dtype()),
        .key_type = is_strings(keys) ? ElementType::String : static_cast<int64_t>(keys.dtype())};
  }

  /// An output whose rank depends on data must have the rank that it declares. If it declares none
  /// that it can have, leading axes of 1 give it the greatest, and its true rank is an output too.
  std::pair<Array, std::optional<Array>> with_one_rank(const Array& variant,
                                                       const proto::ValueInfo& output) {
    const std::vector<size_t> ranks =
        map_each(alternatives_of(variant.type()), std::mem_fn(&ir::Type::rank));
    const bool is_declared = output.shape && contains(ranks, output.shape->size());
    const size_t rank = is_declared ? output.shape->size() : std::ranges::max(ranks);
    const nn::Arrays both = for_each_variant(context_, {variant}, [&](const nn::Arrays& held) {
      const Array& x = held[0];
      if (is_declared && x.rank() != rank) {
        fail("the output '{}' is declared with rank {}, and has rank {}", output.name, rank,
             x.rank());
      }
      return nn::Arrays{unsqueeze(x, sequence(0, rank - x.rank())),
                        nn::scalar(builder(), static_cast<int64_t>(x.rank()))};
    });
    const bool varies = !is_declared && std::ranges::min(ranks) != rank;
    return {in_forms_of({both[0]}, {alternatives_of(both[0].type())[0]})[0],
            varies ? std::optional(both[1]) : std::nullopt};
  }

  void add_results(const proto::ValueInfo& output, const Array& value, const Array& present) {
    const Array held = without_table(value);
    const auto encoded = [&](const Array& elements) {
      return has_strings(value) ? to_rows({elements, all_strings_in(value).table}) : elements;
    };
    if (output.is_sequence) {
      const Array table = as_table(held);
      add_result(output.name, "", encoded(elements_of_table(table)));
      add_result(output.name, kShapes, member(table, 1));
    } else {
      add_result(output.name, "", encoded(held));
    }
    if (output.is_optional) add_result(output.name, kPresent, present);
  }

  Array empty_output(const proto::ValueInfo& output) {
    if (output.data_type == ElementType::String) return empty_output(as_rows(output));
    const DataType dtype =
        output.data_type != 0 ? storage_type(output.data_type) : DataType::Float32;
    if (output.is_sequence) return list_of(builder(), dtype, {});
    const auto unknown = [&](const auto& /*extent*/) {
      return builder().read(nn::scalar(builder(), 0).value(), {0, kMaxExtent});
    };
    const Dims shape = map_each(output.shape.value_or(Extents(1)), unknown);
    return nn::full(builder(), shape, Scalar::from_int(dtype, 0));
  }

  /// Ends the graph of an open model, which describes the interface but refuses to compile.
  void add_placeholder_outputs(const std::string& refusal) {
    builder().source.clear();
    builder().require({at_most(builder().read(nn::scalar(builder(), 1).value()), 0), refusal});
    for (const proto::ValueInfo& output : model_.graph.outputs) {
      if (!output.key_type) {
        add_results(output, empty_output(output), nn::scalar(builder(), 0, DataType::Bool));
        continue;
      }
      const Array keys = empty_output({.data_type = *output.key_type, .shape = Extents(1)});
      add_maps(output, map_of(keys, empty_output({.shape = Extents(2)})));
    }
  }

  const proto::Model& model_;
  Survey survey_;
  const FixedInputs& fixed_;
  Context context_;
  Scope scope_;
  std::set<std::string> names_;
  /// This holds the symbol for each named size that has been seen.
  std::map<std::string_view, Symbol> sizes_;
  std::vector<std::string> outputs_;
  ir::Values results_;
  /// For each result's name, this holds the model's output that it is a part of, and its value.
  std::map<std::string, std::pair<std::string_view, ir::Value>> named_;
};

Graph read_for(std::string_view bytes, const ModelPath& model_path, const FixedInputs& fixed);

/// Gives a function that reads the model again, with its sizes apart. A file is not kept in memory
/// for that, since few runs need it.
std::function<Graph()> rereading(std::string_view bytes, const ModelPath& path) {
  const FixedInputs apart{.has_sizes_apart = true};
  if (!path) {
    return [apart, whole = std::make_shared<std::string>(bytes)] {
      return read_for(*whole, std::nullopt, apart);
    };
  }
  return [apart, path, original = digest(bytes)] {
    const io::MappedFile file(*path);
    if (digest(file.text()) != original)
      io::cannot_read(*path, "it has changed since it was compiled");
    return read_for(file.text(), path, apart);
  };
}

Graph read_for(std::string_view bytes, const ModelPath& model_path, const FixedInputs& fixed) {
  const StandardFloatMode mode;
  const proto::Model model = proto::parse_model(bytes);
  const auto source = std::make_shared<OnnxSource>();
  ir::Module module = Importer(model, model_path, fixed).run(*source);
  for (const auto& [key, value] : model.metadata) source->metadata.emplace(key, value);
  source->description = model.description;
  keep_skeleton(*source, module, bytes, model_path);
  declare_fixed_shapes(*source, module, fixed);
  read_torch_metadata(*source);
  if (source->open) {
    source->open->specialize = [whole = std::make_shared<std::string>(bytes), model_path,
                                fixed](FixedInputs more) {
      more.ranks.insert(fixed.ranks.begin(), fixed.ranks.end());
      more.shapes.insert(fixed.shapes.begin(), fixed.shapes.end());
      more.values.insert(fixed.values.begin(), fixed.values.end());
      more.has_sizes_apart |= fixed.has_sizes_apart;
      return read_for(*whole, model_path, more);
    };
  }
  Graph graph = graph_of(std::move(module), source);
  if (fixed.has_sizes_apart || axes_sharing_names(graph.inputs()).empty()) return graph;
  if (source->open) {
    return with_fallback(
        graph, [open = *source->open] { return open.specialize({.has_sizes_apart = true}); });
  }
  // Whatever an open model is specialized into is specialized anew if it has to be.
  if (fixed != FixedInputs()) return graph;
  return with_fallback(graph, rereading(bytes, model_path));
}

}  // namespace

Graph read_model(std::span<const std::byte> bytes, const ModelPath& model_path) {
  return read_for(as_text(bytes), model_path, {});
}

Tensor read_tensor(std::span<const std::byte> bytes) {
  return to_tensor(proto::parse_tensor(as_text(bytes)), std::nullopt);
}

std::string read_tensor_name(std::span<const std::byte> bytes) {
  return std::string(proto::parse_tensor(as_text(bytes)).name);
}

}  // namespace minitvm::onnx
