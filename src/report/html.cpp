#include "report/html.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace minitvm::report::html {
namespace {

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --rule: #8884; --shade: #8881; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 72em; margin: 2em auto; padding: 0 1em; }
h2, h3 { margin: 1.6em 0 0.4em; }
h3, p, td { overflow-wrap: anywhere; }
table { border-collapse: collapse; margin: 1em 0; font-size: 13px; font-variant-numeric: tabular-nums; }
th, td { padding: 0.2em 0.6em; border-bottom: 1px solid var(--rule); text-align: left; }
.number { text-align: right; white-space: nowrap; }
pre { background: var(--shade); padding: 0.8em; font-size: 13px; }
summary { cursor: pointer; }
.columns { display: flex; flex-wrap: wrap; gap: 0 1.5em; }
.columns > div { flex: 1 1 24em; min-width: 0; }
svg { display: block; width: 100%; font-size: 12px; }
svg text { fill: currentColor; }
svg line { stroke: var(--rule); }
.box { fill: #2f7ed8; fill-opacity: 0.45; stroke: #2f7ed8; stroke-width: 0.5; }
.arc { fill: none; stroke: #888; }
a text { text-decoration: underline var(--rule); }
pre { white-space: pre-wrap; overflow-wrap: anywhere; }
)";

constexpr std::array kColours{"#2f7ed8", "#e0762b", "#8a8a8a", "#2e9e6b", "#b05cc6", "#d1495b"};

// These constants give the size of the picture, and the edges of the plot inside it.
constexpr double kWidth = 640;
constexpr double kHeight = 300;
constexpr double kLeft = 70;
constexpr double kRight = 620;
constexpr double kTop = 34;
constexpr double kBottom = 254;

/// A scale maps the range of the values that were added to it onto a range of pixels.
class Scale {
 public:
  Scale(double from, double to, bool logarithmic) : from_(from), to_(to), log_(logarithmic) {}

  /// Beyond these limits, differences would overflow.
  bool takes(double value) const { return std::abs(value) < 1e300 && (!log_ || value > 1e-300); }
  bool is_empty() const { return low_ > high_; }

  void include(double value) {
    const double margin = std::abs(value) * 1e-3;  // Equal values must still span a range.
    low_ = std::min(low_, value - margin);
    high_ = std::max(high_, value + margin);
  }

  double pixel(double value) const {
    const double share = log_ ? std::log(value / low_) / (std::log(high_) - std::log(low_))
                              : (value - low_) / (high_ - low_);
    return from_ + ((to_ - from_) * (std::isfinite(share) ? share : 0.5));
  }

  /// Returns a few round values at which to label the axis.
  std::vector<double> ticks() const {
    if (log_ && high_ > 5 * low_) return ticks_by_decade();
    const double rough = (high_ - low_) / 6;
    if (!std::isnormal(rough)) return {low_};
    const double unit = std::pow(10, std::floor(std::log10(rough)));
    const double step = unit * (rough > 5 * unit ? 10 : rough > 2 * unit ? 5 : 2);
    std::vector<double> ticks;
    for (int64_t n = std::llround(std::ceil(low_ / step)); n * step <= high_; ++n) {
      ticks.push_back(n * step);
    }
    return ticks;
  }

 private:
  std::vector<double> ticks_by_decade() const {
    const int first = static_cast<int>(std::floor(std::log10(low_)));
    const int decades = static_cast<int>(std::ceil(std::log10(high_))) - first;
    std::vector<double> ticks;
    for (int power = first; power <= first + decades; power += 1 + (decades / 8)) {
      for (const double digit : {1, 2, 5}) {
        const double value = digit * std::pow(10, power);
        if ((digit == 1 || decades <= 3) && low_ <= value && value <= high_) ticks.push_back(value);
      }
    }
    return ticks;
  }

  double from_;
  double to_;
  bool log_;
  double low_ = INFINITY;
  double high_ = -INFINITY;
};

std::string axes(const Chart& chart, const Scale& x, const Scale& y) {
  constexpr std::string_view kRule = R"(<line x1="{:.1f}" y1="{:.1f}" x2="{:.1f}" y2="{:.1f}"/>)";
  std::string svg;
  for (const double tick : x.ticks()) {
    svg += fmt::format(kRule, x.pixel(tick), kTop, x.pixel(tick), kBottom);
    svg += label(x.pixel(tick), kBottom + 18, "middle", fmt::format("{:g}", tick));
  }
  for (const double tick : y.ticks()) {
    svg += fmt::format(kRule, kLeft, y.pixel(tick), kRight, y.pixel(tick));
    svg += label(kLeft - 8, y.pixel(tick) + 4, "end", fmt::format("{:g}", tick));
  }
  return svg + label((kLeft + kRight) / 2, kHeight - 8, "middle", chart.x_label) +
         "<g transform=\"rotate(-90)\">" +
         label(-(kTop + kBottom) / 2, 14, "middle", chart.y_label) + "</g>\n";
}

/// Draws a series. `pixels` holds the position of each of its points.
std::string stroke(Series::Style style, std::string_view colour,
                   const std::vector<std::pair<double, double>>& pixels) {
  // A step of no length, with round caps, is a dot.
  const bool dots = style == Series::Style::Dots || pixels.size() == 1;
  std::string path;
  for (const auto& [x, y] : pixels) {
    path +=
        fmt::format("{}{:.1f} {:.1f}{}", dots || path.empty() ? 'M' : 'L', x, y, dots ? "h0" : "");
  }
  return fmt::format(R"(<path d="{}" fill="none" stroke="{}" stroke-linecap="round" )"
                     R"(stroke-linejoin="round" stroke-width="{}"{}/>)"
                     "\n",
                     path, colour, dots ? 5 : 2,
                     style == Series::Style::Dashed ? R"( stroke-dasharray="5 6")" : "");
}

std::string tips(const Chart& chart, const Scale& x, const Scale& y) {
  std::string svg;
  for (const Series& series : chart.series) {
    for (size_t i = 0; i < series.labels.size(); ++i) {
      const auto [across, up] = series.points.at(i);
      if (!x.takes(across) || !y.takes(up)) continue;
      svg += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="6" fill="transparent">{}</circle>)",
                         x.pixel(across), y.pixel(up), element("title", series.labels[i]));
    }
  }
  return svg;
}

}  // namespace

std::string escape(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    switch (c) {
      case '&': escaped += "&amp;"; break;
      case '<': escaped += "&lt;"; break;
      case '>': escaped += "&gt;"; break;
      case '"': escaped += "&quot;"; break;
      default: escaped += c;
    }
  }
  return escaped;
}

std::string element(std::string_view tag, std::string_view text) {
  return fmt::format("<{0}>{1}</{0}>\n", tag, escape(text));
}

std::string table(const std::vector<std::vector<std::string>>& rows, size_t text_columns) {
  std::string html = "<table>\n";
  for (const std::vector<std::string>& row : rows) {
    html += "<tr>";
    for (size_t i = 0; i < row.size(); ++i) {
      html += fmt::format("<{0}{1}>{2}</{0}>", &row == rows.data() ? "th" : "td",
                          i < text_columns ? "" : " class=\"number\"", escape(row[i]));
    }
    html += "</tr>\n";
  }
  return html + "</table>\n";
}

std::string columns(const std::vector<std::string>& html) {
  std::string row = "<div class=\"columns\">\n";
  for (const std::string& block : html) row += "<div>" + block + "</div>\n";
  return row + "</div>\n";
}

std::string details(std::string_view summary, std::string_view html) {
  return fmt::format("<details>{}{}</details>\n", element("summary", summary), html);
}

std::string page(std::string_view title, std::string_view html) {
  return fmt::format(
      "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
      "<meta name=\"viewport\" content=\"width=device-width\">\n{}<style>{}</style>\n</head>\n"
      "<body>\n{}{}</body>\n</html>\n",
      element("title", title), kStyle, element("h1", title), html);
}

std::string picture(double width, double height, std::string_view description,
                    std::string_view html) {
  return fmt::format(
      R"(<svg viewBox="0 0 {0} {1}" style="max-width: {0}px" role="img" aria-label="{2}">{3}</svg>)"
      "\n",
      width, height, escape(description), html);
}

std::string label(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                     escape(text));
}

std::string line_chart(const Chart& chart) {
  Scale x(kLeft, kRight, chart.log_x);
  Scale y(kBottom, kTop, chart.log_y);
  std::vector<Series> shown = chart.series;
  for (Series& series : shown) {
    std::erase_if(series.points,
                  [&](const auto& at) { return !x.takes(at.first) || !y.takes(at.second); });
    for (const auto& [across, up] : series.points) {
      x.include(across);
      y.include(up);
    }
  }
  if (x.is_empty()) return "";

  std::string svg = axes(chart, x, y);
  double legend = kLeft;
  for (size_t i = 0; i < shown.size(); ++i) {
    auto& [name, points, style, labels] = shown[i];
    if (points.empty()) continue;
    for (auto& point : points) point = {x.pixel(point.first), y.pixel(point.second)};
    const std::string_view colour = kColours[i % kColours.size()];
    svg += stroke(style, colour, points) +
           stroke(style, colour, {{legend, 12}, {legend + 16, 12}}) +
           label(legend + 24, 16, "start", name);
    legend += 48 + (7 * static_cast<double>(name.size()));
  }
  return picture(kWidth, kHeight, chart.y_label + " by " + chart.x_label, svg + tips(chart, x, y));
}

}  // namespace minitvm::report::html
