#pragma once

#include <minitvm/tensor.h>

#include <map>
#include <variant>
#include <vector>

#include "backend/ir/program.h"

namespace minitvm::lower {

/// The layout of the one blob that holds a library's weights, and a program that fills it at
/// compile time by copying and packing constants.
struct WeightPlan {
  /// A constant, or the offset of something that is already in the blob.
  using Source = std::variant<Tensor, int64_t>;

  /// Gives the constant an offset in the blob. A repeated request gets the same offset.
  int64_t place(const Tensor& constant);
  /// Gives an offset to the result of running a nest at compile time.
  int64_t place(const kernel::Nest& nest, const std::vector<Source>& sources);

  int64_t bytes = 0;
  /// Where each tensor starts.
  Ints starts;
  /// The program's inputs are the blob, which it writes, and then `constants`.
  host::Program program = empty_program();
  std::vector<Tensor> constants;

 private:
  static host::Program empty_program();
  host::Address address(const Source& source);
  int64_t reserve(int64_t size);

  std::map<std::pair<const void*, int64_t>, host::Slot> slots_;
  /// The key is the nest's name, or "" for a plain copy, and the addresses of the sources.
  std::map<std::pair<std::string, Ints>, int64_t> offsets_;
};

}  // namespace minitvm::lower
