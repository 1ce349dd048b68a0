#include <minitvm/schedule.h>

#include <nlohmann/json.hpp>

#include "backend/schedule/transforms/table.h"
#include "support/base/error.h"

namespace minitvm::autoschedule {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kFormat = "minitvm-schedule";
constexpr int kVersion = 1;
constexpr int kMaxNesting = 16;

ScheduleParam param_of(const Json& entry) {
  for (const auto& [key, value] : entry.items()) {
    if (key != "transform" && key != "loop" && key != "factors" && key != "names") {
      fail("a transform has no field '{}'", key);
    }
  }
  ScheduleParam param{
      .transform = schedule::parse_transform(entry.at("transform").get<std::string>()),
      .names = entry.value("names", ScheduleParam::Names())};
  for (const Json& factor : entry.value("factors", Json::array())) {
    if (!factor.is_number_integer()) fail("the factor {} is no integer", factor.dump());
    param.factors.push_back(factor);
  }
  return param;
}

}  // namespace

std::string ScheduleConfig::to_json() const {
  Json transforms = Json::array();
  for (const auto& [loop, param] : entries_) {
    Json entry{{"transform", to_string(param.transform)}, {"loop", loop}};
    if (!param.names.empty()) entry["names"] = param.names;
    if (!param.factors.empty()) entry["factors"] = param.factors;
    transforms.push_back(std::move(entry));
  }
  return Json{{"format", kFormat}, {"version", kVersion}, {"transforms", transforms}}.dump(
      -1, ' ', false, Json::error_handler_t::replace);
}

ScheduleConfig ScheduleConfig::from_json(std::string_view json) {
  try {
    const Json whole =
        Json::parse(json, [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
          if (depth > kMaxNesting) fail("it is nested too deeply");
          return true;
        });
    if (!whole.is_object() || whole.value("format", "") != kFormat) {
      fail("its \"format\" is not \"{}\"", kFormat);
    }
    if (whole.at("version") != kVersion) {
      fail("it has version {}, and this MiniTVM reads version {}", whole["version"].dump(),
           kVersion);
    }
    ScheduleConfig config;
    for (const Json& entry : whole.at("transforms").get_ref<const Json::array_t&>()) {
      config.add_transform(entry.at("loop"), param_of(entry));
    }
    return config;
  } catch (const Json::exception& error) {
    fail("cannot read the schedule: {}", error.what());
  } catch (const Error& error) {
    fail("cannot read the schedule: {}", error.what());
  }
}

}  // namespace minitvm::autoschedule
