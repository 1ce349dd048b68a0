// This is DYNAMIC_MIXED where activations are narrow too, as in training and on a GPU. It has two
// stages. First, one compiled graph runs every narrow node beside its float32 original, on the same
// operands, and reports the node's largest value and its error. Nodes that come near overflow or
// exceed the tolerance are widened. Small errors can still add up along the graph, so a bisection
// then finds how many of the remaining nodes, the worst first, must be widened too.

#include "jobs/mixed_precision/measure.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "compile/library/sample_inputs.h"
#include "graph/model/graph.h"
#include "graph/nn/math.h"
#include "graph/nn/reduction.h"
#include "support/base/error.h"
#include "support/base/output_error.h"
#include "transform/precision/casts.h"
#include "transform/precision/operations.h"

namespace minitvm::precision {
namespace {

using namespace ir;
using nn::Array;
using Samples = std::vector<NamedTensors>;

/// The factor by which values in real use may exceed those of the samples.
constexpr double kHeadroom = 4;

struct Measurement {
  double largest = 0;
  /// These are the sums of the squared errors, and of the squared float32 values.
  double noise = 0;
  double signal = 0;

  double error() const {
    const double ratio = noise == 0 ? 0 : std::sqrt(noise / signal);
    return std::isnan(ratio) ? kInfinity : ratio;
  }
};

using Measurements = std::map<const Node*, Measurement>;

/// Measures the nodes of the entry's own body; a branch or a loop counts as one.
class Probes {
 public:
  Probes(const Module& module, const Plan& plan)
      : module_(module),
        inserter_(module, plan, nullptr, Overflow::Infinity, b_),
        narrow_(entry_, b_, std::bind_front(&CastInserter::rewrite, &inserter_)) {
    for (const Choice& choice : plan) {
      if (choice.function == &entry_ && choice.activations != kWide) found_[choice.outermost];
    }
  }

  Measurements run(const Samples& samples) {
    if (found_.empty()) return {};
    const Executable probes = compile(build());
    for (const NamedTensors& sample : samples) {
      const std::vector<Tensor> numbers = probes.run(sample);
      for (size_t i = 0; i < fields_.size(); ++i) {
        const double number = numbers[i].values<float>()[0];
        const auto [field, is_sum] = fields_[i];
        *field = is_sum ? *field + number : std::max(*field, number);
      }
    }
    return found_;
  }

 private:
  Graph build() {
    const Values params = b_.parameters(entry_.signature.params);
    Rewriter(entry_, b_, std::bind_front(&Probes::rewrite, this)).splice(entry_.body, params);
    Module module = module_;
    module.functions[0] = b_.finish(entry_.name, outputs_);
    module.outputs =
        map_each(sequence(0, outputs_.size()), [](int64_t i) { return std::to_string(i); });
    return graph_of(std::move(module));
  }

  Values rewrite(Rewriter& rewriter, const Node& node, const Op& op, const Values& operands) {
    if (!found_.contains(&node)) return rewriter.copy(node, op, operands);
    const Values used = rewriter.lookup(uses_of(node));
    narrow_.bind(uses_of(node), {}, used);
    for (const auto& [symbol, dim] : rewriter.symbols()) narrow_.define(symbol, dim);
    const Values rounded =
        inserter_.restore(entry_, node.results, inserter_.rewrite(narrow_, node, op, operands));
    Values exact = rewriter.copy(node, op, operands);

    Measurement& found = found_.at(&node);
    for (const Array& x : nn::arrays_of(b_, joined(used, exact))) {
      if (is_float32(x.type())) report(found.largest, ScalarOp::Max, if_finite(x, abs(x)));
    }
    for (size_t i = 0; i < exact.size(); ++i) {
      const Array x(b_, exact[i]);
      // Sizes that depend on the data cannot be known to agree.
      if (!is_float32(x.type()) || x.type() != b_.type(rounded[i])) continue;
      const Array error = Array(b_, rounded[i]) - x;
      report(found.noise, ScalarOp::Add, if_finite(x, error * error));
      report(found.signal, ScalarOp::Add, if_finite(x, x * x));
    }
    return exact;
  }

  static Array if_finite(const Array& x, const Array& term) {
    return where(less(abs(x), kInfinity), term, 0);
  }

  void report(double& field, ScalarOp combiner, const Array& terms) {
    outputs_.push_back(nn::reduce_all(combiner, terms).value());
    fields_.emplace_back(&field, combiner == ScalarOp::Add);
  }

  const Module& module_;
  const Function& entry_ = module_.entry();
  Builder b_;
  CastInserter inserter_;
  Rewriter narrow_;
  Measurements found_;
  Values outputs_;
  /// Where each output goes, and whether it is added there.
  std::vector<std::pair<double*, bool>> fields_;
};

/// Returns the relative error of the graph's worst output, taken over all the samples.
double error_of(const Graph& graph, const Samples& samples,
                const std::vector<std::vector<Tensor>>& expected) {
  const Executable executable = compile(graph);
  OutputError all;
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    try {
      all.add(executable.run(samples[sample]), expected[sample]);
    } catch (const Error&) {
      return kInfinity;  // Float32 ran this sample, so a narrow value has overflowed.
    }
  }
  return all.error();
}

void widen_activations(Choice& choice, std::string why) {
  choice.set(is_product(*choice.at) ? choice.weights : kWide, kWide, std::move(why));
}

/// Lists the steps by which the plan can be widened, in the order in which to take them. A step is
/// the index of a choice, and whether its weights are widened too. All activations come before any
/// weights, since narrow weights are what saves time, and within each group the worst node comes
/// first.
std::vector<std::pair<size_t, bool>> widening_steps(const Plan& plan, const Measurements& found) {
  const auto error = [&](int64_t i) {
    const auto measurement = found.find(plan[i].outermost);
    return measurement != found.end() ? measurement->second.error() : kInfinity;
  };
  Ints order = sequence(0, plan.size());
  std::ranges::sort(order, {}, [&](int64_t i) { return std::pair(-error(i), i); });
  std::vector<std::pair<size_t, bool>> steps;
  for (const bool weights : {false, true}) {
    for (const int64_t i : order) {
      const Choice& choice = plan[i];
      const bool keeps_weights = choice.activations == kWide || is_product(*choice.at);
      const bool applies =
          weights ? choice.weights != kWide && keeps_weights : choice.activations != kWide;
      if (applies && !choice.is_hinted) steps.emplace_back(i, weights);
    }
  }
  return steps;
}

}  // namespace

Plan measured(const Module& module, const Hazards& hazards, Plan plan,
              const PrecisionConfig& config) {
  const Graph original = graph_of(module);
  const Samples samples = map_each(
      config.samples.empty() ? Samples(1) : config.samples,
      [&](const NamedTensors& given) { return with_sample_inputs(given, original.inputs()); });
  const Executable exact = compile(original);
  const auto expected = map_each(samples, std::bind_front(&Executable::run, exact));

  const Measurements found = Probes(module, plan).run(samples);
  for (Choice& choice : plan) {
    if (choice.is_hinted || choice.activations == kWide || !found.contains(choice.outermost))
      continue;
    const Measurement& node = found.at(choice.outermost);
    if (node.largest * kHeadroom > largest_of(choice.activations)) {
      widen_activations(choice, fmt::format("its values reach {:.3g}", node.largest));
    } else if (node.error() > config.tolerance) {
      widen_activations(choice, fmt::format("its error would be {:.2g}", node.error()));
    } else {
      choice.reason = fmt::format("its error is {:.2g}", node.error());
    }
  }

  const auto steps = widening_steps(plan, found);
  const auto after = [&](size_t count) {
    constexpr const char* kWhy = "the outputs need it";
    Plan wider = plan;
    for (const auto& [i, weights] : part(steps, 0, count)) {
      widen_activations(wider[i], kWhy);
      if (weights) wider[i].weights = kWide;
    }
    return wider;
  };
  size_t least = 0;
  size_t enough = steps.size();
  for (size_t count = 0; least < enough; count = (least + enough) / 2) {
    const Graph trial = graph_of(apply_plan(module, hazards, after(count), config.master_weights));
    if (error_of(trial, samples, expected) <= config.tolerance) {
      enough = count;
    } else {
      least = count + 1;
    }
  }
  return after(enough);
}

}  // namespace minitvm::precision
