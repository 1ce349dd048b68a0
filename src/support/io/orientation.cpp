#include "support/io/orientation.h"

#include <libexif/exif-data.h>
#include <libexif/exif-utils.h>

#include <memory>
#include <string>

namespace minitvm::io {
namespace {

constexpr std::string_view kPngSignature = "\x89PNG\r\n\x1a\n";
constexpr std::string_view kJpegSignature = "\xff\xd8";
constexpr std::string_view kJpegStartOfScan = "\xff\xda";
constexpr std::string_view kExifHeader("Exif\0\0", 6);

const unsigned char* unsigned_bytes(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

/// libexif's own search gives up at segments that it does not expect, such as a comment. A segment
/// is a marker of two bytes, a length that counts itself, and the data.
std::string exif_of_jpeg(std::string_view file) {
  for (size_t start = kJpegSignature.size(); start + 4 <= file.size();) {
    const std::string_view segment = file.substr(start);
    if (segment[0] != '\xff' || segment.starts_with(kJpegStartOfScan)) break;
    const size_t length = exif_get_short(unsigned_bytes(segment) + 2, EXIF_BYTE_ORDER_MOTOROLA);
    const std::string_view data = segment.substr(4, length - 2);
    if (data.starts_with(kExifHeader)) return std::string(data);
    start += segment[1] == '\xff' ? 1 : 2 + length;  // any marker may be padded with such bytes
  }
  return {};
}

/// libexif knows nothing of PNG, so this gives the data the header that it has in a JPEG file. A
/// chunk is a length, a name, the data and a checksum.
std::string exif_of_png(std::string_view file) {
  constexpr size_t kFraming = 12;
  for (size_t start = kPngSignature.size(); start + kFraming <= file.size();) {
    const size_t length =
        exif_get_long(unsigned_bytes(file.substr(start)), EXIF_BYTE_ORDER_MOTOROLA);
    if (file.substr(start + 4, 4) == "eXIf") {
      return std::string(kExifHeader).append(file.substr(start + 8, length));
    }
    start += kFraming + length;
  }
  return {};
}

/// EXIF's number for the orientation, where 1 is upright.
int orientation_tag(std::string_view contents) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(
      exif_data_new_from_data(unsigned_bytes(contents), static_cast<unsigned>(contents.size())),
      exif_data_unref);
  // The next directory is the thumbnail's, which has an orientation of its own.
  const ExifEntry* entry =
      data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
}

}  // namespace

Orientation orientation_of(std::string_view image_file) {
  int tag = 1;
  if (image_file.starts_with(kJpegSignature)) tag = orientation_tag(exif_of_jpeg(image_file));
  if (image_file.starts_with(kPngSignature)) tag = orientation_tag(exif_of_png(image_file));
  return {.is_transposed = tag >= 5 && tag <= 8,
          .flips_rows = tag == 3 || tag == 4 || tag == 6 || tag == 7,
          .flips_columns = tag == 2 || tag == 3 || tag == 7 || tag == 8};
}

}  // namespace minitvm::io
