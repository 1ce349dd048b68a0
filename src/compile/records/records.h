#pragma once

// The tuning records: every trial, and the confirmed winners that compiles use.

#include <minitvm/schedule.h>
#include <minitvm/search.h>

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace minitvm {

/// Where times were measured. They mean nothing anywhere else.
struct Setting {
  /// The CPU's name and a digest of its features.
  std::string target;
  int threads = 1;
};

struct TrialRecord {
  /// The kernel's key.
  std::string kernel;
  /// The values of its sizes.
  std::vector<int64_t> sizes;
  /// Equal for kernels in whose spaces a choice means the same.
  std::string family;
  /// The extents of its main stage, by which kernels of a family are near or far.
  std::vector<int64_t> extents;
  autoschedule::ScheduleConfig schedule;
  /// What its point chose.
  std::map<std::string, int64_t> choices;
  autoschedule::Measurement measurement;
  /// The default schedule's time beside it.
  double default_seconds = 0;
};

struct RecordSet;

class Records {
 public:
  /// `given`, or if that is empty, the database in the cache's folder.
  static std::filesystem::path location(const std::filesystem::path& given);

  /// Makes the database if there is none. Throws Error, and leaves the file untouched, if it is
  /// damaged, newer or something else.
  explicit Records(const std::filesystem::path& path);

  /// Once this returns, it outlives the process. An exact repeat is kept once.
  void add(const Setting& setting, const TrialRecord& record);
  /// The oldest first.
  std::vector<TrialRecord> trials(const Setting& setting, const std::string& kernel,
                                  const std::vector<int64_t>& sizes) const;
  /// The best valid record, against its default, of each kernel and sizes of a family. Those with
  /// the nearest extents come first.
  std::vector<TrialRecord> similar(const Setting& setting, const std::string& family,
                                   const std::vector<int64_t>& extents, size_t limit) const;

  /// Changes all or none. A kernel without a schedule goes back to its default.
  void set_winners(
      const Setting& setting,
      const std::map<std::string, std::optional<autoschedule::ScheduleConfig>>& winners);
  /// Only reads, and finds none if there is no such file.
  static autoschedule::Schedules winners(const std::filesystem::path& path, const Setting& setting);

  /// Only reads, like `winners`.
  static RecordSet everything(const std::filesystem::path& path);
  /// Adds all or none, and returns how many were new. A kernel that has a winner keeps it.
  int64_t add_all(const RecordSet& records);

 private:
  class Connection;
  std::shared_ptr<Connection> connection_;
};

}  // namespace minitvm
