#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "compile/library/library.h"
#include "jobs/tune/samples.h"

namespace minitvm::tuning {

/// Checks and times libraries of `trial_program`. It lives in a worker, which a fault may end.
class Rig {
 public:
  struct Result {
    /// What is wrong with the candidate's output, if anything.
    std::string fault;
    double seconds = 0;
  };

  /// Libraries are given as their bytes. `reference` is the one whose results are right.
  Rig(const Task& task, std::vector<Sample> samples, std::string_view reference);

  /// A run may take `limit`. A candidate far behind the `incumbent` time gets few.
  Result try_out(std::string_view library, double incumbent, double limit);
  double time_reference(int64_t repeats);

 private:
  /// A loaded library, with its weights prepared.
  struct Candidate {
    Context context;
    Tensor weights;
  };

  Candidate load(std::string_view file);
  double run(Candidate& candidate, size_t sample, const Tensor& weights);
  /// Runs from the sample's own start, with poison wherever the kernel has yet to write.
  double run_afresh(Candidate& candidate, size_t sample);
  std::string fault_in(size_t sample) const;
  Tensor result(size_t sample, size_t param) const;
  double time(Candidate& candidate, int64_t repeats, double expected, double limit);
  std::vector<Tensor> cold_copies(const Tensor& weights, int64_t count);

  const Task& task_;
  std::vector<Sample> samples_;
  /// For each parameter that is written: room for the largest sample's, between two margins.
  std::vector<Tensor> written_;
  Tensor cold_;
  Candidate reference_;
  double reference_seconds_ = 0;
  /// By sample and parameter.
  std::vector<std::vector<Tensor>> expected_;
};

}  // namespace minitvm::tuning
