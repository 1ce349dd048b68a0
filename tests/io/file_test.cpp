#include "support/io/file.h"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include "support/errors.h"
#include "support/temporary_folder.h"

namespace minitvm::io {
namespace {

namespace fs = std::filesystem;

TEST(File, ReadsWhatWasWritten) {
  const TemporaryFolder folder;
  for (const std::string& text : {std::string("one\0two", 7), std::string()}) {
    write_atomically(folder / "a", text);
    EXPECT_EQ(MappedFile(folder / "a").text(), text);
    EXPECT_EQ(MappedFile(folder / "a").bytes().size(), text.size());
  }
  EXPECT_EQ(folder.entry_count(), 1);
}

TEST(File, NamesThePathAndTheCause) {
  const TemporaryFolder folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_ERROR(MappedFile{folder / "absent"}, "absent': No such file");
  EXPECT_ERROR(MappedFile{folder.path()}, "it is a folder");
  EXPECT_ERROR(MappedFile{folder / "pipe"}, "not a regular file");
  EXPECT_ERROR(write_atomically(folder / "absent/a", "x"), "absent/a': No such file");
  EXPECT_ERROR(write_atomically(folder.path(), "x"), "it is a folder");
  EXPECT_ERROR(write_atomically(folder / "pipe", "x"), "not a regular file");
  EXPECT_ERROR(write_atomically("", "x"), "does not name a file");
  EXPECT_EQ(folder.entry_count(), 1);
}

TEST(File, AnUncommittedFileLeavesTheOldOneAndNothingElse) {
  const TemporaryFolder folder;
  write_atomically(folder / "a", "old");
  {
    PendingFile first(folder / "a");
    const PendingFile second(folder / "a");
    first.append("new");
    EXPECT_NE(first.path(), second.path());
    EXPECT_EQ(MappedFile(first.path()).text(), "new");
  }
  EXPECT_EQ(MappedFile(folder / "a").text(), "old");
  EXPECT_EQ(folder.entry_count(), 1);
}

TEST(File, PermissionsFollowTheUmask) {
  const TemporaryFolder folder;
  const mode_t before = umask(027);
  write_atomically(folder / "a", "x");
  umask(before);
  EXPECT_EQ(fs::status(folder / "a").permissions(), fs::perms{0640});
}

TEST(File, WritesThroughALink) {
  const TemporaryFolder folder;
  write_atomically(folder / "a", "old");
  fs::create_symlink("a", folder / "link");
  write_atomically(folder / "link", "new");
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(MappedFile(folder / "a").text(), "new");
}

}  // namespace
}  // namespace minitvm::io
