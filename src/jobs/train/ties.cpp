#include "jobs/train/ties.h"

#include <regex>
#include <set>

#include "graph/model/graph.h"
#include "support/base/scalar.h"
#include "support/base/tensor.h"

namespace minitvm::training {
namespace {

/// Unrelated weights often start as equal vectors, or as equal patterns of zeros and ones.
bool is_distinctive(const Tensor& tensor) {
  if (tensor.shape().size() < 2) return false;
  std::set<double> numbers;
  for (int64_t i = 0; i < tensor.size() && numbers.size() < 3; ++i)
    numbers.insert(element(tensor, i).to_double());
  return numbers.size() == 3;
}

/// PyTorch's TransformerEncoder starts its layers as copies of one, which must then grow apart.
bool are_in_one_list(const std::string& a, const std::string& b) {
  static const std::regex kIndex(R"((^|\.)\d+\.)");
  return a != b && std::regex_replace(a, kIndex, ".") == std::regex_replace(b, kIndex, ".");
}

}  // namespace

std::vector<Tie> ties_among(const Graph& model, const Ints& weights,
                            const std::vector<std::string>& labels) {
  const auto tensor = [&](int64_t i) { return module_of(model).inputs[i].weight.value(); };
  std::vector<Tie> ties;
  Ints originals;
  for (const int64_t i : weights) {
    if (!is_distinctive(tensor(i))) continue;
    const auto original = std::ranges::find_if(originals, [&](int64_t other) {
      return tensor(i) == tensor(other) ? !are_in_one_list(labels[i], labels[other])
                                        : is_transpose_of(tensor(i), tensor(other));
    });
    if (original == originals.end()) {
      originals.push_back(i);
    } else {
      ties.push_back({i, *original, tensor(i) != tensor(*original)});
    }
  }
  return ties;
}

Tensor copy_for(const Tie& tie, const Tensor& original) {
  if (!tie.is_transposed) return copy_of(original);
  const int64_t rows = original.shape()[0];
  const int64_t columns = original.shape()[1];
  Tensor copy(original.dtype(), {columns, rows});
  for (int64_t i = 0; i < original.size(); ++i)
    set_element(copy, (i % columns * rows) + (i / columns), element(original, i));
  return copy;
}

}  // namespace minitvm::training
