#include "transform/batching/batch.h"

#include <algorithm>

#include "graph/ir/markers.h"
#include "graph/ir/rewriter.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "support/base/error.h"
#include "transform/batching/composites.h"
#include "transform/batching/custom_rules.h"
#include "transform/batching/example.h"
#include "transform/batching/primitives.h"
#include "transform/batching/serial.h"
#include "transform/batching/sizes.h"

namespace minitvm::batching {

using namespace ir;
using nn::Array;

namespace {

/// The function with the types that its values have once they are batched.
Function with_batched_types(Function function, const Variation& varies, const Dim& size) {
  for (size_t i = 0; i < function.types.size(); ++i) {
    Dims& shape = function.types[i].shape;
    if (varies(static_cast<Value>(i))) shape.insert(shape.begin(), size);
  }
  return function;
}

class Batcher {
 public:
  Batcher(Builder& builder, const Library& library, const Dim& size, const Function& example,
          const Variation& varies)
      : b_(builder),
        library_(library),
        size_(size),
        example_(example),
        varies_(varies),
        batched_(with_batched_types(example, varies, size)),
        rewriter_(batched_, builder, std::bind_front(&Batcher::rewrite, this)) {}

  Batch run(const Values& arguments) {
    return flagged(example_.body.results, rewriter_.splice(batched_.body, arguments));
  }

 private:
  Values rewrite(Rewriter& /*rewriter*/, const Node& node, const Op& op, const Values& operands) {
    if (!varies_.reaches(node) && !varies_.any(node.results))
      return rewriter_.copy(node, op, operands);
    const Batch batch = flagged(node.operands, operands);
    const Overloaded rules{
        [&](const Read&) { return Values{}; },
        [&](const DimValue&) {
          const Array value = evaluate(b_, node.as<DimValue>()->dim, sizes_of(node));
          return Values{value.value()};
        },
        [&](const Require&) {
          require_of_all(b_, *node.as<Require>(), sizes_of(node), size_);
          return Values{};
        },
        [&](const Composite& tag) {
          return is_tagged(node, kEachExample) ? one_by_one(node) : composite(node, tag, batch);
        },
        [&](const If&) {
          return batch[0].is_batched ? divergent_branch(node, {b_, operands[0]})
                                     : b_.branch(operands[0], side(node, 0), side(node, 1));
        },
        [&](const While&) { return loop(node, batch); },
        [&](const Scan& scan_op) { return scan(node, scan_op, batch); },
        [&](const auto&) { return Values{batch_primitive(b_, op, batch, size_).value()}; },
    };
    return std::visit(rules, op);
  }

  Batch flagged(const Values& olds, const Values& values) const {
    return map_each(sequence(0, olds.size()),
                    [&](int64_t i) { return Batched{values[i], varies_(olds[i])}; });
  }

  /// Gives each value the batch axis if the old value that it is to stand for varies.
  Values standing_for(const Values& olds, const Batch& batch) {
    return map_each(sequence(0, batch.size()), [&](int64_t i) {
      return varies_(olds[i]) ? with_batch_axis(b_, batch[i], size_) : batch[i].value;
    });
  }

  /// A region's results, standing for the results of its node.
  Values results_of(const Node& node, const Region& region, const Values& arguments) {
    return standing_for(node.results, flagged(region.results, rewriter_.splice(region, arguments)));
  }

  Builder::Body side(const Node& node, size_t i) {
    return [this, &node, i](const Values& params) {
      return results_of(node, node.regions[i], params);
    };
  }

  SizeValues sizes_of(const Node& node) {
    SymbolSet mentioned;
    collect_symbols(node.op, mentioned);
    SizeValues sizes;
    for (const Symbol& symbol : mentioned) {
      const auto read = [&] {
        const Array source(b_, rewriter_.lookup({varies_.source_of(symbol)})[0]);
        return clip(source, symbol.range().low, symbol.range().high);
      };
      sizes.emplace(symbol, varies_(symbol)
                                ? read()
                                : nn::scalar(b_, substitute(Dim(symbol), rewriter_.symbols())));
    }
    return sizes;
  }

  /// The varying sizes that a node mentions and does not bind itself.
  Symbols outer_sizes(const Node& node) const {
    Symbols sizes = varies_.sizes_in(node);
    for (const Region& region : node.regions) {
      const auto drop = [&](const Symbols& bound) {
        std::erase_if(sizes, [&](const Symbol& symbol) { return contains(bound, symbol); });
      };
      drop(region.binds);
      for_each_node(region, [&](const Node& inner) {
        drop(inner.binds);
        for (const Region& nested : inner.regions) drop(nested.binds);
      });
    }
    return sizes;
  }

  /// The batched values from outside on which a node depends, through its sizes too.
  Values batched_inputs(const Node& node) const {
    Values inputs = uses_of(node);
    for (const Symbol& symbol : outer_sizes(node)) inputs.push_back(varies_.source_of(symbol));
    std::erase_if(inputs, [&](Value value) { return !varies_(value); });
    return inputs;
  }

  Values one_by_one(const Node& node) {
    const Values inputs = batched_inputs(node);
    return b_.scan({0, size_}, rewriter_.lookup(inputs), [&](const Values& slices) {
      Rewriter plain(example_, b_);
      for (const auto& [symbol, dim] : rewriter_.symbols()) plain.define(symbol, dim);
      plain.bind(uses_of(node), {}, rewriter_.lookup(uses_of(node)));
      plain.bind(inputs, {}, slices);
      for (const Symbol& symbol : outer_sizes(node)) {
        plain.define(symbol, b_.read(plain.lookup({varies_.source_of(symbol)})[0], symbol.range()));
      }
      return plain.splice(node.regions[0], {});
    });
  }

  Values composite(const Node& node, Composite op, const Batch& batch) {
    const Tagging tagging = tagging_of(example_, node, varies_);
    if (tagging == Tagging::Leading) op = with_axes_shifted(op);
    if (tagging == Tagging::CustomRule && varies_.any(node.operands)) {
      op = with_batched_rules(op, library_, size_,
                              map_each(batch, std::mem_fn(&Batched::is_batched)),
                              node.results.size());
    }
    const Values given = standing_for(node.regions[0].params, batch);
    const Values operands = map_each(sequence(0, batch.size()), [&](int64_t i) {
      return tagging == Tagging::Leading ? with_batch_axis(b_, batch[i], size_) : given[i];
    });
    return b_.composite(op, operands, [&](Values params) {
      // A broadcast operand is there for the derivative. The body does its shared work only once.
      for (size_t i = 0; i < params.size(); ++i) {
        if (operands[i] != given[i]) params[i] = given[i];
      }
      return side(node, 0)(params);
    });
  }

  /// Builds code that only the active examples should run. Each of the others runs it too, as a
  /// copy of the first active one, so that it meets no error, endless loop or NaN of its own.
  Values as_active(const Node& node, const Array& is_active, const Values& arguments,
                   const Builder::Body& body) {
    const Array first = reduce_all(ScalarOp::Min, where(is_active, nn::iota(b_, size_), size_));
    const auto stand_in = [&](Value value) {
      const Array x(b_, value);
      return where(per_example(is_active, x), x, gather(x, {first})).value();
    };
    const Values inputs = batched_inputs(node);
    const Values own = rewriter_.lookup(inputs);
    rewriter_.bind(inputs, {}, map_each(own, stand_in));
    Values results = body(map_each(arguments, stand_in));
    rewriter_.bind(inputs, {}, own);
    return results;
  }

  Values choose(const Array& condition, const Values& if_true, const Values& if_false) {
    return map_each(sequence(0, if_true.size()), [&](int64_t i) {
      const Array x(b_, if_true[i]);
      return where(per_example(condition, x), x, Array(b_, if_false[i])).value();
    });
  }

  Values divergent_branch(const Node& node, const Array& condition) {
    const auto zeros = [&](const Values& /*none*/) {
      return map_each(rewriter_.translate(node.results), [&](const Type& type) {
        return nn::full(b_, type.shape, Scalar::from_int(type.dtype, 0)).value();
      });
    };
    const auto taken = [&](size_t i, const Array& is_active) {
      const auto run = [&](const Values&) { return as_active(node, is_active, {}, side(node, i)); };
      return b_.branch(reduce_all(ScalarOp::Or, is_active).value(), run, zeros);
    };
    const Values if_true = taken(0, condition);
    return choose(condition, if_true, taken(1, ~condition));
  }

  Values loop(const Node& node, const Batch& batch) {
    const Values first = standing_for(node.results, batch);
    const auto test = [&](const Values& state) { return rewriter_.splice(node.regions[0], state); };
    if (!varies_.any(node.regions[0].results))
      return b_.loop(first, test, side(node, 1), rewriter_.translate(node.results));
    // The loop runs until every example has finished, and carries which have not.
    const auto any_left = [&](const Values& state) {
      return Values{reduce_all(ScalarOp::Or, Array(b_, state[0])).value()};
    };
    const auto step = [&](const Values& state) {
      const Array is_active(b_, state[0]);
      const Values now = part(state, 1);
      const Values next = choose(is_active, as_active(node, is_active, now, side(node, 1)), now);
      return joined(test(next), next);
    };
    return part(b_.loop(joined(test(first), first), any_left, step), 1);
  }

  /// A scan steps along its sequences' first axis, so there the batch comes second.
  Values scan(const Node& node, const Scan& op, const Batch& batch) {
    const auto swap_sequences = [&](const Values& olds, Values values) {
      for (size_t i = op.carries; i < values.size(); ++i) {
        if (varies_(olds[i])) values[i] = move_axis(Array(b_, values[i]), 0, 1).value();
      }
      return values;
    };
    const Values& params = node.regions[0].params;
    return swap_sequences(
        node.results,
        b_.scan(op, swap_sequences(params, standing_for(params, batch)), side(node, 0),
                rewriter_.translate(part(node.results, 0, op.carries))));
  }

  Builder& b_;
  const Library& library_;
  Dim size_;
  const Function& example_;
  const Variation& varies_;
  Function batched_;
  Rewriter rewriter_;
};

}  // namespace

Batch batch(Builder& builder, const Library& library, const Dim& size, const Batch& operands,
            const Builder::Body& body) {
  Function example = trace_example(builder, library, operands, body);
  const Variation varies(example, batched_params(example, operands));
  for (const Value result : example.body.results) {
    if (!varies.is_ragged(result)) continue;
    fail(
        "vmap cannot stack a result of the type {}: it must be an array of one shape for all "
        "examples",
        to_string(example.type(result)));
  }
  wrap_serial_runs(example.body, varies, size);
  return Batcher(builder, library, size, example, varies)
      .run(map_each(operands, std::mem_fn(&Batched::value)));
}

}  // namespace minitvm::batching
