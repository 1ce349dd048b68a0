#include "schedule/steps.h"

#include <fmt/core.h>

#include <array>

namespace minitvm::schedule {

std::string to_string(const Step& step) {
  using fmt::format;
  static constexpr std::array kModes{"serial", "parallel", "unroll", "vectorize"};
  return std::visit(
      Overloaded{
          [](const Split& s) { return format("split {} {} {}", s.stage, s.loop, s.factor); },
          [](const Fuse& s) { return format("fuse {} {} {}", s.stage, s.outer, s.inner); },
          [](const Reorder& s) { return format("reorder {} {}", s.stage, join(s.loops, " ")); },
          [](const Annotate& s) {
            return format("{} {} {}", kModes.at(static_cast<size_t>(s.mode)), s.stage, s.loop);
          },
          [](const CacheWrite& s) { return format("cache_write {}", s.stage); },
          [](const ComputeAt& s) {
            return format("compute_at {} {} {}", s.stage, s.consumer, s.loop);
          },
          [](const Pack& s) {
            return format("pack {} {} {} {}", s.stage, s.load, s.axis, s.width);
          },
          [](const Rfactor& s) { return format("rfactor {} {} {}", s.stage, s.axis, s.width); },
          [](const Prefetch& s) { return format("prefetch {} {} {}", s.stage, s.loop, s.buffer); },
      },
      step);
}

}  // namespace minitvm::schedule
