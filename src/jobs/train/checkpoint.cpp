#include "jobs/train/checkpoint.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <sstream>

#include "backend/codegen/codegen.h"
#include "graph/ir/debugging.h"
#include "graph/model/graph.h"
#include "graph/model/source.h"
#include "graph/text/text.h"
#include "jobs/train/selection.h"
#include "onnx/edit.h"
#include "support/base/error.h"
#include "support/base/hash.h"
#include "support/base/machine.h"

namespace minitvm::training {
namespace {

constexpr int64_t kVersion = 2;
constexpr const char* kVersionName = "checkpoint:version";
/// The identity is UTF-8 text, with a line "name=value" for each entry.
constexpr const char* kIdentity = "checkpoint:identity";
constexpr const char* kCounts = "checkpoint:counts";
constexpr const char* kLr = "checkpoint:lr";
/// These two decide which code runs a batch. See runners.h.
constexpr const char* kShape = "checkpoint:shape";
constexpr const char* kSchedules = "checkpoint:schedules";
constexpr const char* kLosses = "history:losses";
/// This array has a row for each epoch. The columns are its loss, whether it was evaluated, the
/// evaluation's loss, and the accuracy or NaN.
constexpr const char* kEpochs = "history:epochs";
constexpr const char* kFrozen = "set of frozen weights";
/// An entry with this ending names the build of MiniTVM that made the graph of another entry.
constexpr const char* kTracedBy = " traced by";
constexpr int64_t kEpochColumns = 4;
constexpr int64_t kCountFields = 6;

/// Whether the model draws random numbers from its own seed. Dropout does not count, as the trainer
/// gives it a separate key.
bool reads_seed(const ir::Module& module) {
  bool found = false;
  ir::for_each_node(module.entry().body, [&](const ir::Node& node) {
    const auto* op = node.as<ir::Composite>();
    found |= op != nullptr && (op->tag.starts_with("onnx.Random") || op->tag == "onnx.Bernoulli" ||
                               op->tag == "onnx.Multinomial");
  });
  return found;
}

/// An ONNX model is identified by the contents of its file, since another release may import it as
/// a different graph.
void identify(Identity& identity, const std::string& name, const Graph& graph) {
  const auto& source = onnx_source_of(graph);
  if (!source || onnx::edit::is_edited(graph))
    return identify_by_text(identity, name, module_of(graph));
  std::map<std::string, std::string> weights;
  for (const ir::Input& input : module_of(graph).inputs) {
    if (input.weight) weights[input.name] = digest(input.weight->data(), input.weight->bytes());
  }
  if (!reads_seed(module_of(graph))) weights.erase("minitvm.seed");
  std::string parts = digest(source->skeleton);
  for (const auto& [name, elements] : weights) parts += name + elements;
  identity[name] = "#" + digest(parts);
}

std::string digest_of(const precision::PrecisionConfig& config) {
  std::string text = fmt::format("{} {}", static_cast<int>(config.policy), config.tolerance);
  for (const auto* list : {&config.narrow_ops, &config.wide_ops}) {
    text += "\n" + join({list->begin(), list->end()});
  }
  for (const auto* hints : {&config.node_hints, &config.operation_hints}) {
    text += "\n";
    for (const auto& [name, dtype] : *hints) text += fmt::format("{} {},", name, name_of(dtype));
  }
  // The default adds nothing, since stored checkpoints are older than this option.
  if (config.excess_precision == false) text += "\nno excess precision";
  return digest(text);
}

std::string digest_of_variables(const Recipe& recipe) {
  return "#" + digest(join(
                   map_each(recipe.variables(), [&](int64_t i) { return recipe.input(i).name; })));
}

Tensor text_tensor(const std::string& text) {
  return Tensor::of<uint8_t>({std::ssize(text)}, {text.begin(), text.end()});
}

Tensor identity_tensor(const Identity& identity) {
  std::string text;
  for (const auto& [name, value] : identity) text += fmt::format("{}={}\n", name, value);
  return text_tensor(text);
}

Tensor epochs_tensor(const std::vector<Epoch>& epochs) {
  std::vector<double> rows;
  for (const auto& [loss, eval] : epochs) {
    const Metrics metrics = eval.value_or(Metrics());
    append(rows, {loss, eval ? 1.0 : 0.0, metrics.loss,
                  metrics.accuracy.value_or(std::numeric_limits<double>::quiet_NaN())});
  }
  return Tensor::of({std::ssize(epochs), kEpochColumns}, rows);
}

class Contents {
 public:
  explicit Contents(const std::vector<io::NamedArray>& arrays) {
    for (const auto& [name, tensor] : arrays) arrays_[name] = tensor;
    if (!arrays_.contains(kVersionName)) fail("it is not a checkpoint");
    const int64_t version = get(kVersionName, DataType::Int64, {}).values<int64_t>()[0];
    if (version < 1 || version > kVersion) {
      fail("the checkpoint has version {}, and this MiniTVM reads version {}", version, kVersion);
    }
    if (version == 1) migrate_from_version_1();
  }

  bool has(const std::string& name) const { return arrays_.contains(name); }

  /// An extent of -1 matches any.
  const Tensor& get(const std::string& name, DataType dtype, const Shape& shape) const {
    const auto found = arrays_.find(name);
    const auto fits = [](int64_t given, int64_t wanted) { return wanted < 0 || given == wanted; };
    if (found == arrays_.end() || found->second.dtype() != dtype ||
        !std::ranges::equal(found->second.shape(), shape, fits)) {
      fail("the checkpoint is damaged: '{}' is missing, or has the wrong type or shape", name);
    }
    return found->second;
  }

  std::string text(const std::string& name) const {
    const std::span bytes = get(name, DataType::UInt8, {-1}).values<uint8_t>();
    return {bytes.begin(), bytes.end()};
  }

  Identity identity() const {
    std::istringstream lines(text(kIdentity));
    // An option that is newer than the checkpoint had its default.
    Identity stored = identity_of(TrainOptions());
    for (std::string name; std::getline(lines, name, '=');) std::getline(lines, stored[name]);
    return stored;
  }

  void expect(const Identity& identity) const {
    Identity stored = this->identity();
    for (const auto& [name, value] : identity) {
      if (stored[name] == value || name.ends_with(kTracedBy)) continue;
      const auto tracer = identity.find(name + kTracedBy);
      const bool is_from_another_build =
          tracer != identity.end() && stored[tracer->first] != tracer->second;
      if (is_from_another_build && stored[name].starts_with('#')) continue;
      if (stored[name].empty()) fail("it is from another kind of run, which had no {}", name);
      if (value.starts_with('#')) fail("it is from a run with a different {}", name);
      fail("it is from a run with {} = {}, and this one has {}", name, stored[name], value);
    }
  }

  History history() const {
    const std::span losses = get(kLosses, DataType::Float32, {-1}).values<float>();
    History history{.losses = {losses.begin(), losses.end()}};
    for (auto row = get(kEpochs, DataType::Float64, {-1, kEpochColumns}).values<double>();
         !row.empty(); row = row.subspan(kEpochColumns)) {
      const Metrics eval{row[2], std::isnan(row[3]) ? std::nullopt : std::optional(row[3])};
      history.epochs.push_back({row[0], row[1] != 0 ? std::optional(eval) : std::nullopt});
    }
    return history;
  }

 private:
  /// Its runs used no tuned schedules, and weighted the batches of an update by their samples.
  void migrate_from_version_1() {
    const std::span old = get(kCounts, DataType::Int64, {kCountFields - 1}).values<int64_t>();
    const Ints counts = joined(Ints(old.begin(), old.end()), {old[2] > 0 ? 1 : 0});
    arrays_[kCounts] = Tensor::of({kCountFields}, counts);
    if (has("sum:samples")) arrays_[kCountSum] = arrays_.at("sum:samples");
    arrays_[kShape] = Tensor(DataType::Int64, {0});
    arrays_[kSchedules] = text_tensor("");
  }

  NamedTensors arrays_;
};

History restore(const Contents& file, TrainerState& state, const Identity& identity) {
  file.expect(identity);
  History history = file.history();
  const double lr = file.get(kLr, DataType::Float64, {}).values<double>()[0];
  const std::span n = file.get(kCounts, DataType::Int64, {kCountFields}).values<int64_t>();
  const TrainerState::Counts counts{n[0], n[1], n[2], n[3], n[4], n[5] != 0};
  const std::span shape = file.get(kShape, DataType::Int64, {-1}).values<int64_t>();
  autoschedule::Schedules schedules = parse_schedules(file.text(kSchedules));
  if (counts.accumulated > 0) state.allocate_sums();
  StateTensors targets = counts.accumulated > 0 ? joined(state.tensors, state.sums) : state.tensors;
  const auto sources = map_each(targets, [&](const io::NamedArray& target) {
    return file.get(target.name, target.tensor.dtype(), target.tensor.shape());
  });

  // Nothing can fail from here on. Compiled steps know the tensors' addresses, which must stay.
  for (auto& [name, sum] : state.sums) std::memset(sum.data(), 0, sum.bytes());
  for (size_t i = 0; i < targets.size(); ++i) {
    std::memcpy(targets[i].tensor.data(), sources[i].data(), sources[i].bytes());
  }
  state.counts = counts;
  state.lr = lr;
  state.known_scale.reset();
  state.runners.usual(StepKind::Step) = UsualShape({shape.begin(), shape.end()});
  state.runners.pin(std::move(schedules));
  return history;
}

/// The recipe that trains the weights which the file's run trained, if these options can mean that.
Recipe recipe_of_run(const Contents& file, const Recipe& recipe) {
  const auto with_its_constants = [&](const Recipe& some) {
    Ints stored = some.constants;
    std::erase_if(stored, [&](int64_t i) { return !file.has(some.input(i).name); });
    return stored.empty() ? some : also_training(some, stored);
  };
  const std::string wanted = file.identity()[kFrozen];
  Recipe plain = with_its_constants(recipe);
  if (digest_of_variables(plain) == wanted) return plain;
  try {
    Recipe literal = with_its_constants(by_own_names(recipe));
    return digest_of_variables(literal) == wanted ? literal : plain;
  } catch (const Error&) {
    return plain;  // The patterns match only aliases.
  }
}

/// A traced model is still the same one after its lines have moved.
void forget_lines(ir::Region& region) {
  for (ir::Node& node : region.nodes) {
    if (ir::is_line_of_program(node.source)) node.source.clear();
    for (ir::Region& inner : node.regions) forget_lines(inner);
  }
}

}  // namespace

void identify_by_text(Identity& identity, const std::string& name, const ir::Module& module) {
  ir::Module bare = module;
  for (ir::Function& function : bare.functions) forget_lines(function.body);
  identity[name] = "#" + digest(ir::print(bare, ir::Elements::Digest));
  identity[name + kTracedBy] = "#" + codegen::compiler_identity(machine_of(Target()));
}

Identity identity_of(const Recipe& recipe) {
  Identity identity = identity_of(recipe.options);
  if (recipe.mixed) identity.merge(identity_of(recipe.mixed->scaler));
  if (const auto steps = recipe.options.decay_steps)
    identity["decay_steps"] = std::to_string(*steps);
  identity["precision"] = recipe.mixed ? name_of(recipe.mixed->config.narrow_type) : "float32";
  if (recipe.mixed) identity["PrecisionConfig"] = "#" + digest_of(recipe.mixed->config);
  // A value that starts with # is a hash, and is not shown.
  identify(identity, "model", recipe.model);
  identity[kFrozen] = digest_of_variables(recipe);
  std::visit(Overloaded{[&](const std::string& name) { identity["loss"] = name; },
                        [&](const Graph& graph) { identify(identity, "loss", graph); },
                        [&](const LossFunction&) { identity["loss"] = "a function"; }},
             recipe.options.loss);
  return identity;
}

bool looks_like_checkpoint(std::string_view contents) {
  constexpr size_t kFirstName = 30;  // where a zip archive names its first entry
  return io::looks_like_zip(contents) && contents.size() > kFirstName &&
         contents.substr(kFirstName).starts_with(kVersionName);
}

void write_checkpoint(const std::filesystem::path& path, const TrainerState& state,
                      const Identity& identity, const History& history) {
  state.expect_finite_weights();
  const auto [batches, updates, accumulated, skipped, in_a_row, weighs_samples] = state.counts;
  const Ints& shape = state.runners.usual_in_training().extents();
  std::vector<io::NamedArray> arrays{
      {kVersionName, Tensor::of<int64_t>({}, {kVersion})},
      {kIdentity, identity_tensor(identity)},
      {kCounts, Tensor::of<int64_t>({kCountFields}, {batches, updates, accumulated, skipped,
                                                     in_a_row, weighs_samples ? 1 : 0})},
      {kShape, Tensor::of({std::ssize(shape)}, shape)},
      {kSchedules, text_tensor(text_of(state.runners.schedules()))},
      {kLr, Tensor::of<double>({}, {state.lr})},
      {kLosses, Tensor::of({std::ssize(history.losses)}, history.losses)},
      {kEpochs, epochs_tensor(history.epochs)}};
  state.runners.synchronize();
  append(arrays, state.tensors);
  if (accumulated > 0) append(arrays, state.sums);
  io::write_npz(path, arrays);
}

History read_checkpoint(const std::filesystem::path& path, TrainerState& state,
                        Identity& identity) {
  const std::vector<io::NamedArray> arrays = io::read_npz(path);
  state.runners.synchronize();
  try {
    const Contents file(arrays);
    Recipe its_recipe = recipe_of_run(file, state.recipe);
    if (its_recipe.variables() == state.recipe.variables()) return restore(file, state, identity);
    TrainerState its_state(std::move(its_recipe));
    Identity its_identity = identity;
    its_identity[kFrozen] = digest_of_variables(its_state.recipe);
    History history = restore(file, its_state, its_identity);
    state = std::move(its_state);
    identity = std::move(its_identity);
    return history;
  } catch (const Error& error) {
    fail("cannot resume from '{}': {}", path.string(), error.what());
  }
}

}  // namespace minitvm::training
