#pragma once

#include <minitvm/executable.h>

#include <map>

namespace minitvm::quantize {

/// Adds up x * transpose(x) over the rows x of activations. That takes about as much arithmetic as
/// the model does, so it is compiled too.
class GramSums {
 public:
  explicit GramSums(const CompileOptions& options);

  /// `rows` is a float32 matrix. An empty `sum` starts from zeros.
  void add(const Tensor& rows, std::optional<Tensor>& sum);

 private:
  CompileOptions options_;
  /// There is one for each width of row.
  std::map<int64_t, Executable> products_;
};

}  // namespace minitvm::quantize
