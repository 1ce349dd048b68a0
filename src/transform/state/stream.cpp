#include "transform/state/stream.h"

#include "graph/ir/rewriter.h"
#include "graph/nn/movement.h"
#include "support/base/error.h"
#include "support/base/suggestion.h"
#include "transform/state/appends.h"

namespace minitvm::state {
namespace {

using namespace ir;

/// The output that replaces each input of the state.
using Pairs = std::map<size_t, size_t>;

size_t position_of(const std::vector<std::string>& names, const std::string& name,
                   std::string_view role) {
  if (contains(names, name)) return index_of(names, name);
  fail("the state names the {} '{}', which the model lacks; it has '{}'{}", role, name,
       join(names, "', '"), suggestion(name, names));
}

Pairs pairs_in(const Module& module, const std::map<std::string, std::string>& state) {
  const auto inputs = map_each(module.inputs, std::mem_fn(&Input::name));
  const Signature& signature = module.entry().signature;
  Pairs pairs;
  std::set<size_t> outputs;
  for (const auto& [input, output] : state) {
    const auto [from, to] = *pairs
                                 .emplace(position_of(inputs, input, "input"),
                                          position_of(module.outputs, output, "output"))
                                 .first;
    if (!outputs.insert(to).second) fail("the output '{}' cannot replace two inputs", output);
    const Type& old = signature.params[from];
    const Type& next = signature.results[to];
    const auto differs = [&](int64_t axis) {
      return old.shape[axis].as_constant() && never(equal(old.shape[axis], next.shape[axis]));
    };
    if (old.dtype != next.dtype || old.rank() != next.rank() ||
        std::ranges::any_of(sequence(0, old.rank()), differs)) {
      fail("the output '{}' is {}, and cannot replace the input '{}', which is {}", output,
           to_string(next), input, to_string(old));
    }
  }
  return pairs;
}

class StreamBuilder {
 public:
  StreamBuilder(const Module& module, Pairs pairs)
      : module_(module), entry_(module.entry()), pairs_(std::move(pairs)) {}

  /// Exporters often give the state a batch size with a name of its own. This replaces such sizes.
  Module with_settled_sizes() const {
    Substitution settled;
    for (const auto& [input, output] : pairs_) {
      const Dims& shape = entry_.signature.params[input].shape;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        const std::optional<Symbol> size = shape[axis].as_symbol();
        if (!size || source_of(*size)) continue;
        if (const auto value = steady_value(*size, entry_.signature.results[output].shape[axis]))
          settled.emplace(*size, *value);
      }
    }
    Builder builder;
    const Values params = builder.parameters(substitute(entry_.signature.params, settled));
    Module module = module_;
    Values results = Rewriter(entry_, builder).splice(entry_.body, params);
    // A size that is broadcast against itself is not simplified, and would look as if it changed.
    for (const auto& [input, output] : pairs_) {
      const Dims& old = entry_.signature.params[input].shape;
      Dims shape = builder.shape(results[output]);
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (builder.shape(params[input])[axis] != old[axis])
          shape[axis] = builder.shape(params[input])[axis];
      }
      results[output] = nn::reshape({builder, results[output]}, shape).value();
    }
    module.functions[0] = builder.finish(entry_.name, results);
    return module;
  }

  Stateful build() {
    made_.module = module_;
    for (const auto& [input, output] : pairs_) find_growth(input, output);
    Values arguments = add_parameters();
    const auto rule = [&](Rewriter& rewriter, const Node& node, const Op& op, const Values& x) {
      const auto own =
          std::ranges::find(buffers_, &node, [](const Buffer& b) { return b.append.node; });
      return own == buffers_.end() ? rewriter.copy(node, op, x) : Values{appended(*own, x[1])};
    };
    Values results = Rewriter(entry_, builder_, rule).splice(entry_.body, arguments);
    for (const Buffer& buffer : buffers_) results[pairs_.at(buffer.input)] = buffer.value;
    for (const Counter& counter : counters_) {
      made_.donations.push_back({counter.input, results.size()});
      made_.module.outputs.push_back(made_.module.inputs[counter.input].name);
      results.push_back(nn::scalar(builder_, counter.next).value());
    }
    made_.module.functions[0] = builder_.finish(entry_.name, results);
    classify();
    return made_;
  }

 private:
  /// Where a size can be read before a run: it is `factor` times an extent of an input that is not
  /// state, or just `factor` if `input` is negative.
  struct Source {
    int64_t factor;
    int64_t input = -1;
    int64_t axis = 0;
  };

  /// The length of the buffers that grow together.
  struct Counter {
    Dim old_size;
    Dim growth;
    size_t input = 0;
    Symbol room{"room"};
    Dim length = {};
    Dim next = {};
  };

  struct Buffer {
    size_t input;
    Append append;
    size_t counter;
    Value value{};
  };

  std::optional<Source> source_of(const Dim& size) const {
    if (size.as_constant()) return Source{size.constant_term()};
    for (size_t input = 0; input < module_.inputs.size(); ++input) {
      const Dims& shape = entry_.signature.params[input].shape;
      if (!pairs_.contains(input) && contains(shape, size)) {
        return Source{1, static_cast<int64_t>(input), static_cast<int64_t>(index_of(shape, size))};
      }
    }
    return std::nullopt;
  }

  /// The value that a size of the state has from run to run, if it has one.
  std::optional<Dim> steady_value(const Symbol& size, const Dim& next) const {
    const auto equates = [&](const Node& node) {
      const auto* check = node.as<Require>();
      return check != nullptr && (check->condition & equal(size, next)) == check->condition;
    };
    if (next.as_constant() || (source_of(next) && std::ranges::any_of(entry_.body.nodes, equates)))
      return next;
    // A size that cannot grow from nothing, and yet changes, is broadcast against another.
    if (next == size || substitute(next, {{size, 0}}) != 0) return std::nullopt;
    for (const Symbol& other : symbols_of(next)) {
      if (source_of(other)) return other;
    }
    return 1;
  }

  void find_growth(size_t input, size_t output) {
    const std::optional<Append> append = append_to(entry_, input);
    if (!append || append->output != output || !append->node->is<Concat>()) return;
    const Dim& size = entry_.signature.params[input].shape[append->axis];
    const Dim& growth = append->added.shape[append->axis];
    if (!size.as_symbol() || source_of(size) || !source_of(growth)) return;
    const size_t counter =
        std::ranges::find_if(
            counters_,
            [&](const Counter& each) { return each.old_size == size && each.growth == growth; }) -
        counters_.begin();
    if (counter == counters_.size()) {
      counters_.push_back({size, growth, made_.module.inputs.size()});
      made_.module.inputs.push_back({module_.inputs[input].name + ".length"});
    }
    buffers_.push_back({input, *append, counter});
  }

  /// Gives the values that stand for the old parameters.
  Values add_parameters() {
    Types types = entry_.signature.params;
    for (const Buffer& buffer : buffers_) {
      types[buffer.input].shape[buffer.append.axis] = counters_[buffer.counter].room;
    }
    Values arguments = builder_.parameters(types);
    const Values lengths =
        builder_.parameters(Types(counters_.size(), Type::tensor(DataType::Int64, {})));
    for (size_t i = 0; i < counters_.size(); ++i) {
      Counter& counter = counters_[i];
      counter.length = builder_.read(lengths[i], {0, kMaxExtent});
      counter.next = counter.length + counter.growth;
      builder_.require({at_most(counter.next, counter.room),
                        "the state has room for {} positions, and needs {}",
                        {counter.room, counter.next}});
    }
    for (Buffer& buffer : buffers_) {
      buffer.value = arguments[buffer.input];
      arguments[buffer.input] = filled_part(buffer, counters_[buffer.counter].length);
    }
    return arguments;
  }

  Value filled_part(const Buffer& buffer, const Dim& length) {
    return nn::slice({builder_, buffer.value}, buffer.append.axis, 0, length).value();
  }

  Value appended(Buffer& buffer, Value added) {
    const Counter& counter = counters_[buffer.counter];
    buffer.value =
        written_at({builder_, buffer.value}, {builder_, added}, buffer.append.axis, counter.length)
            .value();
    return filled_part(buffer, counter.next);
  }

  void classify() {
    const Signature& signature = made_.module.entry().signature;
    for (const auto& [input, output] : pairs_) {
      if (signature.params[input] != signature.results[output]) continue;
      const bool appends = std::ranges::count(buffers_, input, &Buffer::input) != 0;
      made_.donations.push_back({.input = input, .output = output, .only_appends = appends});
    }
    for (const Buffer& buffer : buffers_) {
      const Counter& counter = counters_[buffer.counter];
      const Source growth = source_of(counter.growth).value();
      made_.resized.push_back({static_cast<int64_t>(buffer.input), buffer.append.axis, -1,
                               static_cast<int64_t>(counter.input), growth.factor, growth.input,
                               growth.axis});
    }
    for (const auto& [input, output] : pairs_) {
      if (is_donated(made_.donations, output)) continue;
      const auto is_kept = [&](int64_t earlier) { return !is_donated(made_.donations, earlier); };
      made_.resized.push_back(
          {static_cast<int64_t>(input),
           growing_axis(signature.params[input].shape, signature.results[output].shape),
           std::ranges::count_if(sequence(0, output), is_kept), -1});
    }
  }

  /// The axis whose extent no other input gives, now or after the run, or else -1.
  int64_t growing_axis(const Dims& now, const Dims& next) const {
    for (size_t axis = 0; axis < now.size(); ++axis) {
      if (next[axis] != now[axis] && !source_of(now[axis]) && !source_of(next[axis]))
        return static_cast<int64_t>(axis);
    }
    return -1;
  }

  const Module& module_;
  const Function& entry_;
  const Pairs pairs_;
  Builder builder_;
  std::vector<Counter> counters_;
  std::vector<Buffer> buffers_;
  Stateful made_;
};

}  // namespace

Stateful as_stream(const Module& module, const std::map<std::string, std::string>& state) {
  const Module exposed = with_appends_exposed(module);
  const Pairs pairs = pairs_in(exposed, state);
  return StreamBuilder(StreamBuilder(exposed, pairs).with_settled_sizes(), pairs).build();
}

}  // namespace minitvm::state
