#pragma once

#include <minitvm/tensor.h>

#include <map>
#include <variant>
#include <vector>

#include "backend/ir/program.h"

namespace minitvm::lower {

/// The constants of all the variants of a portable library. Equal ones are stored once.
class SharedConstants {
 public:
  int64_t place(const Tensor& constant);
  Tensor blob() const;

 private:
  int64_t bytes_ = 0;
  std::vector<std::pair<int64_t, Tensor>> placed_;
  std::map<std::string, int64_t> offsets_by_digest_;
  /// This spares hashing a tensor again. It holds the tensor, so that its address is not reused.
  std::map<std::pair<const void*, int64_t>, std::pair<int64_t, Tensor>> seen_;
};

/// The layout of a blob of weights, and a program that fills it by copying and packing constants.
///
/// Usually that program runs at compile time, and the blob is what the library stores. A portable
/// library stores the constants themselves. Its blob has only the packed ones, and the program runs
/// on the processor that they are packed for.
struct WeightPlan {
  WeightPlan() : WeightPlan(nullptr) {}
  explicit WeightPlan(SharedConstants* shared);

  /// A constant, or the offset of something that is already in the blob.
  using Source = std::variant<Tensor, int64_t>;

  /// Gives the constant an offset among the stored weights. A repeated request gets the same
  /// offset.
  int64_t place(const Tensor& constant);
  /// Gives an offset in the blob to the result of running a nest on constants.
  int64_t place(const kernel::Nest& nest, const std::vector<Source>& sources);

  bool packs_at_run_time() const { return shared_ != nullptr; }

  int64_t bytes = 0;
  /// Where each tensor starts.
  Ints starts;
  /// At compile time, the program's inputs are the blob, which it writes, and then `constants`.
  host::Program program{.functions = {{"weights"}}, .sites = {{"pack"}}};
  std::vector<Tensor> constants;

 private:
  host::Address address(const Source& source);
  int64_t reserve(int64_t size);

  SharedConstants* shared_;
  std::map<std::pair<const void*, int64_t>, host::Slot> slots_;
  /// The key is the nest's name, or "" for a plain copy, and the addresses of the sources.
  std::map<std::pair<std::string, Ints>, int64_t> offsets_;
};

}  // namespace minitvm::lower
