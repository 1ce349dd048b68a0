#pragma once

#include <minitvm/bench.h>
#include <minitvm/measured_precision.h>
#include <minitvm/quantization.h>
#include <minitvm/train.h>
#include <minitvm/tune.h>
#include <minitvm/verify.h>

#include <string>
#include <vector>

#include "support/io/npz.h"

#include "compile/library/library.h"

namespace minitvm::cli {

// These functions make the text that each command prints under --json. docs/cli.md lists the
// fields.

std::string run_json(const std::vector<io::NamedArray>& outputs, bool with_values);
std::string compile_json(const Executable& executable, const std::vector<std::string>& files,
                         const Library& library, const std::string& target,
                         const std::optional<precision::MeasuredReport>& measured);
std::string bench_json(const BenchResult& result);
std::string verify_json(const VerifyResult& result);
std::string inspect_json(const Graph& graph, const std::string& text);
std::string grad_json(const Graph& graph, const std::string& path);
std::string train_json(const History& history, const std::vector<std::string>& notes,
                       const std::string& path);
std::string quantize_json(const precision::QuantizationReport& report, const std::string& path);
std::string tune_json(const std::optional<TuneResult>& result, std::optional<int64_t> imported,
                      const std::string& database);

}  // namespace minitvm::cli
