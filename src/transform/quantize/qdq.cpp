#include "transform/quantize/qdq.h"

#include <cfloat>
#include <cmath>
#include <map>

#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "support/base/containers.h"
#include "support/base/scalar.h"
#include "transform/quantize/linear.h"
#include "transform/quantize/n_bits.h"
#include "transform/quantize/placement.h"
#include "transform/quantize/prepare.h"
#include "transform/quantize/taps.h"

namespace minitvm::quantize {
namespace {

using nn::Array;
using nn::Arrays;

/// Builds the quantized forms of activations and layers, at an editor's current node.
class Quantizer {
 public:
  Quantizer(Editor& editor, const Rounding& rounding, bool is_trainable, Chosen dynamic)
      : editor_(editor),
        rounding_(rounding),
        config_(rounding.config),
        is_trainable_(is_trainable),
        dynamic_(std::move(dynamic)),
        params_(rounding.activations.params) {}

  Arrays layer(size_t index, const Arrays& operands) {
    const Layer& layer = rounding_.network.layers[index];
    const RoundedWeights& rounded = rounding_.weights[index];
    is_dynamic_ =
        layer.kind != Layer::Kind::Attention &&
        (config_.mode == precision::QuantizationMode::Dynamic || dynamic_.contains(index));
    if (layer.kind == Layer::Kind::Recurrent) return recurrent(layer, rounded, operands);
    if (layer.is_attention()) return {attention(layer, operands)};
    if (rounding_.is_n_bits(index)) return {in_n_bits(index, operands)};
    return {layer.is_table() ? table(layer, rounded, operands) : product(layer, rounded, operands)};
  }

  Array carrier(const ir::Node& node, Arrays operands) {
    if (keeps_scale(node)) params_[node.results[0]] = params_.at(node.operands[0]);
    for (size_t i = 0; i < carried_operands(node); ++i) {
      operands[i] = statically(node.operands[i], operands[i]);
    }
    return editor_.with_operands(operands);
  }

  /// `x` is the new value of `old`. It is quantized and dequantized by its calibrated scale.
  Array statically(ir::Value old, const Array& x) {
    const auto found = rounded_.find(old);
    if (found != rounded_.end() && is_in_scope(found->second)) return found->second;
    const QuantizationParams& params = params_.at(old);
    const Array rounded = round_trip(smoothed(old, x), params.scale, params.zero_point);
    return rounded_.insert_or_assign(old, rounded).first->second;
  }

  Array round_trip(const Array& x, double scale, int64_t zero_point) {
    // Unsigned bytes have the same steps, and are the ones that ONNX Runtime is fast with on x86.
    // Symmetric ones stay signed, for the runtimes that insist on a zero point of 0.
    const Grid grid = Grid::of_activations(config_);
    const Grid bytes =
        config_.unsigned_activations.value_or(!grid.is_symmetric) ? Grid{DataType::UInt8} : grid;
    return round_trip(x,
                      {number(scale), integer(bytes, zero_point - grid.least() + bytes.least())});
  }

  Array round_trip(const Array& x, const Scaling& scaling) {
    return dequantize_linear(editor_, quantize_linear(editor_, x, scaling, is_trainable_), scaling,
                             {.original = is_trainable_ ? std::optional(x) : std::nullopt});
  }

 private:
  bool is_in_scope(const Array& x) const { return editor_.builder().in_scope(x.value()); }

  Array number(double value) {
    return nn::scalar(editor_.builder(), Scalar::from_double(DataType::Float32, value));
  }

  Array integer(const Grid& grid, int64_t value) {
    return nn::scalar(editor_.builder(), Scalar::from_int(grid.dtype, value));
  }

  /// Training leaves constants alone, so in a trainable model this is no weight.
  Array stored(const std::string& wish, const Tensor& value) {
    return is_trainable_ ? nn::constant(editor_.builder(), value) : editor_.weight(wish, value);
  }

  Array apply(const std::string& op_type, ScalarOp op, const Arrays& operands) {
    return editor_.add(op_type, operands, [&](const Arrays& params) {
      return nn::map(op, {params.begin(), params.end()});
    });
  }
  Array times(const Array& a, const Array& b) { return apply("Mul", ScalarOp::Mul, {a, b}); }
  Array plus(const Array& a, const Array& b) { return apply("Add", ScalarOp::Add, {a, b}); }
  Array over(const Array& a, const Array& b) { return apply("Div", ScalarOp::Div, {a, b}); }
  Array at_least(const Array& x, double least) {
    return apply("Max", ScalarOp::Max, {x, number(least)});
  }
  Array minus(const Array& a, const Array& b) { return apply("Sub", ScalarOp::Sub, {a, b}); }

  Array reduced(const std::string& op_type, ScalarOp op, const Array& x, const Ints& axes) {
    const auto formula = [&](const Arrays& params) {
      return reduce(op, params[0], axes, nn::Keep::Axes);
    };
    return editor_.add(op_type, {x}, formula, {{"axes", axes}});
  }

  // ---- Activations

  Array smoothed(ir::Value old, const Array& x) {
    const auto found = rounding_.activations.smoothing.find(old);
    if (found == rounding_.activations.smoothing.end()) return x;
    const auto inverses = map_each(found->second, [](float factor) { return 1 / factor; });
    const Layer& reader = *std::ranges::find(rounding_.network.layers, old, &Layer::input);
    return times(
        x, stored(editor_.builder().source + "_smoothing",
                  Tensor::of(joined({std::ssize(inverses)}, Shape(reader.order.size() - 2, 1)),
                             inverses)));
  }

  /// An activation as `steps` * `scale` + `least`, with a scale and an offset for each row.
  struct Rows {
    Array steps;
    std::optional<Array> scale = {};
    std::optional<Array> least = {};
  };

  /// A convolution's rows are its samples. Only a dense layer can take an offset, which it corrects
  /// for by the sums of its weights.
  Rows dynamically(const Layer& layer, const Array& input) {
    const std::tuple key(layer.input, layer.is_conv(), layer.is_dense());
    const auto found = rows_.find(key);
    if (found != rows_.end() && is_in_scope(found->second.steps)) return found->second;
    const Ints axes = layer.is_conv() ? sequence(1, layer.order.size()) : Ints{-1};
    const bool is_symmetric = config_.symmetric_activations || !layer.is_dense();
    return rows_
        .insert_or_assign(key, scaled_along(smoothed(layer.input, input), axes, is_symmetric))
        .first->second;
  }

  Rows scaled_along(Array x, const Ints& axes, bool is_symmetric) {
    Grid grid = Grid::of_activations(config_);
    grid.is_symmetric = is_symmetric;
    Array reach = reduced("ReduceMax", ScalarOp::Max,
                          is_symmetric ? apply("Abs", ScalarOp::Abs, {x}) : x, axes);
    std::optional<Array> least;
    if (!is_symmetric) {
      least = reduced("ReduceMin", ScalarOp::Min, x, axes);
      reach = minus(reach, *least);
      x = minus(x, *least);
    }
    const QuantizationParams unit = grid.fit(0, 1);
    const Array scale = at_least(times(reach, number(unit.scale)), FLT_MIN);
    return {round_trip(over(x, scale), 1, unit.zero_point), scale, least};
  }

  /// Rounds keys or values. Like weights they have no offset, so that the sums need no correction
  /// for each query. With dynamic scales, each column has its own.
  Rows like_weights(ir::Value old, const Array& x, int64_t summed_axis) {
    if (is_dynamic_) return scaled_along(x, {summed_axis}, true);
    Grid grid = Grid::of_activations(config_);
    grid.is_symmetric = true;
    const QuantizationParams params = grid.fit(params_.at(old).minimum, params_.at(old).maximum);
    return {round_trip(x, params.scale, params.zero_point)};
  }

  Rows input_of(const Layer& layer, const Array& x) {
    if (is_dynamic_) return dynamically(layer, x);
    return {is_static(config_) ? statically(layer.input, x) : x};
  }

  /// The numbers that the steps stand for, for a node whose result cannot be scaled instead.
  Array reals(const Rows& rows) { return scaled(rows.steps, rows); }
  Array scaled(const Array& x, const Rows& rows) { return rows.scale ? times(x, *rows.scale) : x; }

  // ---- Weights

  /// ONNX has no type for most numbers of bits, so weights that are trained round to bytes first.
  Array within_bits(const Grid& grid, const Array& bytes) {
    if (grid.bits == 8) return bytes;
    return editor_.add("Clip", {bytes, integer(grid, grid.least()), integer(grid, grid.most())},
                       [](const Arrays& x) { return clip(x[0], x[1], x[2]); });
  }

  Array dequantized_weights(const Layer& layer, const RoundedWeights& rounded) {
    const std::string& name = layer.weight_name;
    const Scaling scaling{stored(name + "_scale", rounded.scales),
                          stored(name + "_zero_point", rounded.zero_points), rounded.axis,
                          rounded.block};
    if (!is_trainable_) {
      return dequantize_linear(editor_, stored(name + "_quantized", rounded.integers), scaling,
                               {.is_four_bits = rounded.grid.bits <= 4});
    }
    const Array reals(editor_.builder(), editor_.rewriter().lookup({layer.weight})[0]);
    const Array integers =
        within_bits(rounded.grid, quantize_linear(editor_, reals, scaling, is_trainable_));
    return dequantize_linear(editor_, integers, scaling, {.original = reals});
  }

  Array in_order(const Array& weights, const Ints& order) {
    if (std::ranges::is_sorted(order)) return weights;
    return editor_.add("Transpose", {weights},
                       [&](const Arrays& x) { return transpose(x[0], order); }, {{"perm", order}});
  }

  /// In static quantization a bias is an int32 in the steps of the sums that it is added to.
  Array stored_bias(const Layer& layer, const RoundedWeights& rounded, const Shape& shape) {
    const std::string name = layer.node->source + "_bias";
    if (!is_static(config_) || is_dynamic_ || layer.is_masked)
      return stored(name, Tensor::of(shape, rounded.bias));
    const auto input_scale = static_cast<float>(params_.at(layer.input).scale);
    Tensor scales(DataType::Float32, rounded.scales.shape());
    std::ranges::transform(rounded.scales.values<float>(), scales.values<float>().begin(),
                           [&](float scale) { return std::max(scale * input_scale, FLT_MIN); });
    Tensor integers(DataType::Int32, {std::ssize(rounded.bias)});
    for (int64_t i = 0; i < integers.size(); ++i) {
      const double steps =
          double{rounded.bias[i]} / scales.values<float>()[scales.size() == 1 ? 0 : i];
      set_element(integers, i, Scalar::from_double(DataType::Int32, std::nearbyint(steps)));
    }
    const Array steps = stored(name + "_quantized", integers);
    return dequantize_linear(editor_, steps, {stored(name + "_scale", scales)});
  }

  // ---- Layers

  /// Only the rows that are looked up are dequantized.
  Array table(const Layer& layer, const RoundedWeights& rounded, const Arrays& old) {
    // Indices that are known at import are no operand. The compiler then looks the rows up itself.
    if (is_trainable_ || old.size() == 1) {
      return editor_.with_operands(
          joined({in_order(dequantized_weights(layer, rounded), layer.order)}, part(old, 1)));
    }
    const Array& indices = old[1];
    const Array rows = editor_.with_operands(
        {in_order(stored(layer.weight_name + "_quantized", rounded.integers), layer.order),
         indices});
    const Array reals =
        editor_.add("Cast", {rows}, [](const Arrays& x) { return cast(x[0], DataType::Float32); },
                    {{"to", static_cast<int64_t>(DataType::Float32)}});
    const Array scales = stored(layer.weight_name + "_row_scales",
                                rounded.scales.reshaped({rounded.scales.size(), 1}));
    return times(reals, editor_.add("Gather", {scales, indices}, [](const Arrays& x) {
      return take(x[0], checked_indices(x[1], x[0].extent(0)), 0);
    }));
  }

  Array in_n_bits(size_t index, const Arrays& old) {
    const Layer& layer = rounding_.network.layers[index];
    const Layer& owner = rounding_.network.layers[rounding_.owners[index]];
    const RoundedWeights& rounded = rounding_.weights[index];
    if (layer.is_table()) return gather_n_bits(editor_, old[1], owner, rounded);
    const Array result = matmul_n_bits(editor_, old[0], owner, rounded);
    return layer.bias ? plus(result, stored_bias(layer, rounded, {layer.output_channels()}))
                      : result;
  }

  Array product(const Layer& layer, const RoundedWeights& rounded, const Arrays& old) {
    const Rows rows = input_of(layer, old[0]);
    Arrays operands{rows.steps, in_order(dequantized_weights(layer, rounded), layer.order)};
    const int64_t outputs = layer.output_channels();
    bool lacks_bias = std::ranges::any_of(rounded.bias, [](float b) { return b != 0; });
    if (is_trainable_) {
      append(operands, part(old, 2));
      lacks_bias = false;
    } else if (lacks_bias && !is_dynamic_ && layer.kind != Layer::Kind::MatMul) {
      operands.push_back(stored_bias(layer, rounded, {outputs}));
      lacks_bias = false;
    }

    Array result = scaled(with_layer_operands(editor_, *layer.node, operands), rows);
    if (rows.least) {
      const Array sums = stored(layer.node->source + "_sums", Tensor::of({outputs}, rounded.sums));
      result = plus(result, times(*rows.least, sums));
    }
    if (!lacks_bias) return result;
    const Shape column = joined({outputs}, Shape(layer.order.size() - 2, 1));
    return plus(result, stored_bias(layer, rounded, column));
  }

  Arrays recurrent(const Layer& layer, const RoundedWeights& rounded, Arrays operands) {
    operands[0] = reals(input_of(layer, operands[0]));
    operands[1] = dequantized_weights(layer, rounded);
    operands[2] = dequantized_weights(layer.recurrence[0], rounded.recurrence[0]);
    return editor_.results_with_operands(operands);
  }

  Array attention(const Layer& layer, Arrays operands) {
    if (layer.kind == Layer::Kind::Context) return context(layer, operands);
    const Rows queries = input_of(layer, operands[0]);
    if (layer.kind == Layer::Kind::Scores) {
      const Rows keys = like_weights(layer.keys_and_values[0], operands[1], -2);
      return scaled(scaled(editor_.with_operands({queries.steps, keys.steps}), queries), keys);
    }
    operands[0] = queries.steps;
    for (const size_t i : {1, 2})
      operands[i] = like_weights(layer.keys_and_values[i - 1], operands[i], -2).steps;
    return editor_.with_operands(operands);
  }

  /// A long row of a softmax has only tiny weights, which one scale for all rows would round to 0.
  /// So each row's largest weight becomes 255, and the result is divided by the sum of the rounded
  /// weights. The pass round_softmax_to_bytes finds this form.
  Array context(const Layer& layer, const Arrays& operands) {
    const Array largest = reduced("ReduceMax", ScalarOp::Max, operands[0], {-1});
    const Array step = at_least(times(largest, number(1.0 / UINT8_MAX)), FLT_MIN);
    const Array weights =
        round_trip(over(operands[0], step), {number(1), integer({DataType::UInt8}, 0)});
    const Rows values = like_weights(layer.keys_and_values[0], operands[1], -2);
    const Array total = at_least(reduced("ReduceSum", ScalarOp::Add, weights, {-1}), 1);
    return scaled(over(editor_.with_operands({weights, values.steps}), total), values);
  }

  Editor& editor_;
  const Rounding& rounding_;
  const QuantizationConfig& config_;
  bool is_trainable_;
  Chosen dynamic_;
  /// Whether the current layer finds its scales at run time.
  bool is_dynamic_ = false;
  std::map<ir::Value, QuantizationParams> params_;
  /// The activations that have been quantized already, by their old values.
  std::map<ir::Value, Array> rounded_;
  std::map<std::tuple<ir::Value, bool, bool>, Rows> rows_;
};

std::map<const ir::Node*, size_t> layers_by_node(const Network& network, const Chosen& chosen) {
  std::map<const ir::Node*, size_t> layers;
  for (const size_t i : chosen) layers[network.layers[i].node] = i;
  return layers;
}

ir::Module rewritten(const Rounding& rounding, const precision::Plan& plan, bool is_trainable,
                     const Chosen& dynamic) {
  const Network& network = rounding.network;
  const Chosen chosen = network.chosen_by(plan);
  const auto layers = layers_by_node(network, chosen);
  Chosen calibrated = is_static(rounding.config) ? chosen : Chosen();
  for (const size_t i : dynamic) calibrated.erase(i);
  const Placement placement(network, calibrated, rounding.activations.uneven);

  std::optional<Quantizer> quantizer;
  Editor editor(network.module, [&](const ir::Node& node, const Arrays& operands) -> Arrays {
    const bool is_rounded =
        node.results.size() == 1 && placement.rounded_results.contains(node.results[0]);
    const bool is_carrier = placement.carriers.contains(&node);
    if (!layers.contains(&node) && !is_carrier && !is_rounded) return editor.copy();
    const Arrays results = layers.contains(&node) ? quantizer->layer(layers.at(&node), operands)
                           : is_carrier           ? Arrays{quantizer->carrier(node, operands)}
                                                  : editor.results_with_operands(operands);
    return is_rounded ? Arrays{quantizer->statically(node.results[0], results[0])} : results;
  });
  quantizer.emplace(editor, rounding, is_trainable, dynamic);
  return editor.run();
}

Array power_of(const Array& x) { return reduce_all(ScalarOp::Add, x * x); }

}  // namespace

ir::Module quantized_model(const Rounding& rounding, const precision::Plan& plan,
                           const Chosen& dynamic) {
  return rewritten(rounding, plan, false, dynamic);
}

ir::Module trainable_model(const Rounding& rounding, const precision::Plan& plan) {
  return rewritten(rounding, plan, true, {});
}

SwitchedModel switched_model(const Rounding& rounding, bool is_dynamic) {
  const Network& network = rounding.network;
  const Chosen all = rounding.network.all_layers();
  const auto layers = layers_by_node(network, all);
  const Placement placement(network, is_static(rounding.config) && !is_dynamic ? all : Chosen(),
                            rounding.activations.uneven);

  Arrays switches;
  std::optional<Quantizer> quantizer;
  std::optional<Taps> taps;
  Editor editor(network.module, [&](const ir::Node& node, const Arrays& operands) -> Arrays {
    if (!layers.contains(&node)) return taps->copy(node, operands);
    const size_t i = layers.at(&node);
    Arrays rounded = quantizer->layer(i, operands);
    // Only the quantized twin of a layer rounds its result.
    if (placement.rounded_results.contains(node.results[0])) {
      const QuantizationParams& params = rounding.activations.params.at(node.results[0]);
      rounded[0] = quantizer->round_trip(rounded[0], params.scale, params.zero_point);
    }
    const Arrays exact = editor.copy();
    taps->add(i, nn::stack({power_of(exact[0]), power_of(rounded[0] - exact[0])}, 0));
    return map_each(sequence(0, exact.size()),
                    [&](int64_t k) { return where(switches[i], rounded[k], exact[k]); });
  });
  quantizer.emplace(editor, rounding, false, is_dynamic ? all : Chosen());
  taps.emplace(editor, network.module, map_each(network.layers, [](const Layer& layer) {
                 return Taps::Site{layer.node, 2};
               }));

  SwitchedModel model;
  for (const size_t i : all) {
    const auto [name, value] =
        editor.add_input(network.name(i) + "_switch", ir::Type::tensor(DataType::Bool, {}));
    model.switches.push_back(name);
    switches.push_back(value);
  }
  model.module = editor.run([&] { taps->finish(); });
  return model;
}

}  // namespace minitvm::quantize
