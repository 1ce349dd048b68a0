#pragma once

// The tuning records: every trial, and the confirmed winners that compiles use.

#include <minitvm/schedule.h>
#include <minitvm/search.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compile/records/database.h"

namespace minitvm {

/// The target and thread count with which times were measured. Records apply to no other.
struct Platform {
  /// The CPU's name and a digest of its features.
  std::string target;
  int threads = 1;
};

struct TrialRecord {
  /// The kernel's key.
  std::string kernel;
  /// The values that the kernel's symbolic sizes had.
  std::vector<int64_t> sizes;
  /// Kernels have the same family if a choice means the same in their search spaces.
  std::string family;
  /// The extents of the kernel's main stage, which tell how alike two kernels of a family are.
  std::vector<int64_t> extents;
  autoschedule::ScheduleConfig schedule;
  /// The choices in the search space that led to the schedule.
  std::map<std::string, int64_t> choices;
  autoschedule::Measurement measurement;
  /// The time of the default schedule, measured together with this trial.
  double default_seconds = 0;
};

struct RecordSet;

class Records {
 public:
  /// Returns `given`, or if that is empty, the database in the cache's folder.
  static std::filesystem::path location(const std::filesystem::path& given);

  /// Makes the database if there is none. Throws Error, and leaves the file untouched, if it is
  /// damaged, newer or something else.
  explicit Records(const std::filesystem::path& path);

  /// Returns a kernel's trials at these sizes, the oldest first.
  std::vector<TrialRecord> trials(const Platform& platform, const std::string& kernel,
                                  const std::vector<int64_t>& sizes) const;
  /// For each kernel of a family and each set of its sizes, returns the valid trial that gained
  /// most over the default schedule. The trials with the nearest extents come first.
  std::vector<TrialRecord> similar(const Platform& platform, const std::string& family,
                                   const std::vector<int64_t>& extents, size_t limit) const;

  /// Sets the winners in one transaction. A kernel that is given no schedule goes back to its
  /// default.
  void set_winners(
      const Platform& platform,
      const std::map<std::string, std::optional<autoschedule::ScheduleConfig>>& winners);
  /// Reads the winners without changing the file. There are none if the file does not exist.
  static autoschedule::Schedules winners(const std::filesystem::path& path,
                                         const Platform& platform);

  /// Reads all the records without changing the file.
  static RecordSet everything(const std::filesystem::path& path);
  /// Adds the records in one transaction, which is safely on disk once this returns, and returns
  /// how many were new. An exact repeat is stored only once, and a kernel that has a winner keeps
  /// it.
  int64_t add_all(const RecordSet& records);

 private:
  std::filesystem::path path_;
  Database database_;
};

}  // namespace minitvm
