#pragma once

#include <minitvm/bench.h>
#include <minitvm/verify.h>

#include <string>

#include "support/base/tensor.h"

namespace minitvm::report {

// These functions make readable text of results, for both the command line and Python.

/// Returns a line such as "input x: [1, 3]" for each shape.
std::vector<std::string> input_lines(const std::map<std::string, Shape>& shapes);

/// Returns text such as "27.2 ms".
std::string time_text(double seconds);

/// Returns a line for each row of a table. The first `text_columns` are flush left, and the rest
/// flush right.
std::vector<std::string> aligned(const std::vector<std::vector<std::string>>& rows,
                                 size_t text_columns = 1);

/// Returns a line for each weight, with its name, type and alias.
std::string weights_text(const std::vector<WeightInfo>& weights);

/// Returns a tensor's type and its first elements.
std::string summary(const Tensor& tensor);
std::string summary(const BenchResult& result);
std::string summary(const VerifyResult& result);

/// Returns text such as "1 thread" or "2 threads".
std::string counted(int64_t count, std::string_view noun);

}  // namespace minitvm::report
