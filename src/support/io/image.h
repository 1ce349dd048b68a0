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
  /// Grey, RGB or RGBA.
  int channels = 3;
  bool channels_last = false;
  std::optional<ImageSize> size;
  /// Bytes stay as they are. Otherwise pixels are from 0 to 1, and become (pixel - mean) / std,
  /// with a number for each channel, one for all, or none.
  bool as_bytes = false;
  std::vector<double> mean;
  std::vector<double> std;

  DataType dtype() const { return as_bytes ? DataType::UInt8 : DataType::Float32; }
  /// The size must be set.
  Shape shape() const;
};

/// For a model's input. Throws Error if it does not look like a batch of pictures.
ImageFormat image_format(const TensorInfo& input, const std::vector<double>& mean,
                         const std::vector<double>& std);

/// Each throws Error, naming the file, unless it is a picture, and gives that upright.
ImageSize image_size(const std::filesystem::path& path);
/// Stretched to the format's size, which must be set.
Tensor read_image(const std::filesystem::path& path, const ImageFormat& format);

}  // namespace minitvm::io
