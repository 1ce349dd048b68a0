#include <fmt/core.h>
#include <minitvm/quantization.h>

#include "report/html.h"
#include "report/text.h"
#include "support/base/containers.h"

namespace minitvm::precision {
namespace {

namespace page = report::html;
using Row = std::vector<std::string>;
using Rows = std::vector<Row>;

constexpr size_t kTextColumns = 4;

std::string time_or_dash(std::optional<double> seconds) {
  return seconds ? report::time_text(*seconds) : "-";
}

std::string size_text(int64_t bytes) {
  const auto size = static_cast<double>(bytes);
  return size < 1e6 ? fmt::format("{:.1f} kB", size / 1e3) : fmt::format("{:.2f} MB", size / 1e6);
}

Rows layer_rows(const QuantizationReport& report) {
  Rows rows{{"layer", "operation", "type", "why", "signal to noise", "before", "after"}};
  for (const QuantizedLayer& layer : report.layers) {
    rows.push_back({layer.node, layer.operation, layer.type, layer.reason,
                    layer.signal_to_noise ? fmt::format("{:.1f} dB", *layer.signal_to_noise) : "-",
                    time_or_dash(layer.seconds_before), time_or_dash(layer.seconds_after)});
  }
  return rows;
}

Rows summary_rows(const QuantizationReport& report) {
  const QuantizationReport::Figures& before = report.before;
  const QuantizationReport::Figures& after = report.after;
  const auto percent = [](double value) { return fmt::format("{:.2f}%", value); };
  Rows rows{{"", "before", "after", "change"},
            {"size", size_text(before.bytes), size_text(after.bytes),
             fmt::format("{:.2f} of it",
                         static_cast<double>(after.bytes) / static_cast<double>(before.bytes))}};
  if (before.seconds && after.seconds) {
    rows.push_back({"time", time_or_dash(before.seconds), time_or_dash(after.seconds),
                    fmt::format("{:.2f}x as fast", *before.seconds / *after.seconds)});
  }
  if (before.accuracy && after.accuracy) {
    rows.push_back({"accuracy", percent(*before.accuracy), percent(*after.accuracy),
                    fmt::format("{:+.2f} points", *after.accuracy - *before.accuracy)});
  }
  if (before.perplexity && after.perplexity) {
    rows.push_back({"perplexity", fmt::format("{:.3f}", *before.perplexity),
                    fmt::format("{:.3f}", *after.perplexity),
                    fmt::format("{:+.2f}%", 100 * ((*after.perplexity / *before.perplexity) - 1))});
  }
  if (report.divergence) {
    rows.push_back({"divergence", "0", fmt::format("{:.4f}", *report.divergence), "nats a token"});
  }
  if (report.agreement) {
    rows.push_back({"agreement", percent(100), percent(*report.agreement),
                    fmt::format("{:+.2f} points", *report.agreement - 100)});
  }
  return rows;
}

Row remarks(const QuantizationReport& report) {
  const auto floats = std::ranges::count(report.layers, "float32", &QuantizedLayer::type);
  Row lines{fmt::format("{} of {} layers are quantized", std::ssize(report.layers) - floats,
                        report.layers.size())};
  if (report.judged_samples > 0) {
    lines.push_back(fmt::format("calibrated on {} samples, and judged on {}",
                                report.calibration_samples, report.judged_samples));
  }
  return joined(lines, report.notes);
}

}  // namespace

std::string QuantizationReport::text() const {
  return join({join(report::aligned(layer_rows(*this), kTextColumns), "\n"),
               join(report::aligned(summary_rows(*this)), "\n"), join(remarks(*this), "\n")},
              "\n\n");
}

std::string QuantizationReport::html() const {
  std::string body = page::table(summary_rows(*this));
  for (const std::string& line : remarks(*this)) body += page::element("p", line);
  page::Series noise{.name = "signal to noise", .style = page::Series::Style::Dots};
  for (size_t i = 0; i < layers.size(); ++i) {
    const std::optional<double> ratio = layers[i].signal_to_noise;
    if (!ratio) continue;
    noise.points.emplace_back(i + 1, *ratio);
    noise.labels.push_back(layers[i].node);
  }
  body += page::element("h2", "Layers") + page::line_chart({"layer", "dB", {noise}});
  return page::page("Quantization", body + page::table(layer_rows(*this), kTextColumns));
}

}  // namespace minitvm::precision
