#include "graph/nn/product.h"

#include <algorithm>
#include <map>

#include "graph/nn/broadcast.h"
#include "graph/nn/contraction_order.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "support/base/error.h"

namespace minitvm::nn {
namespace {

void expect_one_type(const Array& a, const Array& b) {
  if (a.dtype() != b.dtype())
    fail("cannot multiply {} by {}", name_of(a.dtype()), name_of(b.dtype()));
}

/// This is an operand of einsum, with a label for each axis. A letter's label is its code, and an
/// ellipsis has -count to -1.
struct Labelled {
  Array array;
  Ints labels;
};

constexpr std::string_view kEllipsis = "...";

Ints parse_labels(std::string_view text, int64_t ellipsis_rank) {
  Ints labels;
  for (size_t i = 0; i < text.size(); ++i) {
    if (i == text.find(kEllipsis)) {
      for (int64_t label = -ellipsis_rank; label < 0; ++label) labels.push_back(label);
      i += kEllipsis.size() - 1;
    } else if ((text[i] >= 'a' && text[i] <= 'z') || (text[i] >= 'A' && text[i] <= 'Z')) {
      labels.push_back(text[i]);
    } else {
      fail("'{}' is no term of an einsum equation", text);
    }
  }
  return labels;
}

std::vector<Labelled> parse_operands(std::string_view text, const Arrays& operands) {
  if (std::ranges::count(text, ',') + 1 != std::ssize(operands)) {
    fail("'{}' does not describe {} operands", text, operands.size());
  }
  return map_each(operands, [&](const Array& operand) {
    const std::string_view term = text.substr(0, text.find(','));
    text.remove_prefix(std::min(term.size() + 1, text.size()));
    const auto rank = static_cast<int64_t>(operand.rank());
    const Ints labels = parse_labels(term, rank - std::ssize(parse_labels(term, 0)));
    if (std::ssize(labels) != rank) fail("'{}' does not describe {} axes", term, rank);
    return Labelled{operand, labels};
  });
}

Ints filtered(Ints labels, const std::function<bool(int64_t)>& keep) {
  std::erase_if(labels, std::not_fn(keep));
  return labels;
}

Ints distinct(Ints labels) {
  std::ranges::sort(labels);
  labels.erase(std::unique(labels.begin(), labels.end()), labels.end());
  return labels;
}

Ints places_of(const Ints& wanted, const Ints& labels) {
  return map_each(wanted, [&](int64_t label) { return int64_t(index_of(labels, label)); });
}

Array arranged(const Labelled& x, const Ints& labels) {
  return transpose(x.array, places_of(labels, x.labels));
}

Labelled diagonal(const Labelled& x) {
  const Ints labels = distinct(x.labels);
  if (labels.size() == x.labels.size()) return x;
  const Dims shape = pick(x.array.shape(), places_of(labels, x.labels));
  const auto index = [&](int64_t axis) { return coordinate(x.array.builder(), shape, axis); };
  return {gather(x.array, map_each(places_of(x.labels, labels), index)), labels};
}

Labelled summed_but_for(const Labelled& x, const Ints& needed) {
  const Ints kept = filtered(x.labels, [&](int64_t label) { return contains(needed, label); });
  return {sum(x.array, complement(places_of(kept, x.labels), x.labels.size())), kept};
}

/// Every label of one operand is in the other or in `needed`.
Labelled contract(const Labelled& a, const Labelled& b, const Ints& needed) {
  const Ints shared = filtered(a.labels, [&](int64_t label) { return contains(b.labels, label); });
  const auto is_own = [&](int64_t label) { return !contains(shared, label); };
  const Ints batch = filtered(shared, [&](int64_t label) { return contains(needed, label); });
  const Ints depth = filtered(shared, [&](int64_t label) { return !contains(needed, label); });
  const Ints outer = joined(batch, filtered(a.labels, is_own));
  const Ints columns = filtered(b.labels, is_own);
  const ir::Contract op{std::ssize(batch), std::ssize(depth), a.array.dtype()};
  return {emit(op, {arranged(a, joined(outer, depth)),
                    arranged(b, joined(joined(batch, depth), columns))}),
          joined(outer, columns)};
}

Labelled contract_all(std::vector<Labelled> terms, const Ints& output,
                      const std::map<int64_t, Dim>& extents) {
  const auto needed_beyond = [&](const Ints& taken) {
    Ints needed = output;
    for (const int64_t i : complement(taken, terms.size())) append(needed, terms[i].labels);
    return needed;
  };
  for (const int64_t i : sequence(0, terms.size())) {
    terms[i] = summed_but_for(terms[i], needed_beyond({i}));
  }
  const std::vector<Ints> labels =
      map_each(terms, [](const Labelled& term) { return term.labels; });
  for (const auto& [i, j] : contraction_order(labels, output, extents)) {
    terms[i] = contract(terms[i], terms[j], needed_beyond({i, j}));
    terms[j].labels.clear();
  }
  return terms[0];
}

}  // namespace

Array matmul(const Array& a, const Array& b, std::optional<DataType> accumulator) {
  if (a.rank() == 0 || b.rank() == 0) fail("a matrix product takes no scalars");
  if (!accumulator) {
    expect_one_type(a, b);
    return cast(matmul(a, b, widened(a.dtype())), a.dtype());
  }
  // Whichever side has no batch axes is used as it is, never copied for each batch.
  if (b.rank() <= 2) return emit(ir::Contract{0, 1, *accumulator}, {a, b});
  if (a.rank() <= 2) {
    const Array result = emit(ir::Contract{0, 1, *accumulator}, {a, move_axis(b, -2, 0)});
    return a.rank() == 1 ? result : move_axis(result, 0, -2);
  }
  const Dims batch =
      broadcast_shape(part(a.shape(), 0, a.rank() - 2), part(b.shape(), 0, b.rank() - 2));
  const auto batched = [&](const Array& x) {
    return broadcast_to(x, joined(batch, part(x.shape(), x.rank() - 2)));
  };
  return emit(ir::Contract{std::ssize(batch), 1, *accumulator}, {batched(a), batched(b)});
}

Array einsum(std::string_view equation, const Arrays& operands) {
  std::string text(equation);
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  const std::vector<Labelled> terms = parse_operands(text.substr(0, arrow), operands);

  Ints all;
  std::map<int64_t, Dim> extents;
  for (const auto& [array, labels] : terms) {
    expect_one_type(operands[0], array);
    append(all, labels);
    for (size_t i = 0; i < labels.size(); ++i) {
      Dim& extent = extents.try_emplace(labels[i], 1).first->second;
      extent = broadcast_extent(extent, array.shape()[i]);
    }
  }
  const auto is_implied = [&](int64_t label) {
    return label < 0 || std::ranges::count(all, label) == 1;
  };
  const Ints output =
      arrow == std::string::npos
          ? filtered(distinct(all), is_implied)
          : parse_labels(text.substr(arrow + 2), all.empty() ? 0 : -std::ranges::min(all));
  if (!std::ranges::includes(distinct(all), distinct(output)) ||
      distinct(output).size() != output.size()) {
    fail("the output of '{}' repeats a letter, or has one that no operand has", equation);
  }

  const auto at_full_size = [&](const Labelled& term) {
    const Dims shape = map_each(term.labels, [&](int64_t label) { return extents.at(label); });
    return diagonal({broadcast_to(widen(term.array), shape), term.labels});
  };
  const Labelled result = contract_all(map_each(terms, at_full_size), output, extents);
  return cast(arranged(result, output), operands[0].dtype());
}

}  // namespace minitvm::nn
