#include "compile/records/records.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>

#include "compile/library/cache.h"
#include "compile/records/json.h"
#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/base/hash.h"

namespace minitvm {
namespace {

namespace fs = std::filesystem;
using autoschedule::ScheduleConfig;

constexpr int64_t kApplicationId = 0x4d54564d;  // "MTVM"

/// `record` is the whole trial, as JSON. The other columns are there to find it by.
constexpr std::array kSchema{
    "CREATE TABLE trials (id INTEGER PRIMARY KEY, digest TEXT NOT NULL UNIQUE,"
    " target TEXT NOT NULL, threads INTEGER NOT NULL, kernel TEXT NOT NULL, sizes TEXT NOT NULL,"
    " family TEXT NOT NULL, relative_time REAL, record TEXT NOT NULL)",
    "CREATE TABLE winners (target TEXT NOT NULL, threads INTEGER NOT NULL, kernel TEXT NOT NULL,"
    " schedule TEXT NOT NULL, PRIMARY KEY (target, threads, kernel))",
    "CREATE INDEX by_kernel ON trials (target, threads, kernel, sizes)",
    "CREATE INDEX by_family ON trials (target, threads, family, kernel, sizes, relative_time)",
};

/// Returns `action()`, and names the database in any Error that it throws.
template <class Action>
auto naming(const fs::path& path, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail("cannot use the tuning records in {}: {}", path.string(), error.what());
  }
}

template <class Parse>
auto stored(const Parse& parse, const std::string& json) {
  try {
    return parse(json);
  } catch (const Error& error) {
    fail("the file is damaged: in one record, {}", error.what());
  }
}

bool is_present(const fs::path& path) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (fs::exists(status) && !fs::is_regular_file(status)) fail("it is not a file");
  return fs::exists(status);
}

/// Returns false for a blank database. Throws Error for one that belongs to another program or
/// version.
bool has_tables(const Database& database) {
  // This is a single statement, so that it sees a consistent state while another process is
  // creating the tables.
  const Database::Row row =
      database
          .query(
              "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
              " FROM pragma_application_id, pragma_user_version")
          .at(0);
  if (row == Database::Row{"0", "0", "0"}) return false;
  if (std::stoll(row[0]) != kApplicationId) fail("it is another program's database");
  const int64_t version = std::stoll(row[1]);
  if (version != kRecordsVersion) {
    fail("its format has version {}, {} than version {}, which this MiniTVM reads", version,
         version > kRecordsVersion ? "newer" : "older", kRecordsVersion);
  }
  return true;
}

/// Calls `read`, unless there is nothing to read yet.
void read_tables(const fs::path& path, const std::function<void(const Database&)>& read) {
  naming(path, [&] {
    if (!is_present(path)) return;
    read_database(path, [&](const Database& database) {
      if (has_tables(database)) read(database);
    });
  });
}

void expect_sound(const Database& database) {
  if (has_tables(database) && database.query("PRAGMA quick_check(1)").at(0).at(0) != "ok") {
    fail("the file is damaged");
  }
}

Database open_to_write(const fs::path& path) {
  if (is_present(path)) {
    read_database(path, expect_sound);
  } else if (path.has_parent_path()) {
    std::error_code error;
    fs::create_directories(path.parent_path(), error);
    if (error) fail("cannot make its folder: {}", error.message());
  }
  Database database = Database::with_journal(path);
  database.transaction([&] {
    if (has_tables(database)) return;
    for (const char* statement : kSchema) database.change(statement);
    database.change(fmt::format("PRAGMA application_id = {}", kApplicationId).c_str());
    database.change(fmt::format("PRAGMA user_version = {}", kRecordsVersion).c_str());
  });
  return database;
}

/// Returns a trial's time over the default schedule's. A trial that is not valid gives NaN, which
/// SQLite stores as null.
double relative_time(const TrialRecord& record) {
  if (!record.measurement.is_valid()) return NAN;
  const bool has_default = record.default_seconds > 0 && std::isfinite(record.default_seconds);
  constexpr double kBehindAll = 1e30;
  return record.measurement.seconds * (has_default ? 1 / record.default_seconds : kBehindAll);
}

/// Returns 0 if the database holds this very trial already.
int64_t insert(Database& database, const RecordSet::Trial& trial) {
  const auto& [platform, record] = trial;
  const std::string json = to_json(trial);
  return database.change("INSERT OR IGNORE INTO trials VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
                         {digest(json), platform.target, platform.threads, record.kernel,
                          to_string(record.sizes), record.family, relative_time(record), json});
}

/// Returns 0 if the kernel has a winner already.
int64_t insert(Database& database, const RecordSet::Winner& winner) {
  return database.change(
      "INSERT OR IGNORE INTO winners VALUES (?, ?, ?, ?)",
      {winner.platform.target, winner.platform.threads, winner.kernel, winner.schedule.to_json()});
}

std::vector<TrialRecord> records_in(const std::vector<Database::Row>& rows) {
  return map_each(rows,
                  [](const Database::Row& row) { return stored(parse_trial, row[0]).record; });
}

/// Compares extents by their ratios, since 32 is as far from 64 as 512 is from 1024.
double distance(const Ints& a, const Ints& b) {
  const auto scale = [](const Ints& extents, size_t i) {
    return std::log2(
        static_cast<double>(i < extents.size() ? std::max<int64_t>(extents[i], 1) : 1));
  };
  double sum = 0;
  for (size_t i = 0; i < std::max(a.size(), b.size()); ++i)
    sum += std::abs(scale(a, i) - scale(b, i));
  return sum;
}

}  // namespace

fs::path Records::location(const fs::path& given) {
  if (!given.empty()) return given;
  const std::optional<fs::path> root = cache_root();
  if (!root) fail("there is no folder for tuning records: name a database, or set MINITVM_CACHE");
  return *root / "tuning.db";
}

Records::Records(const fs::path& path)
    : path_(path), database_(naming(path, [&] { return open_to_write(path); })) {}

std::vector<TrialRecord> Records::trials(const Platform& platform, const std::string& kernel,
                                         const Ints& sizes) const {
  return naming(path_, [&] {
    return records_in(
        database_.query("SELECT record FROM trials WHERE target = ? AND threads = ?"
                        " AND kernel = ? AND sizes = ? ORDER BY id",
                        {platform.target, platform.threads, kernel, to_string(sizes)}));
  });
}

std::vector<TrialRecord> Records::similar(const Platform& platform, const std::string& family,
                                          const Ints& extents, size_t limit) const {
  std::vector<TrialRecord> best = naming(path_, [&] {
    // In a query with min(), SQLite takes the other columns from the row that has the minimum.
    return records_in(database_.query(
        "SELECT record FROM trials JOIN (SELECT id, min(relative_time) FROM trials"
        " WHERE target = ? AND threads = ? AND family = ? AND relative_time NOT NULL"
        " GROUP BY kernel, sizes) USING (id)",
        {platform.target, platform.threads, family}));
  });
  std::ranges::sort(best, {}, [&](const TrialRecord& record) {
    return std::pair(distance(record.extents, extents), relative_time(record));
  });
  return part(best, 0, limit);
}

void Records::set_winners(const Platform& platform,
                          const std::map<std::string, std::optional<ScheduleConfig>>& winners) {
  naming(path_, [&] {
    database_.transaction([&] {
      for (const auto& [kernel, schedule] : winners) {
        database_.change("DELETE FROM winners WHERE target = ? AND threads = ? AND kernel = ?",
                         {platform.target, platform.threads, kernel});
        if (schedule) insert(database_, RecordSet::Winner{platform, kernel, *schedule});
      }
    });
  });
}

autoschedule::Schedules Records::winners(const fs::path& path, const Platform& platform) {
  autoschedule::Schedules schedules;
  read_tables(path, [&](const Database& database) {
    for (const Database::Row& row :
         database.query("SELECT kernel, schedule FROM winners WHERE target = ? AND threads = ?",
                        {platform.target, platform.threads})) {
      schedules[row[0]] = stored(ScheduleConfig::from_json, row[1]);
    }
  });
  return schedules;
}

RecordSet Records::everything(const fs::path& path) {
  RecordSet all;
  read_tables(path, [&](const Database& database) {
    all.trials = map_each(database.query("SELECT record FROM trials ORDER BY id"),
                          [](const Database::Row& row) { return stored(parse_trial, row[0]); });
    all.winners = map_each(
        database.query("SELECT target, threads, kernel, schedule FROM winners ORDER BY 1, 2, 3"),
        [](const Database::Row& row) {
          return RecordSet::Winner{{row[0], std::atoi(row[1].c_str())},
                                   row[2],
                                   stored(ScheduleConfig::from_json, row[3])};
        });
  });
  return all;
}

int64_t Records::add_all(const RecordSet& records) {
  int64_t added = 0;
  naming(path_, [&] {
    database_.transaction([&] {
      for (const RecordSet::Trial& trial : records.trials) added += insert(database_, trial);
      for (const RecordSet::Winner& winner : records.winners) added += insert(database_, winner);
    });
  });
  return added;
}

}  // namespace minitvm
