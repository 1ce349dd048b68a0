#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

struct sqlite3;

namespace minitvm {

/// A connection to an SQLite file. It waits its turn behind other processes, and throws Error with
/// the cause alone.
class Database {
 public:
  enum class Access : uint8_t {
    /// Creates the file if there is none.
    Write,
    Read,
    /// Reads, after undoing any transaction that a killed process left half written.
    Recover,
    /// Reads the main file without its log, and takes no locks.
    Snapshot,
  };
  using Values = std::vector<std::variant<int64_t, double, std::string>>;
  /// A row holds each column as text.
  using Row = std::vector<std::string>;

  Database(const std::filesystem::path& path, Access access);

  /// Runs one statement, with a value for each '?'.
  std::vector<Row> query(const char* sql, const Values& values = {}) const;
  /// Returns how many rows it changed.
  int64_t change(const char* sql, const Values& values = {});
  /// Keeps all that `body` changes, or if it throws, nothing.
  void transaction(const std::function<void()>& body);

  /// Opens a file for writing, with a rollback journal. SQLite's write-ahead log needs memory that
  /// all processes share, and so damages a file that several machines use over a network.
  static Database with_journal(const std::filesystem::path& path);
  /// Whether the file's header asks for a write-ahead log. This takes no lock.
  bool uses_write_ahead_log() const;

 private:
  void check(int status) const;

  std::shared_ptr<sqlite3> handle_;
};

/// Calls `read` on the database, and changes nothing that was committed to it.
void read_database(const std::filesystem::path& path,
                   const std::function<void(const Database&)>& read);

}  // namespace minitvm
