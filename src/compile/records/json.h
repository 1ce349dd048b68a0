#pragma once

// Tuning records as JSON. docs/tuning.md describes the format.

#include "compile/records/records.h"

namespace minitvm {

/// The version of both the database's schema and the JSON format.
inline constexpr int64_t kRecordsVersion = 1;

/// All that a database holds.
struct RecordSet {
  struct Trial {
    Platform platform;
    TrialRecord record;
  };
  struct Winner {
    Platform platform;
    std::string kernel;
    autoschedule::ScheduleConfig schedule;
  };

  std::vector<Trial> trials;
  std::vector<Winner> winners;
};

/// Equal trials give the same text.
std::string to_json(const RecordSet::Trial& trial);
std::string to_json(const RecordSet& records);

/// These throw Error, with the cause and the record at fault.
RecordSet::Trial parse_trial(std::string_view json);
RecordSet parse_records(std::string_view json);

}  // namespace minitvm
