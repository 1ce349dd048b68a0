#include "backend/schedule/config.h"

#include <array>

#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/base/suggestion.h"

namespace minitvm::autoschedule {
namespace {

constexpr int kAny = -1;

struct Form {
  std::string_view name;
  int factors;
  int names;
};

/// In the order of ScheduleTransform.
constexpr std::array<Form, 18> kForms{{
    {"split", 1, 0},
    {"fuse", 0, 1},
    {"reorder", 0, kAny},
    {"parallel", 0, 0},
    {"vectorize", 1, 0},
    {"unroll", 1, 0},
    {"tile", kAny, kAny},
    {"bind", 0, 1},
    {"cache_read", 0, 1},
    {"cache_write", 0, 0},
    {"compute_at", 0, 1},
    {"compute_inline", 0, 0},
    {"compute_root", 0, 0},
    {"rfactor", 1, 0},
    {"pack", 2, 0},
    {"prefetch", 0, 1},
    {"winograd", 1, 0},
    {"tensorize", 0, 1},
}};

const Form& form_of(ScheduleTransform transform) {
  const auto index = static_cast<size_t>(transform);
  if (index >= kForms.size()) fail("there is no transform number {}", index);
  return kForms[index];
}

}  // namespace

std::string to_string(ScheduleTransform transform) { return std::string(form_of(transform).name); }

ScheduleTransform parse_transform(std::string_view name) {
  const auto names = map_each(kForms, [](const Form& form) { return std::string(form.name); });
  if (!contains(names, name))
    fail("there is no transform '{}'; there are {}{}", name, join(names), suggestion(name, names));
  return static_cast<ScheduleTransform>(index_of(names, name));
}

ScheduleConfig& ScheduleConfig::add_transform(std::string loop, ScheduleParam param) {
  const Form& form = form_of(param.transform);
  const auto expect = [&](const char* what, int64_t wanted, int64_t given) {
    if (wanted == kAny || wanted == given) return;
    fail("{} of {} takes {} {}{}, not {}", form.name, loop, wanted, what, wanted == 1 ? "" : "s",
         given);
  };
  expect("name", form.names, std::ssize(param.names));
  expect("factor", form.factors == kAny ? std::ssize(param.names) + 1 : form.factors,
         std::ssize(param.factors));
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
