#pragma once

// These functions make the pieces of a page that needs no script and no other file. Parameters that
// are named `html` are markup; all other text is escaped.

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace minitvm::report::html {

std::string escape(std::string_view text);

/// Returns <tag>text</tag>.
std::string element(std::string_view tag, std::string_view text);

/// The first row is the heading. The first `text_columns` are flush left, and the rest flush right.
std::string table(const std::vector<std::vector<std::string>>& rows, size_t text_columns = 1);

/// Puts blocks side by side, as far as they fit.
std::string columns(const std::vector<std::string>& html);

/// Makes a block that is folded away until its summary is clicked.
std::string details(std::string_view summary, std::string_view html);

std::string page(std::string_view title, std::string_view html);

/// Makes an inline SVG picture, which is never stretched beyond its size. Shapes may have the
/// classes "box" and "arc".
std::string picture(double width, double height, std::string_view description,
                    std::string_view html);
/// Makes text for a picture. `anchor` is "start", "middle" or "end".
std::string label(double x, double y, std::string_view anchor, std::string_view text);

struct Series {
  enum class Style : uint8_t { Line, Dashed, Dots };

  std::string name;
  /// Each point is (x, y). Points that are not finite are left out.
  std::vector<std::pair<double, double>> points;
  Style style = Style::Line;
  /// The list is either empty, or has the tooltip of each point.
  std::vector<std::string> labels;
};

struct Chart {
  std::string x_label;
  std::string y_label;
  std::vector<Series> series;
  /// On a logarithmic axis, points at or below 0 are left out.
  bool log_y = false;
  bool log_x = false;
};

/// Returns an inline SVG chart with axes and a legend, or nothing if there are no points.
std::string line_chart(const Chart& chart);

}  // namespace minitvm::report::html
