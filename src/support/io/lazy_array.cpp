#include "support/io/lazy_array.h"

#include <algorithm>
#include <cstring>
#include <memory>

#include "support/base/containers.h"
#include "support/base/data_type.h"
#include "support/base/error.h"

namespace minitvm::io {
namespace {

/// A scalar is read as one sample.
int64_t samples_in(const Shape& shape) { return shape.empty() ? 1 : shape[0]; }

void copy_elements(const Tensor& from, std::byte* to) {
  std::copy_n(static_cast<const std::byte*>(from.data()), from.bytes(), to);
}

}  // namespace

LazyArray LazyArray::of(const Tensor& tensor) {
  return {tensor.dtype(), tensor.shape(), [tensor](int64_t sample, std::byte* target) {
            const int64_t bytes = tensor.bytes() / samples_in(tensor.shape());
            std::memcpy(target, static_cast<const std::byte*>(tensor.data()) + (sample * bytes),
                        bytes);
          }};
}

LazyArray LazyArray::repeating(const Tensor& sample, int64_t count) {
  return {sample.dtype(), joined({count}, sample.shape()),
          [sample](int64_t /*which*/, std::byte* target) { copy_elements(sample, target); }};
}

LazyArray LazyArray::of_samples(const std::string& name, std::vector<LazyArray> samples,
                                size_t dropped) {
  LazyArray all{samples[0].dtype, joined({std::ssize(samples)}, part(samples[0].shape, dropped))};
  for (const LazyArray& one : samples) {
    if (one.dtype != all.dtype || one.shape.size() != samples[0].shape.size()) {
      fail("sample {} of '{}' is {}{}, and the first is {}{}", all.ragged.size(), name,
           name_of(one.dtype), to_string(one.shape), name_of(all.dtype),
           to_string(samples[0].shape));
    }
    all.ragged.push_back(part(one.shape, dropped));
  }
  if (std::ranges::count(all.ragged, all.ragged[0]) == all.shape[0]) all.ragged.clear();
  all.read = [parts = std::make_shared<std::vector<LazyArray>>(std::move(samples))](
                 int64_t sample, std::byte* target) {
    copy_elements((*parts)[sample].whole(), target);
  };
  return all;
}

Shape LazyArray::shape_of(int64_t sample) const {
  return ragged.empty() ? part(shape, 1) : ragged[sample];
}

Tensor LazyArray::sample(int64_t which) const {
  Tensor one(dtype, shape_of(which));
  if (one.size() > 0) read(which, static_cast<std::byte*>(one.data()));
  return one;
}

Tensor LazyArray::whole() const {
  Tensor all(dtype, shape);
  for (int64_t i = 0; all.size() > 0 && i < samples_in(shape); ++i) {
    read(i, static_cast<std::byte*>(all.data()) + (all.bytes() / samples_in(shape) * i));
  }
  return all;
}

}  // namespace minitvm::io
