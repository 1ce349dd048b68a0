#pragma once

#include <minitvm/executable.h>

#include <filesystem>
#include <vector>

namespace minitvm::jobs {

// ONNX's layout for tests: folders test_data_set_N that hold input_K.pb and output_K.pb.

/// Returns the data sets in a folder, in order, or the folder if it is one itself. Throws Error if
/// there are none.
std::vector<std::filesystem::path> find_test_data(const std::filesystem::path& folder);

struct TestData {
  NamedTensors inputs;
  /// There is one tensor for each of the model's outputs.
  std::vector<Tensor> outputs;
};

TestData read_test_data(const std::filesystem::path& folder, const Graph& graph);

}  // namespace minitvm::jobs
