#include "graph/object.h"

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

Types leaf_types(const Types& types) {
  Types leaves;
  for (const Type& type : types) {
    append(leaves, type.kind == Type::Kind::Tuple ? leaf_types(type.elements) : Types{type});
  }
  return leaves;
}

Types types_of(const Object& object) {
  return map_each(object, [](const Leaf& leaf) {
    const auto* tensor = std::get_if<Tensor>(&leaf);
    return tensor ? Type::tensor(tensor->dtype(), to_dims(tensor->shape())) : Type::pack();
  });
}

}  // namespace minitvm::ir::reference
