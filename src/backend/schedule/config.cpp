#include <minitvm/schedule.h>

#include "backend/schedule/transforms/table.h"

namespace minitvm::autoschedule {

ScheduleConfig& ScheduleConfig::add_transform(std::string loop, ScheduleParam param) {
  schedule::check_arguments(loop, param);
  entries_.push_back({std::move(loop), std::move(param)});
  return *this;
}

ScheduleConfig& ScheduleConfig::add_compute_at(std::string stage, const std::string& loop) {
  return add_transform(std::move(stage), ScheduleParam::compute_at(loop));
}

ScheduleConfig& ScheduleConfig::append(const ScheduleConfig& more) {
  entries_ = joined(entries_, more.entries_);
  return *this;
}

std::string ScheduleConfig::text() const {
  std::string text;
  for (const auto& [loop, param] : entries_) {
    std::vector<std::string> words = joined({to_string(param.transform), loop}, param.names);
    if (param.factors != Ints{0}) {
      for (const int64_t factor : param.factors) words.push_back(std::to_string(factor));
    }
    text += join(words, " ") + "\n";
  }
  return text;
}

}  // namespace minitvm::autoschedule
