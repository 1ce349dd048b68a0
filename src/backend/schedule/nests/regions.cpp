#include "backend/schedule/nests/regions.h"

#include <optional>

#include "support/symbolic/bounds.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;

/// The condition's slack divided by its common factor, which for integers is an equivalent test.
Dim reduced(const Condition& condition) {
  int64_t common = 0;
  for (const Term& term : condition.slack.terms()) common = std::gcd(common, term.coefficient);
  return floordiv(condition.slack, std::max<int64_t>(common, 1));
}

SymbolSet indices_in(const Dim& dim) {
  SymbolSet symbols = symbols_of(dim);
  std::erase_if(symbols, std::not_fn(&Symbol::is_index));
  return symbols;
}

/// The width of the span that a window reads from a clamped row, as in min(row, last) + tap. The
/// clamp can only narrow it, so it is left out.
std::optional<Dim> width_of_window(Dim index, const SymbolSet& varying) {
  const auto is_clamp = [](const Term& term) {
    const Atom& atom = *term.factors[0];
    return term.coefficient == 1 && term.factors.size() == 1 && atom.kind == Atom::Kind::Min &&
           atom.operands.size() == 2 &&
           indices_in(atom.operands[0]).empty() != indices_in(atom.operands[1]).empty();
  };
  const auto clamp = std::ranges::find_if(index.terms(), is_clamp);
  if (clamp == index.terms().end()) return std::nullopt;
  const Dims& sides = clamp->factors[0]->operands;
  index = index - Dim(*clamp) + sides[indices_in(sides[0]).empty() ? 1 : 0];
  const auto low = lower_bound(index, varying);
  const auto high = upper_bound(index, varying);
  return low && high && (*high - *low).as_constant() ? std::optional(*high - *low + 1)
                                                     : std::nullopt;
}

/// The span of one axis that the loads read for given values of the `fixed` variables.
Span span_read(const std::vector<Access>& loads, size_t axis, const SymbolSet& fixed,
               const std::vector<Condition>& facts) {
  Span whole{0, loads[0].buffer->shape[axis]};
  std::optional<Dim> first;
  std::optional<Dim> last;
  std::optional<Dim> window;
  bool is_clamped = false;
  for (const Access& access : loads) {
    const std::optional<Dim> free = unclamped(access.index[axis], whole.extent - 1);
    const Dim& index = free ? *free : access.index[axis];
    is_clamped |= free.has_value();
    SymbolSet varying = indices_in(index);
    std::erase_if(varying, [&](const Symbol& symbol) { return fixed.contains(symbol); });
    const auto low = lower_bound(index, varying);
    const auto high = upper_bound(index, varying);
    if (!low || !high) return whole;
    first = min(first.value_or(*low), *low);
    last = max(last.value_or(*high), *high);
    if (loads.size() == 1 && !free) window = width_of_window(index, varying);
  }
  const Dim exact = window.value_or(*last - *first + 1);
  const auto extent = upper_bound(exact, indices_in(exact));
  if (!extent || (is_clamped && is_at_most(whole.extent, *extent))) return whole;
  // Clamping never widens the span, but moves it back if it starts past the end.
  const Condition starts_inside = at_most(*first, whole.extent - 1);
  if (is_clamped && !is_implied(starts_inside, facts)) first = min(*first, whole.extent - 1);
  // The loops over an overhang at the start would need tests, so a span that has everything is cut.
  if (first->as_constant().value_or(0) < 0 && is_at_most(whole.extent - 1, *last)) return whole;
  // A small constant extent is worth an overhang, since it can be a register tile.
  constexpr int64_t kOverhang = 256;
  const bool is_tile = exact.as_constant() && (is_clamped || exact.constant_term() - kOverhang <=
                                                                 whole.extent.range().high);
  if (!is_tile && (*extent == whole.extent || !is_at_most(*extent, whole.extent))) return whole;
  return {*first, max(*extent, 0)};
}

}  // namespace

std::optional<Dim> unclamped(const Dim& index, const Dim& last) {
  const Atom* atom = index.as_atom();
  if (atom == nullptr || atom->kind != Atom::Kind::Min || atom->operands.size() != 2 ||
      !contains(atom->operands, last)) {
    return std::nullopt;
  }
  return atom->operands[atom->operands[0] == last ? 1 : 0];
}

bool is_implied(const Condition& claim, const std::vector<Condition>& facts) {
  return always(claim) || std::ranges::any_of(facts, [&](const Condition& fact) {
           return is_at_most(reduced(fact), reduced(claim));
         });
}

Region region_read(const std::vector<Access>& loads, const SymbolSet& fixed,
                   const std::vector<Condition>& facts) {
  return map_each(sequence(0, loads[0].index.size()),
                  [&](int64_t axis) { return span_read(loads, axis, fixed, facts); });
}

Region as_line_buffer(Region region, const Symbol& loop) {
  const auto moves = [&](const Span& span) { return mentions(span.start, loop); };
  const auto sliding = std::ranges::find_if(region, moves);
  if (sliding == region.end()) return region;
  const auto step = stride_of(sliding->start, loop).value_or(0).as_constant();
  const auto window = sliding->extent.as_constant();
  if (std::ranges::count_if(region, moves) > 1 || !window || step.value_or(0) <= 0 ||
      *step >= *window) {
    return region;
  }
  const Dim kept = min(loop, 1) * (*window - *step);
  *sliding = {sliding->start + kept, *window - kept, *window};
  return region;
}

}  // namespace minitvm::schedule
