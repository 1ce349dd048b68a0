#include "cli/quantize.h"

#include "cli/json.h"
#include "cli/train.h"
#include "support/base/error.h"
#include "support/io/file.h"

namespace minitvm::cli {

Outcome quantize_command(const Arguments& arguments, const Graph& model,
                         const CompileOptions& compile) {
  const QuantizeArguments& given = arguments.quantize;
  if (arguments.precision) fail("quantize takes a float32 model, and so no --precision");
  const std::string output = arguments.output.value_or("");
  std::vector<std::filesystem::path> outputs{output};
  if (given.html) outputs.push_back(*given.html);
  expect_writable(outputs, {arguments.model, given.data.value_or(arguments.model)});

  ProgressBar bar(!arguments.quiet);
  precision::QuantizationConfig config = given.config;
  config.compile = compile;
  config.progress = [&](const std::string& activity, double done) { bar.update(done, activity); };
  const precision::QuantizationReport report =
      precision::Quantization(config).quantize(model, given.data);
  bar.clear();

  if (report.is_within_budget) report.graph.save(output);
  if (given.html) io::write_atomically(*given.html, report.html());
  if (!report.is_within_budget) {
    bar.print(fmt::format("minitvm: {}; {} is not written", report.notes.front(), output));
  } else if (!arguments.quiet) {
    bar.print("wrote " + output);
  }
  if (given.html && !arguments.quiet) bar.print("wrote " + given.html->string());
  return {arguments.json ? quantize_json(report, output) : report.text(), report.is_within_budget};
}

}  // namespace minitvm::cli
