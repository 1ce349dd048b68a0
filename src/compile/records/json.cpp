#include "compile/records/json.h"

#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "support/base/containers.h"
#include "support/base/error.h"

namespace minitvm {
namespace {

using autoschedule::Measurement;
using autoschedule::ScheduleConfig;
using Json = nlohmann::json;

constexpr std::string_view kFormat = "minitvm tuning records";
constexpr int kMaxNesting = 16;
/// The names are in the order of Measurement::Status.
constexpr std::array<std::string_view, 6> kStatuses{"valid",   "refused",   "compile failed",
                                                    "crashed", "timed out", "wrong result"};

/// The cause of a failed trial may quote text that is not UTF-8, which must not stop the writing.
std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json time_json(double seconds) { return std::isfinite(seconds) ? Json(seconds) : Json(); }

std::string to_json(const RecordSet::Winner& winner) {
  return dump({{"target", winner.platform.target},
               {"threads", winner.platform.threads},
               {"kernel", winner.kernel},
               {"schedule", Json::parse(winner.schedule.to_json())}});
}

/// Refuses deep nesting, since copying and printing JSON recurse and could overflow the stack.
void expect_shallow(const Json& json, int depth = 0) {
  if (!json.is_structured()) return;
  if (depth > kMaxNesting) fail("it is nested too deeply");
  for (const Json& item : json) expect_shallow(item, depth + 1);
}

Json parse(std::string_view text) {
  try {
    Json json = Json::parse(text);
    expect_shallow(json);
    return json;
  } catch (const Json::exception& error) {
    const std::string_view cause = error.what();
    fail("it is not JSON: {}", cause.substr(cause.find(' ') + 1));
  }
}

/// Reads the members of an object, and checks the type of each.
struct Fields {
  const Json& object;

  const Json& get(const char* name, bool (Json::*has_type)() const noexcept,
                  std::string_view type) const {
    if (!object.contains(name)) fail("'{}' is missing", name);
    if (!(object[name].*has_type)()) fail("'{}' must be {}", name, type);
    return object[name];
  }
  std::string text(const char* name) const { return get(name, &Json::is_string, "a string"); }
  int64_t integer(const char* name) const {
    return get(name, &Json::is_number_integer, "an integer");
  }
  const Json& list(const char* name) const { return get(name, &Json::is_array, "a list"); }

  Ints counts(const char* name) const {
    return map_each(list(name), [&](const Json& item) {
      if (!item.is_number_integer() || item.get<int64_t>() < 0) fail("'{}' must hold counts", name);
      return item.get<int64_t>();
    });
  }
  double time(const char* name) const {
    if (object.contains(name) && object[name].is_null()) return INFINITY;
    const double seconds = get(name, &Json::is_number, "a number or null");
    if (seconds < 0) fail("'{}' is negative", name);
    return seconds;
  }
  Platform platform() const {
    const int64_t threads = integer("threads");
    if (threads < 0 || !std::in_range<int>(threads)) fail("'threads' is out of range");
    return {text("target"), static_cast<int>(threads)};
  }
  ScheduleConfig schedule() const {
    return ScheduleConfig::from_json(dump(get("schedule", &Json::is_structured, "a schedule")));
  }
};

Measurement read_measurement(const Fields& fields) {
  const size_t status = index_of(kStatuses, fields.text("status"));
  if (status == kStatuses.size()) fail("'{}' is no status", fields.text("status"));
  Measurement measurement{static_cast<Measurement::Status>(status), fields.time("seconds"),
                          fields.text("cause"), fields.time("compile_seconds")};
  if (measurement.is_valid() && std::isinf(measurement.seconds))
    fail("it is valid but has no time");
  return measurement;
}

RecordSet::Trial read_trial(const Fields& fields) {
  RecordSet::Trial trial{fields.platform(),
                         {.kernel = fields.text("kernel"),
                          .sizes = fields.counts("sizes"),
                          .family = fields.text("family"),
                          .extents = fields.counts("extents"),
                          .schedule = fields.schedule(),
                          .measurement = read_measurement(fields),
                          .default_seconds = fields.time("default_seconds")}};
  const Fields choices{fields.get("choices", &Json::is_object, "an object")};
  for (const auto& choice : choices.object.items()) {
    trial.record.choices[choice.key()] = choices.integer(choice.key().c_str());
  }
  return trial;
}

RecordSet::Winner read_winner(const Fields& fields) {
  return {fields.platform(), fields.text("kernel"), fields.schedule()};
}

template <class Record>
std::vector<Record> read_each(const Json& list, std::string_view noun,
                              Record (*read)(const Fields&)) {
  std::vector<Record> records;
  try {
    for (const Json& item : list) records.push_back(read({item}));
  } catch (const Error& error) {
    fail("{} {}: {}", noun, records.size() + 1, error.what());
  }
  return records;
}

}  // namespace

std::string to_json(const RecordSet::Trial& trial) {
  const TrialRecord& record = trial.record;
  return dump({{"target", trial.platform.target},
               {"threads", trial.platform.threads},
               {"kernel", record.kernel},
               {"sizes", record.sizes},
               {"family", record.family},
               {"extents", record.extents},
               {"status", kStatuses.at(static_cast<size_t>(record.measurement.status))},
               {"seconds", time_json(record.measurement.seconds)},
               {"default_seconds", time_json(record.default_seconds)},
               {"compile_seconds", time_json(record.measurement.compile_seconds)},
               {"cause", record.measurement.cause},
               {"choices", record.choices},
               {"schedule", Json::parse(record.schedule.to_json())}});
}

std::string to_json(const RecordSet& records) {
  const auto lines = [](const auto& list) {
    return join(map_each(list, [](const auto& record) { return "\n" + to_json(record); }), ",");
  };
  return fmt::format("{{\"format\":\"{}\",\"version\":{},\n\"winners\":[{}],\n\"trials\":[{}]}}\n",
                     kFormat, kRecordsVersion, lines(records.winners), lines(records.trials));
}

RecordSet::Trial parse_trial(std::string_view json) { return read_trial({parse(json)}); }

RecordSet parse_records(std::string_view json) {
  const Json document = parse(json);
  const Fields fields{document};
  if (!document.contains("format") || fields.text("format") != kFormat) {
    fail("it does not hold MiniTVM's tuning records");
  }
  if (const int64_t version = fields.integer("version"); version != kRecordsVersion) {
    fail("its format has version {}, and this MiniTVM reads version {}", version, kRecordsVersion);
  }
  return {read_each(fields.list("trials"), "trial", read_trial),
          read_each(fields.list("winners"), "winner", read_winner)};
}

}  // namespace minitvm
