// TfIdfVectorizer counts the n-grams of a pool in each row of tokens. The pool is a trie, and a
// walk down it starts at every token. Tokens and the trie's nodes are numbered from 1, so that the
// zero which is read beyond the end of a row stands for neither.

#include <map>
#include <set>

#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "onnx/import/lookup.h"
#include "onnx/import/ops/table.h"

namespace minitvm::onnx {
namespace {

/// Numbers each item by the first position, from 1, at which an equal one is.
Ints numbered(const Items& pool) {
  const auto numbers = [](const auto& items) {
    std::map<std::decay_t<decltype(items[0])>, int64_t> first;
    return map_each(sequence(0, items.size()),
                    [&](int64_t i) { return first.try_emplace(items[i], i + 1).first->second; });
  };
  return std::visit(numbers, pool);
}

class Trie {
 public:
  Trie(const Node& n, const Ints& tokens) : radix_(std::ssize(tokens) + 1) {
    const Ints starts = joined(n.get<Ints>("ngram_counts"), {std::ssize(tokens)});
    const Ints& columns = n.get<Ints>("ngram_indexes");
    if (!std::ranges::is_sorted(starts) || starts[0] < 0) fail("'ngram_counts' is out of order");
    size_t count = 0;
    for (const int64_t length : sequence(1, starts.size())) {
      if ((starts[length] - starts[length - 1]) % length != 0) {
        fail("the pool's {}-grams are not whole", length);
      }
      for (int64_t at = starts[length - 1]; at < starts[length]; at += length) {
        if (count == columns.size()) fail("there are more n-grams than 'ngram_indexes'");
        add(part(tokens, at, at + length), columns[count++]);
      }
    }
  }

  /// Gives the nodes to which the tokens lead. The first step of a walk takes 0 for the root.
  Array step(const Array& nodes, const Array& tokens) const {
    return positions_among(edges_, nodes * radix_ + tokens) + 1;
  }

  /// Gives the result's column for each node, or -1 if no n-gram ends there.
  Array columns_of(const Array& nodes) const { return items_at(columns_, nodes); }

 private:
  void add(const Ints& gram, int64_t column) {
    int64_t node = 0;
    for (const int64_t token : gram) {
      const auto [edge, is_new] = nodes_.try_emplace((node * radix_) + token, columns_.size());
      if (is_new) {
        edges_.push_back(edge->first);
        columns_.push_back(-1);
      }
      node = edge->second;
    }
    if (std::exchange(columns_[node], column) >= 0) fail("the pool has an n-gram twice");
  }

  int64_t radix_;
  /// An edge is a node and a token in one number. The edge at position i leads to node i + 1.
  Ints edges_;
  std::map<int64_t, int64_t> nodes_;
  Ints columns_{-1};
};

/// Gives [rows, width], the number of times that each n-gram is in each row of numbered tokens.
Array gram_counts(const Node& n, const Trie& trie, const Array& tokens, int64_t width) {
  const int64_t shortest = n.positive("min_gram_length");
  const int64_t longest = n.positive("max_gram_length");
  if (shortest > longest || longest > std::ssize(n.get<Ints>("ngram_counts"))) {
    fail("the pool has no n-grams of {} to {} tokens", shortest, longest);
  }
  const int64_t skips = n.get<int64_t>("max_skip_count");
  if (skips < 0 || skips > kMaxExtent) fail("max_skip_count is {}", skips);
  ir::Builder& builder = n.builder();
  const Array place = nn::iota(builder, tokens.extent(1));
  const Dim distances = skips == 0 ? Dim(1) : min(tokens.extent(1), skips + 1);
  const Array distance = unsqueeze(nn::iota(builder, distances) + 1, {1});

  Array counts = broadcast_to(nn::scalar(builder, 0, DataType::Int32), {tokens.extent(0), width});
  // The walks are [rows, distances, places], except that single tokens have only one distance.
  Array nodes = trie.step(nn::scalar(builder, 0), unsqueeze(tokens, {1}));
  for (const int64_t length : sequence(1, longest + 1)) {
    if (length > 1) {
      const Array next = take(tokens, place + distance * (length - 1), 1);
      nodes = where(greater(nodes, 0), trie.step(nodes, next), 0);
    }
    if (length < shortest) continue;
    const Array ones = broadcast_to(nn::scalar(builder, 1, DataType::Int32), nodes.shape());
    counts = scatter(counts, {nn::coordinate(builder, nodes.shape(), 0), trie.columns_of(nodes)},
                     ones, ScalarOp::Add);
  }
  return cast(counts, DataType::Float32);
}

Array weighted_counts(const Node& n, const Array& counts) {
  const std::string_view mode = n.choice("mode", {"TF", "IDF", "TFIDF"});
  const Array terms = mode == "IDF" ? minimum(counts, 1) : counts;
  const std::vector<double> weights = n.numbers("weights");
  if (mode == "TF" || weights.empty()) return terms;
  const Ints& columns = n.get<Ints>("ngram_indexes");
  if (weights.size() != columns.size()) {
    fail("there are {} weights for {} n-grams", weights.size(), columns.size());
  }
  if (std::set(columns.begin(), columns.end()).size() < columns.size()) {
    refuse("weighted n-grams that share a column are not supported");
  }
  const Array each = nn::iota(n.builder(), std::ssize(columns));
  const Array zeros = broadcast_to(nn::scalar(n.builder(), 0, terms.dtype()), {terms.extent(1)});
  return terms *
         scatter(zeros, {items_at(columns, each)}, cast(items_at(weights, each), terms.dtype()));
}

Array tf_idf(const Node& n) {
  const Items pool = n.has("pool_strings") ? Items(n.get<proto::Texts>("pool_strings"))
                                           : Items(n.get<Ints>("pool_int64s"));
  const Ints& columns = n.get<Ints>("ngram_indexes");
  if (columns.empty() || std::ranges::min(columns) < 0 || std::ranges::max(columns) >= kMaxExtent) {
    fail("'ngram_indexes' is empty or out of range");
  }
  const Array tokens = positions_among(pool, n.any("X")) + 1;
  if (tokens.rank() > 2) fail("the input has rank {}, not 1 or 2", tokens.rank());
  const bool is_batch = tokens.rank() == 2;
  const Array rows = is_batch ? tokens : reshape(tokens, {1, product(tokens.shape())});
  const Array y = weighted_counts(
      n, gram_counts(n, Trie(n, numbered(pool)), rows, std::ranges::max(columns) + 1));
  return is_batch ? y : squeeze(y, {0});
}

}  // namespace

Operators ngram_operators() {
  return {{"TfIdfVectorizer", "X",
           "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes "
           "pool_int64s pool_strings weights",
           tf_idf}};
}

}  // namespace minitvm::onnx
