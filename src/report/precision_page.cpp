#include <fmt/core.h>
#include <minitvm/measured_precision.h>

#include <cmath>

#include "report/html.h"
#include "report/text.h"
#include "support/base/containers.h"

namespace minitvm::precision {
namespace {

using Table = std::vector<std::vector<std::string>>;

std::string error_text(double error) { return error == 0 ? "0" : fmt::format("{:.1e}", error); }

Table table_of_layers(const MeasuredReport& report) {
  Table rows{{"layer", "operation", "arithmetic", "why", "error", "before", "after"}};
  for (const MeasuredLayer& layer : report.layers) {
    rows.push_back({layer.node, layer.operation, layer.arithmetic, layer.reason,
                    error_text(layer.error), report::time_text(layer.seconds_before),
                    report::time_text(layer.seconds_after)});
  }
  return rows;
}

/// The points that are faster than every point with less error.
std::vector<MeasuredPoint> frontier(const MeasuredReport& report) {
  std::vector<MeasuredPoint> best;
  for (const MeasuredPoint& point : report.points) {
    if (std::isfinite(point.error) && (best.empty() || point.seconds < best.back().seconds)) {
      best.push_back(point);
    }
  }
  return best;
}

double speed_up(const MeasuredReport& report, const MeasuredPoint& point) {
  return report.points.at(0).seconds / point.seconds;
}

Table table_of_tolerances(const MeasuredReport& report) {
  Table rows{{"layers", "least tolerance", "time", "speed-up"}};
  for (const MeasuredPoint& point : frontier(report)) {
    rows.push_back({point.description, error_text(point.error), report::time_text(point.seconds),
                    fmt::format("{:.2f}x", speed_up(report, point))});
  }
  return rows;
}

std::vector<std::string> conclusions(const MeasuredReport& report) {
  const MeasuredPoint& chosen = report.chosen;
  return joined(
      {fmt::format("chosen: {}", chosen.description.empty() ? "float32" : chosen.description),
       fmt::format("{}, {:.2f}x as fast as float32, with an error of {} where {} is allowed",
                   report::time_text(chosen.seconds), speed_up(report, chosen),
                   error_text(chosen.error), report.tolerance),
       fmt::format("fitted to {}, and checked on {} more",
                   report::counted(report.fitted_samples, "sample"), report.held_out_samples)},
      report.notes);
}

report::html::Series series_of(std::string name, const std::vector<MeasuredPoint>& points,
                               report::html::Series::Style style) {
  report::html::Series series{.name = std::move(name), .style = style};
  for (const MeasuredPoint& point : points) {
    series.points.emplace_back(point.error, 1e3 * point.seconds);
    series.labels.push_back(point.description);
  }
  return series;
}

std::string plot(const MeasuredReport& report) {
  using enum report::html::Series::Style;
  // Float32 has no error, and so no place on a logarithmic axis. It is a line across the others.
  std::vector<MeasuredPoint> level = report.points;
  for (MeasuredPoint& point : level) point = {"float32", point.error, report.points[0].seconds};
  const double fastest = frontier(report).back().seconds;
  const std::vector<MeasuredPoint> limit{{"tolerance", report.tolerance, fastest},
                                         {"tolerance", report.tolerance, report.points[0].seconds}};
  return report::html::line_chart(
      {.x_label = "error of the outputs",
       .y_label = "ms",
       .series = {series_of("fastest within a tolerance", frontier(report), Line),
                  series_of("tried", report.points, Dots),
                  series_of("chosen", {report.chosen}, Dots), series_of("float32", level, Dashed),
                  series_of("tolerance", limit, Dashed)},
       .log_x = true});
}

}  // namespace

std::string MeasuredReport::text() const {
  return join(
      {join(report::aligned(table_of_layers(*this), 4), "\n"),
       join(report::aligned(table_of_tolerances(*this)), "\n"), join(conclusions(*this), "\n")},
      "\n\n");
}

std::string MeasuredReport::html() const {
  namespace html = report::html;
  std::string body;
  for (const std::string& line : conclusions(*this)) body += html::element("p", line);
  body += html::element("h2", "Time against error") + plot(*this) +
          html::table(table_of_tolerances(*this));
  body += html::element("h2", "Layers") + html::table(table_of_layers(*this), 4);
  return html::page("Measured precision", body);
}

}  // namespace minitvm::precision
