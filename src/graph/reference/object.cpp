#include "graph/reference/object.h"

#include <array>

#include "support/base/scalar_op.h"

namespace minitvm::ir::reference {

Record::~Record() {
  while (!fields.empty()) {
    const Leaf last = std::move(fields.back());
    fields.pop_back();
    const auto* pack = std::get_if<std::shared_ptr<Record>>(&last);
    if (pack == nullptr || pack->use_count() != 1) continue;
    // That record dies with `last`. Taking its fields leaves its destructor nothing to do.
    std::ranges::move((*pack)->fields, std::back_inserter(fields));
    (*pack)->fields.clear();
  }
}

std::optional<Leaf> add_packs(const Leaf& a, const Leaf& b) {
  using Pointer = std::shared_ptr<Record>;
  Leaf total = a;
  // Each entry is a pack that still has to have another added to it.
  std::vector<std::pair<Pointer*, Pointer>> pending{
      {&std::get<Pointer>(total), std::get<Pointer>(b)}};
  while (!pending.empty()) {
    const auto [sum, other] = pending.back();
    pending.pop_back();
    if (!*sum || !other) {
      if (!*sum) *sum = other;
      continue;
    }
    if (types_of((*sum)->fields) != types_of(other->fields)) return std::nullopt;
    *sum = std::make_shared<Record>((*sum)->fields);
    for (size_t i = 0; i < other->fields.size(); ++i) {
      Leaf& field = (*sum)->fields[i];
      if (auto* pack = std::get_if<Pointer>(&field)) {
        pending.emplace_back(pack, std::get<Pointer>(other->fields[i]));
        continue;
      }
      const Tensor& x = std::get<Tensor>(field);
      if (!is_float(x.dtype()) || is_narrow_float(x.dtype())) return std::nullopt;
      Tensor added(x.dtype(), x.shape());
      for (int64_t k = 0; k < x.size(); ++k) {
        const std::array terms{element(x, k), element(std::get<Tensor>(other->fields[i]), k)};
        set_element(added, k, evaluate(ScalarOp::Add, terms));
      }
      field = added;
    }
  }
  return total;
}

Types types_of(const Object& object) {
  return map_each(object, [](const Leaf& leaf) {
    const auto* tensor = std::get_if<Tensor>(&leaf);
    return tensor ? Type::tensor(tensor->dtype(), to_dims(tensor->shape())) : Type::pack();
  });
}

}  // namespace minitvm::ir::reference
