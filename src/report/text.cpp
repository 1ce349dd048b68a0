#include "report/text.h"

#include <fmt/core.h>

#include "support/base/containers.h"
#include "support/base/scalar.h"
#include "support/base/tensor.h"

namespace minitvm::report {
namespace {

constexpr int64_t kElementsShown = 10;

using Lines = std::vector<std::string>;

Lines profile_lines(const std::vector<KernelProfile>& kernels) {
  double total = 0;
  size_t width = std::string_view("kernel").size();
  for (const KernelProfile& kernel : kernels) {
    total += kernel.seconds;
    width = std::max(width, kernel.name.size());
  }
  constexpr std::string_view kRow = "{:>9}  {:>6}  {:>7}  {:>5}  {:<{}}  {}";
  Lines lines{"", fmt::format(kRow, "time", "share", "GFLOP/s", "calls", "kernel", width, "nodes")};
  for (const KernelProfile& kernel : kernels) {
    const bool has_rate = kernel.flops > 0 && kernel.seconds > 0;
    const std::string rate =
        has_rate ? fmt::format("{:.1f}", kernel.flops / kernel.seconds / 1e9) : "-";
    const std::string share = fmt::format("{:.1f}%", total > 0 ? 100 * kernel.seconds / total : 0);
    lines.push_back(fmt::format(kRow, time_text(kernel.seconds), share, rate, kernel.calls,
                                kernel.name, width, join(kernel.sources)));
  }
  return lines;
}

std::string check_line(const OutputCheck& check) {
  const std::string place = check.data_set.empty() ? "" : check.data_set + ", ";
  const std::string verdict = check.mismatch.empty()
                                  ? fmt::format("ok, largest error {:.2g}", check.largest_error)
                                  : "MISMATCH: " + check.mismatch;
  return fmt::format("{}output {}: {}", place, check.output, verdict);
}

}  // namespace

Lines input_lines(const std::map<std::string, Shape>& shapes) {
  return map_each(shapes, [](const auto& input) {
    return fmt::format("input {}: {}", input.first, to_string(input.second));
  });
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string time_text(double seconds) {
  if (seconds >= 1) return fmt::format("{:.2f} s", seconds);
  if (seconds >= 1e-3) return fmt::format("{:.2f} ms", seconds * 1e3);
  return fmt::format("{:.2f} us", seconds * 1e6);
}

Lines aligned(const std::vector<Lines>& rows, size_t text_columns) {
  Lines lines(rows.size());
  for (size_t column = 0; column < rows[0].size(); ++column) {
    size_t width = 0;
    for (const Lines& row : rows) width = std::max(width, row[column].size());
    for (size_t i = 0; i < rows.size(); ++i) {
      if (column > 0) lines[i] += "  ";
      lines[i] += column < text_columns ? fmt::format("{:<{}}", rows[i][column], width)
                                        : fmt::format("{:>{}}", rows[i][column], width);
    }
  }
  return lines;
}

std::string weights_text(const std::vector<WeightInfo>& weights) {
  std::vector<std::vector<std::string>> rows{{"name", "type", "alias"}};
  for (const WeightInfo& weight : weights)
    rows.push_back({weight.name, type_text(weight), weight.alias});
  std::vector<std::string> lines = aligned(rows, rows[0].size());
  for (std::string& line : lines) line.erase(line.find_last_not_of(' ') + 1);
  return join(lines, "\n");
}

std::string summary(const Tensor& tensor) {
  Lines shown = map_each(sequence(0, std::min(tensor.size(), kElementsShown)),
                         [&](int64_t position) { return to_string(element(tensor, position)); });
  if (tensor.size() > kElementsShown) shown.emplace_back("...");
  return fmt::format("{} = [{}]", type_text(tensor), join(shown));
}

std::string summary(const BenchResult& result) {
  Lines lines = input_lines(result.input_shapes);
  lines.push_back(fmt::format("median {} of {} runs (middle half {} to {}, fastest {}, slowest {})",
                              time_text(result.median), result.runs,
                              time_text(result.lower_quartile), time_text(result.upper_quartile),
                              time_text(result.fastest), time_text(result.slowest)));
  if (result.prompt_seconds) {
    const auto prompt = static_cast<double>(result.input_shapes.at("prompt")[0]);
    lines.push_back(fmt::format("{:.0f} tokens a second, and {:.0f} in the prompt",
                                1 / result.median, prompt / *result.prompt_seconds));
  }
  if (!result.kernels.empty()) append(lines, profile_lines(result.kernels));
  return join(lines, "\n");
}

std::string summary(const VerifyResult& result) {
  Lines lines = joined(input_lines(result.input_shapes), map_each(result.checks, check_line));
  if (!result.first_wrong_node.empty()) {
    lines.push_back(
        fmt::format("the results first differ at the node '{}'", result.first_wrong_node));
  }
  lines.emplace_back(result.passed ? "passed" : "FAILED");
  return join(lines, "\n");
}

}  // namespace minitvm::report
