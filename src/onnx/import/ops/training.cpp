// These are the operators for training: losses, optimizers and Gradient.

#include <set>

#include "graph/nn/activation.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "onnx/import/ops/table.h"
#include "transform/autodiff/derive.h"

namespace minitvm::onnx {
namespace {

// ---- Losses

Array likelihood_loss(const Node& n, const Array& logs) {
  const Array given = reshape(cast(n["target"], DataType::Int64),
                              pick(logs.shape(), complement({logs.axis(1)}, logs.rank())));
  const Array counts =
      n.has("ignore_index") ? ~equal(given, n.get<int64_t>("ignore_index")) : equal(given, given);
  const Array labels = checked_positions(where(counts, given, 0), logs.extent(1));
  const Array share = n.has_input("weight") ? gather(widen(n.of_rank("weight", 1)), {labels})
                                            : nn::scalar(n.builder(), 1, logs.dtype());
  const Array chosen = squeeze(take_along_axis(logs, unsqueeze(labels, {1}), 1), {1});
  const Array weights = where(counts, share, 0);
  const Array losses = where(counts, -chosen, 0) * weights;

  const std::string_view reduction = n.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return cast(losses, n["input"].dtype());
  const Array total = reduce_all(ScalarOp::Add, losses);
  return cast(reduction == "sum" ? total : total / reduce_all(ScalarOp::Add, weights),
              n["input"].dtype());
}

Arrays softmax_cross_entropy(const Node& n) {
  const Array logs = log_softmax(widen(n["input"]), {1});
  return {likelihood_loss(n, logs), cast(logs, n["input"].dtype())};
}

// ---- Optimizers

struct Update {
  /// The learning rate and the step count have the weight's type.
  Array rate;
  Array step;
  Array weight;
  /// The gradient includes the weight decay.
  Array gradient;
  Arrays state;
};

/// After the rate and the step, the inputs are all weights, all gradients, and all of each kind of
/// state. The outputs are in the same order, without the gradients.
Arrays optimize(const Node& n, size_t states, const std::function<Arrays(const Update&)>& rule) {
  const Arrays inputs = n.inputs("inputs");
  const size_t count = inputs.size() / (2 + states);
  if (count * (2 + states) != inputs.size())
    fail("it does not have {} inputs for each weight", 2 + states);
  const std::vector<Arrays> updated = map_each(sequence(0, count), [&](size_t i) {
    const Array& weight = inputs[i];
    return rule(
        {cast(n.scalar_input("R"), weight.dtype()), cast(n.scalar_input("T"), weight.dtype()),
         weight, inputs[count + i] + weight * n.number("norm_coefficient", 0),
         map_each(sequence(2, 2 + states), [&](size_t kind) { return inputs[kind * count + i]; })});
  });
  Arrays results;
  for (size_t kind = 0; kind <= states; ++kind) {
    for (const Arrays& each : updated) results.push_back(each[kind]);
  }
  return results;
}

Arrays adagrad(const Node& n) {
  return optimize(n, 1, [&](const Update& u) {
    const Array squares = u.state[0] + u.gradient * u.gradient;
    const Array rate = u.rate / (1 + u.step * n.number("decay_factor", 0));
    return Arrays{u.weight - rate * u.gradient / (sqrt(squares) + n.number("epsilon", 1e-6)),
                  squares};
  });
}

Arrays momentum(const Node& n) {
  return optimize(n, 1, [&](const Update& u) {
    const double alpha = n.get<double>("alpha");
    const Array velocity =
        alpha * u.state[0] +
        where(greater(u.step, 0), u.gradient * n.get<double>("beta"), u.gradient);
    const bool looks_ahead = n.choice("mode", {"standard", "nesterov"}) == "nesterov";
    return Arrays{u.weight - u.rate * (looks_ahead ? u.gradient + alpha * velocity : velocity),
                  velocity};
  });
}

Arrays adam(const Node& n) {
  return optimize(n, 2, [&](const Update& u) {
    const double alpha = n.number("alpha", 0.9);
    const double beta = n.number("beta", 0.999);
    const Array mean = alpha * u.state[0] + (1 - alpha) * u.gradient;
    const Array squares = beta * u.state[1] + (1 - beta) * u.gradient * u.gradient;
    const auto bias_correction = [&](double decay) {
      return 1 - nn::map(ScalarOp::Pow, {decay, maximum(u.step, 1)});
    };
    const Array rate = where(greater(u.step, 0),
                             u.rate * sqrt(bias_correction(beta)) / bias_correction(alpha), u.rate);
    const Array moved = u.weight - rate * mean / (sqrt(squares) + n.number("epsilon", 1e-6));
    return Arrays{moved * (1 - n.number("norm_coefficient_post", 0)), mean, squares};
  });
}

// ---- Gradient

/// Gives a graph of the nodes before this one that lead from `inputs` to `output`.
proto::Graph subgraph_between(const Node& n, const proto::Texts& inputs, std::string_view output) {
  std::set<std::string_view> follows(inputs.begin(), inputs.end());
  const auto is_follower = [&](std::string_view name) { return follows.contains(name); };
  const auto is_input = [&](std::string_view name) { return contains(inputs, name); };
  const auto has_graph = [](const auto& attribute) {
    return std::holds_alternative<proto::Graph>(attribute.second);
  };
  const auto info = [](std::string_view name) { return proto::ValueInfo{name}; };
  proto::Graph graph{.inputs = map_each(inputs, info), .outputs = {info(output)}};
  for (const proto::Node& node : n.scope().graph().nodes) {
    if (&node == &n.message() || follows.contains(output)) break;
    // A graph inside a node may use any of them.
    const bool uses = std::ranges::any_of(node.inputs, is_follower) ||
                      std::ranges::any_of(node.attributes, has_graph);
    if (!uses || std::ranges::any_of(node.outputs, is_input)) continue;
    graph.nodes.push_back(node);
    follows.insert(node.outputs.begin(), node.outputs.end());
    follows.erase("");
  }
  return graph;
}

Arrays gradient(const Node& n) {
  const auto& xs = n.get<proto::Texts>("xs");
  const proto::Texts names = n.has("zs") ? joined(xs, n.get<proto::Texts>("zs")) : xs;
  const Arrays arguments = n.inputs();
  const proto::Graph graph = subgraph_between(n, names, n.get<std::string_view>("y"));
  const Array y = n.scope().import_subgraph(graph, arguments)[0];
  if (!y.type().is_tensor() || !is_float(y.dtype())) fail("y is no tensor of floats");
  autodiff::Functions none(
      [](const std::string&) -> ir::Signature { internal_error("an ONNX model has a call"); });
  const Array ones = nn::full(n.builder(), y.shape(), Scalar::from_int(y.dtype(), 1));
  const ir::Values wrt = nn::values_of(part(arguments, 0, xs.size()));
  return nn::arrays_of(
      n.builder(),
      autodiff::reverse(n.builder(), none, {y.value()}, {ones.value()}, wrt).derivatives);
}

}  // namespace

Operators training_operators() {
  return {
      {"NegativeLogLikelihoodLoss", "input target weight", "ignore_index reduction",
       [](const Node& n) { return likelihood_loss(n, widen(n["input"])); }},
      {"SoftmaxCrossEntropyLoss", "input target weight", "ignore_index reduction",
       softmax_cross_entropy},
      {"ai.onnx.preview.training.Adagrad", "R T inputs...", "decay_factor epsilon norm_coefficient",
       adagrad},
      {"ai.onnx.preview.training.Adam", "R T inputs...",
       "alpha beta epsilon norm_coefficient norm_coefficient_post", adam},
      {"ai.onnx.preview.training.Gradient", "inputs...", "xs y zs", gradient},
      {"ai.onnx.preview.training.Momentum", "R T inputs...", "alpha beta mode norm_coefficient",
       momentum},
  };
}

}  // namespace minitvm::onnx
