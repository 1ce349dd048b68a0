// The pass has three parts. It finds each loop over a panel, extends the nest that packs that panel
// so that it also sorts it, and replaces the loop. The sorting is itself written as loops, since a
// weight's values are only seen by the compiled code that packs them.

#include "backend/schedule/nests/saturation.h"

#include <algorithm>

#include "backend/ir/instructions.h"
#include "backend/schedule/apply.h"
#include "support/symbolic/bounds.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;
using enum ScalarOp;

/// A panel may have this many columns, since all of them are tested in one vector.
constexpr int64_t kMostColumns = 128;
/// How far ahead a step looks for its partner.
constexpr int64_t kReach = 64;

Expr int_literal(int64_t value, DataType dtype = DataType::Int32) {
  return literal(Scalar::from_int(dtype, value));
}
Expr as_index(const Expr& value) { return convert(value, DataType::Int64); }
Stmt repeat(const Symbol& variable, Block body, LoopMode mode = LoopMode::Serial) {
  return {For{variable, variable.extent(), mode}, std::move(body)};
}

/// The Dot that the statement adds, if its instruction may saturate.
const Dot* saturating_dot(const Stmt& stmt) {
  const Dot* dot = stmt.as<Store>() != nullptr ? stmt.as<Store>()->value->as<Dot>() : nullptr;
  const bool is_exact =
      dot == nullptr || dot->has_nibbles || dot->instruction->exact_alternative.empty();
  return is_exact ? nullptr : dot;
}

Dot exact(Dot dot) {
  dot.instruction = find_instruction(dot.instruction->exact_alternative);
  return dot;
}

/// The reduction loops in which a register tile goes through one panel of weights, a row at each
/// step.
struct PanelLoop {
  /// The loops' variables, from the outside in.
  Symbols loops;
  /// The body of the innermost loop. It has one store, whose value is a Dot.
  Block body;
  Dot dot = {};
  Access weights;
  Dim panel;
  /// How far the activations' position has moved since the first step, in terms of `loops` alone.
  Dim offset;

  Dims extents() const { return map_each(loops, std::mem_fn(&Symbol::extent)); }
  int64_t steps() const { return product(extents()).constant_term(); }
  int64_t columns() const { return weights.buffer->shape.back().constant_term(); }
  int64_t words() const { return product(weights.buffer->shape).constant_term(); }
  int64_t panels() const { return words() / columns() / steps(); }

  Substitution at(const Dim& step) const {
    const Dims coordinates = unflatten(step, extents());
    Substitution values;
    for (size_t i = 0; i < loops.size(); ++i) values.emplace(loops[i], coordinates[i]);
    return values;
  }
  /// The table has these entries for each panel: the offset of every step, then the number of
  /// couples, then the number of safe steps.
  int64_t entries() const { return steps() + 2; }
  Dims entry(const Dim& of_panel, const Dim& i) const {
    return {words() + of_panel * entries() + i};
  }
};

// ---- Finding a loop over a panel

/// The one offset by which all of the activations' loads move, if a table can hold it.
std::optional<Dim> offset_of(const Expr& activations, const PanelLoop& k_loop) {
  const Dims moves = map_each(loads_of(activations), [&](const Access& access) {
    return access.position() - substitute(access.position(), k_loop.at(0));
  });
  const auto is_loop = [&](const Symbol& symbol) { return contains(k_loop.loops, symbol); };
  if (moves.empty() || is_conditional(activations) || dims_of(activations).size() != moves.size() ||
      std::ranges::count(moves, moves[0]) != std::ssize(moves) ||
      !std::ranges::all_of(symbols_of(moves[0]), is_loop) || moves[0].range().low < 0 ||
      moves[0].range().high > UINT32_MAX) {
    return std::nullopt;
  }
  return moves[0];
}

std::optional<PanelLoop> match_panel_loop(const Stmt& outermost, const Buffers& prepared) {
  PanelLoop k_loop{.body = {outermost}};
  while (const auto* loop = k_loop.body.size() == 1 ? k_loop.body[0].as<For>() : nullptr) {
    if (loop->mode != LoopMode::Serial) break;
    if (!loop->extent.as_constant() || loop->extent != loop->variable.extent()) return std::nullopt;
    k_loop.loops.push_back(loop->variable);
    k_loop.body = Block(std::move(k_loop.body[0].body));
  }
  std::vector<const Stmt*> stores;
  Symbols inside = k_loop.loops;
  bool is_uniform = true;  // whether every step does the same
  for_each_stmt(k_loop.body, [&](const Stmt& stmt) {
    std::visit(Overloaded{[&](const For& loop) {
                            inside.push_back(loop.variable);
                            is_uniform &= !mentions_any(loop.extent, k_loop.loops);
                          },
                          [&](const When& when) {
                            is_uniform &= !mentions_any(when.condition.slack, k_loop.loops);
                          },
                          [&](const Store& store) {
                            stores.push_back(&stmt);
                            is_uniform &= !mentions_any(store.target.position(), k_loop.loops);
                          },
                          [](const Prefetch&) {}, [&](const auto&) { is_uniform = false; }},
               stmt.kind);
  });
  if (k_loop.steps() < 2 || !is_uniform || stores.size() != 1 ||
      saturating_dot(*stores[0]) == nullptr) {
    return std::nullopt;
  }
  const Expr& value = stores[0]->as<Store>()->value;
  k_loop.dot = *value->as<Dot>();
  const auto* weights = value->operands[0]->as<Access>();
  if (weights == nullptr || !contains(prepared, weights->buffer) || weights->index.size() < 2)
    return std::nullopt;

  k_loop.weights = *weights;
  const auto rows_of = [](const Dims& dims) { return part(dims, 0, dims.size() - 1); };
  const Dims rows = rows_of(weights->buffer->shape);
  const Dim first =
      flatten(rows_of(weights->index), rows) - flatten(to_dims(k_loop.loops), k_loop.extents());
  const auto offset = offset_of(value->operands[1], k_loop);
  if (!offset || mod(first, k_loop.steps()) != 0 || mod(product(rows), k_loop.steps()) != 0 ||
      k_loop.columns() > kMostColumns || mentions_any(first, inside) ||
      mentions_any(weights->index.back(), k_loop.loops)) {
    return std::nullopt;
  }
  k_loop.panel = floordiv(first, k_loop.steps());
  k_loop.offset = *offset;
  return k_loop;
}

// ---- Sorting the panels, at compile time

/// The result is 1 if some activations would overflow a 16-bit sum with these words of weights. One
/// such sum takes the two low bytes of every word, and another the two high bytes.
Expr may_overflow(const Exprs& words) {
  const auto half = [&](int64_t first) {
    Expr sum = int_literal(0);
    Expr sizes = int_literal(0);
    for (const Expr& word : words) {
      for (const int64_t byte : {first, first + 1}) {
        const Expr shifted = kernel::apply(ShiftRight, {word, int_literal(8 * byte, word->dtype)});
        const Expr weight = convert(convert(shifted, DataType::Int8), DataType::Int32);
        sum = kernel::apply(Add, {sum, weight});
        sizes = kernel::apply(Add, {sizes, kernel::apply(Abs, {weight})});
      }
    }
    // This is twice the sum of the positive weights or of the negative ones, whichever is greater.
    return kernel::apply(Add, {sizes, kernel::apply(Abs, {sum})});
  };
  const Expr most = kernel::apply(Max, {half(0), half(2)});
  return convert(kernel::apply(Less, {int_literal(2 * int64_t{128}), most}), DataType::Int32);
}

/// Extends the nest that packs the weights, so that it then sorts each panel in place. It copies
/// the panel aside and tests every step, and then writes back the couples, the singles and the
/// unsafe steps, in that order.
class PanelSorter {
 public:
  PanelSorter(const PanelLoop& k_loop, Buffer sorted)
      : k_loop_(k_loop), sorted_(std::move(sorted)) {}

  void extend(Nest& packing) const {
    for (; !packing.tasks.empty(); packing.tasks.pop_back())
      packing.body = {repeat(packing.tasks.back(), std::move(packing.body))};
    append(packing.locals, {copy_, status_, overflows_, placed_});
    const Expr placed = load(placed_, {});
    packing.body.push_back(repeat(
        panel_, {{Store{{placed_, {}}, zero(placed_->dtype)}},
                 copy_and_test(),
                 place_couples(),
                 write_entry(k_loop_.steps(),
                             kernel::apply(ShiftRight, {placed, int_literal(1, placed->dtype)})),
                 place_all(kSafe),
                 write_entry(k_loop_.steps() + 1, placed),
                 place_all(kUnsafe)}));
  }

 private:
  /// A step's status is one of these. The first two are the results of `test`.
  static constexpr int64_t kSafe = 0;
  static constexpr int64_t kUnsafe = 1;
  static constexpr int64_t kPlaced = 2;

  static Stmt if_equal(const Expr& value, int64_t wanted, Block body) {
    return {DataIndex{Symbol::index("same", 1),
                      as_index(kernel::apply(Sub, {value, int_literal(wanted)}))},
            std::move(body)};
  }
  Stmt if_status(const Dim& step, int64_t status, Block body) const {
    return if_equal(load(status_, {step}), status, std::move(body));
  }
  Dims word(const Dim& step) const {
    return {(panel_ * Dim(k_loop_.steps()) + step) * k_loop_.columns() + column_};
  }
  Stmt for_each_column(Store store) const {
    return repeat(column_, {{std::move(store)}}, LoopMode::Vector);
  }
  Stmt write_entry(const Dim& entry, const Expr& value) const {
    return {Store{{sorted_, k_loop_.entry(panel_, entry)}, convert(value, sorted_->dtype)}};
  }

  Block test(const Dims& steps, const Access& result) const {
    const Exprs words = map_each(steps, [&](const Dim& i) { return load(copy_, {i, column_}); });
    return {{Store{result, int_literal(kSafe)}},
            for_each_column({result, may_overflow(words), Max})};
  }

  Block place(const Dim& step) const {
    const Symbol next = Symbol::index("next", k_loop_.steps());
    return {{DataIndex{next, as_index(load(placed_, {}))},
             {for_each_column({{sorted_, word(next)}, load(copy_, {step, column_})}),
              write_entry(next, index_value(substitute(k_loop_.offset, k_loop_.at(step))))}},
            {Store{{placed_, {}}, int_literal(1, placed_->dtype), Add}},
            {Store{{status_, {step}}, int_literal(kPlaced)}}};
  }

  Stmt copy_and_test() const {
    return repeat(step_,
                  joined({for_each_column({{copy_, {step_, column_}}, load(sorted_, word(step_))})},
                         test({step_}, {status_, {step_}})));
  }

  /// Each step takes the first partner that suits it.
  Stmt place_couples() const {
    const Symbol ahead = Symbol::index("ahead", kReach);
    const Dim partner = step_ + ahead + 1;
    Block attempt = test({step_, partner}, {overflows_, {}});
    attempt.push_back(if_equal(load(overflows_, {}), kSafe, joined(place(step_), place(partner))));
    return repeat(step_, {{For{ahead, min(k_loop_.steps() - 1 - Dim(step_), kReach)},
                           {if_status(step_, kSafe, {if_status(partner, kSafe, attempt)})}}});
  }

  Stmt place_all(int64_t status) const {
    return repeat(step_, {if_status(step_, status, place(step_))});
  }

  const PanelLoop& k_loop_;
  Buffer sorted_;
  Symbol panel_ = Symbol::index("panel", k_loop_.panels());
  Symbol step_ = Symbol::index("step", k_loop_.steps());
  Symbol column_ = Symbol::index("column", k_loop_.columns());
  Buffer copy_ =
      make_buffer("copy", Role::Local, sorted_->dtype, {k_loop_.steps(), k_loop_.columns()});
  Buffer status_ = make_buffer("status", Role::Local, DataType::Int32, {k_loop_.steps()});
  Buffer overflows_ = make_buffer("overflows", Role::Local, DataType::Int32, {});
  Buffer placed_ = make_buffer("placed", Role::Local, DataType::Int32, {});
};

// ---- Replacing the loop

/// A loop of `count` turns over one kind of step, starting at step `first` of the sorted panel.
Stmt loop_over_kind(const PanelLoop& k_loop, const Buffer& sorted, const Dim& first,
                    const Dim& count, int64_t steps_per_turn, const Dot& kind) {
  const std::string name = k_loop.loops.back().name();
  const Symbol turn = Symbol::index(name, k_loop.steps());
  const Dim step = first + turn * Dim(steps_per_turn);
  // No table entry can be outside this extent, so the hot loop needs no bounds test.
  const Symbols offsets = map_each(sequence(0, steps_per_turn), [&](int64_t i) {
    return Symbol::index(name + ".offset" + std::to_string(i), int64_t{UINT32_MAX} + 1);
  });
  const Dim weights = (k_loop.panel * k_loop.steps() + step) * k_loop.columns();

  Block body = k_loop.body;
  for_each_stmt(body, [&](Stmt& stmt) {
    auto* store = std::get_if<Store>(&stmt.kind);
    if (store == nullptr) return;
    Exprs words;
    for (int64_t i = 0; i < steps_per_turn; ++i) {
      const auto moved = [&](const Access& access) {
        const Dim position = access.position() - k_loop.offset + offsets[i];
        return load(access.buffer, unflatten(position, access.buffer->shape));
      };
      words.push_back(
          load(sorted, {weights + (i * k_loop.columns()) + k_loop.weights.index.back()}));
      words.push_back(replace_loads(store->value->operands[1], moved));
    }
    store->value = dot(kind, words);
  });
  body = substitute(body, k_loop.at(step));  // for the prefetches
  for (int64_t i = steps_per_turn; i-- > 0;) {
    body = {{DataIndex{offsets[i], as_index(load(sorted, k_loop.entry(k_loop.panel, step + i)))},
             body}};
  }
  return {For{turn, count}, body};
}

Stmt loops_over_kinds(const PanelLoop& k_loop, const Buffer& sorted) {
  const int64_t steps = k_loop.steps();
  const Symbol couples = Symbol::index("couples", (steps / 2) + 1);
  const Symbol safe = Symbol::index("safe", steps + 1);
  const auto read = [&](const Symbol& symbol, int64_t entry, Block body) {
    return Stmt{DataIndex{symbol, as_index(load(sorted, k_loop.entry(k_loop.panel, entry)))},
                std::move(body)};
  };
  const Dim coupled = Dim(couples) * 2;
  return read(
      couples, steps,
      {read(safe, steps + 1,
            {loop_over_kind(k_loop, sorted, 0, couples, 2, k_loop.dot),
             loop_over_kind(k_loop, sorted, coupled, safe - coupled, 1, k_loop.dot),
             loop_over_kind(k_loop, sorted, safe, steps - Dim(safe), 1, exact(k_loop.dot))})});
}

/// Sends stores and prefetches to the same positions of a flat buffer, which has room for the table
/// too.
void redirect(Nest& nest, const Buffer& from, const Buffer& to) {
  std::ranges::replace(nest.params, from, to);
  for_each_stmt(nest.body, [&](Stmt& stmt) {
    auto* store = std::get_if<Store>(&stmt.kind);
    auto* hint = std::get_if<Prefetch>(&stmt.kind);
    if (store != nullptr && store->target.buffer == from)
      store->target = {to, {store->target.position()}};
    if (hint != nullptr && hint->buffer == from) hint->buffer = to;
  });
}

/// Calls `sort` on each loop over a panel, and makes every other Dot exact.
void for_each_panel_loop(Block& block, const Buffers& sortable,
                         const std::function<void(Stmt&, const PanelLoop&)>& sort) {
  for (Stmt& stmt : block) {
    if (const Dot* dot = saturating_dot(stmt)) {
      Expr& value = std::get<Store>(stmt.kind).value;
      value = kernel::dot(exact(*dot), value->operands);
    } else if (const auto k_loop = match_panel_loop(stmt, sortable)) {
      sort(stmt, *k_loop);
    } else {
      for_each_panel_loop(stmt.body, sortable, sort);
    }
  }
}

bool may_saturate(const Nest& nest) {
  bool found = false;
  for_each_stmt(nest.body, [&](const Stmt& stmt) { found |= saturating_dot(stmt) != nullptr; });
  return found;
}

}  // namespace

void make_dots_exact(std::vector<Nest>& nests) {
  if (std::ranges::none_of(nests, may_saturate)) return;
  // Only a buffer with a single reader can be sorted, since any other would expect the old order.
  Buffers sortable = prepared_buffers(nests);
  std::vector<Access> loads;
  for (const Nest& nest : nests) append(loads, loads_of(nest.body));
  std::erase_if(sortable, [&](const Buffer& buffer) {
    return std::ranges::count(loads, buffer, &Access::buffer) != 1;
  });

  for (Nest& nest : nests) {
    for_each_panel_loop(nest.body, sortable, [&](Stmt& stmt, const PanelLoop& k_loop) {
      const Buffer& weights = k_loop.weights.buffer;
      const Buffer sorted = make_buffer(weights->name, Role::Local, weights->dtype,
                                        {k_loop.words() + (k_loop.panels() * k_loop.entries())});
      stmt = loops_over_kinds(k_loop, sorted);
      Nest& packing = *std::ranges::find(nests, weights, [](Nest& n) { return n.params.back(); });
      for (Nest* user : {&nest, &packing}) redirect(*user, weights, sorted);
      PanelSorter(k_loop, sorted).extend(packing);
    });
  }
}

}  // namespace minitvm::schedule
