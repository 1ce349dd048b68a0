#pragma once

#include <list>
#include <memory>

#include <functional>
#include "compile/library/executable.h"
#include "compile/library/library.h"

namespace minitvm {

/// One compiled library, which any number of threads may run at once. Each run borrows a Context
/// from a pool. It never compiles anything.
class CompiledModel final : public ExecutableState {
 public:
  /// The interface is given because a library for another system cannot be asked for it.
  CompiledModel(std::shared_ptr<const Library> library, ModelInterface interface, int threads);

  const Library& library() const { return *library_; }
  /// Makes a context outside the pool, for a caller that keeps state from one run to the next.
  Context new_context() const { return {library_, threads_}; }
  /// Whether the tensors have the names of the inputs, no more and no fewer.
  bool takes(const NamedTensors& inputs) const;

  std::vector<Tensor> run(const NamedTensors& inputs) const override;
  std::vector<Tensor> run_positional(const std::vector<Tensor>& inputs) const override;
  std::vector<KernelProfile> profile(const NamedTensors& inputs) const override;
  void save(const std::filesystem::path& path, const SaveOptions& options) const override;
  const Library* only_library() const override { return library_.get(); }

 private:
  class Lease;

  std::vector<Tensor> in_order(const NamedTensors& inputs) const;

  std::shared_ptr<const Library> library_;
  int threads_;
  /// The pool grows to the most runs that have been under way at once. fork_safe_mutex guards it.
  mutable std::list<Context> idle_;
};

/// Throws Error if the executable is compiled anew for its inputs, and so has no one library.
const CompiledModel& compiled_model_of(const Executable& executable);

/// Calls `run` with an entry for each of the library's sites, and names the costs that it adds.
std::vector<KernelProfile> profile_of(const Library& library,
                                      const std::function<void(mt_site_profile*)>& run);

/// Reads the interface from a library that is loaded.
ModelInterface interface_of(const Library& library);

}  // namespace minitvm
