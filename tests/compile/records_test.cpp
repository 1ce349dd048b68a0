#include <minitvm/tune.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "compile/records/database.h"
#include "compile/records/json.h"
#include "support/errors.h"
#include "support/io/file.h"
#include "support/temporary_folder.h"

namespace minitvm {
namespace {

namespace fs = std::filesystem;
using autoschedule::Measurement;
using autoschedule::ScheduleConfig;
using autoschedule::ScheduleParam;
using autoschedule::Schedules;
using testing::ElementsAre;

const Platform kHere{"cpu", 2};

ScheduleConfig split_by(int64_t factor) {
  return ScheduleConfig().add_transform("out:i", ScheduleParam::split(factor));
}

TrialRecord trial(const std::string& kernel, int64_t factor, double seconds = 1,
                  int64_t extent = 64) {
  return {kernel,
          {7},
          "product",
          {extent, 3},
          split_by(factor),
          {{"split i", factor}},
          {.seconds = seconds, .compile_seconds = 0.1},
          2};
}

TrialRecord failed_trial(const std::string& kernel) {
  TrialRecord record = trial(kernel, 99);
  record.measurement = {.status = Measurement::Status::Crashed, .cause = "signal \"11\""};
  return record;
}

void add(Records records, const Platform& platform, const TrialRecord& record) {
  records.add_all({.trials = {{platform, record}}});
}

std::vector<int64_t> factors(const std::vector<TrialRecord>& records) {
  std::vector<int64_t> chosen;
  chosen.reserve(records.size());
  for (const TrialRecord& record : records) chosen.push_back(record.choices.at("split i"));
  return chosen;
}

std::string contents(const fs::path& path) { return std::string(io::MappedFile(path).text()); }

pid_t in_child(const std::function<void()>& body) {
  const pid_t child = fork();
  if (child != 0) return child;
  const std::string error = error_of(body);
  if (error != "(no error)") std::cerr << error << '\n';
  _exit(error == "(no error)" ? 0 : 1);
}

int status_of(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

class RecordsTest : public testing::Test {
 protected:
  void fill() const {
    Records records(path);
    for (int64_t i = 1; i <= 40; ++i) add(records, kHere, trial("a", i, 0.1 / i));
    add(records, kHere, failed_trial("b"));
    records.set_winners(kHere, {{"a", split_by(40)}});
  }

  void expect_refused(const std::string& cause) const {
    const std::string before = contents(path);
    EXPECT_ERROR(Records{path}, cause);
    EXPECT_ERROR(Records{path}, path.string());
    EXPECT_ERROR(Records::everything(path), cause);
    EXPECT_EQ(contents(path), before);
    EXPECT_EQ(folder.entry_count(), 1);
  }

  const TemporaryFolder folder;
  const fs::path path = folder / "odd ?#%20 name.db";
};

TEST_F(RecordsTest, KeepsTrialsByKernelSizesAndSetting) {
  add(Records(path), kHere, trial("a", 8, 1.0 / 3));
  Records records(path);
  add(records, kHere, failed_trial("a"));
  add(records, kHere, trial("b", 3));
  add(records, {"cpu", 4}, trial("a", 4));
  add(records, {"other", 2}, trial("a", 5));

  const auto found = records.trials(kHere, "a", {7});
  ASSERT_THAT(factors(found), ElementsAre(8, 99));
  EXPECT_EQ(found[0].schedule, split_by(8));
  EXPECT_EQ(found[0].measurement.seconds, 1.0 / 3);
  EXPECT_EQ(found[0].default_seconds, 2);
  EXPECT_THAT(found[0].extents, ElementsAre(64, 3));
  EXPECT_EQ(found[1].measurement.status, Measurement::Status::Crashed);
  EXPECT_EQ(found[1].measurement.seconds, INFINITY);
  EXPECT_EQ(found[1].measurement.cause, "signal \"11\"");
  EXPECT_TRUE(records.trials(kHere, "a", {8}).empty());
}

TEST_F(RecordsTest, FindsTheBestOfEachSimilarKernelNearestFirst) {
  Records records(path);
  add(records, kHere, trial("small", 1, 1, 8));
  add(records, kHere, trial("large", 2, 1, 200));
  TrialRecord on_a_slow_day = trial("large", 3, 1.5, 200);
  on_a_slow_day.default_seconds = 6;
  add(records, kHere, on_a_slow_day);
  add(records, kHere, trial("large", 4, 1.2, 200));
  add(records, kHere, failed_trial("same"));
  EXPECT_THAT(factors(records.similar(kHere, "product", {64, 3}, 5)), ElementsAre(3, 1));
  EXPECT_THAT(factors(records.similar(kHere, "product", {16, 3}, 1)), ElementsAre(1));
  EXPECT_TRUE(records.similar(kHere, "rows", {64, 3}, 5).empty());
}

TEST_F(RecordsTest, ReplacesAndWithdrawsWinners) {
  EXPECT_TRUE(Records::winners(path, kHere).empty());
  EXPECT_EQ(folder.entry_count(), 0);
  Records records(path);
  records.set_winners(kHere, {{"a", split_by(2)}, {"b", split_by(3)}, {"c", split_by(4)}});
  records.set_winners(kHere, {{"a", split_by(5)}, {"b", std::nullopt}});
  EXPECT_EQ(Records::winners(path, kHere), (Schedules{{"a", split_by(5)}, {"c", split_by(4)}}));
  EXPECT_TRUE(Records::winners(path, {"cpu", 1}).empty());
}

TEST_F(RecordsTest, ReadsWinnersInAReadOnlyFolder) {
  fill();
  fs::permissions(path, fs::perms(0444));
  fs::permissions(folder.path(), fs::perms(0555));
  EXPECT_EQ(Records::winners(path, kHere).at("a"), split_by(40));
  EXPECT_EQ(folder.entry_count(), 1);
  fs::permissions(folder.path(), fs::perms::owner_all);
}

TEST_F(RecordsTest, SurvivesAKill) {
  const pid_t child = in_child([&] {
    Records records(path);
    add(records, kHere, trial("a", 1));
    records.set_winners(kHere, {{"a", split_by(1)}});
    raise(SIGKILL);
  });
  ASSERT_TRUE(WIFSIGNALED(status_of(child)));
  EXPECT_EQ(Records::winners(path, kHere).size(), 1);
  EXPECT_THAT(factors(Records(path).trials(kHere, "a", {7})), ElementsAre(1));
}

TEST_F(RecordsTest, AKillInTheMiddleOfATransactionIsUndone) {
  fill();
  status_of(in_child([&] {
    Database database = Database::with_journal(path);
    database.change("PRAGMA cache_size = 1");  // so that the changes reach the file
    database.transaction([&] {
      database.change("DELETE FROM winners");
      database.change("UPDATE trials SET record = zeroblob(50000)");
      raise(SIGKILL);
    });
  }));
  ASSERT_EQ(folder.entry_count(), 2);
  EXPECT_EQ(Records::winners(path, kHere).size(), 1);
  EXPECT_EQ(Records::everything(path).trials.size(), 41);
}

TEST_F(RecordsTest, NeedsNoSharedMemoryAndTakesOverAFileWithAWriteAheadLog) {
  fill();
  EXPECT_FALSE(Database(path, Database::Access::Read).uses_write_ahead_log());
  status_of(in_child([&] {
    Database database(path, Database::Access::Write);
    database.change("PRAGMA journal_mode = WAL");
    database.change("INSERT INTO winners SELECT target, threads, 'b', schedule FROM winners");
    raise(SIGKILL);
  }));
  ASSERT_TRUE(fs::exists(path.string() + "-wal"));
  EXPECT_EQ(Records::winners(path, kHere).size(), 2);

  const auto add_one = [&](int factor) {
    return in_child([&] { add(Records(path), kHere, trial("c", factor)); });
  };
  for (const pid_t child : {add_one(1), add_one(2), add_one(3)}) EXPECT_EQ(status_of(child), 0);
  EXPECT_FALSE(Database(path, Database::Access::Read).uses_write_ahead_log());
  EXPECT_EQ(Records::winners(path, kHere).size(), 2);
  EXPECT_EQ(Records::everything(path).trials.size(), 44);
  EXPECT_EQ(folder.entry_count(), 1);
}

TEST_F(RecordsTest, ProcessesMakeAndShareOneDatabase) {
  for (int round = 0; round < 5; ++round) {
    const fs::path shared = folder / std::to_string(round) / "shared.db";
    std::vector<pid_t> children;
    children.reserve(4);
    for (int child = 0; child < 4; ++child) {
      children.push_back(in_child([&] {
        Records::winners(shared, kHere);
        Records records(shared);
        for (int i = 1; i <= 10; ++i) add(records, kHere, trial("a", (10 * child) + i));
      }));
    }
    for (const pid_t child : children) EXPECT_EQ(status_of(child), 0);
    EXPECT_EQ(Records(shared).trials(kHere, "a", {7}).size(), 40);
  }
}

TEST_F(RecordsTest, LeavesADamagedFileAlone) {
  fill();
  const std::string sound = contents(path);
  io::write_atomically(path, std::string(sound).replace(sound.size() / 2, 8192, 8192, 'x'));
  expect_refused("damaged");
  for (const std::string& ruin : {sound.substr(0, sound.size() / 2), std::string("my notes\n")}) {
    io::write_atomically(path, ruin);
    expect_refused("damaged");
    EXPECT_ERROR(Records::winners(path, kHere), "damaged");
  }
}

TEST_F(RecordsTest, LeavesANewerOrForeignDatabaseAlone) {
  fill();
  Database(path, Database::Access::Write).change("PRAGMA user_version = 2");
  expect_refused("version 2, newer");
  EXPECT_ERROR(Records::winners(path, kHere), "version 2, newer");
  fs::remove(path);
  Database(path, Database::Access::Write).change("CREATE TABLE trials (patient)");
  expect_refused("another program's");
  EXPECT_ERROR(Records{folder.path()}, "not a file");
}

TEST_F(RecordsTest, ExportsAndImports) {
  EXPECT_ERROR(export_records(folder / "a.json", path), "no tuning records");
  fill();
  EXPECT_ERROR(export_records(path, path), "it is the database");
  export_records(folder / "a.json", path);
  const fs::path copy = folder / "copy.db";
  EXPECT_EQ(import_records(folder / "a.json", copy), 42);
  EXPECT_EQ(import_records(folder / "a.json", copy), 0);
  EXPECT_EQ(import_records(folder / "a.json", path), 0);
  export_records(folder / "b.json", copy);
  EXPECT_EQ(contents(folder / "b.json"), contents(folder / "a.json"));
  EXPECT_EQ(Records(copy).trials(kHere, "b", {7}).at(0).measurement.seconds, INFINITY);

  Records(copy).set_winners(kHere, {{"a", split_by(2)}});
  import_records(folder / "a.json", copy);
  EXPECT_EQ(Records::winners(copy, kHere).at("a"), split_by(2));
}

TEST_F(RecordsTest, JsonMayBeSavedOnWindows) {
  const auto resaved = [](const std::string& json) {
    std::string text = "\xef\xbb\xbf";
    for (const char c : json + "\n") text += c == '\n' ? "\r\n" : std::string(1, c);
    return text;
  };
  fill();
  const std::string json = to_json(Records::everything(path));
  io::write_atomically(folder / "a.json", resaved(json));
  import_records(folder / "a.json", folder / "copy.db");
  EXPECT_EQ(to_json(Records::everything(folder / "copy.db")), json);
  EXPECT_EQ(ScheduleConfig::from_json(resaved(split_by(2).to_json())), split_by(2));
}

TEST_F(RecordsTest, NamesAreNeverTakenForSql) {
  const std::string name = "'); DROP TABLE trials; -- \"%_?1";
  const Platform platform{name, 1};
  Records records(path);
  records.add_all({{{platform, trial(name, 2)}}, {{platform, name, split_by(2)}}});
  EXPECT_EQ(records.trials(platform, name, {7}).at(0).kernel, name);
  EXPECT_EQ(Records::winners(path, platform).at(name), split_by(2));
}

TEST_F(RecordsTest, BadJsonChangesNothing) {
  fill();
  const std::string good = to_json(Records::everything(path));
  const auto expect_rejected = [&](const std::string& json, const std::string& cause) {
    io::write_atomically(folder / "bad.json", json);
    EXPECT_ERROR(import_records(folder / "bad.json", folder / "new.db"), cause);
    EXPECT_FALSE(fs::exists(folder / "new.db"));
  };
  const auto with = [&](const std::string& old_text, const std::string& new_text) {
    return std::string(good).replace(good.find(old_text), old_text.size(), new_text);
  };
  expect_rejected(good.substr(0, good.size() / 2), "not JSON");
  expect_rejected("[1]", "does not hold");
  expect_rejected(std::string(100000, '[') + std::string(100000, ']'), "nested too deeply");
  expect_rejected(with("\"version\":1", "\"version\":2"), "version 2");
  expect_rejected(with("\"crashed\"", "\"lost\""), "trial 41: 'lost' is no status");
  expect_rejected(with("\"crashed\"", "\"valid\""), "has no time");
  expect_rejected(with("\"sizes\":[7]", "\"sizes\":[0.5]"), "trial 1: 'sizes'");
  expect_rejected(with("\"threads\":2", "\"threads\":\"2\""), "winner 1: 'threads'");
  expect_rejected(with("\"split\"", "\"shred\""), "shred");
}

}  // namespace
}  // namespace minitvm
