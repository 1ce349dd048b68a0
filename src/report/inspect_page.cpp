// The page of `minitvm inspect --html`.

#include <minitvm/bench.h>

#include <cmath>

#include "backend/ir/print.h"
#include "graph/model/graph.h"
#include "graph/model/source.h"
#include "jobs/inspect/inspect.h"
#include "report/dataflow.h"
#include "report/html.h"
#include "report/text.h"
#include "support/base/containers.h"

namespace minitvm::report {
namespace {

using fmt::format;
using html::element;
using html::escape;
using Row = std::vector<std::string>;

/// The page draws at most this many launches, so that a browser can show it quickly.
constexpr size_t kMostDrawn = 3000;

std::string bytes_text(int64_t bytes) {
  const auto amount = static_cast<double>(bytes);
  return amount < 1e6 ? format("{:.1f} kB", amount / 1e3) : format("{:.1f} MB", amount / 1e6);
}

std::string rate_text(double amount, double seconds) {
  return amount > 0 && seconds > 0 ? format("{:.1f}", amount / seconds / 1e9) : "-";
}

class InspectPage {
 public:
  explicit InspectPage(const jobs::Inspection& inspection)
      : inspection_(inspection), flow_(trace_dataflow(inspection.lowered.program)) {
    for (const KernelProfile& site : sites_) seconds_ += site.seconds;
    for (size_t i = 0; i < sites_.size(); ++i) {
      Total& total = totals_[sites_[i].name];
      total.sites.push_back(i);
      total.seconds += sites_[i].seconds;
      total.flops += sites_[i].flops;
      total.bytes += static_cast<double>(flow_.sites[i].bytes * sites_[i].calls);
    }
  }

  std::string html(const std::string& name) const {
    std::vector<std::string> names = map_each(totals_, [](const auto& each) { return each.first; });
    std::ranges::sort(names, {}, [&](const std::string& kernel) {
      return std::pair(-totals_.at(kernel).seconds, kernel);
    });
    std::string body = summary() + slowest() + html::columns({roofline(), memory_plan()}) +
                       element("h2", "Graph") + graph() +
                       element("h2", "Kernels, the slowest first");
    for (const std::string& kernel : part(names, 0, kMostDrawn)) body += section(kernel);
    return html::page(name.empty() ? "Model report" : "Report on " + name, body);
  }

 private:
  /// One kernel's figures, summed over all the sites that launch it.
  struct Total {
    std::vector<size_t> sites;
    double seconds = 0;
    double flops = 0;
    double bytes = 0;
  };

  size_t drawn() const { return std::min(sites_.size(), kMostDrawn); }

  std::string summary() const {
    Row lines = map_each(inspection_.inputs, [](const auto& input) {
      return format("input {}: {}", input.first, type_text(input.second));
    });
    lines.push_back(format("{} launches of {} kernels, for {}; {} of packed weights", sites_.size(),
                           lowered_.kernels.size(), inspection_.target,
                           bytes_text(lowered_.weights.bytes)));
    lines.push_back(is_timed_ ? format("{} in kernels, on {}", time_text(seconds_),
                                       counted(inspection_.threads, "thread"))
                              : "not timed: " + inspection_.why_untimed);
    lines.push_back(format(
        "a workspace of {}{}", bytes_text(lowered_.program.workspace_bytes),
        is_timed_ ? format(", and {} on the heap", bytes_text(inspection_.heap_bytes)) : ""));
    if (drawn() < sites_.size()) lines.push_back(format("the first {} are drawn", drawn()));
    std::string list;
    for (const std::string& line : lines) list += element("li", line);
    return "<ul>\n" + list + "</ul>\n";
  }

  /// A launch goes by the model's own nodes, which are what its author knows.
  std::string title_of(size_t site) const {
    constexpr size_t kMostShown = 3;
    const Row& nodes = sites_[site].sources;
    if (nodes.empty()) return sites_[site].name;
    return join(part(nodes, 0, kMostShown)) + (nodes.size() > kMostShown ? ", ..." : "");
  }

  std::string share_text(double seconds) const {
    return format("{:.1f}%", 100 * seconds / std::max(seconds_, 1e-12));
  }

  std::string slowest() const {
    constexpr size_t kListed = 15;
    if (!is_timed_) return "";
    Ints order = sequence(0, sites_.size());
    std::ranges::sort(order, {}, [&](int64_t i) { return std::pair(-sites_[i].seconds, i); });
    std::vector<Row> rows{{"nodes", "kernel", "time", "share"}};
    for (const int64_t i : part(order, 0, kListed)) {
      rows.push_back({title_of(i), sites_[i].name, time_text(sites_[i].seconds),
                      share_text(sites_[i].seconds)});
    }
    return element("h2", "The slowest launches") + html::table(rows, 2);
  }

  std::string roofline() const {
    if (!is_timed_) return "";
    const jobs::PeakRates& peak = inspection_.peak;
    html::Series dots{"kernel", {}, html::Series::Style::Dots};
    const double ridge = peak.flops / peak.bytes;
    double least = ridge / 4;
    double most = ridge * 4;
    for (const auto& [name, total] : totals_) {
      if (total.flops <= 0 || total.seconds <= 0) continue;
      dots.points.emplace_back(total.flops / total.bytes, total.flops / total.seconds / 1e9);
      dots.labels.push_back(format("{}: {}", name, time_text(total.seconds)));
      least = std::min(least, dots.points.back().first);
      most = std::max(most, dots.points.back().first);
    }
    const double top = peak.flops / 1e9;
    const html::Series roof{"roof", {{least, top * least / ridge}, {ridge, top}, {most, top}}};
    return element("h2", "Roofline") +
           html::line_chart({"operations a byte", "GFLOP/s", {dots, roof}, true, true}) +
           element(
               "p",
               format("The roof is what a large product ({:.0f} GFLOP/s) and a pass over main "
                      "memory ({:.0f} GB/s) reach here. A kernel is above it if its data is in a "
                      "cache, or if Winograd's method or integers spare it work.",
                      top, peak.bytes / 1e9));
  }

  std::string memory_plan() const {
    constexpr double kWidth = 640;
    constexpr double kHeight = 300;
    int64_t top = 1;
    for (const LiveRange& each : flow_.workspace) top = std::max(top, each.offset + each.bytes);
    const double across = kWidth / static_cast<double>(std::max<size_t>(drawn(), 1));
    const double up = kHeight / static_cast<double>(top);
    std::string boxes;
    for (const auto& [first, last, offset, bytes] : flow_.workspace) {
      if (first >= drawn()) continue;
      boxes += format(
          R"(<rect class="box" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}">{}</rect>)",
          across * first, kHeight - (up * (offset + bytes)), across * (last - first + 1),
          up * bytes, element("title", format("{}: {}", sites_[first].name, bytes_text(bytes))));
    }
    return element("h2", "Memory plan") +
           html::picture(kWidth, kHeight, "The workspace over time", boxes) +
           element("p",
                   format("Each box is a value in the workspace of {}. It runs from the launch "
                          "that writes it to the last that reads it, and higher boxes lie at "
                          "higher addresses.",
                          bytes_text(lowered_.program.workspace_bytes)));
  }

  /// Draws a line for each launch, with an arc from each launch whose result it reads.
  std::string graph() const {
    constexpr double kLine = 22;
    constexpr double kNodes = 130;
    constexpr double kBars = 900;
    constexpr double kWidth = 1080;
    double slowest = 1e-12;
    for (const KernelProfile& site : sites_) slowest = std::max(slowest, site.seconds);
    const auto height = [&](size_t site) { return kLine * (static_cast<double>(site) + 0.5); };
    std::string svg;
    for (size_t i = 0; i < drawn(); ++i) {
      const double y = height(i);
      for (const size_t source : flow_.sites[i].sources) {
        const double reach = std::min(24 * std::log2(std::abs(y - height(source)) / kLine), 160.0);
        svg += format(R"(<path class="arc" d="M{0} {1}C{2:.0f} {1} {2:.0f} {3} {0} {3}"/>)", kNodes,
                      height(source), kNodes - reach, y);
      }
      const kernel::Buffer& result = flow_.sites[i].result;
      svg += format(R"(<circle class="box" cx="{}" cy="{}" r="4"/>)", kNodes, y);
      svg += format(R"(<a href="#{}">{}{}</a>)", escape(sites_[i].name),
                    element("title", join(sites_[i].sources)),
                    html::label(kNodes + 14, y + 4, "start", sites_[i].name));
      svg += html::label(
          520, y + 4, "start",
          result ? format("{}{}", name_of(result->dtype), to_string(result->shape)) : "");
      if (!is_timed_) continue;
      svg += html::label(kBars - 10, y + 4, "end", time_text(sites_[i].seconds));
      svg += format(R"(<rect class="box" x="{}" y="{}" width="{:.1f}" height="12"/>)", kBars, y - 6,
                    (kWidth - kBars - 2) * sites_[i].seconds / slowest);
    }
    return html::picture(kWidth, height(drawn()), "The kernels, in the order in which they run",
                         svg);
  }

  std::string section(const std::string& name) const {
    constexpr size_t kMostNodes = 40;
    const Total& total = totals_.at(name);
    Row nodes;
    for (const size_t site : total.sites) append(nodes, sites_[site].sources);
    std::string figures;
    if (is_timed_) {
      figures = html::table(
          {{"launches", "time", "share", "GFLOP/s", "GB/s"},
           {std::to_string(total.sites.size()), time_text(total.seconds), share_text(total.seconds),
            rate_text(total.flops, total.seconds), rate_text(total.bytes, total.seconds)}},
          0);
    }
    const std::string more =
        nodes.size() > kMostNodes ? format(" and {} more", nodes.size() - kMostNodes) : "";
    std::string text =
        format(R"(<h3 id="{}">{}</h3>)", escape(name), escape(title_of(total.sites[0]))) + figures +
        element("p", nodes.empty() ? name
                                   : format("{} computes {}{}", name,
                                            join(part(nodes, 0, kMostNodes)), more));
    // A routine of the runtime has no definition to show.
    const auto kernel = std::ranges::find(lowered_.kernels, name, &lower::ScheduledKernel::name);
    if (kernel == lowered_.kernels.end()) return text;
    return text + html::details("Definition and schedule",
                                html::columns({element("pre", kernel::print(kernel->fused.kernel)),
                                               element("pre", kernel->schedule.text())}));
  }

  const jobs::Inspection& inspection_;
  const lower::Lowered& lowered_ = inspection_.lowered;
  const std::vector<KernelProfile>& sites_ = inspection_.sites;
  const bool is_timed_ = inspection_.why_untimed.empty();
  Dataflow flow_;
  std::map<std::string, Total> totals_;
  double seconds_ = 0;
};

}  // namespace

}  // namespace minitvm::report

std::string minitvm::inspect_html(const Graph& graph, const CompileOptions& options,
                                  const NamedTensors& inputs, const std::string& name) {
  std::string title = name;
  if (const auto& source = onnx_source_of(graph);
      title.empty() && source && source->description.contains("graph_name")) {
    title = source->description.at("graph_name");
  }
  return report::InspectPage(jobs::inspect_model(graph, options, inputs)).html(title);
}
