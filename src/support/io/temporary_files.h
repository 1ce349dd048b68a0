#pragma once

// Names for unfinished files, and the means to remove such files when their process dies.

#include <filesystem>

namespace minitvm::io {

/// A new hidden name in a folder. Whatever has that name is removed with this object.
class TemporaryName {
 public:
  explicit TemporaryName(const std::filesystem::path& folder);
  TemporaryName(const TemporaryName&) = delete;
  TemporaryName& operator=(const TemporaryName&) = delete;
  ~TemporaryName();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// Takes a lock that lasts until the file is closed, which the death of the process does too.
void mark_in_use(int descriptor);
/// Removes each file of the folder that has a temporary name and is not marked as in use.
void remove_abandoned_files(const std::filesystem::path& folder);

/// Removes every file of this process that has a temporary name. It is for a signal handler, which
/// must run on the only thread that makes such files.
void remove_temporary_files();

}  // namespace minitvm::io
