// Runs every model in tests/cases, in each way that there is to run one.

#include <gtest/gtest.h>
#include <minitvm/executable.h>

#include <cmath>
#include <filesystem>
#include <functional>
#include <map>
#include <set>

#include "graph/ir/verify.h"
#include "graph/reference/evaluate.h"
#include "onnx/import.h"
#include "support/base/error.h"
#include "support/io/file.h"
#include "support/onnx_import.h"

namespace minitvm::onnx {
namespace {

namespace fs = std::filesystem;

using Inputs = std::map<std::string, Tensor>;
using Run = std::function<std::vector<Tensor>(const Inputs&)>;
/// Prepares a module once for all its data sets.
using Runner = Run (*)(const ir::Module&);

Run evaluated(const ir::Module& module) {
  return [&module](const Inputs& inputs) { return ir::evaluate(module, inputs); };
}

Run compiled(const ir::Module& module) {
  return [executable = minitvm::compile(graph_of(module))](const Inputs& inputs) {
    return executable.run(inputs);
  };
}

const std::map<std::string, Runner> kRunners{{"evaluated", evaluated}, {"compiled", compiled}};

std::set<fs::path> folders_in(const fs::path& parent) {
  std::set<fs::path> folders;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent)) {
    if (entry.is_directory()) folders.insert(entry.path());
  }
  return folders;
}

/// PREFIX_0.pb, PREFIX_1.pb and so on.
std::vector<Tensor> numbered_tensors(const fs::path& folder, std::string_view prefix) {
  std::vector<Tensor> tensors;
  while (true) {
    const fs::path path = folder / fmt::format("{}_{}.pb", prefix, tensors.size());
    if (!fs::exists(path)) return tensors;
    tensors.push_back(read_tensor(io::MappedFile(path).bytes()));
  }
}

/// Element by element, at the tolerance that tests/cases/README.md gives.
bool agree(Scalar expected, Scalar actual) {
  if (!is_float(expected.dtype())) return expected == actual;
  const double a = expected.to_double();
  const double b = actual.to_double();
  if (!std::isfinite(a)) return a == b || (std::isnan(a) && std::isnan(b));
  return std::abs(a - b) <= 1e-5 + (1e-3 * std::abs(a));
}

void expect_agreement(const Tensor& expected, const Tensor& actual) {
  ASSERT_EQ(name_of(expected.dtype()), name_of(actual.dtype()));
  ASSERT_EQ(expected.shape(), actual.shape());
  for (int64_t i = 0; i < expected.size(); ++i) {
    ASSERT_TRUE(agree(element(expected, i), element(actual, i)))
        << "element " << i << " is " << to_string(element(actual, i)) << ", not "
        << to_string(element(expected, i));
  }
}

struct Case {
  fs::path folder;
  std::string runner;
};

std::ostream& operator<<(std::ostream& out, const Case& c) {
  return out << c.folder.filename().string() << "_" << c.runner;
}

std::vector<Case> all_cases() {
  std::vector<Case> cases;
  for (const fs::path& folder : folders_in(fs::path(MINITVM_TESTS_DIR) / "cases")) {
    for (const auto& runner : kRunners) cases.push_back({folder, runner.first});
  }
  return cases;
}

class OnnxCase : public testing::TestWithParam<Case> {};

TEST_P(OnnxCase, GivesTheExpectedOutputs) {
  const fs::path& folder = GetParam().folder;
  const ir::Module module =
      import_model(io::MappedFile(folder / "model.onnx").bytes(), folder / "model.onnx");
  ir::verify(module);
  const auto run = kRunners.at(GetParam().runner)(module);

  ASSERT_FALSE(folders_in(folder).empty());
  for (const fs::path& data_set : folders_in(folder)) {
    Inputs inputs;
    for (const Tensor& tensor : numbered_tensors(data_set, "input")) {
      inputs.emplace(module.inputs.at(inputs.size()).name, tensor);
    }
    const std::vector<Tensor> expected = numbered_tensors(data_set, "output");
    const std::vector<Tensor> actual = run(inputs);
    ASSERT_EQ(expected.size(), actual.size());
    for (size_t i = 0; i < expected.size(); ++i) {
      SCOPED_TRACE(data_set.filename().string() + ", output " + module.outputs[i]);
      expect_agreement(expected[i], actual[i]);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, OnnxCase, testing::ValuesIn(all_cases()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace minitvm::onnx
