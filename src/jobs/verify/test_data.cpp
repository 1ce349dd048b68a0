#include "jobs/verify/test_data.h"

#include <algorithm>
#include <utility>

#include "graph/ir/ir.h"
#include "graph/model/graph.h"
#include "jobs/files/tensor_file.h"
#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/io/file.h"

namespace minitvm::jobs {
namespace {

namespace fs = std::filesystem;

std::vector<io::NamedArray> read_numbered(const fs::path& folder, std::string_view stem) {
  std::vector<io::NamedArray> arrays;
  while (true) {
    const fs::path path = folder / fmt::format("{}_{}.pb", stem, arrays.size());
    std::error_code ignored;
    if (!fs::exists(path, ignored)) return arrays;
    const TensorFile file = read_tensor_file(path);
    if (file.is_archive) io::cannot_read(path, "it is an archive, not one tensor");
    arrays.push_back(file.arrays.front());
  }
}

/// Tells which input each file is for. The tensors' own names decide if they all fit, which in many
/// published models they do not. Otherwise their positions do.
std::vector<std::string> input_names(const std::vector<io::NamedArray>& arrays,
                                     const Graph& graph) {
  std::vector<std::string> required;
  std::vector<std::string> accepted;
  for (const ir::Input& input : module_of(graph).inputs) {
    if (!input.weight) required.push_back(input.name);
    if (!input.weight || input.overridable) accepted.push_back(input.name);
  }
  if (arrays.size() < required.size() || arrays.size() > accepted.size()) {
    fail("it holds {} input files, and the model has {} inputs", arrays.size(), required.size());
  }
  auto own = map_each(arrays, [](const io::NamedArray& array) { return array.name; });
  const auto fits = [&](const std::string& name) {
    return contains(accepted, name) && std::ranges::count(own, name) == 1;
  };
  if (std::ranges::all_of(own, fits)) return own;
  return arrays.size() == required.size() ? required : accepted;
}

}  // namespace

std::vector<fs::path> find_test_data(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> sets;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    if (name == "output_0.pb") return {folder};
    if (name.starts_with("test_data_set_") && entry.is_directory()) sets.push_back(entry.path());
  }
  if (error) io::cannot_read(folder, error.message());
  if (sets.empty()) io::cannot_read(folder, "it holds no test_data_set_* folder");
  // Names are sorted by length first, so that set 10 comes after set 9.
  std::ranges::sort(sets, {},
                    [](const fs::path& set) { return std::pair(set.native().size(), set); });
  return sets;
}

TestData read_test_data(const fs::path& folder, const Graph& graph) {
  const std::vector<io::NamedArray> inputs = read_numbered(folder, "input");
  const std::vector<io::NamedArray> outputs = read_numbered(folder, "output");
  return io::reading(folder, [&] {
    if (outputs.size() != module_of(graph).outputs.size()) {
      fail("it holds {} output files, and the model has {} outputs", outputs.size(),
           module_of(graph).outputs.size());
    }
    TestData data;
    const std::vector<std::string> names = input_names(inputs, graph);
    for (size_t i = 0; i < inputs.size(); ++i) data.inputs.emplace(names[i], inputs[i].tensor);
    for (const io::NamedArray& output : outputs) data.outputs.push_back(output.tensor);
    return data;
  });
}

}  // namespace minitvm::jobs
