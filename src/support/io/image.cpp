#include "support/io/image.h"

#include <stb/stb_image.h>
#include <stb/stb_image_resize.h>

#include <algorithm>
#include <climits>
#include <cmath>

#include "support/base/containers.h"
#include "support/base/data_type.h"
#include "support/base/error.h"
#include "support/io/file.h"
#include "support/io/file_kind.h"
#include "support/io/orientation.h"

namespace minitvm::io {
namespace {

namespace fs = std::filesystem;

const stbi_uc* bytes_of(const MappedFile& file) {
  return reinterpret_cast<const stbi_uc*>(file.text().data());
}
int length_of(const MappedFile& file) {
  return static_cast<int>(std::min<size_t>(file.text().size(), INT_MAX));
}

[[noreturn]] void not_an_image(const fs::path& path) {
  cannot_read(path, why_unusable(MappedFile(path).text())
                        .value_or("it is not an image in a format that is read (PNG, JPEG, BMP, "
                                  "GIF, PGM, PPM or TGA), or it is damaged"));
}

/// Converts a stored size to the upright one, or the other way round.
ImageSize turned(ImageSize size, Orientation orientation) {
  return orientation.is_transposed ? ImageSize{size.width, size.height} : size;
}

std::vector<uint8_t> upright_pixels(const uint8_t* stored, ImageSize stored_size, size_t channels,
                                    Orientation orientation) {
  const auto [height, width] = turned(stored_size, orientation);
  std::vector<uint8_t> pixels(channels * height * width);
  auto next = pixels.begin();
  for (int y = 0; y < height; ++y) {
    for (int x = 0; x < width; ++x) {
      size_t row = orientation.is_transposed ? x : y;
      size_t column = orientation.is_transposed ? y : x;
      if (orientation.flips_rows) row = stored_size.height - 1 - row;
      if (orientation.flips_columns) column = stored_size.width - 1 - column;
      next = std::copy_n(stored + ((row * stored_size.width + column) * channels), channels, next);
    }
  }
  return pixels;
}

/// Decodes and resizes an image, to bytes of the shape [height, width, channels].
std::vector<uint8_t> pixels_of(const fs::path& path, ImageSize size, int channels) {
  const MappedFile file(path);
  ImageSize found;
  const std::unique_ptr<stbi_uc, void (*)(void*)> stored(
      stbi_load_from_memory(bytes_of(file), length_of(file), &found.width, &found.height, nullptr,
                            channels),
      stbi_image_free);
  if (!stored) not_an_image(path);
  // The picture is turned after it is resized, when a photograph has far fewer pixels.
  const Orientation orientation = orientation_of(file.text());
  const auto [height, width] = turned(size, orientation);
  if (height == found.height && width == found.width) {
    return upright_pixels(stored.get(), found, channels, orientation);
  }
  std::vector<uint8_t> resized(static_cast<size_t>(height) * width * channels);
  if (stbir_resize_uint8(stored.get(), found.width, found.height, 0, resized.data(), width, height,
                         0, channels) == 0) {
    cannot_read(path, "it cannot be resized");
  }
  return upright_pixels(resized.data(), {height, width}, channels, orientation);
}

double for_channel(const std::vector<double>& numbers, size_t channel, double otherwise) {
  return numbers.empty() ? otherwise : numbers[channel % numbers.size()];
}

/// Gives 0 unless the input has four axes, and this one is fixed.
int extent_of(const TensorInfo& input, size_t axis) {
  const auto* number = input.shape.size() == 4 ? std::get_if<int64_t>(&input.shape[axis]) : nullptr;
  return number != nullptr && *number <= INT_MAX ? static_cast<int>(*number) : 0;
}

bool has_channels(const TensorInfo& input, size_t axis) {
  return contains(std::array{1, 3, 4}, extent_of(input, axis));
}

}  // namespace

bool takes_images(const TensorInfo& input) {
  return (has_channels(input, 1) || has_channels(input, 3)) &&
         (input.dtype == DataType::UInt8 || is_float(input.dtype));
}

Shape ImageFormat::shape() const {
  const auto [height, width] = size.value();
  return channels_last ? Shape{height, width, channels} : Shape{channels, height, width};
}

ImageFormat image_format(const TensorInfo& input, const std::vector<double>& mean,
                         const std::vector<double>& std) {
  const auto extent = [&](size_t axis) { return extent_of(input, axis); };
  ImageFormat format{.channels = extent(has_channels(input, 1) ? 1 : 3),
                     .channels_last = !has_channels(input, 1),
                     .as_bytes = input.dtype == DataType::UInt8,
                     .mean = mean,
                     .std = std};
  if (!takes_images(input)) {
    fail(
        "the input '{}' does not take images, which are floats or bytes with four axes, the second "
        "or the last of 1, 3 or 4 channels",
        input.name);
  }
  const size_t rows = format.channels_last ? 1 : 2;
  if (extent(rows) > 0 && extent(rows + 1) > 0) format.size = {extent(rows), extent(rows + 1)};
  for (const size_t count : {mean.size(), std.size()}) {
    if (count > 0 && format.as_bytes) fail("the input '{}' takes pixels as they are", input.name);
    if (count > 1 && std::cmp_not_equal(count, format.channels)) {
      fail("the images have {} channels, and their mean or std has {}", format.channels, count);
    }
  }
  const auto is_finite = [](double number) { return std::isfinite(number); };
  if (contains(std, 0.0) || !std::ranges::all_of(joined(mean, std), is_finite)) {
    fail("the images' mean and std must be finite, and their std must not be 0");
  }
  return format;
}

ImageSize image_size(const fs::path& path) {
  const MappedFile file(path);
  ImageSize size;
  if (stbi_info_from_memory(bytes_of(file), length_of(file), &size.width, &size.height, nullptr) ==
      0) {
    not_an_image(path);
  }
  return turned(size, orientation_of(file.text()));
}

Tensor read_image(const fs::path& path, const ImageFormat& format) {
  const std::vector<uint8_t> pixels = pixels_of(path, format.size.value(), format.channels);
  const size_t channels = format.channels;
  const size_t points = pixels.size() / channels;
  Tensor image(format.dtype(), format.shape());
  const auto fill = [&](auto elements, size_t channel, const auto& convert) {
    for (size_t point = 0; point < points; ++point) {
      const size_t from = (point * channels) + channel;
      elements[format.channels_last ? from : (channel * points) + point] = convert(pixels[from]);
    }
  };
  for (size_t channel = 0; channel < channels; ++channel) {
    const double mean = for_channel(format.mean, channel, 0);
    const double spread = for_channel(format.std, channel, 1);
    if (format.as_bytes) {
      fill(image.values<uint8_t>(), channel, std::identity());
    } else {
      fill(image.values<float>(), channel,
           [&](uint8_t pixel) { return static_cast<float>((pixel / 255.0 - mean) / spread); });
    }
  }
  return image;
}

}  // namespace minitvm::io
