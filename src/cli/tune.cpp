#include "cli/tune.h"

#include "cli/interrupt.h"
#include "cli/json.h"
#include "compile/pipeline/options.h"
#include "compile/records/records.h"
#include "jobs/tune/options.h"
#include "jobs/tune/tune.h"
#include "report/tuning.h"
#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/io/file.h"
#include "support/mpi/team.h"

namespace minitvm::cli {
namespace {

namespace fs = std::filesystem;

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  const auto resolved = [&](const fs::path& path) {
    return fs::weakly_canonical(fs::absolute(path, ignored), ignored);
  };
  return fs::equivalent(a, b, ignored) || resolved(a) == resolved(b);
}

/// Checks an output file before tuning starts, and not once the budget is spent.
void expect_can_write(const std::optional<std::string>& path, const Arguments& arguments) {
  if (!path) return;
  const io::PendingFile trial(*path);
  if (is_same_file(*path, arguments.model)) io::cannot_write(*path, "it is the model");
  if (is_same_file(*path, Records::location(arguments.compile.database))) {
    io::cannot_write(*path, "it is the database");
  }
}

TuneResult tune_model(const Graph* graph, const Arguments& arguments, ProgressBar& bar) {
  TuneOptions options = arguments.tune;
  CompileOptions compile = arguments.compile;
  copy_options(options_of(compile), options_of(options));
  options.distributed = true;
  options.on_progress = [&](const TuneProgress& progress) {
    bar.update(progress.done, report::status_text(progress));
  };
  if (arguments.verbose) options.log = [&](const std::string& line) { bar.print(line); };
  options.should_stop = InterruptGuard::was_interrupted;
  const InterruptGuard guard;
  TuneResult result = tuning::tune_on_this_rank(graph, options);
  bar.clear();
  return result;
}

}  // namespace

Outcome tune_command(const Arguments& arguments, Graph (*load_model)(const Arguments&)) {
  const auto& html = arguments.html;
  const auto& export_to = arguments.export_to;
  const auto& import_from = arguments.import_from;
  if (arguments.model.empty() && (html || !(export_to || import_from))) {
    fail(
        "MODEL is required, unless tune only has to --import or --export. See 'minitvm tune "
        "--help'");
  }
  if (!mpi::is_root_process()) {
    ProgressBar silent(false);
    if (!arguments.model.empty()) tune_model(nullptr, arguments, silent);
    return {};
  }
  expect_can_write(html, arguments);
  expect_can_write(export_to, arguments);
  if (html && export_to && is_same_file(*html, *export_to))
    fail("--html and --export name one file");
  const auto graph = arguments.model.empty() ? std::nullopt : std::optional(load_model(arguments));

  ProgressBar bar(!arguments.quiet);
  std::optional<int64_t> imported;
  if (import_from) imported = import_records(*import_from, arguments.compile.database);
  std::optional<TuneResult> result;
  if (graph) result = tune_model(&*graph, arguments, bar);
  if (html) io::write_atomically(*html, result->html());
  if (html && !arguments.quiet) bar.print("wrote " + *html);
  if (export_to) export_records(*export_to, arguments.compile.database);

  std::vector<std::string> lines;
  if (imported) lines.push_back(fmt::format("new records from {}: {}", *import_from, *imported));
  if (result) lines.push_back(report::summary(*result));
  if (export_to) lines.push_back("exported the records to " + *export_to);
  const std::string database = Records::location(arguments.compile.database);
  return {.results = arguments.json ? tune_json(result, imported, database) : join(lines, "\n"),
          .interrupted = result && result->interrupted};
}

}  // namespace minitvm::cli
