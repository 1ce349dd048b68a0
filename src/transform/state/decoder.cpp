#include "transform/state/decoder.h"

#include "graph/ir/markers.h"
#include "graph/ir/rewriter.h"
#include "graph/nn/attention.h"
#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/quantize.h"
#include "support/base/error.h"
#include "support/base/scalar.h"
#include "transform/optimize/passes.h"
#include "transform/optimize/rewrite.h"
#include "transform/state/kv_cache.h"

namespace minitvm::state {
namespace {

using namespace ir;
using nn::Array;

/// A prompt is run so many tokens at a time. That is enough to pay for reading the weights, and few
/// enough for the activations to stay in the cache.
constexpr int64_t kChunk = 256;
/// A register tile of scores may reach this far past the last key, and needs no test if there is
/// memory there.
constexpr int64_t kOverhang = 512;

/// Takes the last `count` along the axis whose extent is `length`. The slice is moved up past
/// elementwise work and one product, which is the layer that makes the logits.
Array last_rows(const Array& x, const Dim& length, const Dim& count) {
  const auto axis = static_cast<int64_t>(index_of(x.shape(), length));
  const auto sliced = [&](const Array& y) {
    return slice(y, static_cast<int64_t>(index_of(y.shape(), length)), length - count, count);
  };
  const Node* found = x.builder().definition(x.value());
  if (found == nullptr || found->operands.empty()) return sliced(x);
  const Op op = found->op;
  const nn::Arrays operands = nn::arrays_of(x.builder(), found->operands);
  const Dims& first = operands[0].shape();
  if (found->is<Map, Cast>()) {
    return nn::emit(
        op, map_each(operands, [&](const Array& y) { return last_rows(y, length, count); }));
  }
  if (found->is<Reshape>() && contains(first, length) && first.back() == x.shape().back()) {
    Dims shape = x.shape();
    shape[axis] = count;
    return reshape(last_rows(operands[0], length, count), shape);
  }
  const bool multiplies_rows =
      found->is<Contract>() && contains(first, length) && !contains(operands[1].shape(), length);
  return multiplies_rows ? nn::emit(op, {sliced(operands[0]), operands[1]}) : sliced(x);
}

class DecoderBuilder {
 public:
  DecoderBuilder(const Module& module, int64_t max_length)
      : module_(module),
        ports_(ports_of(module)),
        max_length_(std::min(max_length, ports_.most_positions.value_or(max_length))) {}

  Stateful build() {
    const Function& entry = module_.entry();
    const Dims& shape = entry.signature.params[index_of(ports_.roles, Role::Tokens)].shape;
    const Dim& declared = shape.back();
    if (shape.size() == 2 && shape[0].as_constant().value_or(1) != 1) {
      fail("a language model runs one sequence at a time, and this model's batch is {}",
           to_string(shape[0]));
    }
    if (declared.as_constant().value_or(1) != 1) {
      fail("the model takes exactly {} tokens at a time; export it with a dynamic length",
           to_string(declared));
    }
    count_ = declared.as_constant() ? Dim(1) : Symbol("tokens", {1, kChunk});
    Stateful made{{module_.functions, {{"tokens"}, {"past"}, {"rows"}}, {"logits"}}};
    const Array tokens(builder_, builder_.parameter(Type::tensor(DataType::Int64, {count_})));
    const Values numbers = builder_.parameters(Types(2, Type::tensor(DataType::Int64, {})));
    const bool is_quantized = any_node(entry.body, nn::is_quantization);
    for (const CachePort& port : ports_.caches) {
      caches_.emplace_back(builder_, port, max_length_ + kChunk + kOverhang, is_quantized);
      made.donations.push_back({made.module.inputs.size(), made.module.outputs.size(), {}, true});
      made.module.inputs.push_back({"cache:" + module_.inputs[port.input].name});
      made.module.outputs.push_back(made.module.inputs.back().name);
    }
    past_ = builder_.read(numbers[0], {0, max_length_ - 1});
    const Dim rows = builder_.read(numbers[1], {0, kChunk});

    const Values arguments = map_each(sequence(0, module_.inputs.size()),
                                      [&](int64_t i) { return argument(i, tokens).value(); });
    const nn::Arrays outputs = nn::arrays_of(
        builder_, Rewriter(entry, builder_, std::bind_front(&DecoderBuilder::rewrite, this))
                      .splice(entry.body, arguments));

    const Array& all = outputs[ports_.logits];
    const bool has_rows = !count_.as_constant() && contains(all.shape(), count_);
    const Array logits = has_rows ? last_rows(all, count_, rows)
                                  : slice(reshape(all, {1, ports_.vocabulary}), 0, 0, rows);
    Values results{cast(reshape(logits, {rows, ports_.vocabulary}), DataType::Float32).value()};
    for (size_t i = 0; i < caches_.size(); ++i) {
      const Append& append = ports_.caches[i].append;
      if (append.node == nullptr) {
        caches_[i].write(slice(outputs[append.output], append.axis, past_, count_), past_);
      }
      results.push_back(caches_[i].buffer().value());
    }
    made.module.functions[0] = builder_.finish(entry.name, results);
    made.module = optimize::remove_dead_code(made.module);
    made.decoder = {ports_.vocabulary, max_length_, count_.range().high, has_rows ? kChunk : 1};
    return made;
  }

 private:
  Array argument(size_t input, const Array& tokens) {
    const Type& type = module_.entry().signature.params[input];
    const auto in_batch = [&](const Array& x) {
      const Dims leading = map_each(part(type.shape, 0, type.rank() - x.rank()),
                                    [](const Dim& n) { return Dim(n.as_constant().value_or(1)); });
      return broadcast_to(cast(x, type.dtype), joined(leading, x.shape()));
    };
    const Array positions = nn::iota(builder_, count_) + past_;
    switch (ports_.roles[input]) {
      case Role::Tokens: return in_batch(tokens);
      case Role::Positions: return in_batch(positions);
      case Role::Start: return in_batch(nn::scalar(builder_, past_));
      case Role::KeyMask:
        return in_batch(nn::full(builder_, {past_ + count_}, ports_.masks.at(input).seen));
      case Role::CausalMask: {
        const auto& [seen, hidden] = ports_.masks.at(input);
        const Array allowed =
            less_equal(nn::iota(builder_, past_ + count_), unsqueeze(positions, {1}));
        return in_batch(where(allowed, nn::scalar(builder_, seen), nn::scalar(builder_, hidden)));
      }
      case Role::Cache: break;
    }
    const auto port = std::ranges::find(ports_.caches, input, &CachePort::input);
    return caches_[port - ports_.caches.begin()].first(past_);
  }

  Values rewrite(Rewriter& rewriter, const Node& node, const Op& op, const Values& operands) {
    for (size_t i = 0; i < caches_.size(); ++i) {
      const Append& append = ports_.caches[i].append;
      if (append.node != &node) continue;
      const Array added(builder_, operands[1]);
      builder_.require({equal(added.extent(append.axis), count_),
                        "the cache grows by {} positions for {} tokens",
                        {added.extent(append.axis), count_}});
      caches_[i].write(added, past_);
      return {caches_[i].first(past_ + count_).value()};
    }
    // GatherBlockQuantized would give zeros for a position that its table lacks.
    if (ports_.position_lookups.contains(&node) &&
        optimize::defined_by<Constant>(builder_, operands[0]) == nullptr) {
      nn::checked_positions({builder_, operands[1]}, builder_.shape(operands[0])[0]);
    }
    // A cache that the model keeps for a window is kept whole, so that it can be rewound.
    if (is_tagged(node, nn::kShiftedKvCache)) return {operands[0]};
    if (!is_tagged(node, nn::kDequantizeBlocks)) return rewriter.copy(node, op, operands);
    // Activations of 16 bits round less than the cache does, and multiply as integers.
    nn::Blocks blocks = nn::Blocks::of(node);
    if (blocks.activation_bits == 0) blocks.activation_bits = 16;
    return rewriter.copy(node, blocks.op(), operands);
  }

  const Module& module_;
  const DecoderPorts ports_;
  const int64_t max_length_;
  Builder builder_;
  std::vector<KvCache> caches_;
  /// How many tokens the cache has, and how many this run adds.
  Dim past_;
  Dim count_;
};

}  // namespace

Stateful as_decoder(const Module& module, int64_t max_length) {
  return DecoderBuilder(with_appends_exposed(module), max_length).build();
}

}  // namespace minitvm::state
