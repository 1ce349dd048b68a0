#pragma once

#include <minitvm/bench.h>
#include <minitvm/verify.h>

#include <string>

#include "support/base/tensor.h"

namespace minitvm::report {

// Results as text for people, the same from the command line and from Python.

using minitvm::type_text;  // which the overload below would hide

/// Such as "float32[batch, 10]".
std::string type_text(const TensorInfo& info);

/// Such as "27.2 ms".
std::string time_text(double seconds);

/// A line for each row of a table. Columns of text come first, and the rest stand to the right.
std::vector<std::string> aligned(const std::vector<std::vector<std::string>>& rows,
                                 size_t text_columns = 1);

/// The type and the first elements.
std::string summary(const Tensor& tensor);
std::string summary(const BenchResult& result);
std::string summary(const VerifyResult& result);

/// Such as "1 thread" or "2 threads".
std::string counted(int64_t count, std::string_view noun);

}  // namespace minitvm::report
