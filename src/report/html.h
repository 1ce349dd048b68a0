#pragma once

// The pieces of a report that needs no script and no other file. Parameters that are named `html`
// are markup; all other text is escaped.

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace minitvm::report::html {

std::string escape(std::string_view text);

/// <tag>text</tag>
std::string element(std::string_view tag, std::string_view text);

/// The first row is the heading. The first `text_columns` are flush left, and the rest flush right.
std::string table(const std::vector<std::vector<std::string>>& rows, size_t text_columns = 1);

/// Blocks side by side, as far as they fit.
std::string columns(const std::vector<std::string>& html);

/// A block that is folded away until its summary is clicked.
std::string details(std::string_view summary, std::string_view html);

std::string page(std::string_view title, std::string_view html);

/// Inline SVG, no wider than its size. Shapes may have the classes "box" and "arc".
std::string picture(double width, double height, std::string_view description,
                    std::string_view html);
/// Text in a picture. `anchor` is "start", "middle" or "end".
std::string label(double x, double y, std::string_view anchor, std::string_view text);

struct Series {
  enum class Style : uint8_t { Line, Dashed, Dots };

  std::string name;
  /// (x, y). Those that are not finite are left out.
  std::vector<std::pair<double, double>> points;
  Style style = Style::Line;
  /// If given, what each point says when the pointer rests on it.
  std::vector<std::string> labels;
};

struct Chart {
  std::string x_label;
  std::string y_label;
  std::vector<Series> series;
  /// Then points at or below 0 are left out.
  bool log_y = false;
  bool log_x = false;
};

/// Inline SVG with axes and a legend, or nothing if there are no points.
std::string line_chart(const Chart& chart);

}  // namespace minitvm::report::html
