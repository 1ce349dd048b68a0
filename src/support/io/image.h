#pragma once

#include <minitvm/graph.h>
#include <minitvm/tensor.h>

#include <filesystem>
#include <optional>
#include <vector>

namespace minitvm::io {

struct ImageSize {
  int height = 0;
  int width = 0;
};

/// How a picture becomes a tensor.
struct ImageFormat {
  /// It is 1 for grey, 3 for RGB or 4 for RGBA.
  int channels = 3;
  bool channels_last = false;
  std::optional<ImageSize> size;
  /// If this is set, pixels stay bytes. Otherwise they are scaled to [0, 1] and become (pixel -
  /// mean) / std, where `mean` and `std` each have a number for each channel, one for all, or none.
  bool as_bytes = false;
  std::vector<double> mean;
  std::vector<double> std;

  DataType dtype() const { return as_bytes ? DataType::UInt8 : DataType::Float32; }
  /// The size must be set.
  Shape shape() const;
};

/// Whether a model's input looks like a batch of pictures.
bool takes_images(const TensorInfo& input);

/// Infers the format from a model's input. Throws Error if that does not look like a batch of
/// pictures.
ImageFormat image_format(const TensorInfo& input, const std::vector<double>& mean,
                         const std::vector<double>& std);

/// Returns a picture's size once it is turned upright. Throws Error, naming the file, if that is
/// not a picture.
ImageSize image_size(const std::filesystem::path& path);
/// Reads a picture, turns it upright and stretches it to the format's size, which must be set. It
/// throws as `image_size` does.
Tensor read_image(const std::filesystem::path& path, const ImageFormat& format);

}  // namespace minitvm::io
