#include "transform/optimize/scores.h"

#include <algorithm>

#include "transform/optimize/passes.h"

namespace minitvm::optimize {
namespace {

using namespace ir;

/// With fewer queries or keys than this, a matrix of scores is too little work for a task.
constexpr int64_t kLeastLength = 16;

class ScoreFinder {
 public:
  explicit ScoreFinder(const Function& function) : function_(function) {}

  Scores find(const Region& region) && {
    for (const Node& node : region.nodes) {
      if (auto found = is_batch_of_products(node) ? product(node) : step(node)) {
        found->node = &node;
        scores_.emplace(node.results[0], *found);
      }
    }
    return std::move(scores_);
  }

 private:
  const Dims& shape(Value value) const { return function_.type(value).shape; }
  Dims last_two(Value value) const {
    return part(shape(value), std::max<size_t>(shape(value).size(), 2) - 2);
  }

  /// Gives null unless the value is scores that may be passed on.
  const Score* open(Value value) const {
    const auto found = scores_.find(value);
    return found != scores_.end() && !found->second.is_last ? &found->second : nullptr;
  }

  std::optional<Score> product(const Node& node) const {
    const Contract& op = *node.as<Contract>();
    Score made{.matrix = last_two(node.results[0])};
    for (size_t i = 0; i < 2; ++i) {
      const Value x = node.operands[i];
      if (op.depth != 1 || std::ssize(shape(x)) != op.batch + 2) return std::nullopt;
      const Score* read = open(x);
      if (read == nullptr) continue;
      if (read->matrix != last_two(x)) return std::nullopt;
      made.is_last = true;
      // The gradient of the values sums over the queries, where attention sums over the keys.
      made.is_derivative |= read->follows_softmax && read->is_swapped == (i == 0);
    }
    const auto is_long = [](const Dim& length) { return length.range().high >= kLeastLength; };
    return made.is_last || std::ranges::all_of(made.matrix, is_long) ? std::optional(made)
                                                                     : std::nullopt;
  }

  std::optional<Score> step(const Node& node) const {
    if (node.is<Map, Cast>()) return elementwise(node);
    const Score* read = node.operands.size() == 1 ? open(node.operands[0]) : nullptr;
    if (read == nullptr) return std::nullopt;
    Score made{nullptr, read->matrix, read->follows_softmax, read->is_swapped};
    if (node.is<Reshape>()) return made;

    const Dims& from = shape(node.operands[0]);
    const int64_t last = std::ssize(from) - 1;
    if (last_two(node.operands[0]) != read->matrix) return std::nullopt;
    if (node.op == Op(Transpose{joined(sequence(0, last - 1), {last, last - 1})})) {
      std::swap(made.matrix[0], made.matrix[1]);
      made.is_swapped = made.follows_softmax && !made.is_swapped;
    } else if (const auto* sum = node.as<Reduce>(); sum != nullptr && sum->axes == Ints{last}) {
      made.matrix[1] = 1;
    } else if (const auto* spread = node.as<Broadcast>();
               spread != nullptr &&
               spread->shape == joined(part(from, 0, last), {spread->shape.back()})) {
      made.matrix[1] = spread->shape.back();
    } else {
      return std::nullopt;
    }
    return made;
  }

  std::optional<Score> elementwise(const Node& node) const {
    std::optional<Score> made;
    bool reads_earlier = false;
    for (const Value x : node.operands) {
      const Score* read = open(x);
      if (read == nullptr) continue;
      if (!made) made = {.matrix = read->matrix};
      if (read->matrix != made->matrix) return std::nullopt;
      made->follows_softmax |= read->follows_softmax;
      made->is_swapped |= read->is_swapped;
      reads_earlier |= !read->follows_softmax;
    }
    if (!made) return std::nullopt;
    // The derivative of a softmax multiplies it by a further product.
    made->is_derivative =
        node.op == Op(Map{ScalarOp::Mul}) && made->follows_softmax && reads_earlier;
    made->follows_softmax |= node.op == Op(Map{ScalarOp::Exp}) && is_shifted(node.operands[0]);
    return made;
  }

  /// Whether the scores have had a statistic of their own rows subtracted.
  bool is_shifted(Value value) const {
    const Node& node = *scores_.at(value).node;
    const Score* shift = node.op == Op(Map{ScalarOp::Sub}) ? open(node.operands[1]) : nullptr;
    return shift != nullptr && shift->node->is<Broadcast>();
  }

  const Function& function_;
  Scores scores_;
};

}  // namespace

Scores scores_in(const Function& function, const Region& region) {
  return ScoreFinder(function).find(region);
}

}  // namespace minitvm::optimize
