#include "report/training.h"

#include <cmath>

#include "report/html.h"
#include "support/base/error.h"

namespace minitvm::report {
namespace {

/// Returns the mean of the losses that are finite.
double mean_of(std::span<const float> losses) {
  double total = 0;
  double count = 0;
  for (const float loss : losses) {
    total += std::isfinite(loss) ? loss : 0;
    count += std::isfinite(loss) ? 1 : 0;
  }
  return total / count;
}

std::string percent(double share) { return fmt::format("{:.2f}%", 100 * share); }

std::string loss_chart(const History& history) {
  constexpr size_t kMostPoints = 400;
  const std::span losses(history.losses);
  const size_t stride = (losses.size() / kMostPoints) + 1;
  html::Series batches{stride == 1 ? "each batch" : fmt::format("mean of {} batches", stride)};
  const double per_batch = double(history.epochs.size()) / double(losses.size());
  for (size_t first = 0; first < losses.size(); first += stride) {
    const size_t count = std::min(stride, losses.size() - first);
    batches.points.emplace_back(double(first + count) * per_batch,
                                mean_of(losses.subspan(first, count)));
  }
  html::Chart chart{"epoch", "loss", {batches}};
  html::Series eval{"evaluation", {}, html::Series::Style::Dots};
  for (size_t i = 0; i < history.epochs.size(); ++i) {
    if (const auto& metrics = history.epochs[i].eval)
      eval.points.emplace_back(i + 1, metrics->loss);
  }
  if (!eval.points.empty()) chart.series.push_back(eval);
  return html::line_chart(chart);
}

std::string epoch_table(const History& history) {
  std::vector<std::vector<std::string>> rows{{"Epoch", "Loss", "Evaluation loss", "Accuracy"}};
  for (const auto& [loss, eval] : history.epochs) {
    rows.push_back({std::to_string(rows.size()), fmt::format("{:.4g}", loss),
                    eval ? fmt::format("{:.4g}", eval->loss) : "",
                    eval && eval->accuracy ? percent(*eval->accuracy) : ""});
  }
  return html::table(rows);
}

}  // namespace

std::string epoch_text(const History& history, size_t epoch) {
  const auto& [loss, eval] = history.epochs.at(epoch);
  std::string text = fmt::format("epoch {}: loss {:.4g}", epoch + 1, loss);
  if (eval) text += fmt::format(", eval loss {:.4g}", eval->loss);
  if (eval && eval->accuracy) text += ", accuracy " + percent(*eval->accuracy);
  return text;
}

std::string status_text(const History& history) {
  constexpr size_t kRecent = 20;
  const std::span losses(history.losses);
  std::string text = fmt::format("batch {} of {}", losses.size(), history.batches);
  if (!losses.empty()) {
    const std::span recent = losses.last(std::min(kRecent, losses.size()));
    text += fmt::format(", recent loss {:.4f}", mean_of(recent));
  }
  if (history.skipped > 0) text += fmt::format(", {} skipped", history.skipped);
  return text;
}

std::string training_page(const History& history, const std::vector<std::string>& notes) {
  std::string body = html::element("p", status_text(history));
  body += loss_chart(history) + epoch_table(history);
  for (const std::string& note : notes) body += html::element("p", "Note: " + note + ".");
  return html::page("Training", body);
}

}  // namespace minitvm::report
