#include "cli/train.h"

#include "cli/json.h"
#include "compile/library/save.h"
#include "graph/model/graph.h"
#include "jobs/train/checkpoint.h"
#include "jobs/train/losses.h"
#include "jobs/train/setup.h"
#include "report/training.h"
#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/io/file.h"
#include "support/mpi/team.h"

namespace minitvm::cli {
namespace {

namespace fs = std::filesystem;

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

void expect_usable_paths(const Arguments& arguments, const FitOptions& fit) {
  std::vector<fs::path> outputs{arguments.output.value_or(""), fit.checkpoint.value()};
  for (const auto& path : {arguments.html, arguments.library}) {
    if (path) outputs.emplace_back(*path);
  }
  if (arguments.library) {
    const System& system = *machine_of(arguments.compile.target).system;
    append(outputs, part(files_of_library(*arguments.library, system), 1));
  }
  std::vector<fs::path> inputs{arguments.model, arguments.data.value()};
  if (fit.eval) inputs.push_back(std::get<fs::path>(*fit.eval));
  expect_writable(outputs, inputs);
  if (!arguments.fit.checkpoint) {
    io::expect_replaceable(fit.checkpoint.value(), "the checkpoint",
                           training::looks_like_checkpoint);
  }
}

Trainer trainer_for(const Arguments& arguments, const Graph& model) {
  TrainOptions options = arguments.train;
  options.compile = arguments.compile;
  const std::string loss = std::get<std::string>(options.loss);
  if (!training::parse_built_in(loss) && !contains(module_of(model).outputs, loss) &&
      is_there(loss)) {
    options.loss = load(loss);
  }
  const precision::PrecisionConfig& config = arguments.precision_config;
  if (config.policy == precision::PrecisionPolicy::FP32_ONLY &&
      (arguments.given.contains("loss_scale") || arguments.given.contains("dynamic_loss_scale"))) {
    fail("a loss is scaled only in mixed precision: give --precision");
  }
  precision::MixedTrainingOptions mixed = arguments.mixed;
  // --clip-norm none also turns off the clipping that mixed precision has by default.
  if (arguments.given.contains("clip_norm")) mixed.clip_norm.reset();
  return training::make_trainer(model, options, config, mixed);
}

/// Prints the progress of training to standard error.
class ProgressPrinter {
 public:
  explicit ProgressPrinter(const Arguments& arguments)
      : arguments_(arguments), bar_(!arguments.quiet && mpi::is_root_process()) {}

  void say(const std::string& line) {
    if (!arguments_.quiet) bar_.print(line);
  }

  void show(const History& history, const Trainer& trainer) {
    if (!epochs_) {
      // The notes wait for the first batch, so that an error before it is the only message.
      for (const std::string& note : trainer.notes()) say("note: " + note);
      if (arguments_.fit.resume) {
        say(history.losses.empty() ? "there is no checkpoint yet, so this run starts afresh"
                                   : "resuming at " + report::status_text(history));
      }
    } else if (*epochs_ < history.epochs.size()) {
      say(report::epoch_text(history, *epochs_));
    }
    epochs_ = history.epochs.size();
    bar_.update(double(history.losses.size()) / double(history.batches),
                report::status_text(history));
  }

 private:
  const Arguments& arguments_;
  ProgressBar bar_;
  const ProgressListener listener_ = bar_.watch();
  std::optional<size_t> epochs_;
};

}  // namespace

void expect_writable(const std::vector<fs::path>& outputs, std::vector<fs::path> others) {
  const auto resolved = [](const fs::path& path) {
    std::error_code ignored;
    return fs::weakly_canonical(fs::absolute(path, ignored), ignored);
  };
  others = map_each(others, resolved);
  for (const fs::path& output : outputs) {
    const io::PendingFile trial(output);
    if (contains(others, resolved(output)))
      io::cannot_write(output, "this command uses it already");
    others.push_back(resolved(output));
  }
}

Outcome train_command(const Arguments& arguments, const Graph& model) {
  const std::string output = arguments.output.value_or("");
  FitOptions fit = arguments.fit;
  if (!fit.checkpoint) fit.checkpoint = output + ".checkpoint";
  fit.distributed = true;
  const bool speaks = mpi::is_root_process();
  if (speaks) expect_usable_paths(arguments, fit);
  if (arguments.library && arguments.train.accumulate != 1)
    fail("a saved step cannot accumulate gradients");

  Trainer trainer = trainer_for(arguments, model);
  ProgressPrinter printer(arguments);
  if (speaks) fit.progress = [&](const History& history) { printer.show(history, trainer); };
  const History history = trainer.fit(arguments.data.value(), fit);
  if (!speaks) return {};

  trainer.graph().save(output);
  printer.say("wrote " + output);
  if (arguments.html) {
    io::write_atomically(*arguments.html, report::training_page(history, trainer.notes()));
    printer.say("wrote " + *arguments.html);
  }
  if (arguments.library) {
    trainer.save_library(*arguments.library,
                         training::example_batch(trainer, arguments.data.value(), fit));
    printer.say("wrote " + *arguments.library + " and its header or loader");
  }
  if (arguments.json) return {train_json(history, trainer.notes(), output)};
  if (history.epochs.empty()) return {"no epochs"};
  return {report::epoch_text(history, history.epochs.size() - 1)};
}

}  // namespace minitvm::cli
