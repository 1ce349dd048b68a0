#include <minitvm/bench.h>
#include <minitvm/quantization.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "compile/sample_inputs.h"
#include "quantize/qdq.h"
#include "quantize/settings.h"

namespace minitvm::precision {
namespace {

using namespace quantize;
using enum QuantizationMode;

Judge::Run first_output(const Executable& executable, const NamedTensors& more = {}) {
  return [executable, more](NamedTensors inputs) {
    inputs.insert(more.begin(), more.end());
    return executable.run(inputs).at(0);
  };
}

/// Of a whole run, and of the kernels that compute each node.
struct Times {
  double whole = INFINITY;
  std::map<std::string, double> nodes;
};

/// The two take turns, and each keeps its best.
std::pair<Times, Times> race(const Executable& a, const Executable& b, const NamedTensors& inputs,
                             const edit::Names& nodes) {
  std::pair<Times, Times> times;
  const auto turn = [&](const Executable& executable, Times& best) {
    const BenchResult result =
        bench(executable, {.inputs = inputs, .seconds = 0.05, .profile = true});
    best.whole = std::min(best.whole, result.median);
    std::map<std::string, double> seconds;
    for (KernelProfile kernel : result.kernels) {
      std::erase_if(kernel.sources,
                    [&](const std::string& name) { return !contains(nodes, name); });
      for (const std::string& name : kernel.sources)
        seconds[name] += kernel.seconds / static_cast<double>(kernel.sources.size());
    }
    for (const auto& [name, time] : seconds)
      best.nodes[name] = std::min(time, best.nodes.try_emplace(name, time).first->second);
  };
  for (int round = 0; round < 3; ++round) {
    turn(a, times.first);
    turn(b, times.second);
  }
  return times;
}

/// One model on its way to being quantized. Nothing is compiled until it is needed.
class Job {
 public:
  Job(const Graph& graph, const std::optional<Data>& data, const QuantizationConfig& config)
      : graph_(graph),
        data_(data),
        config_(config),
        samples_(open(graph, data, config)),
        network_(graph, config),
        chosen_(all_layers(network_)) {
    if (network_.layers.empty()) {
      fail("there is nothing to quantize: {}",
           network_.left_out.empty() ? "the model has no product, convolution or table"
                                     : fmt::format("in '{}', {}", network_.left_out[0].node,
                                                   network_.left_out[0].reason));
    }
    const bool calibrates = samples_ && (config.mode != WeightOnly || config.bias_correction);
    plan_.emplace(network_, calibrates ? calibrate(network_, *samples_, config) : Activations(),
                  config);
  }

  Graph prepared() const { return trainable_model(plan()); }

  void run() {
    if (config_.mode == Qat) {
      train();
    } else {
      choose(chosen_);
    }
    if (!config_.max_drop) return;
    if (config_.mode != Qat && !config_.prefer_size) leave_slower_layers();
    is_within_budget_ = fits(score()) || (config_.mode != Qat && leave_damaging_layers());
  }

  Graph result() {
    if (!is_within_budget_) fail("{}", shortfall());
    return model().graph();
  }

  QuantizationReport report() {
    QuantizationReport made{.graph = model().graph(), .is_within_budget = is_within_budget_};
    made.before.bytes = std::ssize(edit::Model(graph_, 0).bytes());
    made.after.bytes = std::ssize(model().bytes());
    for (size_t i = 0; i < network_.layers.size(); ++i) made.layers.push_back(describe(i));
    append(made.layers, network_.left_out);
    if (!is_within_budget_) made.notes.push_back(shortfall());
    if (chosen_.empty())
      made.notes.emplace_back(
          "every layer is slower in integers; ask for size to have them all the same");
    if (!samples_) {
      made.notes.emplace_back(
          "without data, accuracy is not judged, and the rest is measured on generated inputs");
      try {
        measure(made, with_sample_inputs({}, graph_.inputs(), config_.compile.shapes,
                                         config_.compile.dims));
      } catch (const Error& error) {
        made.notes.push_back(
            fmt::format("nothing is measured, as the model refuses those: {}", error.what()));
      }
      return made;
    }
    made.calibration_samples = std::ssize(samples().calibration);
    made.judged_samples = std::ssize(judged());
    made.before.accuracy = judge().original().accuracy;
    made.after.accuracy = score().accuracy;
    made.agreement = score().agreement;
    if (config_.mode == Qat ? !config_.max_drop : contains(judged(), samples().calibration[0])) {
      made.notes.emplace_back("it is judged on samples that it has seen");
    }
    measure(made, samples().one());
    return made;
  }

 private:
  static std::optional<Samples> open(const Graph& graph, const std::optional<Data>& data,
                                     const QuantizationConfig& config) {
    if (data) return Samples(*data, graph, config);
    if (is_static(config))
      fail("this mode needs data to calibrate on; dynamic and weight-only need none");
    if (config.max_drop) fail("a budget needs data to be judged on");
    return std::nullopt;
  }

  const Samples& samples() const { return samples_.value(); }
  const Plan& plan() const { return plan_.value(); }
  const edit::Model& model() const { return model_.value(); }
  const std::string& name(size_t layer) const { return network_.node(network_.layers[layer]).name; }

  Executable compiled(const Graph& graph, const std::string& what) const {
    if (config_.progress) config_.progress("compiling " + what, 0);
    return compile(graph, config_.compile);
  }

  void adopt(edit::Model model) {
    model_ = std::move(model);
    executable_.reset();
    score_.reset();
  }

  void choose(const Chosen& chosen) {
    chosen_ = chosen;
    adopt(quantized_model(plan(), chosen_));
  }

  const Executable& original() {
    if (!original_) original_ = compiled(graph_, "the float model");
    return *original_;
  }

  const Executable& executable() {
    if (!executable_) executable_ = compiled(model().graph(), "the quantized model");
    return *executable_;
  }

  // ---- Training

  /// Training under a budget leaves out as many samples as are calibrated on.
  Ints judged() const {
    return config_.mode == Qat && config_.max_drop
               ? part(samples().judged, 0, samples().calibration.size())
               : samples().judged;
  }

  void train() {
    TrainOptions options = config_.train;
    options.compile = config_.compile;
    FitOptions fit = config_.fit;
    fit.progress = [&](const History& history) {
      if (config_.fit.progress) config_.fit.progress(history);
      if (config_.progress)
        config_.progress("training",
                         static_cast<double>(history.losses.size()) /
                             static_cast<double>(std::max<int64_t>(history.batches, 1)));
    };
    Data data = data_.value();
    if (config_.max_drop) {
      data =
          samples().arrays(joined(samples().calibration, part(samples().judged, judged().size())));
      fit.image_mean = fit.image_std = {};
    }
    adopt(with_integer_weights(minitvm::train(prepared(), data, options, fit)));
  }

  // ---- The budget

  const Judge& judge() {
    if (!judge_) judge_.emplace(samples(), judged(), first_output(original()));
    return *judge_;
  }

  const Score& score() {
    if (!score_) score_ = judge().score(first_output(executable()));
    return *score_;
  }

  bool fits(const Score& score) { return judge().drop(score) <= config_.max_drop.value() + 1e-9; }

  std::string shortfall() {
    return fmt::format(
        "the budget of {} points cannot be met: the closest quantized model loses {:.2f} points of "
        "{}",
        config_.max_drop.value(), judge().drop(score()),
        score().accuracy ? "accuracy" : "agreement");
  }

  edit::Names node_names() const {
    return joined(map_each(all_layers(network_), [&](size_t i) { return name(i); }),
                  map_each(network_.left_out, std::mem_fn(&QuantizedLayer::node)));
  }

  /// Only by more than timing can be off, and by enough to show in the whole.
  void leave_slower_layers() {
    constexpr double kSlower = 1.25;
    constexpr double kShare = 0.02;
    constexpr double kLeastSeconds = 2e-5;
    auto [before, after] = race(original(), executable(), samples().one(), node_names());
    Chosen faster = chosen_;
    for (const size_t i : chosen_) {
      const double was = before.nodes[name(i)];
      const double is = after.nodes[name(i)];
      if (network_.layers[i].is_table() || is < was * kSlower ||
          is - was < std::max(kShare * before.whole, kLeastSeconds))
        continue;
      faster.erase(i);
      reasons_[i] = fmt::format("it takes {:.1f} times as long in integers", is / was);
    }
    if (faster != chosen_) choose(faster);
  }

  const Executable& switched() {
    if (!switched_) {
      const SwitchedModel made = switched_model(plan());
      switches_ = made.switches;
      switched_ = compiled(made.graph, "each layer both ways");
    }
    return *switched_;
  }

  NamedTensors switched_on(const Chosen& chosen) {
    switched();
    NamedTensors inputs;
    for (size_t i = 0; i < switches_.size(); ++i)
      inputs[switches_[i]] = Tensor::of<bool>({}, {chosen.contains(i)});
    return inputs;
  }

  /// By what each alone does to the first output, the worst first.
  std::vector<size_t> by_damage() {
    std::vector<double> damage(network_.layers.size());
    samples().for_each_batch(samples().few, "ranking layers",
                             [&](const NamedTensors& inputs, std::span<const int64_t>) {
                               const auto run = [&](const Chosen& chosen) {
                                 return first_output(switched(), switched_on(chosen))(inputs);
                               };
                               const Tensor exact = run({});
                               for (const size_t i : chosen_)
                                 damage[i] += squared_distance(run({i}), exact);
                             });
    std::vector<size_t> order(chosen_.begin(), chosen_.end());
    std::ranges::sort(order, {}, [&](size_t i) { return std::pair(-damage[i], i); });
    return order;
  }

  /// Searches with the switched model, and believes only the real one. Says whether that fits.
  bool leave_damaging_layers() {
    if (chosen_.empty()) return false;
    const std::vector<size_t> order = by_damage();
    const auto seems_to_fit = [&](const Chosen& chosen) {
      return fits(judge().score(first_output(switched(), switched_on(chosen))));
    };
    const auto without_first = [&](size_t count) {
      return Chosen(order.begin() + static_cast<ptrdiff_t>(count), order.end());
    };
    size_t too_few = 0;
    size_t enough = 1;
    for (; enough < order.size() && !seems_to_fit(without_first(enough)); enough *= 2)
      too_few = enough;
    for (enough = std::min(enough, order.size()); too_few + 1 < enough;) {
      const size_t middle = (too_few + enough) / 2;
      (seems_to_fit(without_first(middle)) ? enough : too_few) = middle;
    }
    // Those before the one that tipped the scales may not all be needed.
    Chosen chosen = without_first(enough);
    for (size_t i = enough - 1; i-- > 0;) {
      chosen.insert(order[i]);
      if (!seems_to_fit(chosen)) chosen.erase(order[i]);
    }
    if (chosen.empty()) chosen = {order.back()};
    for (size_t rank = 0; rank < order.size(); ++rank) {
      reasons_[order[rank]] =
          fmt::format("the budget: number {} of {} by damage", rank + 1, order.size());
    }
    // The real model also rounds between layers.
    for (auto next = order.begin(); !chosen.empty(); chosen.erase(*next)) {
      choose(chosen);
      if (fits(score())) return true;
      while (!chosen.contains(*next)) ++next;
    }
    return false;
  }

  // ---- The report

  QuantizedLayer describe(size_t i) const {
    const Layer& layer = network_.layers[i];
    QuantizedLayer row{name(i), network_.node(layer).op_type, "float32"};
    if (!chosen_.contains(i)) {
      row.reason = reasons_.at(i);
      return row;
    }
    const std::string_view sign = config_.dtype == DataType::UInt8 && !layer.is_table() ? "u" : "";
    const int64_t bits = layer.is_table() ? 8 : config_.weight_bits;
    const std::string weights = fmt::format("{}int{} weights", sign, bits);
    const std::string both =
        std::string(name_of(config_.dtype)) + (bits == 8 ? "" : ", " + weights);
    row.type = layer.is_table() || config_.mode == WeightOnly ? weights : both;
    if (layer.is_table()) {
      row.reason = "a table";
    } else if (const int64_t block = plan().weights[i].block; config_.mode == WeightOnly) {
      row.reason = block == 0 ? "weight-only" : fmt::format("weight-only, in blocks of {}", block);
    } else {
      row.reason = config_.mode == Qat ? "trained" : config_.mode == Static ? "static" : "dynamic";
      if (plan().activations.smoothing.contains(layer.input)) row.reason += ", smoothed";
    }
    return row;
  }

  void measure(QuantizationReport& report, const NamedTensors& sample) {
    const auto [before, after] = race(original(), executable(), sample, node_names());
    report.before.seconds = before.whole;
    report.after.seconds = after.whole;
    for (QuantizedLayer& row : report.layers) {
      if (before.nodes.contains(row.node)) row.seconds_before = before.nodes.at(row.node);
      if (after.nodes.contains(row.node)) row.seconds_after = after.nodes.at(row.node);
    }

    std::vector<double> powers(2 * network_.layers.size());
    const auto listen = [&](NamedTensors inputs, std::span<const int64_t> /*samples*/) {
      inputs.merge(switched_on({}));
      const std::vector<Tensor> outputs = switched().run(inputs);
      for (size_t i = 0; i < powers.size(); ++i)
        powers[i] += outputs[outputs.size() - powers.size() + i].values<float>()[0];
    };
    if (samples_) {
      samples().for_each_batch(samples().few, "measuring noise", listen);
    } else {
      listen(sample, {});
    }
    for (size_t i = 0; i < network_.layers.size(); ++i) {
      const double noise = powers[(2 * i) + 1];
      report.layers[i].signal_to_noise =
          noise == 0 ? INFINITY : 10 * std::log10(powers[2 * i] / noise);
    }
    if (config_.mode == Qat)
      report.notes.emplace_back("the layers' noise is that from before training");
  }

  const Graph& graph_;
  const std::optional<Data>& data_;
  const QuantizationConfig& config_;
  std::optional<Samples> samples_;
  Network network_;
  std::optional<Plan> plan_;
  Chosen chosen_;
  /// Why a layer would stay float.
  std::map<size_t, std::string> reasons_;
  bool is_within_budget_ = true;

  std::optional<edit::Model> model_;
  std::optional<Executable> executable_;
  std::optional<Score> score_;
  std::optional<Executable> original_;
  std::optional<Judge> judge_;
  std::optional<Executable> switched_;
  edit::Names switches_;
};

}  // namespace

Quantization::Quantization(QuantizationConfig config) : config_(std::move(config)) {
  expect_valid(config_);
}

QuantizationReport Quantization::quantize(const Graph& model,
                                          const std::optional<Data>& data) const {
  Job job(model, data, config_);
  job.run();
  return job.report();
}

Graph Quantization::convert_graph(const Graph& model, const std::optional<Data>& data) const {
  Job job(model, data, config_);
  job.run();
  return job.result();
}

Graph Quantization::post_training_quantize(const Graph& model,
                                           const std::optional<Data>& data) const {
  QuantizationConfig config = config_;
  if (config.mode == Qat) config.mode = Static;
  return Quantization(std::move(config)).convert_graph(model, data);
}

Graph Quantization::quantization_aware_training_prepare(const Graph& model,
                                                        const Data& data) const {
  if (!is_static(config_)) fail("only static quantization can be trained");
  QuantizationConfig config = config_;
  config.mode = Qat;
  const std::optional<Data> given = data;
  return Job(model, given, config).prepared();
}

Graph Quantization::quantization_aware_training_convert(const Graph& prepared) {
  return with_integer_weights(prepared).graph();
}

}  // namespace minitvm::precision
