#include "io/npz.h"

#include <zip.h>

#include <array>
#include <memory>
#include <tuple>

#include "base/containers.h"
#include "base/error.h"
#include "io/file.h"
#include "io/npy.h"

namespace minitvm::io {
namespace {

constexpr std::string_view kSuffix = ".npy";
constexpr std::string_view kEndRecordMagic = "PK\5\6";

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;
using Entry = std::unique_ptr<zip_file_t, decltype(&zip_fclose)>;

std::string describe_zip_error(int code) {
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  std::string text = zip_error_strerror(&error);
  zip_error_fini(&error);
  return text;
}

constexpr uint64_t kMostUnpacked = uint64_t{32} << 30;

uint64_t declared_size(zip_t* archive, int64_t index) {
  zip_stat_t stat;
  if (zip_stat_index(archive, index, 0, &stat) != 0) fail("{}", zip_strerror(archive));
  return stat.size;
}

void expect_bearable_size(zip_t* archive, const Ints& entries) {
  uint64_t room = kMostUnpacked;
  for (const int64_t index : entries) {
    const uint64_t size = declared_size(archive, index);
    if (size > room) fail("it unpacks to more than the limit of {} GiB", kMostUnpacked >> 30);
    room -= size;
  }
}

/// Grows with what really unpacks, up to the size that the archive declares. Reading to the end is
/// also what makes libzip compare the checksum.
std::string unpack(zip_t* archive, int64_t index) {
  const uint64_t declared = declared_size(archive, index);
  const Entry entry(zip_fopen_index(archive, index, 0), zip_fclose);
  if (!entry) fail("{}", zip_strerror(archive));
  std::string contents;
  std::array<char, 1 << 16> chunk{};
  while (const int64_t size = zip_fread(entry.get(), chunk.data(), chunk.size())) {
    if (size < 0) fail("it is damaged ({})", zip_file_strerror(entry.get()));
    contents.append(chunk.data(), size);
    if (contents.size() > declared) fail("it is damaged (it is longer than it declares)");
  }
  return contents;
}

NamedArray read_entry(zip_t* archive, int64_t index) {
  const char* entry_name = zip_get_name(archive, index, 0);
  if (entry_name == nullptr) fail("{}", zip_strerror(archive));
  std::string_view name = entry_name;
  if (!name.ends_with(kSuffix)) fail("it is not an .npz file, as it holds '{}'", name);
  name.remove_suffix(kSuffix.size());
  try {
    return {std::string(name), parse_npy(unpack(archive, index))};
  } catch (const Error& error) {
    fail("array '{}': {}", name, error.what());
  }
}

/// `contents` must outlive the archive.
bool add_entry(zip_t* archive, const std::string& name, std::string_view contents) {
  zip_source_t* source = zip_source_buffer(archive, contents.data(), contents.size(), 0);
  if (source == nullptr) return false;
  const int64_t index = zip_file_add(archive, name.c_str(), source, ZIP_FL_ENC_GUESS);
  if (index < 0) zip_source_free(source);
  return index >= 0 && zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0;
}

}  // namespace

bool looks_like_zip(std::string_view contents) {
  return contents.starts_with("PK\3\4") || contents.starts_with(kEndRecordMagic);
}

std::vector<NamedArray> read_npz(const std::filesystem::path& path) {
  if (!looks_like_zip(MappedFile(path).text())) cannot_read(path, "it is not an .npz file");
  return reading(path, [&] {
    int code = 0;
    const Archive archive(zip_open(path.c_str(), ZIP_RDONLY, &code), zip_discard);
    if (!archive) fail("the archive is cut off or damaged ({})", describe_zip_error(code));
    const Ints entries = sequence(0, zip_get_num_entries(archive.get(), 0));
    expect_bearable_size(archive.get(), entries);
    return map_each(entries, [&](int64_t index) { return read_entry(archive.get(), index); });
  });
}

void write_npz(const std::filesystem::path& path, const std::vector<NamedArray>& arrays) {
  if (arrays.empty()) {
    // libzip deletes an archive with no entries, which is its end record alone.
    write_atomically(path, std::string(kEndRecordMagic).append(18, '\0'));
    return;
  }
  const auto contents =
      map_each(arrays, [](const auto& array) { return format_npy(array.tensor); });
  PendingFile file(path);
  int code = 0;
  Archive archive(zip_open(file.path().c_str(), ZIP_TRUNCATE, &code), zip_discard);
  if (!archive) cannot_write(path, describe_zip_error(code));
  for (size_t i = 0; i < arrays.size(); ++i) {
    const std::string& name = arrays[i].name;
    if (!add_entry(archive.get(), name + std::string(kSuffix), contents[i])) {
      cannot_write(path, fmt::format("array '{}': {}", name, zip_strerror(archive.get())));
    }
  }
  if (zip_close(archive.get()) != 0) cannot_write(path, zip_strerror(archive.get()));
  std::ignore = archive.release();  // closing has freed it
  file.commit();
}

}  // namespace minitvm::io
