#include "onnx/import/automaton.h"

#include <algorithm>
#include <map>
#include <set>

#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "onnx/import/unsupported.h"

namespace minitvm::onnx {
namespace {

using nn::Array;
using nn::Arrays;
using Nodes = std::set<size_t>;

/// Either automaton may be exponentially larger than the expression.
void expect_few_states(size_t count) {
  constexpr size_t kMostStates = 10'000;
  if (count > kMostStates) refuse("its regular expression needs over {} states", kMostStates);
}

bool holds(const CharacterClass& characters, char32_t point) {
  return std::ranges::any_of(characters, [&](const CharacterRange& range) {
    return range.first <= point && point <= range.last;
  });
}

/// This is all that `^`, `$` and `\b` need to know of a character beside them.
enum class Neighbour : uint8_t { Nothing, Word, Other };

Neighbour as_neighbour(char32_t point) {
  if (point == 0) return Neighbour::Nothing;
  return holds(word_characters(), point) ? Neighbour::Word : Neighbour::Other;
}

/// This is the nondeterministic automaton of Thompson's construction. Node 0 accepts.
class Nondeterministic {
 public:
  explicit Nondeterministic(const Regex& regex) : start_(add(regex, 0)) {}

  size_t start() const { return start_; }

  /// Adds the nodes that are reached without reading a character.
  Nodes closure(const Nodes& from, Neighbour before, Neighbour after) const {
    Nodes reached;
    for (std::vector open(from.begin(), from.end()); !open.empty();) {
      const Node& node = nodes_[open.back()];
      const bool is_new = reached.insert(open.back()).second;
      open.pop_back();
      const bool passes =
          node.kind == Choice || (node.kind == Start && before == Neighbour::Nothing) ||
          (node.kind == End && after == Neighbour::Nothing) ||
          (node.kind == Boundary && (before == Neighbour::Word) != (after == Neighbour::Word));
      if (is_new && passes) append(open, node.next);
    }
    return reached;
  }

  Nodes after_reading(const Nodes& from, char32_t point) const {
    Nodes reached;
    for (const size_t i : from) {
      if (point != 0 && holds(nodes_[i].characters, point)) reached.insert(nodes_[i].next[0]);
    }
    return reached;
  }

  /// Gives the first character of each range within which the characters are all treated alike.
  std::vector<int32_t> alphabet() const {
    CharacterClass all = joined(word_characters(), {{0, 0}});
    for (const Node& node : nodes_) append(all, node.characters);
    std::set<int32_t> firsts;
    for (const auto& [first, last] : all) {
      firsts.insert({static_cast<int32_t>(first), static_cast<int32_t>(last + 1)});
    }
    return {firsts.begin(), firsts.end()};
  }

 private:
  using enum Regex::Kind;

  struct Node {
    Regex::Kind kind;
    CharacterClass characters;
    std::vector<size_t> next;
  };

  size_t add_node(Node node) {
    expect_few_states(nodes_.size());
    nodes_.push_back(std::move(node));
    return nodes_.size() - 1;
  }

  /// Gives the node from which a match of the expression leads to `next`.
  size_t add(const Regex& regex, size_t next) {
    if (regex.kind == Repeat) return add_repeat(regex, next);
    if (regex.kind == Choice) {
      return add_node(
          {Choice, {}, map_each(regex.parts, [&](const Regex& x) { return add(x, next); })});
    }
    if (regex.kind != Sequence) return add_node({regex.kind, regex.characters, {next}});
    for (size_t i = regex.parts.size(); i-- > 0;) next = add(regex.parts[i], next);
    return add_node({Choice, {}, {next}});
  }

  size_t add_repeat(const Regex& regex, size_t next) {
    size_t first = add_node({Choice, {}, {next}});
    if (!regex.most) {
      const size_t again = add(regex.parts[0], first);
      nodes_[first].next.push_back(again);
    }
    for (int64_t i = regex.least; i < regex.most.value_or(0); ++i) {
      first = add_node({Choice, {}, {add(regex.parts[0], first), next}});
    }
    for (int64_t i = 0; i < regex.least; ++i) first = add(regex.parts[0], first);
    return first;
  }

  std::vector<Node> nodes_{{Choice}};
  size_t start_;
};

/// A letter is a range of the alphabet. State 0 matches nothing more.
struct Deterministic {
  std::vector<int32_t> alphabet;
  /// This has the state in which to start after each letter.
  Ints starts;
  /// For each state and letter, this has twice the next state, plus 1 if a match ends before it.
  Ints table;
};

/// This is the subset construction.
Deterministic deterministic(const Nondeterministic& automaton) {
  using State = std::pair<Nodes, Neighbour>;
  std::vector<State> states{{}};
  std::map<State, int64_t> numbers;
  const auto number_of = [&](const Nodes& nodes, char32_t before) -> int64_t {
    if (nodes.empty()) return 0;
    const auto [found, is_new] = numbers.emplace(State(nodes, as_neighbour(before)), states.size());
    if (is_new) states.push_back(found->first);
    expect_few_states(states.size());
    return found->second;
  };
  Deterministic result{automaton.alphabet()};
  for (const char32_t letter : result.alphabet) {
    result.starts.push_back(number_of({automaton.start()}, letter));
  }
  // Filling in one state's row may add further states.
  for (size_t filled = 0; filled < states.size();) {
    const auto [nodes, before] = State(states[filled++]);
    for (const char32_t letter : result.alphabet) {
      const Nodes here = automaton.closure(nodes, before, as_neighbour(letter));
      const int64_t next = number_of(automaton.after_reading(here, letter), letter);
      result.table.push_back((2 * next) + (here.contains(0) ? 1 : 0));
    }
  }
  return result;
}

}  // namespace

Array longest_matches(const Regex& regex, const Array& points, const Dim& starts) {
  ir::Builder& builder = points.builder();
  const Deterministic automaton = deterministic(Nondeterministic(regex));
  const auto as_array = [&](const auto& values) {
    return nn::constant(builder, Tensor::of({std::ssize(values)}, values));
  };
  const Array is_from = less_equal(as_array(automaton.alphabet), unsqueeze(points, {-1}));
  const Array letters = sum(cast(is_from, DataType::Int64), {-1}) - 1;
  // Beyond either end this reads the letter 0, which stands for the zero alone.
  const auto letter_at = [&](const nn::Operand& offset) {
    return take(letters, nn::iota(builder, starts) + offset, -1);
  };
  const auto any_alive = [&](const ir::Values& values) {
    return nn::values_of({reduce_all(ScalarOp::Or, greater(Array(builder, values[1]), 0))});
  };
  const auto advance = [&](const ir::Values& values) {
    const Arrays carried = nn::arrays_of(builder, values);
    const Array &length = carried[0], &state = carried[1], &longest = carried[2];
    const Array entry =
        gather(as_array(automaton.table), {state * automaton.alphabet.size() + letter_at(length)});
    return nn::values_of({length + 1, entry / 2, where(equal(entry & 1, 1), length, longest)});
  };
  const Array first = gather(as_array(automaton.starts), {letter_at(-1)});
  const Arrays start{nn::scalar(builder, 0), first,
                     broadcast_to(nn::scalar(builder, -1), first.shape())};
  return {builder, builder.loop(nn::values_of(start), any_alive, advance)[2]};
}

bool may_match_nothing(const Regex& regex) {
  using enum Regex::Kind;
  if (regex.kind == Choice) return std::ranges::any_of(regex.parts, may_match_nothing);
  if (regex.kind == Repeat && regex.least == 0) return true;
  return regex.kind != Character && std::ranges::all_of(regex.parts, may_match_nothing);
}

}  // namespace minitvm::onnx
