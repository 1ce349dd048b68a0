// If, Loop and Scan become the graph IR's control flow. ONNX lets the iterations of a Loop give
// values of different ranks and forms, while the IR needs one type. So a loop is built again until
// the forms of what it carries suit every iteration.

#include <algorithm>

#include "graph/ir/infer.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/random.h"
#include "onnx/import/branches.h"
#include "onnx/import/ops/table.h"
#include "onnx/import/string_scan.h"
#include "onnx/import/strings.h"

namespace minitvm::onnx {
namespace {

/// Adapts a function on arrays to the builder's bodies, which take values.
ir::Builder::Body on_arrays(const Node& n, const std::function<Arrays(const Arrays&)>& body) {
  return [&n, body](const ir::Values& params) {
    return nn::values_of(body(nn::arrays_of(n.builder(), params)));
  };
}

Arrays run(const Node& n, std::string_view attribute, const Arrays& arguments, size_t outputs) {
  const auto& graph = n.get<proto::Graph>(attribute);
  if (graph.outputs.size() != outputs) {
    fail("its {} has {} outputs, not {}", attribute, graph.outputs.size(), outputs);
  }
  return n.scope().import_subgraph(graph, arguments);
}

/// Builds one iteration of a loop's body, with seeds that make it draw random numbers of its own.
Arrays run_body(const Node& n, const Array& count, const Arrays& arguments, size_t outputs) {
  std::optional<Seeds>& seeds = n.scope().context().seeds;
  const std::optional<Seeds> outer = seeds;
  if (outer) {
    const Array number = cast(count, DataType::UInt64);
    seeds = {derived_key(outer->whole, number), derived_key(outer->run, number)};
  }
  const Arrays results = run(n, "body", arguments, outputs);
  seeds = outer;
  return results;
}

ir::Types types_of(const Arrays& arrays) { return map_each(arrays, std::mem_fn(&Array::type)); }

Arrays branch(const Node& n) {
  const auto take = [&](bool condition) {
    return run(n, condition ? "then_branch" : "else_branch", {}, n.output_count());
  };
  // Exporters branch on shapes, and the branch that is not taken often makes no sense for them.
  if (const auto known = n.certain_number("cond")) return take(known->bits() != 0);
  // Code for one rank is faster than code for each, so the condition is found out if it can be.
  const auto on_mismatch = [&](const ir::Types& yes, const ir::Types& no) {
    if (!n.could_be_known("cond")) return;
    n.fail_without_value(
        "cond", fmt::format("one branch gives {} and the other {}", to_string(yes), to_string(no)));
  };
  return either(
      n.scope().context(), n.scalar_input("cond"), [&] { return take(true); },
      [&] { return take(false); }, Lengths::Merged, on_mismatch);
}

// ---- Loop

/// The results of one iteration of a Loop's body.
struct Iteration {
  Array again;
  Arrays carries;
  Arrays slices;
};

/// Abandons a loop whose carries turn out to need more general forms.
struct NeedsForms : std::exception {
  explicit NeedsForms(ir::Types types) : forms(std::move(types)) {}
  ir::Types forms;
};

Iteration iteration(const Node& n, const Array& count, const Arrays& carries) {
  if (n.output_count() < carries.size()) fail("it has fewer outputs than it carries values");
  // As in ONNX Runtime, a body may declare the count as a vector of one element.
  const auto& inputs = n.get<proto::Graph>("body").inputs;
  const bool is_vector = !inputs.empty() && inputs[0].shape && inputs[0].shape->size() == 1;
  const Arrays control{is_vector ? reshape(count, {1}) : count,
                       nn::scalar(n.builder(), 1, DataType::Bool)};
  const Arrays results = run_body(n, count, joined(control, carries), 1 + n.output_count());
  const Arrays next = part(results, 1, 1 + carries.size());
  const ir::Types forms = common_types(types_of(carries), types_of(next));
  if (forms != common_types(types_of(carries), types_of(carries))) throw NeedsForms(forms);
  const auto as_flag = [](const Arrays& x) { return Arrays{reshape(x[0], {})}; };
  return {for_each_variant(n.scope().context(), {results[0]}, as_flag)[0],
          in_forms_of(next, types_of(carries)), part(results, 1 + carries.size())};
}

/// Whether only the trip count ends the loop, as in what exporters write for a `for`. As in ONNX
/// Runtime, the body's condition counts even if the node has none for an input.
bool is_counted(const Node& n) {
  const auto& body = n.get<proto::Graph>("body");
  if (!n.has_input("M") || body.inputs.size() < 2 || body.outputs.empty()) return false;
  if (n.has_input("cond") &&
      n.certain_number("cond").value_or(Scalar::from_int(DataType::Bool, 0)).bits() == 0) {
    return false;
  }
  std::string_view name = body.outputs[0].name;
  for (auto node = body.nodes.rbegin(); node != body.nodes.rend(); ++node) {
    if (node->op_type == "Identity" && node->inputs.size() == 1 && contains(node->outputs, name)) {
      name = node->inputs[0];
    }
  }
  return name == body.inputs[1].name || (n.has_input("cond") && name == n.tensor_name("cond"));
}

/// The types of the slices that a Loop stacks. Extents that only the body knows are 0.
struct SliceTypes {
  ir::Types types;
  bool are_known = true;
  /// The slices at these positions are strings, and their types are those of their codes.
  Ints strings;
};

SliceTypes slice_types(const Node& n, const Arrays& first) {
  if (n.output_count() <= first.size()) return {};
  ir::Builder& builder = n.builder();
  Ints strings;
  ir::Types types;
  // The body is tried inside a loop, so that it sees which extents of its carries change.
  const auto body = [&](const Arrays& params) {
    const Iteration next = iteration(n, params.back(), part(params, 0, first.size()));
    strings = sequence(0, next.slices.size());
    std::erase_if(strings, [&](int64_t i) { return !is_strings(next.slices[i]); });
    types = types_of(map_each(next.slices, without_table));
    return next.carries;
  };
  const auto trial = [&](const Arrays&) {
    return nn::scan({std::ssize(first), 1}, joined(first, {nn::iota(builder, 1)}), body);
  };
  builder.region({}, on_arrays(n, trial));
  if (!std::ranges::all_of(types, &ir::Type::is_tensor)) {
    fail("it can stack only tensors of one rank");
  }
  const Dims extents = map_each(ir::extents_of(types), [&](const Dim& extent) {
    const auto is_known = [&](const Symbol& symbol) { return builder.in_scope(symbol); };
    return std::ranges::all_of(symbols_of(extent), is_known) ? extent : Dim(0);
  });
  return {ir::with_extents(types, extents), extents == ir::extents_of(types), strings};
}

Arrays counted_loop(const Node& n, const Arrays& first) {
  const ir::Scan op{std::ssize(first), max(n.dim("M"), 0)};
  const auto body = [&](const Arrays& params) {
    const Iteration next = iteration(n, params.back(), part(params, 0, first.size()));
    return joined(next.carries, next.slices);
  };
  return nn::scan(op, joined(first, {nn::iota(n.builder(), op.length)}), body);
}

/// Writes a slice at `place` in a stack, which grows as it must.
Array push(const Node& n, const Array& stack, const Dim& place, const Array& slice) {
  const Dim& capacity = stack.extent(0);
  ir::Require fits = ir::equal_extents(slice.shape(), part(stack.shape(), 1),
                                       "one turn gives the shape {} and an earlier one {}");
  fits.condition = fits.condition | at_most(capacity, 0);
  n.builder().require(fits);
  const Array grown = with_room_for(reshape(stack, joined({capacity}, slice.shape())), place + 1);
  return nn::emit(ir::UpdateSlice{joined({place}, Dims(slice.rank(), 0))},
                  {grown, unsqueeze(slice, {0})});
}

/// The state is the count of iterations, whether to go on, the carries, and a stack for each slice.
/// If some slices are strings, their pool comes last.
Arrays while_loop(const Node& n, const Arrays& carries, const SliceTypes& stacked) {
  const ir::Types& slices = stacked.types;
  ir::Builder& builder = n.builder();
  const Array going =
      n.has_input("cond") ? n.scalar_input("cond") : nn::scalar(builder, 1, DataType::Bool);
  Arrays first = joined({nn::scalar(builder, 0), going}, carries);
  const size_t stacks = first.size();
  for (const ir::Type& type : slices) {
    first.push_back(nn::full(builder, joined({0}, type.shape), Scalar::from_int(type.dtype, 0)));
  }
  const size_t pooled = first.size();
  if (!stacked.strings.empty()) {
    const StringPool empty = StringPool::empty(builder);
    append(first, Arrays{empty.table, empty.used});
  }
  const auto iterations = [&](const Arrays& state) {
    return builder.read(state[0].value(), {0, kMaxExtent});
  };
  const auto test = [&](const Arrays& state) {
    return Arrays{n.has_input("M") ? state[1] & less(state[0], n.scalar_input("M")) : state[1]};
  };
  const auto body = [&](const Arrays& state) {
    Iteration next = iteration(n, state[0], part(state, 2, stacks));
    Arrays kept = part(state, pooled);
    for (const int64_t i : stacked.strings) {
      StringPool pool{kept[0], kept[1]};
      next.slices[i] = pool.add(strings_in(next.slices[i]));
      kept = {pool.table, pool.used};
    }
    Arrays results = joined({state[0] + 1, is_counted(n) ? state[1] : next.again}, next.carries);
    for (size_t i = 0; i < slices.size(); ++i) {
      results.push_back(push(n, state[stacks + i], iterations(state), next.slices[i]));
    }
    return joined(results, kept);
  };
  Arrays last = nn::arrays_of(
      builder, builder.loop(nn::values_of(first), on_arrays(n, test), on_arrays(n, body)));
  const Dim count = slices.empty() ? 0 : iterations(last);
  for (size_t i = stacks; i < pooled; ++i) last[i] = slice(last[i], 0, 0, count);
  for (const int64_t i : stacked.strings) {
    last[stacks + i] = Strings{last[stacks + i], last[pooled]}.value();
  }
  return part(last, 2, pooled);
}

Arrays loop(const Node& n) {
  const Arrays given = n.all("v_initial");
  // This ends, because every attempt but the last makes some form more general.
  for (ir::Types forms = common_types(types_of(given), types_of(given));;) {
    try {
      const Arrays first = in_forms_of(given, forms);
      const SliceTypes slices = slice_types(n, first);
      const bool is_scan = is_counted(n) && slices.are_known && slices.strings.empty();
      return is_scan ? counted_loop(n, first) : while_loop(n, first, slices);
    } catch (const NeedsForms& needs) {
      forms = needs.forms;
    }
  }
}

// ---- Scan

Ints per_sequence(const Node& n, std::string_view name, size_t count) {
  Ints values = n.integers(name, Ints(count, 0));
  if (values.size() != count) fail("'{}' has {} values, not {}", name, values.size(), count);
  return values;
}

Arrays scan_over(const Node& n, Arrays operands) {
  const int64_t sequences = n.get<int64_t>("num_scan_inputs");
  if (sequences < 1 || sequences > std::ssize(operands)) fail("num_scan_inputs is {}", sequences);
  const size_t carries = operands.size() - sequences;
  if (n.output_count() < carries) fail("it has fewer outputs than it carries values");
  const auto oriented = [](const Array& x, int64_t reverse) {
    return reverse != 0 ? flip(x, {0}) : x;
  };

  const Ints input_axes = per_sequence(n, "scan_input_axes", sequences);
  const Ints input_directions =
      per_sequence(n, n.opset() < 9 ? "directions" : "scan_input_directions", sequences);
  for (int64_t i = 0; i < sequences; ++i) {
    Array& operand = operands[carries + i];
    operand = rearranged(operand, [&](const Array& x) {
      return oriented(move_axis(x, input_axes[i], 0), input_directions[i]);
    });
  }
  const ir::Scan op{static_cast<int64_t>(carries), elements_of(operands[carries]).extent(0)};
  const size_t given = operands.size();
  if (n.scope().context().seeds) operands.push_back(nn::iota(n.builder(), op.length));
  Arrays results = scan_with_strings(op, operands, [&](const Arrays& params) {
    return run_body(n, params.back(), part(params, 0, given), n.output_count());
  });
  const Ints output_axes = per_sequence(n, "scan_output_axes", results.size() - carries);
  const Ints output_directions = per_sequence(n, "scan_output_directions", output_axes.size());
  for (size_t i = 0; i < output_axes.size(); ++i) {
    Array& result = results[carries + i];
    result = rearranged(result, [&](const Array& x) {
      return move_axis(oriented(x, output_directions[i]), 0, output_axes[i]);
    });
  }
  return results;
}

Arrays scan(const Node& n) {
  if (n.opset() >= 9) return scan_over(n, n.all());
  // In opset 8 every operand had a batch axis.
  if (n.has_input("sequence_lens")) refuse("sequence_lens is not supported");
  return nn::scan({0, n["operands"].extent(0)}, n.inputs("operands"),
                  [&](const Arrays& sample) { return scan_over(n, sample); });
}

}  // namespace

Operators control_operators() {
  return {
      {"If", "cond", "else_branch then_branch", branch},
      {"Loop", "M cond v_initial...", "body", loop},
      {"Scan",
       "operands...",
       "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
       "scan_output_directions",
       scan,
       Trait::None,
       {9, "sequence_lens operands..."}},
  };
}

}  // namespace minitvm::onnx
