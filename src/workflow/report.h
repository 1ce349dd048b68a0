#pragma once

#include <minitvm/bench.h>
#include <minitvm/verify.h>

#include <string>

namespace minitvm::workflow {

// Results as text for people, the same from the command line and from Python.

/// Such as "float32[1, 10]" and "float32[batch, 10]".
std::string type_text(const Tensor& tensor);
std::string type_text(const TensorInfo& info);

/// Such as "27.2 ms".
std::string time_text(double seconds);

/// The type and the first elements.
std::string report(const Tensor& tensor);
std::string report(const BenchResult& result);
std::string report(const VerifyResult& result);

}  // namespace minitvm::workflow
