// RNN, GRU and LSTM project the inputs of all steps in one product, and then a scan runs the cell.

#include <algorithm>
#include <cctype>

#include "graph/nn/activation.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/product.h"
#include "graph/nn/quantize.h"
#include "onnx/import/ops/quantization.h"
#include "onnx/import/ops/table.h"

namespace minitvm::onnx {
namespace {

using Activation = std::function<Array(const Array&)>;

/// Hands out the values of a list in turn, and then the default that each caller gives.
class Parameters {
 public:
  explicit Parameters(std::vector<double> values) : values_(std::move(values)) {}
  double next(double otherwise) { return used_ < values_.size() ? values_[used_++] : otherwise; }

 private:
  std::vector<double> values_;
  size_t used_ = 0;
};

Activation activation_named(std::string name, Parameters& alphas, Parameters& betas) {
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (name == "sigmoid") return nn::sigmoid;
  if (name == "tanh") return nn::tanh;
  if (name == "relu") return nn::relu;
  if (name == "softsign") return nn::softsign;
  if (name == "softplus") return nn::softplus;
  if (name == "elu") return [a = alphas.next(1)](const Array& x) { return elu(x, a); };
  if (name == "leakyrelu") {
    return [a = alphas.next(0.01)](const Array& x) { return where(less(x, 0), x * a, x); };
  }
  if (name == "thresholdedrelu") {
    return [a = alphas.next(1)](const Array& x) { return where(greater(x, a), x, 0); };
  }
  if (name == "affine") {
    return [a = alphas.next(1), b = betas.next(0)](const Array& x) { return x * a + b; };
  }
  if (name == "scaledtanh") {
    return [a = alphas.next(1), b = betas.next(1)](const Array& x) { return tanh(x * b) * a; };
  }
  if (name != "hardsigmoid") refuse("the activation '{}' is not supported", name);
  return
      [a = alphas.next(0.2), b = betas.next(0.5)](const Array& x) { return hard_sigmoid(x, a, b); };
}

/// The weights and activations of one direction of a layer.
struct Direction {
  const Node& node;
  Dim width;
  /// The recurrent weights are [width, gates * width].
  Array recurrent;
  /// This bias is added to the recurrent product.
  Array bias;
  std::optional<Array> peepholes;
  std::vector<Activation> activations;

  /// Gives `count` of the gates that lie side by side along the last axis of x.
  Array gates(const Array& x, int64_t first, int64_t count = 1) const {
    return slice(x, -1, width * first, width * count);
  }
  Array activate(size_t which, const Array& x) const {
    const double limit = node.number("clip", 0);
    return activations[which](node.has("clip") ? clip(x, -limit, limit) : x);
  }
};

/// A step gives the next state from its projected input and the last state. The first array of a
/// state is the step's output.
using Step = Arrays (*)(const Direction&, const Array& input, const Arrays& state);

Arrays simple_step(const Direction& layer, const Array& input, const Arrays& state) {
  return {layer.activate(0, input + matmul(state[0], layer.recurrent) + layer.bias)};
}

Arrays gru_step(const Direction& layer, const Array& input, const Arrays& state) {
  const auto projected = [&](const Array& x, int64_t first, int64_t count) {
    return matmul(x, layer.gates(layer.recurrent, first, count)) +
           layer.gates(layer.bias, first, count);
  };
  const bool resets_after = layer.node.flag("linear_before_reset");
  const Array recurrent = projected(state[0], 0, resets_after ? 3 : 2);
  const Array both = layer.activate(0, layer.gates(input, 0, 2) + layer.gates(recurrent, 0, 2));
  const Array update = layer.gates(both, 0);
  const Array reset = layer.gates(both, 1);
  const Array recalled =
      resets_after ? reset * layer.gates(recurrent, 2) : projected(reset * state[0], 2, 1);
  return {(1 - update) * layer.activate(1, layer.gates(input, 2) + recalled) + update * state[0]};
}

Arrays lstm_step(const Direction& layer, const Array& input, const Arrays& state) {
  const Array sums = input + matmul(state[0], layer.recurrent) + layer.bias;
  const auto gate = [&](int64_t which, const Array& cell) {
    const Array sum = layer.gates(sums, which);
    return layer.activate(
        0, layer.peepholes ? sum + layer.gates(*layer.peepholes, which) * cell : sum);
  };
  const Array in = gate(0, state[1]);
  const Array forget = layer.node.flag("input_forget") ? 1 - in : gate(2, state[1]);
  const Array cell = forget * state[1] + in * layer.activate(1, layer.gates(sums, 3));
  return {gate(1, cell) * layer.activations[2](cell), cell};
}

struct Cell {
  int64_t gates = 1;
  int64_t states = 1;
  proto::Texts activations;
  Step step = nullptr;
};

std::vector<Activation> activations_of(const Node& n, const Cell& cell, int64_t directions) {
  proto::Texts names =
      directions == 1 ? cell.activations : joined(cell.activations, cell.activations);
  if (n.has("activations")) {
    const auto& given = n.get<proto::Texts>("activations");
    if (given.size() < names.size())
      fail("it has {} activations, not {}", given.size(), names.size());
    names = given;
  }
  Parameters alphas(n.numbers("activation_alpha"));
  Parameters betas(n.numbers("activation_beta"));
  return map_each(names, [&](std::string_view name) {
    return activation_named(std::string(name), alphas, betas);
  });
}

/// Gives the last state, and then the outputs of all steps. `x` is [steps, batch, features].
Arrays run_direction(const Node& n, const Cell& cell, const Array& x, int64_t direction,
                     bool is_reverse, std::vector<Activation> activations) {
  ir::Builder& builder = n.builder();
  // Quantized weights come transposed, as [directions, depth, gates * width].
  const bool is_quantized = n.has_input("W_scale");
  const Dim& width = n.of_rank("R", 3).extent(is_quantized ? 1 : 2);
  const Dim all = width * cell.gates;
  // This gives the part of an input that belongs to this direction, or zeros if it is absent.
  const auto for_direction = [&](std::string_view input, const Dims& shape, int64_t axis = 0) {
    if (!n.has_input(input)) return nn::full(builder, shape, Scalar::from_int(x.dtype(), 0));
    return reshape(select(widen(n.of_rank(input, shape.size() + 1)), axis, direction), shape);
  };
  const auto matrix = [&](std::string_view input, const Dim& depth) {
    if (!is_quantized) return transpose(for_direction(input, {all, depth}), {1, 0});
    const auto own = [&](std::string_view ending) {
      return select(n[fmt::format("{}{}", input, ending)], 0, direction);
    };
    return dequantize(reshape(own(""), {depth, all}), own("_scale"), own("_zero_point"));
  };
  const Array biases = for_direction("B", {2 * all});
  const Direction layer{
      n,
      width,
      matrix("R", width),
      slice(biases, 0, all, all),
      n.has_input("P") ? std::optional(for_direction("P", {3 * width})) : std::nullopt,
      std::move(activations)};
  const Array inputs = matmul(is_quantized ? dynamically_rounded(x) : x, matrix("W", x.extent(2))) +
                       slice(biases, 0, 0, all);
  const Arrays first = map_each(sequence(0, cell.states), [&](int64_t i) {
    return for_direction(i == 0 ? "initial_h" : "initial_c", {x.extent(1), width},
                         n.flag("layout") ? 1 : 0);
  });

  std::optional<Array> lengths;
  if (n.has_input("sequence_lens"))
    lengths = reshape(cast(n["sequence_lens"], DataType::Int64), {x.extent(1), 1});
  const auto step = [&](const Arrays& now) {
    Arrays next = cell.step(layer, now[first.size()], part(now, 0, first.size()));
    if (!lengths) return joined(next, {next[0]});
    const Array is_live = less(now.back(), *lengths);
    for (size_t i = 0; i < next.size(); ++i) next[i] = where(is_live, next[i], now[i]);
    return joined(next, {where(is_live, next[0], 0)});
  };
  const Arrays steps = lengths ? Arrays{inputs, nn::iota(builder, x.extent(0))} : Arrays{inputs};
  Arrays results = nn::scan({cell.states, x.extent(0), is_reverse}, joined(first, steps), step);
  // As in ONNX Runtime, an empty sequence leaves zeros, and not its first state.
  for (size_t i = 0; lengths && i < first.size(); ++i) {
    results[i] = where(equal(*lengths, 0), 0, results[i]);
  }
  return results;
}

Arrays recur(const Node& n, const Cell& cell) {
  const std::string_view way = n.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = way == "bidirectional" ? 2 : 1;
  const bool batch_first = n.flag("layout");
  const Array x = move_axis(widen(n.of_rank("X", 3)), batch_first ? 1 : 0, 0);
  const std::vector<Activation> activations = activations_of(n, cell, directions);
  const std::vector<Arrays> runs = map_each(sequence(0, directions), [&](int64_t i) {
    return run_direction(n, cell, x, i, i == 1 || way == "reverse",
                         part(activations, i * cell.activations.size()));
  });
  const auto stacked = [&](int64_t which, int64_t axis) {
    const Array all =
        nn::stack(map_each(runs, [&](const Arrays& run) { return run[which]; }), axis);
    return cast(batch_first ? move_axis(all, axis + 1, 0) : all, n["X"].dtype());
  };
  return joined({stacked(cell.states, 1)},
                map_each(sequence(0, cell.states), [&](int64_t i) { return stacked(i, 0); }));
}

Arrays lstm(const Node& n) { return recur(n, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step}); }

}  // namespace

Operators recurrent_operators() {
  return {
      {"GRU", "X W R B sequence_lens initial_h",
       "activation_alpha activation_beta activations clip direction hidden_size layout "
       "linear_before_reset output_sequence",
       [](const Node& n) { return recur(n, {3, 1, {"Sigmoid", "Tanh"}, gru_step}); }},
      {"LSTM", "X W R B sequence_lens initial_h initial_c P",
       "activation_alpha activation_beta activations clip direction hidden_size input_forget "
       "layout output_sequence",
       lstm},
      {"RNN", "X W R B sequence_lens initial_h",
       "activation_alpha activation_beta activations clip direction hidden_size layout "
       "output_sequence",
       [](const Node& n) { return recur(n, {1, 1, {"Tanh"}, simple_step}); }},
      {"com.microsoft.DynamicQuantizeLSTM",
       "X W R B sequence_lens initial_h initial_c P W_scale W_zero_point R_scale R_zero_point",
       "activation_alpha activation_beta activations clip direction hidden_size input_forget "
       "layout=0",
       lstm},
  };
}

}  // namespace minitvm::onnx
