#include "cli/quantize.h"

#include "cli/json.h"
#include "cli/train.h"
#include "support/base/error.h"
#include "support/io/file.h"

namespace minitvm::cli {

Outcome quantize_command(const Arguments& arguments, const Graph& model) {
  if (arguments.given.contains("precision"))
    fail("quantize takes a float32 model, and so no --precision");
  const std::string output = arguments.output.value_or("");
  std::vector<std::filesystem::path> outputs{output};
  if (arguments.html) outputs.emplace_back(*arguments.html);
  expect_writable(outputs, {arguments.model, arguments.data.value_or(arguments.model)});

  ProgressBar bar(!arguments.quiet);
  precision::QuantizationConfig config = arguments.quantization;
  config.compile = arguments.compile;
  config.progress = [&](const std::string& activity, double done) { bar.update(done, activity); };
  const precision::QuantizationReport report =
      precision::Quantization(config).quantize(model, arguments.data);
  bar.clear();

  if (report.is_within_budget) report.graph.save(output);
  if (arguments.html) io::write_atomically(*arguments.html, report.html());
  if (!report.is_within_budget) {
    bar.print(fmt::format("minitvm: {}; {} is not written", report.notes.front(), output));
  } else if (!arguments.quiet) {
    bar.print("wrote " + output);
  }
  if (arguments.html && !arguments.quiet) bar.print("wrote " + *arguments.html);
  return {arguments.json ? quantize_json(report, output) : report.text(), report.is_within_budget};
}

}  // namespace minitvm::cli
