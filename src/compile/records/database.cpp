#include "compile/records/database.h"

#include <sqlite3.h>

#include <cctype>
#include <cstring>

#include "support/base/containers.h"
#include "support/base/error.h"

namespace minitvm {
namespace {

namespace fs = std::filesystem;

constexpr int kBusyTimeoutMilliseconds = 30'000;
constexpr std::string_view kLocked = "another process keeps the file locked";

/// Follows symbolic links, since SQLite keeps its write-ahead log beside the real file.
fs::path resolved(const fs::path& path) {
  std::error_code error;
  fs::path real = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) fail("{}", error.message());
  return real;
}

std::string uri_of(const fs::path& path) {
  std::string uri = "file:";
  for (const unsigned char c : resolved(path).string()) {
    uri += std::isalnum(c) != 0 || c == '/' ? std::string(1, c) : fmt::format("%{:02X}", c);
  }
  return uri;
}

int bind(sqlite3_stmt* statement, int position, const Database::Values::value_type& value) {
  return std::visit(
      Overloaded{
          [&](int64_t number) { return sqlite3_bind_int64(statement, position, number); },
          [&](double number) { return sqlite3_bind_double(statement, position, number); },
          [&](const std::string& text) {
            return sqlite3_bind_text64(statement, position, text.data(), text.size(), SQLITE_STATIC,
                                       SQLITE_UTF8);
          },
      },
      value);
}

Database::Row row_of(sqlite3_stmt* statement) {
  Database::Row row;
  for (int i = 0; i < sqlite3_column_count(statement); ++i) {
    const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement, i));
    row.emplace_back(text != nullptr ? text : "");
  }
  return row;
}

}  // namespace

Database::Database(const fs::path& path, Access access) {
  const std::string uri = uri_of(path) + (access == Access::Snapshot ? "?immutable=1" : "");
  const int mode = access == Access::Write ? SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE
                   // SQLite falls back to reading if the file cannot be written.
                   : access == Access::Recover ? SQLITE_OPEN_READWRITE
                                               : SQLITE_OPEN_READONLY;
  sqlite3* opened = nullptr;
  const int status = sqlite3_open_v2(uri.c_str(), &opened, mode | SQLITE_OPEN_URI, nullptr);
  handle_.reset(opened, sqlite3_close);
  check(status);
  sqlite3_busy_timeout(opened, kBusyTimeoutMilliseconds);
}

std::vector<Database::Row> Database::query(const char* sql, const Values& values) const {
  sqlite3_stmt* statement = nullptr;
  check(sqlite3_prepare_v2(handle_.get(), sql, -1, &statement, nullptr));
  const std::shared_ptr<sqlite3_stmt> owner(statement, sqlite3_finalize);
  for (int i = 0; i < std::ssize(values); ++i) check(bind(statement, i + 1, values[i]));
  std::vector<Row> rows;
  int status = SQLITE_OK;
  while ((status = sqlite3_step(statement)) == SQLITE_ROW) rows.push_back(row_of(statement));
  check(status);
  return rows;
}

int64_t Database::change(const char* sql, const Values& values) {
  query(sql, values);
  return sqlite3_changes(handle_.get());
}

void Database::transaction(const std::function<void()>& body) {
  change("BEGIN IMMEDIATE");
  try {
    body();
    change("COMMIT");
  } catch (...) {
    sqlite3_exec(handle_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

Database Database::with_journal(const fs::path& path) {
  // SQLite lets go of the file between removing the log and rewriting the header, and a reader that
  // came then would leave a new log behind. Exclusive locking closes that gap. It is asked for
  // after a read, since otherwise SQLite would not remove the log's shared memory.
  constexpr const char* kSwitchOffLog =
      "PRAGMA schema_version; PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = DELETE";
  // SQLite does not wait for the lock that this needs. Two processes that try at once must both let
  // go of the file, so each attempt has a connection of its own.
  for (int waited = 0; waited < kBusyTimeoutMilliseconds; waited += sqlite3_sleep(2)) {
    Database database(path, Access::Write);
    if (!database.uses_write_ahead_log()) return database;
    const int status =
        sqlite3_exec(database.handle_.get(), kSwitchOffLog, nullptr, nullptr, nullptr);
    if (status != SQLITE_BUSY) database.check(status);
  }
  fail("{}", kLocked);
}

bool Database::uses_write_ahead_log() const {
  constexpr int kReadVersion = 19;  // an offset in the header
  // This uses SQLite's own descriptor, as closing another would drop all of this process's locks.
  sqlite3_file* file = nullptr;
  check(sqlite3_file_control(handle_.get(), "main", SQLITE_FCNTL_FILE_POINTER,
                             static_cast<void*>(&file)));
  char version = 0;
  file->pMethods->xRead(file, &version, 1, kReadVersion);
  return version == 2;
}

void Database::check(int status) const {
  switch (status) {
    case SQLITE_OK:
    case SQLITE_DONE: return;
    case SQLITE_CORRUPT: fail("the file is damaged");
    case SQLITE_NOTADB: fail("the file is damaged, or is no database");
    case SQLITE_BUSY: fail("{}", kLocked);
    case SQLITE_READONLY: fail("the file or its folder is read-only");
    case SQLITE_CANTOPEN: fail("{}", std::strerror(sqlite3_system_errno(handle_.get())));
    default: fail("{}", sqlite3_errmsg(handle_.get()));
  }
}

void read_database(const fs::path& path, const std::function<void(const Database&)>& read) {
  if (const Database database(path, Database::Access::Recover); !database.uses_write_ahead_log()) {
    return read(database);
  }
  // The file uses a write-ahead log. If no log lies beside it, then nobody has it open and it holds
  // all the data, so it is read as a snapshot. An ordinary reader would create a log, which a
  // read-only folder forbids.
  std::error_code ignored;
  const auto has_log = [&] { return fs::exists(resolved(path) += "-wal", ignored); };
  const auto written_at = fs::last_write_time(path, ignored);
  if (!has_log()) {
    try {
      read(Database(path, Database::Access::Snapshot));
      return;
    } catch (const Error&) {
      const bool writer_came = has_log() || fs::last_write_time(path, ignored) != written_at;
      if (!writer_came) throw;
    }
  }
  read(Database(path, Database::Access::Read));
}

}  // namespace minitvm
