#pragma once

#include <minitvm/executable.h>
#include <minitvm/precision.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace minitvm {

struct VerifyOptions {
  CompileOptions compile;
  /// Inputs that are not given are generated, as for `bench`.
  NamedTensors inputs;
  /// A folder of ONNX's `test_data_set_*` folders, or one of those. Its inputs and outputs take
  /// the place of `inputs` and the reference evaluator.
  std::optional<std::filesystem::path> expect;
  /// The model is converted to this precision, and compared with the outputs that are expected of
  /// the original, with a tolerance that fits the narrow type.
  precision::PrecisionConfig precision;
};

/// The comparison of one output with its expected value.
struct OutputCheck {
  /// The test data's folder, or empty for the reference evaluator.
  std::string data_set;
  std::string output;
  /// The largest absolute difference of an element.
  double largest_error = 0;
  /// Where and how the output is wrong, or empty if it is right.
  std::string mismatch;
};

struct VerifyResult {
  bool passed = true;
  /// The shapes that the reference evaluator was given.
  std::map<std::string, Shape> input_shapes;
  std::vector<OutputCheck> checks;
  /// After a mismatch with the reference evaluator, the first node whose result differs.
  std::string first_wrong_node;
};

/// Compiles the model, runs it and checks its outputs. A mismatch is a result, not an Error.
VerifyResult verify(const Graph& graph, const VerifyOptions& options = {});

}  // namespace minitvm
