#include "onnx/import/forms.h"

#include <algorithm>
#include <array>

#include "onnx/import/unsupported.h"

namespace minitvm::onnx {
namespace {

using nn::Array;
using nn::Arrays;

constexpr DataType kWhich = DataType::Int32;

bool is_tensor_or_variant(const ir::Type& type) { return type.is_tensor() || is_variant(type); }

bool are_one_alternative(const ir::Type& a, const ir::Type& b, Lengths lengths) {
  const auto is_list = [](const ir::Type& type) {
    return type.dtype == DataType::Int64 && type.rank() == 1 && type.shape[0].as_constant();
  };
  return lengths == Lengths::Kept && is_list(a) && is_list(b) ? a == b : a.rank() == b.rank();
}

ir::Type variant_of_both(const ir::Type& a, const ir::Type& b, Lengths lengths) {
  ir::Types all;
  for (const ir::Type& type : joined(alternatives_of(a), alternatives_of(b))) {
    const auto is_same = [&](const ir::Type& old) {
      return are_one_alternative(old, type, lengths);
    };
    if (std::ranges::none_of(all, is_same)) all.push_back(type);
  }
  return all.size() == 1 ? all[0] : ir::Type::tuple(joined({ir::Type::tensor(kWhich, {})}, all));
}

ir::Type common_type(const ir::Type& a, const ir::Type& b, Lengths lengths) {
  const auto is_optional = [](const ir::Type& type) {
    return form_of(type) == Form::Nothing || form_of(type) == Form::Maybe;
  };
  if (is_optional(a) || is_optional(b)) {
    ir::Types held;
    for (const ir::Type& type : {a, b}) {
      if (form_of(type) != Form::Nothing)
        held.push_back(is_optional(type) ? type.elements[1] : type);
    }
    if (held.empty()) return a;
    return ir::Type::tuple(
        {ir::Type::tensor(DataType::Bool, {}), common_type(held.front(), held.back(), lengths)});
  }
  if (is_tensor_or_variant(a) && is_tensor_or_variant(b)) return variant_of_both(a, b, lengths);
  if (form_of(a) == Form::Texts && form_of(b) == Form::Texts) {
    return ir::Type::tuple({table_type_for(a.elements[0], b.elements[0]), a.elements[1]});
  }
  const auto is_sequence = [](const ir::Type& type) {
    return form_of(type) == Form::List || form_of(type) == Form::Table;
  };
  return is_sequence(a) && is_sequence(b) ? table_type_for(a, b) : a;
}

Array in_form_of(const Array& value, const ir::Type& type);

/// Gives a value of the type's structure, to stand for one that is absent. It keeps the extents
/// that are fixed, so that they stay so after a branch.
Array placeholder(ir::Builder& builder, const ir::Type& type) {
  if (contains(std::array{Form::Strings, Form::Texts, Form::Map}, form_of(type))) {
    refuse("strings and maps are not supported in an optional that may be empty");
  }
  if (!is_tensor_or_variant(type)) {
    return in_form_of(list_of(builder, type.elements[0].dtype, {}), type);
  }
  const ir::Type first = alternatives_of(type)[0];
  const Dims shape =
      map_each(first.shape, [](const Dim& n) { return Dim(n.as_constant().value_or(0)); });
  return in_form_of(nn::full(builder, shape, Scalar::from_int(first.dtype, 0)), type);
}

Array as_variant(const Array& tensor, const ir::Type& type) {
  ir::Builder& builder = tensor.builder();
  const ir::Types all = alternatives_of(type);
  size_t which = index_of(all, tensor.type());
  for (const Lengths lengths : {Lengths::Kept, Lengths::Merged}) {
    const auto fits = [&](const ir::Type& one) {
      return are_one_alternative(one, tensor.type(), lengths);
    };
    if (which == all.size()) which = std::ranges::find_if(all, fits) - all.begin();
  }
  if (which == all.size()) return tensor;
  Arrays members{nn::scalar(builder, static_cast<int64_t>(which), kWhich)};
  for (size_t i = 0; i < all.size(); ++i) {
    members.push_back(i == which ? tensor : placeholder(builder, all[i]));
  }
  return tuple_of(builder, members);
}

/// Converts whichever tensor the variant holds, if that is the `first` or a later one.
Array converted_variant(const Array& variant, const ir::Type& type, int64_t first = 0) {
  const auto held = [&] { return in_form_of(alternative(variant, first), type); };
  if (first + 1 == std::ssize(alternatives_of(variant.type()))) return held();
  ir::Builder& builder = variant.builder();
  const auto later = [&](const ir::Values& /*none*/) {
    return ir::Values{converted_variant(variant, type, first + 1).value()};
  };
  return {builder,
          builder.branch(
              holds_alternative(variant, first).value(),
              [&](const ir::Values& /*none*/) { return ir::Values{held().value()}; }, later)[0]};
}

Array in_form_of(const Array& value, const ir::Type& type) {
  ir::Builder& builder = value.builder();
  const Form form = form_of(value.type());
  if (form_of(type) == Form::Maybe) {
    const ir::Type& inner = type.elements[1];
    if (form == Form::Nothing)
      return tuple_of(builder, {is_present(value), placeholder(builder, inner)});
    const Array held = form == Form::Maybe ? member(value, 1) : value;
    return tuple_of(builder, {is_present(value), in_form_of(held, inner)});
  }
  if (form == Form::Variant) return value.type() == type ? value : converted_variant(value, type);
  if (form == Form::Tensor) return is_variant(type) ? as_variant(value, type) : value;
  if (form == Form::Texts && form_of(type) == Form::Texts) {
    return tuple_of(builder, {in_form_of(member(value, 0), type.elements[0]), member(value, 1)});
  }
  if (form_of(type) != Form::Table) return value;
  return as_table(value, type.elements[1].shape[1].constant_term());
}

}  // namespace

ir::Types common_types(const ir::Types& a, const ir::Types& b, Lengths lengths) {
  return map_each(sequence(0, a.size()),
                  [&](int64_t i) { return common_type(a[i], b[i], lengths); });
}

Arrays in_forms_of(const Arrays& values, const ir::Types& types) {
  return map_each(sequence(0, types.size()),
                  [&](int64_t i) { return in_form_of(values[i], types[i]); });
}

ir::Types alternatives_of(const ir::Type& type) {
  return is_variant(type) ? part(type.elements, 1) : ir::Types{type};
}

Array holds_alternative(const Array& variant, int64_t which) {
  return equal(member(variant, 0), which);
}

Array alternative(const Array& variant, int64_t which) { return member(variant, which + 1); }

}  // namespace minitvm::onnx
