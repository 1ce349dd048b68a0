#include "transform/autodiff/tangents.h"

#include "graph/ir/infer.h"
#include "graph/ir/tuples.h"
#include "graph/nn/array.h"
#include "support/base/error.h"
#include "transform/autodiff/activity.h"

namespace minitvm::autodiff {

using namespace ir;

namespace {

Value with_dtype(Builder& builder, Value leaf, DataType dtype) {
  return builder.type(leaf).is_tensor() ? nn::cast({builder, leaf}, dtype).value() : leaf;
}

}  // namespace

Value zeros(Builder& builder, const Type& type) {
  const Values leaves = map_each(leaf_types({type}), [&](const Type& leaf) {
    return leaf.is_tensor() ? nn::full(builder, leaf.shape, Scalar::from_int(leaf.dtype, 0)).value()
                            : builder.apply(Pack{});
  });
  return put_together(builder, {type}, leaves)[0];
}

Value or_zeros(Builder& builder, const std::optional<Value>& value, const Type& type) {
  return value ? conform(builder, *value, type) : zeros(builder, type);
}

Value add(Builder& builder, Value a, Value b) {
  Values sums = take_apart(builder, {a});
  const Values others = take_apart(builder, {b});
  for (size_t i = 0; i < sums.size(); ++i) {
    const Type& type = builder.type(sums[i]);
    if (!is_differentiable(type)) continue;
    sums[i] =
        builder.apply(type.is_tensor() ? Op(Map{ScalarOp::Add}) : AddPacks{}, {sums[i], others[i]});
  }
  return put_together(builder, {builder.type(a)}, sums)[0];
}

Value conform(Builder& builder, Value value, const Type& type) {
  if (builder.type(value) == type) return value;
  Values leaves = take_apart(builder, {value});
  const Types wanted = leaf_types({type});
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (wanted[i].is_tensor()) leaves[i] = builder.apply(Reshape{wanted[i].shape}, {leaves[i]});
  }
  return put_together(builder, {type}, leaves)[0];
}

Value conform_checked(Builder& builder, Value value, const Type& type, const std::string& what) {
  const Type given = builder.type(value);
  const Require fits = equal_extents(extents_of({given}), extents_of({type}),
                                     "a " + what + " has the extents {}, and its value {}");
  if (!same_structure({given}, {type}) || never(fits.condition)) {
    fail("a {} is {}, and its value is {}", what, to_string(given), to_string(type));
  }
  builder.require(fits);
  return conform(builder, value, type);
}

Value pack_derivatives(Builder& builder, const Values& derivatives) {
  Values fields;
  for (const Value leaf : take_apart(builder, derivatives)) {
    if (!is_differentiable(builder.type(leaf))) continue;
    fields.push_back(with_dtype(builder, leaf, widened(builder.dtype(leaf))));
  }
  return builder.apply(Pack{}, fields);
}

Values unpack_derivatives(Builder& builder, Value pack, const Types& types) {
  Types held = leaf_types(types);
  std::erase_if(held, std::not_fn(is_differentiable));
  for (Type& type : held) type.dtype = widened(type.dtype);
  const Values fields = builder.emit(Unpack{held}, {pack});
  auto next = fields.begin();
  return put_together(builder, types, map_each(leaf_types(types), [&](const Type& type) {
                        return is_differentiable(type) ? with_dtype(builder, *next++, type.dtype)
                                                       : zeros(builder, type);
                      }));
}

}  // namespace minitvm::autodiff
