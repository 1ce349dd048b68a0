#pragma once

#include <functional>
#include <memory>

#include "compile/library/executable.h"
#include "graph/model/shared_sizes.h"
#include "support/base/lru_cache.h"

namespace minitvm {

/// Runs a model whose inputs share the names of some sizes. If a run gives such a name two values,
/// this compiles the model's fallback for it. See graph/model/shared_sizes.h.
class WithSizesApart final : public ExecutableState {
 public:
  WithSizesApart(std::shared_ptr<const ExecutableState> usual,
                 std::function<Executable()> compile_apart);

  std::vector<Tensor> run(const NamedTensors& inputs) const override;
  std::vector<Tensor> run_positional(const std::vector<Tensor>& inputs) const override;
  std::vector<KernelProfile> profile(const NamedTensors& inputs) const override;
  void save(const std::filesystem::path& path, const SaveOptions& options) const override {
    usual_->save(path, options);
  }
  const Library* only_library() const override { return usual_->only_library(); }
  CompileOptions deferred_options() const override { return usual_->deferred_options(); }

 private:
  /// Calls `act` with the executable that suits inputs of these shapes.
  template <class Act>
  auto with_suitable(const ShapeOfInput& shape_of, const Act& act) const;
  ShapeOfInput shapes_in(const NamedTensors& inputs) const;

  std::shared_ptr<const ExecutableState> usual_;
  AxisPairs shared_;
  std::function<Executable()> compile_apart_;
  /// Its one entry is never evicted.
  mutable LruCache<bool, Executable> apart_{1};
};

}  // namespace minitvm
