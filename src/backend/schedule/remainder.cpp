#include "backend/schedule/remainder.h"

#include <algorithm>

#include "backend/schedule/apply.h"
#include "support/symbolic/bounds.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;
using enum Dot::Instruction;
using enum ScalarOp;

/// Of a panel: they are tested in one vector.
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

/// The loops in which a tile goes through one panel of weights, a row at each step.
struct Sweep {
  /// From the outside in.
  Symbols loops;
  /// Of the innermost. It has one store, of a Dot.
  Block body;
  Access weights;
  Dim panel;
  /// How far the activations have moved, in terms of the loops alone.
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
  /// A panel's entries are its steps' offsets, how many couples it has, and where the singles end.
  int64_t entries() const { return steps() + 2; }
  Dims entry(const Dim& of_panel, const Dim& i) const {
    return {words() + of_panel * entries() + i};
  }
};

// ---- Finding a sweep

/// The one offset by which all of the activations' loads move, if a table can hold it.
std::optional<Dim> offset_of(const Expr& activations, const Sweep& sweep) {
  const Dims moves = map_each(loads_of(activations), [&](const Access& access) {
    return access.position() - substitute(access.position(), sweep.at(0));
  });
  const auto is_loop = [&](const Symbol& symbol) { return contains(sweep.loops, symbol); };
  if (moves.empty() || is_conditional(activations) || dims_of(activations).size() != moves.size() ||
      std::ranges::count(moves, moves[0]) != std::ssize(moves) ||
      !std::ranges::all_of(symbols_of(moves[0]), is_loop) || moves[0].range().low < 0 ||
      moves[0].range().high > UINT32_MAX) {
    return std::nullopt;
  }
  return moves[0];
}

std::optional<Sweep> sweep_of(const Stmt& outermost, const Buffers& prepared) {
  Sweep sweep{.body = {outermost}};
  while (const auto* loop = sweep.body.size() == 1 ? sweep.body[0].as<For>() : nullptr) {
    if (loop->mode != LoopMode::Serial) break;
    if (!loop->extent.as_constant() || loop->extent != loop->variable.extent()) return std::nullopt;
    sweep.loops.push_back(loop->variable);
    sweep.body = Block(std::move(sweep.body[0].body));
  }
  std::vector<const Store*> stores;
  Symbols inside = sweep.loops;
  bool is_even = true;  // whether every step does the same
  for_each_stmt(sweep.body, [&](const Stmt& stmt) {
    std::visit(Overloaded{[&](const For& loop) {
                            inside.push_back(loop.variable);
                            is_even &= !mentions_any(loop.extent, sweep.loops);
                          },
                          [&](const When& when) {
                            is_even &= !mentions_any(when.condition.slack, sweep.loops);
                          },
                          [&](const Store& store) {
                            stores.push_back(&store);
                            is_even &= !mentions_any(store.target.position(), sweep.loops);
                          },
                          [](const kernel::Prefetch&) {}, [&](const auto&) { is_even = false; }},
               stmt.kind);
  });
  if (sweep.steps() < 2 || !is_even || stores.size() != 1) return std::nullopt;
  const Expr& value = stores[0]->value;
  const Dot* dot = value->as<Dot>();
  if (dot == nullptr || dot->instruction != Vpmaddwd || dot->is_a_signed || !dot->is_b_signed)
    return std::nullopt;
  const auto* weights = value->operands[0]->as<Access>();
  if (weights == nullptr || !contains(prepared, weights->buffer) || weights->index.size() < 2)
    return std::nullopt;

  sweep.weights = *weights;
  const auto rows_of = [](const Dims& dims) { return part(dims, 0, dims.size() - 1); };
  const Dims rows = rows_of(weights->buffer->shape);
  const Dim first =
      flatten(rows_of(weights->index), rows) - flatten(to_dims(sweep.loops), sweep.extents());
  const auto offset = offset_of(value->operands[1], sweep);
  if (!offset || mod(first, sweep.steps()) != 0 || mod(product(rows), sweep.steps()) != 0 ||
      sweep.columns() > kMostColumns || mentions_any(first, inside) ||
      mentions_any(weights->index.back(), sweep.loops)) {
    return std::nullopt;
  }
  sweep.panel = floordiv(first, sweep.steps());
  sweep.offset = *offset;
  return sweep;
}

// ---- Sorting the panels, at compile time

/// 1 if, for some unsigned bytes, the products with these words of weights overflow 16 bits when
/// those of their low halves are added up, or those of their high halves.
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
    // Twice the sum of the positive weights or of the negative ones, whichever is greater.
    return kernel::apply(Add, {sizes, kernel::apply(Abs, {sum})});
  };
  const Expr most = kernel::apply(Max, {half(0), half(2)});
  return convert(kernel::apply(Less, {int_literal(2 * int64_t{128}), most}), DataType::Int32);
}

/// Makes the nest that packs the weights go on to sort them where they lie.
class Sorter {
 public:
  Sorter(const Sweep& sweep, Buffer sorted) : sweep_(sweep), sorted_(std::move(sorted)) {}

  void extend(Nest& pack) const {
    for (; !pack.tasks.empty(); pack.tasks.pop_back())
      pack.body = {repeat(pack.tasks.back(), std::move(pack.body))};
    append(pack.locals, {copy_, fates_, overflows_, placed_});
    const Expr placed = load(placed_, {});
    pack.body.push_back(repeat(
        panel_,
        {{Store{{placed_, {}}, zero(placed_->dtype)}},
         copy_and_test(),
         place_couples(),
         note(sweep_.steps(), kernel::apply(ShiftRight, {placed, int_literal(1, placed->dtype)})),
         place_all(kSafe),
         note(sweep_.steps() + 1, placed),
         place_all(kUnsafe)}));
  }

 private:
  /// What is known of a step. The first two are what `test` finds.
  static constexpr int64_t kSafe = 0;
  static constexpr int64_t kUnsafe = 1;
  static constexpr int64_t kPlaced = 2;

  static Stmt if_equal(const Expr& value, int64_t wanted, Block body) {
    return {DataIndex{Symbol::index("same", 1),
                      as_index(kernel::apply(Sub, {value, int_literal(wanted)}))},
            std::move(body)};
  }
  Stmt if_fate(const Dim& step, int64_t fate, Block body) const {
    return if_equal(load(fates_, {step}), fate, std::move(body));
  }
  Dims word(const Dim& step) const {
    return {(panel_ * Dim(sweep_.steps()) + step) * sweep_.columns() + column_};
  }
  Stmt across(Store store) const { return repeat(column_, {{std::move(store)}}, LoopMode::Vector); }
  Stmt note(const Dim& entry, const Expr& value) const {
    return {Store{{sorted_, sweep_.entry(panel_, entry)}, convert(value, sorted_->dtype)}};
  }

  Block test(const Dims& steps, const Access& result) const {
    const Exprs words = map_each(steps, [&](const Dim& i) { return load(copy_, {i, column_}); });
    return {{Store{result, int_literal(kSafe)}}, across({result, may_overflow(words), Max})};
  }

  Block place(const Dim& step) const {
    const Symbol next = Symbol::index("next", sweep_.steps());
    return {{DataIndex{next, as_index(load(placed_, {}))},
             {across({{sorted_, word(next)}, load(copy_, {step, column_})}),
              note(next, index_value(substitute(sweep_.offset, sweep_.at(step))))}},
            {Store{{placed_, {}}, int_literal(1, placed_->dtype), Add}},
            {Store{{fates_, {step}}, int_literal(kPlaced)}}};
  }

  Stmt copy_and_test() const {
    return repeat(step_, joined({across({{copy_, {step_, column_}}, load(sorted_, word(step_))})},
                                test({step_}, {fates_, {step_}})));
  }

  /// Each step takes the first partner that suits it.
  Stmt place_couples() const {
    const Symbol ahead = Symbol::index("ahead", kReach);
    const Dim partner = step_ + ahead + 1;
    Block attempt = test({step_, partner}, {overflows_, {}});
    attempt.push_back(if_equal(load(overflows_, {}), kSafe, joined(place(step_), place(partner))));
    return repeat(step_, {{For{ahead, min(sweep_.steps() - 1 - Dim(step_), kReach)},
                           {if_fate(step_, kSafe, {if_fate(partner, kSafe, attempt)})}}});
  }

  Stmt place_all(int64_t fate) const { return repeat(step_, {if_fate(step_, fate, place(step_))}); }

  const Sweep& sweep_;
  Buffer sorted_;
  Symbol panel_ = Symbol::index("panel", sweep_.panels());
  Symbol step_ = Symbol::index("step", sweep_.steps());
  Symbol column_ = Symbol::index("column", sweep_.columns());
  Buffer copy_ =
      make_buffer("copy", Role::Local, sorted_->dtype, {sweep_.steps(), sweep_.columns()});
  Buffer fates_ = make_buffer("fates", Role::Local, DataType::Int32, {sweep_.steps()});
  Buffer overflows_ = make_buffer("overflows", Role::Local, DataType::Int32, {});
  Buffer placed_ = make_buffer("placed", Role::Local, DataType::Int32, {});
};

// ---- A tile's loops

/// `count` turns of `together` steps each, from step `first` of the sorted panel.
Stmt part_loop(const Sweep& sweep, const Buffer& sorted, const Dim& first, const Dim& count,
               int64_t together, Dot::Instruction instruction) {
  const Name name = sweep.loops.back().name();
  const Symbol turn = Symbol::index(name, sweep.steps());
  const Dim step = first + turn * Dim(together);
  // No entry can be outside this extent, so the hot loop is spared the test.
  const Symbols offsets = map_each(sequence(0, together), [&](int64_t i) {
    return Symbol::index(name + ".offset" + std::to_string(i), int64_t{UINT32_MAX} + 1);
  });
  const Dim weights = (sweep.panel * sweep.steps() + step) * sweep.columns();

  Block body = sweep.body;
  for_each_stmt(body, [&](Stmt& stmt) {
    auto* store = std::get_if<Store>(&stmt.kind);
    if (store == nullptr) return;
    const Exprs dots = map_each(sequence(0, together), [&](int64_t i) {
      const auto moved = [&](const Access& access) {
        const Dim position = access.position() - sweep.offset + offsets[i];
        return load(access.buffer, unflatten(position, access.buffer->shape));
      };
      return dot({instruction},
                 load(sorted, {weights + (i * sweep.columns()) + sweep.weights.index.back()}),
                 replace_loads(store->value->operands[1], moved));
    });
    store->value = together == 1 ? dots[0] : kernel::apply(Add, dots);
  });
  body = substitute(body, sweep.at(step));  // for the prefetches
  for (int64_t i = together; i-- > 0;) {
    body = {
        {DataIndex{offsets[i], as_index(load(sorted, sweep.entry(sweep.panel, step + i)))}, body}};
  }
  return {For{turn, count}, body};
}

Stmt in_parts(const Sweep& sweep, const Buffer& sorted) {
  const int64_t steps = sweep.steps();
  const Symbol couples = Symbol::index("couples", (steps / 2) + 1);
  const Symbol safe = Symbol::index("safe", steps + 1);
  const auto read = [&](const Symbol& symbol, int64_t entry, Block body) {
    return Stmt{DataIndex{symbol, as_index(load(sorted, sweep.entry(sweep.panel, entry)))},
                std::move(body)};
  };
  const Dim coupled = Dim(couples) * 2;
  return read(couples, steps,
              {read(safe, steps + 1,
                    {part_loop(sweep, sorted, 0, couples, 2, Vpmaddubsw),
                     part_loop(sweep, sorted, coupled, safe - coupled, 1, Vpmaddubsw),
                     part_loop(sweep, sorted, safe, steps - Dim(safe), 1, Vpmaddwd)})});
}

/// Stores and prefetches go to the same positions of a longer, flat buffer.
void redirect(Nest& nest, const Buffer& from, const Buffer& to) {
  std::ranges::replace(nest.params, from, to);
  for_each_stmt(nest.body, [&](Stmt& stmt) {
    auto* store = std::get_if<Store>(&stmt.kind);
    auto* hint = std::get_if<kernel::Prefetch>(&stmt.kind);
    if (store != nullptr && store->target.buffer == from)
      store->target = {to, {store->target.position()}};
    if (hint != nullptr && hint->buffer == from) hint->buffer = to;
  });
}

}  // namespace

std::vector<Nest> with_sparse_remainders(std::vector<Nest> nests, const Schedule& steps) {
  const auto asks = [](const Step& step) {
    const auto* tensorize = std::get_if<Tensorize>(&step);
    return tensorize != nullptr &&
           tensorize->instruction == kDotInstructions.at(static_cast<size_t>(Vpmaddubsw));
  };
  if (std::ranges::none_of(steps, asks)) return nests;
  // Sorting would mislead any second reader.
  Buffers sortable = prepared_buffers(nests);
  std::vector<Access> loads;
  for (const Nest& nest : nests) append(loads, loads_of(nest.body));
  std::erase_if(sortable, [&](const Buffer& buffer) {
    return std::ranges::count(loads, buffer, &Access::buffer) != 1;
  });

  for (Nest& nest : nests) {
    for_each_stmt(nest.body, [&](Stmt& stmt) {
      const auto sweep = sweep_of(stmt, sortable);
      if (!sweep) return;
      const Buffer& weights = sweep->weights.buffer;
      const Buffer sorted = make_buffer(weights->name, Role::Local, weights->dtype,
                                        {sweep->words() + (sweep->panels() * sweep->entries())});
      stmt = in_parts(*sweep, sorted);
      Nest& pack = *std::ranges::find(nests, weights, [](Nest& n) { return n.params.back(); });
      for (Nest* user : {&nest, &pack}) redirect(*user, weights, sorted);
      Sorter(*sweep, sorted).extend(pack);
    });
  }
  return nests;
}

}  // namespace minitvm::schedule
