#include "support/io/npz.h"

#include <zip.h>

#include <array>
#include <memory>
#include <optional>
#include <tuple>

#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/io/file.h"
#include "support/io/file_kind.h"
#include "support/io/npy.h"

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

zip_stat_t stat_of(zip_t* archive, int64_t index) {
  zip_stat_t stat;
  if (zip_stat_index(archive, index, 0, &stat) != 0) fail("{}", zip_strerror(archive));
  return stat;
}

void expect_unpacked_size_in_limit(zip_t* archive, const Ints& entries) {
  uint64_t room = kMostUnpacked;
  for (const int64_t index : entries) {
    // Only the growth from unpacking counts, since the disk already bounds the file's own size.
    const zip_stat_t stat = stat_of(archive, index);
    const uint64_t size = stat.size - std::min(stat.size, stat.comp_size);
    if (size > room) fail("it unpacks to more than the limit of {} GiB", kMostUnpacked >> 30);
    room -= size;
  }
}

Entry open_entry(zip_t* archive, int64_t index) {
  Entry entry(zip_fopen_index(archive, index, 0), zip_fclose);
  if (!entry) fail("{}", zip_strerror(archive));
  return entry;
}

/// Fills `room`, or less of it if the entry ends first.
std::string_view read_some(const Entry& entry, std::span<char> room) {
  const int64_t size = zip_fread(entry.get(), room.data(), room.size());
  if (size < 0) fail("it is damaged ({})", zip_file_strerror(entry.get()));
  return {room.data(), static_cast<size_t>(size)};
}

using Chunk = std::array<char, 1 << 16>;

/// Passes an entry's bytes to `take` and returns their number, which is at most what the archive
/// declares. It reads to the end, since only then does libzip compare the checksum.
int64_t unpack(zip_t* archive, int64_t index, const std::function<void(std::string_view)>& take) {
  const uint64_t declared = stat_of(archive, index).size;
  const Entry entry = open_entry(archive, index);
  Chunk chunk{};
  for (uint64_t total = 0;;) {
    const std::string_view piece = read_some(entry, chunk);
    if (piece.empty()) return static_cast<int64_t>(total);
    total += piece.size();
    if (total > declared) fail("it is damaged (it is longer than it declares)");
    take(piece);
  }
}

Tensor read_whole(zip_t* archive, int64_t index) {
  std::string contents;
  unpack(archive, index, [&](std::string_view piece) { contents += piece; });
  return parse_npy(contents);
}

/// Gives random access to an entry's bytes. A compressed entry can only be read from its start, so
/// it is unpacked once beforehand.
class EntryBytes {
 public:
  EntryBytes(std::shared_ptr<zip_t> archive, int64_t index)
      : archive_(std::move(archive)), entry_(open_entry(archive_.get(), index)) {
    if (stat_of(archive_.get(), index).comp_method != ZIP_CM_STORE) unpacked_.emplace();
    size_ = unpack(archive_.get(), index, [&](std::string_view piece) {
      if (unpacked_) unpacked_->append(piece);
    });
  }

  int64_t size() const { return size_; }

  void read(int64_t offset, std::span<char> target) const {
    if (unpacked_) {
      unpacked_->read(offset, target);
    } else if (zip_fseek(entry_.get(), offset, SEEK_SET) != 0 ||
               read_some(entry_, target).size() != target.size()) {
      fail("it changed while it was being read");
    }
  }

 private:
  std::shared_ptr<zip_t> archive_;
  Entry entry_;
  std::optional<ScratchFile> unpacked_;
  int64_t size_ = 0;
};

LazyArray open_array(const std::shared_ptr<zip_t>& archive, int64_t index,
                     const std::filesystem::path& path) {
  constexpr uint64_t kSmall = 1 << 20;
  const auto whole = [&] { return LazyArray::of(read_whole(archive.get(), index)); };
  if (stat_of(archive.get(), index).size <= kSmall) return whole();
  Chunk start{};
  const NpyLayout layout = parse_npy_header(read_some(open_entry(archive.get(), index), start));
  if (layout.is_column_major || layout.shape.empty()) return whole();

  const auto bytes = std::make_shared<const EntryBytes>(archive, index);
  layout.expect_within(bytes->size());
  NpyLayout one = layout;
  one.shape[0] = 1;
  return {layout.dtype, layout.shape, [=](int64_t sample, std::byte* target) {
            const int64_t size = one.bytes();
            reading(path, [&] {
              bytes->read(one.offset + (sample * size),
                          std::span(reinterpret_cast<char*>(target), size));
            });
            if (one.is_big_endian || one.dtype == DataType::Bool)
              std::memcpy(target, one.decode(target).data(), size);
          }};
}

/// Calls `visit(name, archive, index)`, and names the file and the array in any Error.
template <class Visit>
void for_each_array(const std::filesystem::path& path, const IsNeeded& is_needed,
                    const Visit& visit) {
  const MappedFile file(path);
  if (const auto reason = why_not_arrays(file.text())) cannot_read(path, *reason);
  if (!looks_like_zip(file.text())) cannot_read(path, "it is not an .npz file");
  reading(path, [&] {
    int code = 0;
    const std::shared_ptr<zip_t> archive =
        Archive(zip_open(path.c_str(), ZIP_RDONLY, &code), zip_discard);
    if (!archive) fail("the archive is cut off or damaged ({})", describe_zip_error(code));
    const Ints entries = sequence(0, zip_get_num_entries(archive.get(), 0));
    expect_unpacked_size_in_limit(archive.get(), entries);
    for (const int64_t index : entries) {
      std::string_view name = stat_of(archive.get(), index).name;
      if (!name.ends_with(kSuffix)) fail("it is not an .npz file, as it holds '{}'", name);
      name.remove_suffix(kSuffix.size());
      try {
        visit(std::string(name), archive, index);
      } catch (const UnsupportedElements& error) {
        if (!is_needed || is_needed(std::string(name))) fail("array '{}': {}", name, error.what());
      } catch (const Error& error) {
        fail("array '{}': {}", name, error.what());
      }
    }
  });
}

/// Lets libzip write a new archive into an open file. Given a path, it would make a temporary file
/// of its own, which a kill would leave behind.
struct ArchiveSink {
  OpenFile& file;
  uint64_t position = 0;
  /// An exception cannot pass through libzip, so it waits here.
  std::exception_ptr failure;

  static int64_t serve(void* self, void* data, uint64_t size, zip_source_cmd_t command) {
    auto& [file, position, failure] = *static_cast<ArchiveSink*>(self);
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_TELL_WRITE: return static_cast<int64_t>(position);
      case ZIP_SOURCE_SEEK_WRITE:
        position = zip_source_seek_compute_offset(position, file.size(), data, size, nullptr);
        return 0;
      case ZIP_SOURCE_WRITE:
        try {
          file.write(static_cast<int64_t>(position), {static_cast<const char*>(data), size});
        } catch (...) {
          failure = std::current_exception();
          return -1;
        }
        position += size;
        return static_cast<int64_t>(size);
      default: return 0;
    }
  }
};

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

std::vector<NamedArray> read_npz(const std::filesystem::path& path, const IsNeeded& is_needed) {
  std::vector<NamedArray> arrays;
  for_each_array(path, is_needed, [&](const std::string& name, const auto& archive, int64_t index) {
    arrays.push_back({name, read_whole(archive.get(), index)});
  });
  return arrays;
}

LazyArrays open_npz(const std::filesystem::path& path, const IsNeeded& is_needed) {
  LazyArrays arrays;
  for_each_array(path, is_needed, [&](const std::string& name, const auto& archive, int64_t index) {
    arrays.insert_or_assign(name, open_array(archive, index, path));
  });
  return arrays;
}

void write_npz(const std::filesystem::path& path, const std::vector<NamedArray>& arrays) {
  if (arrays.empty()) {
    // libzip deletes an archive that has no entries, so an empty one is written here. It is just an
    // end record.
    write_atomically(path, std::string(kEndRecordMagic).append(18, '\0'));
    return;
  }
  const auto contents =
      map_each(arrays, [](const auto& array) { return format_npy(array.tensor); });
  PendingFile file(path);
  ArchiveSink sink{file};
  zip_source_t* source = zip_source_function_create(ArchiveSink::serve, &sink, nullptr);
  Archive archive(zip_open_from_source(source, ZIP_TRUNCATE, nullptr), zip_discard);
  if (!archive) throw std::bad_alloc();
  for (size_t i = 0; i < arrays.size(); ++i) {
    const std::string& name = arrays[i].name;
    if (!add_entry(archive.get(), name + std::string(kSuffix), contents[i])) {
      cannot_write(path, fmt::format("array '{}': {}", name, zip_strerror(archive.get())));
    }
  }
  if (zip_close(archive.get()) != 0) {
    if (sink.failure) std::rethrow_exception(sink.failure);
    cannot_write(path, zip_strerror(archive.get()));
  }
  std::ignore = archive.release();  // closing has freed it
  file.commit();
}

}  // namespace minitvm::io
