#include "support/base/tensor.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "support/base/checked.h"
#include "support/base/containers.h"

namespace minitvm {
namespace {

int64_t element_count(DataType dtype, const Shape& shape) {
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; })) {
    fail("the shape {} has a negative extent", to_string(shape));
  }
  if (contains(shape, 0)) return 0;
  int64_t bytes = size_of(dtype);
  for (const int64_t extent : shape) bytes = checked_mul(bytes, extent);
  return bytes / size_of(dtype);
}

/// Huge pages save TLB misses when a training step streams through its weights and moments.
void prefer_huge_pages(void* start, size_t bytes) {
  constexpr size_t kHugePage = 2 << 20;
  if (std::align(kHugePage, kHugePage, start, bytes) != nullptr) {
    madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
}

/// The memory is aligned to a cache line, so that no vector load straddles two lines.
std::shared_ptr<void> allocate_zeros(int64_t bytes) {
  constexpr size_t kAlignment = 64;
  size_t space = static_cast<size_t>(bytes) + kAlignment;
  std::shared_ptr<void> block(std::calloc(space, 1), std::free);
  if (!block) fail("out of memory for a tensor of {} bytes", bytes);
  prefer_huge_pages(block.get(), space);
  void* start = block.get();
  return {std::move(block), std::align(kAlignment, bytes, start, space)};
}

std::string extent_text(const Extent& extent) {
  const auto* name = std::get_if<std::string>(&extent);
  return name != nullptr ? *name : std::to_string(std::get<int64_t>(extent));
}

}  // namespace

Tensor::Tensor() : dtype_(DataType::Float32), shape_{0}, size_(0) {}

Tensor::Tensor(DataType dtype, Shape shape) : Tensor(dtype, std::move(shape), nullptr) {
  data_ = allocate_zeros(bytes());
}

Tensor::Tensor(DataType dtype, Shape shape, std::shared_ptr<void> data)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(element_count(dtype, shape_)),
      data_(std::move(data)) {}

Tensor Tensor::reshaped(Shape shape) const {
  Tensor result(dtype_, std::move(shape), data_);
  result.expect_size(size_);
  return result;
}

bool Tensor::operator==(const Tensor& other) const {
  return dtype_ == other.dtype_ && shape_ == other.shape_ &&
         (size_ == 0 || data() == other.data() || std::memcmp(data(), other.data(), bytes()) == 0);
}

void Tensor::expect_type(DataType dtype) const {
  if (dtype != dtype_) fail("the tensor holds {}, not {}", name_of(dtype_), name_of(dtype));
}

void Tensor::expect_size(size_t size) const {
  if (std::cmp_not_equal(size, size_)) {
    fail("the shape {} holds {} elements, not {}", to_string(shape_), size_, size);
  }
}

Tensor copy_of(const Tensor& tensor) {
  Tensor copy(tensor.dtype(), tensor.shape());
  if (copy.size() > 0) std::memcpy(copy.data(), tensor.data(), copy.bytes());
  return copy;
}

bool is_transpose_of(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape().size() != 2 ||
      b.shape() != Shape{a.shape()[1], a.shape()[0]}) {
    return false;
  }
  const int64_t size = size_of(a.dtype());
  const auto at = [size](const Tensor& x, int64_t row, int64_t column) {
    return static_cast<const char*>(x.data()) + (((row * x.shape()[1]) + column) * size);
  };
  for (int64_t row = 0; row < a.shape()[0]; ++row) {
    for (int64_t column = 0; column < a.shape()[1]; ++column) {
      if (std::memcmp(at(a, row, column), at(b, column, row), size) != 0) return false;
    }
  }
  return true;
}

std::string type_text(const TensorInfo& info) {
  return fmt::format("{}[{}]", name_of(info.dtype), join(map_each(info.shape, extent_text)));
}

std::string type_text(const Tensor& tensor) {
  return fmt::format("{}{}", name_of(tensor.dtype()), to_string(tensor.shape()));
}

}  // namespace minitvm
