#include "report/tuning.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "report/html.h"
#include "report/text.h"
#include "support/base/containers.h"

namespace minitvm {
namespace report {
namespace {

using autoschedule::Measurement;
using autoschedule::Trial;
using Lines = std::vector<std::string>;

Lines totals(const TuneResult& result) {
  Lines lines = input_lines(result.input_shapes);
  lines.push_back(fmt::format(
      "{} ({} valid) in {}, for {} with {}", counted(result.trials, "trial"), result.valid_trials,
      time_text(result.seconds), result.target, counted(result.threads, "thread")));
  if (result.interrupted) {
    lines.emplace_back("interrupted: the trials are recorded, and the next run goes on from them");
    return lines;
  }
  if (result.seconds_before > 0) {
    lines.push_back(fmt::format("{} untuned, {} tuned: {:.2f}x", time_text(result.seconds_before),
                                time_text(result.seconds_after), result.speedup()));
  }
  if (result.trials == 0 && !result.improved) {
    lines.emplace_back(
        "nothing was searched: that takes a budget of several compiles of the model");
  }
  lines.emplace_back(result.improved
                         ? "later compiles use the new schedules"
                         : "nothing new proved faster, so later compiles stay as they were");
  return lines;
}

/// Returns a table with a heading, and a row for each kernel. The first column is text.
std::vector<Lines> kernel_rows(const std::vector<TunedKernel>& kernels) {
  std::vector<Lines> rows{{"kernel", "calls", "before", "after", "gain", "GFLOP/s", "trials"}};
  for (const TunedKernel& kernel : kernels) {
    const auto per_time = [&](double amount, int digits) {
      const bool is_known = amount > 0 && kernel.seconds_after > 0;
      return is_known ? fmt::format("{:.{}f}", amount / kernel.seconds_after, digits) : "-";
    };
    const bool changed = kernel.schedule_after != kernel.schedule_before;
    rows.push_back({kernel.name, std::to_string(kernel.calls), time_text(kernel.seconds_before),
                    time_text(kernel.seconds_after),
                    changed ? per_time(kernel.seconds_before, 2) + "x" : "-",
                    per_time(kernel.flops / 1e9, 1), std::to_string(kernel.search.trials)});
  }
  return rows;
}

std::string convergence_chart(const TunedKernel& kernel) {
  using enum html::Series::Style;
  const bool is_short = kernel.default_seconds < 1e-3;
  const double unit = is_short ? 1e-6 : 1e-3;
  html::Series each{"each trial", {}, Dots};
  html::Series best{"best so far"};
  double least = INFINITY;
  for (const Trial& trial : kernel.search.history) {
    const auto number = static_cast<double>(each.points.size() + 1);
    each.points.emplace_back(number, trial.measurement.seconds / unit);
    best.points.emplace_back(number, least);
    least = std::min(least, each.points.back().second);
    best.points.emplace_back(number, least);
  }
  const double untuned = kernel.default_seconds / unit;
  const html::Series level{
      "default schedule", {{0, untuned}, {each.points.size(), untuned}}, Dashed};
  return html::line_chart(
      {"trial", is_short ? "microseconds" : "milliseconds", {each, best, level}, true});
}

/// Returns a table of how many trials failed in each way, with the first cause of each.
std::string failure_table(const std::vector<Trial>& history) {
  std::map<Measurement::Status, Lines> causes;
  for (const Trial& trial : history) {
    const Measurement& measurement = trial.measurement;
    if (!measurement.is_valid()) causes[measurement.status].push_back(measurement.cause);
  }
  std::vector<Lines> rows{{"not valid", "first cause", "trials"}};
  for (const auto& [status, all] : causes) {
    rows.push_back({to_string(status), all[0], std::to_string(all.size())});
  }
  return causes.empty() ? "" : html::table(rows, 2);
}

std::string kernel_section(const TunedKernel& kernel) {
  using html::element;
  const bool changed = kernel.schedule_after != kernel.schedule_before;
  const auto side = [](std::string_view when, double seconds, const std::string& schedule) {
    return element("h4", fmt::format("{}: {}", when, time_text(seconds))) +
           element("pre", schedule);
  };
  const std::string schedules = html::columns(
      {side("Before", kernel.seconds_before, kernel.schedule_before.text()),
       side("After", kernel.seconds_after, changed ? kernel.schedule_after.text() : "unchanged")});
  std::string section = element("h2", kernel.name);
  if (!kernel.sources.empty()) section += element("p", "Nodes: " + join(kernel.sources));
  if (!kernel.search.history.empty()) {
    section += html::columns({convergence_chart(kernel), element("p", summary(kernel.search)) +
                                                             failure_table(kernel.search.history)});
  }
  return section + (changed ? schedules : html::details("Schedule", schedules));
}

}  // namespace

std::string summary(const TuneResult& result) {
  std::vector<TunedKernel> worked_on = result.kernels;
  std::erase_if(worked_on, [](const TunedKernel& kernel) {
    return kernel.search.trials == 0 && kernel.schedule_after == kernel.schedule_before;
  });
  const Lines table = worked_on.empty() ? Lines() : joined(aligned(kernel_rows(worked_on)), {""});
  return join(joined(table, totals(result)), "\n");
}

std::string status_text(const TuneProgress& progress) {
  return fmt::format("{:.2f}x  {} trials  {:.0f} s  {}", progress.speedup, progress.trials,
                     progress.seconds, progress.activity);
}

std::string summary(const Measurement& measurement) {
  return measurement.is_valid() ? time_text(measurement.seconds)
                                : to_string(measurement.status) + ": " + measurement.cause;
}

std::string summary(const autoschedule::SearchStats& stats) {
  return fmt::format("{}: {} ({} valid) in {}{}", stats.algorithm, counted(stats.trials, "trial"),
                     stats.valid_trials, time_text(stats.seconds),
                     stats.best ? "; the best took " + summary(stats.best->measurement) : "");
}

}  // namespace report

std::string TuneResult::html() const {
  using namespace report;
  std::string body = "<ul>\n";
  for (const std::string& line : totals(*this)) body += html::element("li", line);
  body += "</ul>\n" + html::table(kernel_rows(kernels));
  for (const TunedKernel& kernel : kernels) body += kernel_section(kernel);
  return html::page("Tuning report", body);
}

}  // namespace minitvm
