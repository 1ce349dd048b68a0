#include "jobs/quantize/qdq.h"

#include <cfloat>

#include "jobs/quantize/integer_operators.h"
#include "jobs/quantize/settings.h"
#include "support/base/scalar.h"

namespace minitvm::quantize {
namespace {

using edit::Names;
using edit::Node;
using Name = std::string;

enum class Style : uint8_t { Final, Switched, Trainable };

Tensor number(double value) { return filled({}, Scalar::from_double(DataType::Float32, value)); }

class Writer {
 public:
  Writer(const Plan& plan, const Chosen& chosen, Style style)
      : model(plan.network.model),
        plan_(plan),
        config_(plan.config),
        style_(style),
        params_(plan.activations.params) {
    const bool carries = is_static(config_) && style != Style::Switched;
    const Placement placement(plan.network, carries ? chosen : Chosen());
    if (is_static(config_) && style == Style::Switched)
      rounded_results_ = Placement(plan.network, chosen).rounded_results;
    auto next = chosen.begin();
    const std::vector<Node> nodes = std::exchange(model.nodes, {});
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (next != chosen.end() && plan.network.layers[*next].node == i) {
        write_layer(*next++, nodes[i]);
      } else if (placement.carriers.contains(i)) {
        write_carrier(nodes[i]);
      } else {
        model.nodes.push_back(nodes[i]);
      }
      for (const Name& output : nodes[i].outputs) {
        if (placement.rounded_results.contains(output)) round_last_result(output);
      }
    }
    // A Transpose of a float weight that has been replaced would keep that weight in the file.
    model.remove_unread({"Transpose"});
  }

  edit::Model model;
  Names switches;

 private:
  /// Gives its output, which has the node's name.
  Name emit(const Name& op, const Names& inputs, const Name& wish) {
    const Name name = model.fresh_name(wish);
    model.nodes.push_back({op, inputs, {name}, name});
    return name;
  }
  Node& last() { return model.nodes.back(); }

  /// Training must leave it alone.
  Name constant(const Name& wish, const Tensor& value) {
    return model.add_weight(wish, {.value = value, .is_node = style_ == Style::Trainable});
  }

  Name integer(const Name& wish, const Grid& grid, int64_t value) {
    return constant(wish, filled({}, Scalar::from_int(grid.dtype, value)));
  }

  Name reduced(const Name& op, const Name& x, const Ints& axes) {
    constexpr int64_t kAxesAsInput = 18;
    if (model.opset() >= kAxesAsInput)
      return emit(op, {x, constant(x + "_axes", Tensor::of({std::ssize(axes)}, axes))},
                  x + "_" + op);
    const Name result = emit(op, {x}, x + "_" + op);
    last().set("axes", axes);
    return result;
  }

  // ---- Activations

  Name round_trip(const Name& x, double scale, int64_t zero_point) {
    const Name scales = constant(x + "_scale", number(scale));
    // Unsigned bytes have the same steps, and are the ones that ONNX Runtime is fast with on x86.
    // Symmetric ones stay signed, for the runtimes that insist on a zero point of 0.
    const Grid grid = Grid::of_activations(config_);
    const Grid bytes =
        config_.unsigned_activations.value_or(!grid.is_symmetric) ? Grid{DataType::UInt8} : grid;
    const Name zeros = integer(x + "_zero_point", bytes, zero_point - grid.least() + bytes.least());
    return emit("DequantizeLinear",
                {emit("QuantizeLinear", {x, scales, zeros}, x + "_quantized"), scales, zeros},
                x + "_dequantized");
  }

  Name smoothed(const Name& x) {
    if (!plan_.activations.smoothing.contains(x)) return x;
    const auto inverses =
        map_each(plan_.activations.smoothing.at(x), [](float factor) { return 1 / factor; });
    return emit("Mul",
                {x, constant(x + "_smoothing", Tensor::of({std::ssize(inverses)}, inverses))},
                x + "_smoothed");
  }

  Name statically(const Name& x) {
    if (!rounded_.contains(x))
      rounded_[x] = round_trip(smoothed(x), params_.at(x).scale, params_.at(x).zero_point);
    return rounded_[x];
  }

  /// The last node gives x, and all its readers get it rounded.
  void round_last_result(const Name& x) {
    const Name exact = last().outputs[0] = model.fresh_name(x + "_exact");
    round_trip(exact, params_.at(x).scale, params_.at(x).zero_point);
    rounded_[x] = last().outputs[0] = x;
  }

  /// x is `steps` * `scale`, plus `least` unless that is empty.
  struct Rows {
    Name steps;
    Name scale;
    Name least;
  };

  /// A convolution's rows are its samples. It pads with zeros, so it cannot take an offset.
  const Rows& dynamically(const Layer& layer) {
    const auto [entry, is_new] = rows_.try_emplace({layer.input, layer.is_conv()});
    Rows& rows = entry->second;
    if (!is_new) return rows;
    Grid grid = Grid::of_activations(config_);
    grid.is_symmetric |= layer.is_conv();
    const Ints axes = layer.is_conv() ? sequence(1, layer.order.size()) : Ints{-1};
    const Name& name = layer.input;
    Name x = smoothed(name);
    Name reach =
        reduced("ReduceMax", grid.is_symmetric ? emit("Abs", {x}, name + "_size") : x, axes);
    if (!grid.is_symmetric) {
      rows.least = reduced("ReduceMin", x, axes);
      reach = emit("Sub", {reach, rows.least}, name + "_reach");
      x = emit("Sub", {x, rows.least}, name + "_raised");
    }
    const QuantizationParams unit = grid.fit(0, 1);
    const Name step =
        emit("Mul", {reach, constant(name + "_unit", number(unit.scale))}, name + "_step");
    rows.scale =
        emit("Max", {step, constant(name + "_least_step", number(FLT_MIN))}, name + "_row_scale");
    rows.steps = round_trip(emit("Div", {x, rows.scale}, name + "_steps"), 1, unit.zero_point);
    return rows;
  }

  void write_carrier(Node node) {
    if (keeps_scale(node)) params_[node.outputs[0]] = params_.at(node.inputs[0]);
    for (size_t i = 0; i < carried_inputs(node); ++i) node.inputs[i] = statically(node.inputs[i]);
    model.nodes.push_back(std::move(node));
  }

  // ---- Weights

  /// A weight that is tied, and is rounded the same way twice, is stored once.
  Name stored(const Name& wish, const edit::Weight& weight) {
    for (auto [entry, end] = stored_.equal_range(wish); entry != end; ++entry) {
      const edit::Weight& earlier = model.weights.at(entry->second);
      if (earlier.type == weight.type && earlier.value == weight.value) return entry->second;
    }
    return stored_.emplace(wish, model.add_weight(wish, weight))->second;
  }

  /// ONNX has no type for most numbers of bits, so weights that are trained round to bytes first.
  Name within_bits(const Layer& layer, const Name& bytes) {
    const Grid grid = Grid::of_weights(config_);
    if (layer.is_table() || grid.bits == 8) return bytes;
    return emit("Clip",
                {bytes, integer(layer.weight + "_least", grid, grid.least()),
                 integer(layer.weight + "_most", grid, grid.most())},
                layer.weight + "_clipped");
  }

  Name dequantized_weights(const Layer& layer, const RoundedWeights& rounded) {
    const Name scales = constant(layer.weight + "_scale", rounded.scales);
    const Name zeros = style_ == Style::Trainable
                           ? constant(layer.weight + "_zero_point", rounded.zero_points.value)
                           : stored(layer.weight + "_zero_point", rounded.zero_points);
    const auto step = [&](const Name& op, const Name& x, const Name& suffix) {
      const Name result = emit(op, {x, scales, zeros}, layer.weight + suffix);
      if (!rounded.scales.shape().empty()) last().set("axis", rounded.axis);
      if (rounded.block != 0) last().set("block_size", rounded.block);
      return result;
    };
    const Name integers =
        style_ == Style::Trainable
            ? within_bits(layer, step("QuantizeLinear", layer.weight, "_quantized"))
            : stored(layer.weight + "_quantized", rounded.integers);
    Name weights = step("DequantizeLinear", integers, "_dequantized");
    if (!std::ranges::is_sorted(layer.order)) {
      weights = emit("Transpose", {weights}, layer.weight + "_transposed");
      last().set("perm", layer.order);
    }
    return weights;
  }

  Name integer_bias(const Node& node, const RoundedWeights& rounded, double input_scale) {
    Tensor scales(DataType::Float32, rounded.scales.shape());
    std::ranges::transform(
        rounded.scales.values<float>(), scales.values<float>().begin(),
        [&](float scale) { return std::max(scale * static_cast<float>(input_scale), FLT_MIN); });
    Tensor integers(DataType::Int32, {std::ssize(rounded.bias)});
    for (int64_t i = 0; i < integers.size(); ++i) {
      const double steps =
          double{rounded.bias[i]} / scales.values<float>()[scales.size() == 1 ? 0 : i];
      set_element(integers, i, Scalar::from_double(DataType::Int32, std::nearbyint(steps)));
    }
    const Name bias = emit("DequantizeLinear",
                           {constant(node.name + "_bias_quantized", integers),
                            constant(node.name + "_bias_scale", scales)},
                           node.name + "_bias_dequantized");
    if (!scales.shape().empty()) last().set("axis", 0);
    return bias;
  }

  // ---- Layers

  /// Only the rows that are looked up are dequantized.
  void write_table(const Layer& layer, const RoundedWeights& rounded, Node node) {
    const Name indices = node.inputs.at(1);
    node.inputs[0] = style_ == Style::Trainable
                         ? dequantized_weights(layer, rounded)
                         : stored(layer.weight + "_quantized", rounded.integers);
    const Name rows = push(node);
    if (style_ == Style::Trainable) return;
    const Name reals = emit("Cast", {rows}, node.name + "_reals");
    last().set("to", static_cast<int64_t>(DataType::Float32));
    const Name scales =
        stored(layer.weight + "_row_scales", {rounded.scales.reshaped({rounded.scales.size(), 1})});
    emit("Mul", {reals, emit("Gather", {scales, indices}, node.name + "_scales")},
         node.name + "_scaled");
  }

  void write_product(const Layer& layer, const RoundedWeights& rounded, Node node) {
    const bool is_dynamic = config_.mode == precision::QuantizationMode::Dynamic;
    const Rows rows = is_dynamic ? dynamically(layer)
                                 : Rows{is_static(config_) ? statically(layer.input) : layer.input};
    node.inputs = {rows.steps, dequantized_weights(layer, rounded)};
    const int64_t outputs = std::ssize(rounded.bias);
    const Tensor bias = Tensor::of({outputs}, rounded.bias);
    bool lacks_bias = std::ranges::any_of(rounded.bias, [](float b) { return b != 0; });
    const bool has_integer_bias = is_static(config_) && !layer.is_masked;
    const auto stored_bias = [&](const Shape& shape) {
      return has_integer_bias ? integer_bias(node, rounded, params_.at(layer.input).scale)
                              : constant(node.name + "_bias", bias.reshaped(shape));
    };
    if (style_ == Style::Trainable) {
      if (!layer.bias.empty()) node.inputs.push_back(layer.bias);
      lacks_bias = false;
    } else if (lacks_bias && !is_dynamic && !node.is("MatMul")) {
      node.inputs.push_back(stored_bias({outputs}));
      lacks_bias = false;
    }
    Name result = push(node);
    if (is_dynamic) result = emit("Mul", {result, rows.scale}, node.name + "_scaled");
    if (!rows.least.empty()) {
      const Name sums = constant(node.name + "_sums", Tensor::of({outputs}, rounded.sums));
      result = emit("Add", {result, emit("Mul", {rows.least, sums}, node.name + "_offset")},
                    node.name + "_lowered");
    }
    if (!lacks_bias) return;
    const Shape shape = joined({outputs}, Shape(layer.order.size() - 2, 1));
    emit("Add", {result, stored_bias(shape)}, node.name + "_biased");
  }

  /// Under a new name for its output.
  Name push(Node node) {
    node.outputs = {model.fresh_name(node.name + "_output")};
    model.nodes.push_back(std::move(node));
    return last().outputs[0];
  }

  void write_layer(size_t index, const Node& node) {
    const Layer& layer = plan_.network.layers[index];
    Node copy = node;
    if (style_ == Style::Switched) copy.name = model.fresh_name(node.name + "_integer");
    if (layer.is_table()) {
      write_table(layer, plan_.weights[index], copy);
    } else {
      write_product(layer, plan_.weights[index], copy);
    }
    if (style_ == Style::Switched) {
      const Name& result = node.outputs.at(0);
      if (rounded_results_.contains(result))
        round_trip(Name(last().outputs[0]), params_.at(result).scale,
                   params_.at(result).zero_point);
      const Name rounded = last().outputs[0];
      const Name exact = push(node);
      for (const Name& x : {exact, emit("Sub", {rounded, exact}, node.name + "_noise")}) {
        model.add_output(emit("ReduceSumSquare", {x}, x + "_power"));
      }
      model.add_flag_input(switches.emplace_back(model.fresh_name(node.name + "_switch")));
      emit("Where", {switches.back(), rounded, exact}, node.name + "_chosen");
    }
    last().outputs = node.outputs;
  }

  const Plan& plan_;
  const QuantizationConfig& config_;
  Style style_;
  std::map<Name, QuantizationParams> params_;
  std::map<Name, Name> rounded_;
  /// In a switched model, where only the quantized twin of a layer rounds its result.
  std::set<Name> rounded_results_;
  std::map<std::pair<Name, bool>, Rows> rows_;
  std::multimap<Name, Name> stored_;
};

}  // namespace

edit::Model quantized_model(const Plan& plan, const Chosen& chosen) {
  return with_integer_operators(Writer(plan, chosen, Style::Final).model);
}

SwitchedModel switched_model(const Plan& plan) {
  const Writer writer(plan, all_layers(plan.network), Style::Switched);
  return {writer.model.graph(), writer.switches};
}

edit::Model model_with_float_weights(const Plan& plan, const Chosen& chosen) {
  return Writer(plan, chosen, Style::Trainable).model;
}

}  // namespace minitvm::quantize
