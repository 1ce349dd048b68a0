#include "backend/scalar/nest.h"

#include <algorithm>

#include "backend/scalar/carries.h"
#include "backend/scalar/operations.h"

namespace minitvm::scalar {

using kernel::Access;
using kernel::Buffer;
using kernel::Expr;
using kernel::Role;

namespace {

bool is_loop(const ir::Node& node) { return node.is<ir::While, ir::Scan>(); }

int64_t lanes_in_a_vector(const ir::Function& function, const Group& group,
                          const Machine& machine) {
  // One short step waits on the one before it, so two vectors of examples go side by side.
  constexpr size_t kShortStep = 48;
  const ir::Node& first = *group.nodes[0];
  const bool is_short_loop = is_loop(first) && first.regions.back().nodes.size() <= kShortStep;
  int64_t widest = size_of(DataType::Float32);
  for (const ir::Type& type : function.types_of(group.results)) {
    if (is_float(type.dtype)) widest = std::max<int64_t>(widest, size_of(type.dtype));
  }
  return machine.vector_bytes / widest * (is_short_loop ? 2 : 1);
}

/// The last vector starts early enough to be whole if it can, and is masked otherwise. Even an
/// empty axis has one task, for the results that do not have that axis.
std::pair<Lanes, Symbol> lanes_along(const Dim& extent, int64_t width) {
  const Symbol task = Symbol::index("task", max(ceildiv(extent, width), 1));
  const Symbol lane = Symbol::index("lane", width);
  const bool is_whole = always(at_most(width, extent));
  const Dim position =
      (is_whole ? min(Dim(task) * width, extent - width) : Dim(task) * width) + lane;
  return {{Symbol::index("i", extent), lane, position,
           is_whole ? Condition() : at_most(position, extent - 1), at_most(task, 0)},
          task};
}

class NestBuilder {
 public:
  NestBuilder(const ir::Function& function, const Definitions& definitions, const Group& group,
              std::optional<Lanes> lanes)
      : function_(function),
        group_(group),
        code_(std::move(lanes)),
        t_(function, definitions, code_) {
    made_.updated.resize(group.results.size());
    if (group.lanes) collect_symbols(*group.lanes, t_.sizes);
  }

  ScalarNest build() && {
    kernel::Buffers outputs = map_each(sequence(0, group_.results.size()), [&](int64_t i) {
      const ir::Type& type = t_.type(group_.results[i]);
      return outputs_[group_.results[i]] =
                 make_buffer("out" + std::to_string(i), Role::Output, type.dtype, type.shape);
    });
    for (const ir::Node* node : group_.nodes) {
      if (is_loop(*node) && !code_.lanes) in_place_.merge(find_carries_in_memory(function_, *node));
      run(*node);
    }
    for (const auto& [result, buffer] : outputs_) {
      for (const Dims& index : t_.indices(buffer->shape))
        t_.write(buffer, index, t_.element(result, index));
    }
    if (!made_.checks.empty()) {
      outputs.push_back(failure_);
      code_.body.insert(code_.body.begin(), {kernel::Store{{failure_, {0}}, number(0)}});
    }
    made_.nest = {.params = joined(t_.input_buffers, outputs),
                  .output_count = outputs.size(),
                  .sizes = outer_sizes(),
                  .locals = std::move(code_.locals),
                  .body = std::move(code_.body),
                  .work = steps_ * code_.work};
    made_.inputs = t_.inputs;
    made_.work = code_.work;
    return std::move(made_);
  }

 private:
  static constexpr int64_t kMostShown = 16;
  using Variables = std::vector<Access>;

  Symbols outer_sizes() const {
    Symbols sizes(t_.sizes.begin(), t_.sizes.end());
    std::erase_if(sizes, [&](const Symbol& size) { return operations_.read_sizes.contains(size); });
    return sizes;
  }

  void run(const ir::Region& region) {
    for (const ir::Node& node : region.nodes) run(node);
  }

  void run(const ir::Node& node) {
    if (!node.is<ir::Read>() && !node.binds.empty()) throw Unfit();
    if (!is_indexing(node)) ++made_.operations;
    if (node.is<ir::Read>()) return read_size(node.binds[0], node.operands[0]);
    if (node.is<ir::Require>()) return check(node);
    if (node.is<ir::If>()) return branch(node);
    if (is_loop(node)) return loop(node);
    if (in_place_.contains({&node, 0})) return operations_.update_in_place(node);
    operations_.compute(node);
  }

  // ---- Sizes and checks

  void read_size(const Symbol& size, ir::Value scalar) {
    const Expr raised = folded(ScalarOp::Max, {t_.element(scalar, {}), number(size.range().low)});
    operations_.read_sizes.insert_or_assign(
        size, code_.hold(folded(ScalarOp::Min, {raised, number(size.range().high)}), false));
  }

  /// A nest cannot fail the run, so it stops and leaves a record for the host program.
  void check(const ir::Node& node) {
    const auto& [condition, message, shown] = *node.as<ir::Require>();
    if (std::ssize(shown) > kMostShown) throw Unfit();
    collect_symbols(node.op, t_.sizes);
    made_.checks.push_back(&node);
    code_.only_if(folded(ScalarOp::Less, {operations_.evaluate(condition.slack), number(0)}), [&] {
      const Dims record = joined({std::ssize(made_.checks)}, shown);
      for (int64_t i = 0; i < std::ssize(record); ++i)
        code_.store({failure_, {i}}, operations_.evaluate(record[i]));
      code_.add({kernel::Return{}});
    });
  }

  // ---- Variables that are assigned more than once

  Variables variables_for(ir::Value value) {
    if (!t_.type(value).is_tensor()) throw Unfit();
    return map_each(t_.indices(t_.shape(value)), [&](const Dims& /*index*/) {
      return code_.variable(t_.type(value).dtype, t_.has_lanes(value));
    });
  }

  void assign(const std::vector<Variables>& variables, const ir::Values& values) {
    kernel::StoreAll all;
    for (size_t i = 0; i < variables.size(); ++i) {
      if (variables[i].empty()) continue;
      const kernel::Exprs elements = t_.elements(values[i]);
      for (size_t k = 0; k < elements.size(); ++k)
        all.results.push_back({variables[i][k], elements[k]});
    }
    if (!all.results.empty()) code_.add({std::move(all)});
  }

  // ---- Control flow

  void branch(const ir::Node& node) {
    const auto results = map_each(node.results, [&](ir::Value x) { return variables_for(x); });
    const Expr condition = code_.hold(t_.element(node.operands[0], {}), false);
    for (const size_t side : {0, 1}) {
      code_.only_if(side == 0 ? condition : folded(ScalarOp::Not, {condition}), [&] {
        run(node.regions[side]);
        assign(results, node.regions[side].results);
      });
    }
    for (size_t i = 0; i < results.size(); ++i)
      t_.set_elements(node.results[i], map_each(results[i], read));
  }

  /// The output's own buffer, which the nest then fills directly, or else null.
  Buffer take_output(ir::Value value) {
    const auto found = outputs_.extract(value);
    return found ? found.mapped() : nullptr;
  }

  /// The memory of a carry that is updated in place, or else null.
  Buffer memory_of_carry(const ir::Node& loop, size_t i) {
    if (!in_place_.contains({&loop, i})) return nullptr;
    if (Buffer outer = t_.mutable_memory(loop.operands[i])) return outer;
    made_.updated.at(index_of(group_.results, loop.results[i])) = loop.operands[i];
    return take_output(loop.results[i]);
  }

  void loop(const ir::Node& node) {
    const Ints carries = sequence(0, carry_count(node));
    const auto memory = map_each(carries, [&](int64_t i) { return memory_of_carry(node, i); });
    const auto state = map_each(carries, [&](int64_t i) {
      return memory[i] != nullptr ? Variables() : variables_for(node.results[i]);
    });
    const auto bind_state = [&](const ir::Values& values) {
      for (const int64_t i : carries) {
        if (memory[i] != nullptr) {
          t_.set_memory(values[i], memory[i], true);
        } else {
          t_.set_elements(values[i], map_each(state[i], read));
        }
      }
    };
    const ir::Region& body = node.regions.back();
    const auto step = [&](const std::function<void()>& before_next) {
      bind_state(body.params);
      run(body);
      before_next();
      assign(state, body.results);
    };
    assign(state, node.operands);
    if (const auto* scan = node.as<ir::Scan>()) {
      counted_loop(node, *scan, step);
    } else {
      const Access goes_on = code_.variable(DataType::Bool, false);
      const auto test = [&] {
        bind_state(node.regions[0].params);
        run(node.regions[0]);
        code_.store(goes_on, t_.element(node.regions[0].results[0], {}));
      };
      test();
      code_.nest({kernel::Repeat{read(goes_on)}}, [&] {
        step([] {});
        test();
      });
    }
    bind_state(node.results);
  }

  void counted_loop(const ir::Node& node, const ir::Scan& op,
                    const std::function<void(const std::function<void()>&)>& step) {
    if (!as_dim(operations_.evaluate(op.length))) throw Unfit();
    collect_symbols(op.length, t_.sizes);
    if (contains(group_.nodes, &node)) steps_ = op.length;
    const ir::Region& body = node.regions[0];
    const Symbol done = code_.new_index(op.length);
    const Dim place = op.reverse ? op.length - 1 - done : Dim(done);
    const auto stacks = map_each(part(node.results, op.carries), [&](ir::Value stack) {
      if (Buffer output = take_output(stack)) return output;
      if (code_.lanes) throw Unfit();  // each thread would have a copy for all the lanes
      return code_.local(t_.type(stack).dtype, t_.shape(stack));
    });
    for (size_t i = op.carries; i < node.operands.size(); ++i) {
      t_.set_formula(body.params[i], [this, place, whole = node.operands[i]](const Dims& index) {
        return t_.element(whole, joined({place}, index));
      });
    }
    const auto store_slices = [&] {
      for (size_t i = 0; i < stacks.size(); ++i) {
        const ir::Value slice = body.results[op.carries + i];
        for (const Dims& index : t_.indices(t_.shape(slice)))
          t_.write(stacks[i], joined({place}, index), t_.element(slice, index));
      }
    };
    code_.nest({kernel::For{done, op.length}}, [&] { step(store_slices); });
    for (size_t i = 0; i < stacks.size(); ++i)
      t_.set_memory(node.results[op.carries + i], stacks[i], false);
  }

  const ir::Function& function_;
  const Group& group_;
  Code code_;
  Tensors t_;
  Operations operations_{t_, code_};
  Takeovers in_place_;
  /// The results that have not been given to a loop to fill.
  std::map<ir::Value, Buffer> outputs_;
  Buffer failure_ = make_buffer("failure", Role::Output, DataType::Int64, {kMostShown + 1});
  Dim steps_ = 1;
  ScalarNest made_;
};

}  // namespace

ir::Values ScalarNest::taken() const {
  ir::Values values;
  for (const std::optional<ir::Value>& old : updated) {
    if (old) values.push_back(*old);
  }
  return values;
}

std::optional<ScalarNest> make_nest(const ir::Function& function, const Definitions& definitions,
                                    const Group& group, const Machine& machine) try {
  if (!group.lanes) return NestBuilder(function, definitions, group, std::nullopt).build();
  const auto [lanes, task] = lanes_along(*group.lanes, lanes_in_a_vector(function, group, machine));
  ScalarNest made = NestBuilder(function, definitions, group, lanes).build();
  kernel::Nest& nest = made.nest;
  nest.body =
      moved(kernel::Stmt{kernel::For{lanes.lane, lanes.lane.extent(), kernel::LoopMode::Vector},
                         substitute(std::move(nest.body), {{lanes.index, lanes.position}})});
  nest.tasks = {task};
  nest.work *= *group.lanes;
  return made;
} catch (const Unfit&) {
  return std::nullopt;
}

Group group_of(const ir::Function& function, const ir::Node& composite) {
  const ir::Region& body = composite.regions[0];
  Group group{map_each(body.nodes, [](const ir::Node& node) { return &node; }), body.results};
  if (!composite.operands.empty()) group.lanes = function.type(composite.operands[0]).shape[0];
  return group;
}

}  // namespace minitvm::scalar
