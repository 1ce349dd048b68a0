#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "compile/library/library.h"
#include "jobs/tune/samples.h"

namespace minitvm::tuning {

/// Checks and times libraries that were built from `trial_program`. It runs in a worker process,
/// since a faulty candidate may crash.
class Harness {
 public:
  struct Result {
    /// What is wrong with the candidate's output, if anything.
    std::string fault;
    double seconds = 0;
  };

  /// Libraries are given as their bytes. `reference` is the one whose results are right.
  Harness(const Task& task, std::vector<Sample> samples, std::string_view reference);

  /// Checks a candidate on every sample, and then times it. A run that takes over `limit` seconds
  /// ends the worker. A candidate that is far slower than the `incumbent` time gets fewer runs.
  Result check_and_time(std::string_view library, double incumbent, double limit);
  double time_reference(int64_t repeats);

 private:
  /// A loaded library, with its weights prepared.
  struct Candidate {
    Context context;
    Tensor weights;
  };

  Candidate load(std::string_view file);
  double run(Candidate& candidate, size_t sample, const Tensor& weights);
  /// Resets the written parameters and then runs. Outputs are filled with a poison value, which
  /// shows any element that the kernel fails to write.
  double reset_and_run(Candidate& candidate, size_t sample);
  std::string fault_in(size_t sample) const;
  Tensor result(size_t sample, size_t param) const;
  double time(Candidate& candidate, int64_t repeats, double expected, double limit);
  std::vector<Tensor> cold_copies(const Tensor& weights, int64_t count);

  const Task& task_;
  std::vector<Sample> samples_;
  /// Each written parameter has room for the largest sample, between two guard zones that show
  /// writes out of bounds.
  std::vector<Tensor> written_;
  Tensor cold_;
  Candidate reference_;
  double reference_seconds_ = 0;
  /// The reference's results, by sample and then by parameter.
  std::vector<std::vector<Tensor>> expected_;
};

}  // namespace minitvm::tuning
