#include "onnx/import/branches.h"

#include <algorithm>

#include "onnx/import/unsupported.h"

namespace minitvm::onnx {
namespace {

using nn::Array;
using nn::Arrays;

ir::Region region_of(ir::Builder& builder, const Side& side) {
  return builder.region({}, [&](const ir::Values& /*none*/) { return nn::values_of(side()); });
}

/// Gives the side's region, or the reason why it cannot be built.
std::variant<ir::Region, std::string> attempt(Context& context, const Side& side) {
  if (--context.builds_left < 0) refuse("the model's branches nest too deeply to be built");
  const auto before = std::tuple(context.builder.source, context.opset, context.seeds);
  try {
    return region_of(context.builder, side);
  } catch (const Unsupported&) {
    throw;
  } catch (const Error& error) {
    if (!context.needs.empty()) throw;
    std::tie(context.builder.source, context.opset, context.seeds) = before;
    return error.what();
  }
}

}  // namespace

Arrays either(Context& context, const Array& condition, const Side& if_true, const Side& if_false,
              Lengths lengths, const OnMismatch& on_mismatch) {
  ir::Builder& builder = context.builder;
  auto yes = attempt(context, if_true);
  auto no = attempt(context, if_false);
  if (yes.index() == 1 && no.index() == 1) throw Error(std::get<1>(yes));
  if (yes.index() != no.index()) {
    const bool must_hold = yes.index() == 0;
    const Dim flag = builder.read(cast(condition, DataType::Int64).value(), {0, 1});
    builder.require({equal(flag, must_hold ? 1 : 0), std::get<1>(must_hold ? no : yes)});
    return must_hold ? if_true() : if_false();
  }

  std::vector<ir::Region> regions = moved(std::get<0>(std::move(yes)), std::get<0>(std::move(no)));
  const ir::Types first = builder.types(regions[0].results);
  const ir::Types second = builder.types(regions[1].results);
  if (first.size() != second.size()) fail("its outputs depend on the rank of an input");
  const ir::Types forms = common_types(first, second, lengths);
  if (on_mismatch && !ir::same_structure(first, second) && std::ranges::any_of(forms, is_variant)) {
    on_mismatch(first, second);
  }
  if (!std::ranges::all_of(joined(forms, joined(first, second)), &ir::Type::is_tensor)) {
    const auto in_common_forms = [&](const Side& side) {
      return region_of(builder, [&] { return in_forms_of(side(), forms); });
    };
    regions[0] = in_common_forms(if_true);
    regions[1] = in_common_forms(if_false);
  }
  if (!ir::same_structure(builder.types(regions[0].results), builder.types(regions[1].results))) {
    fail("one branch gives {} and the other {}", to_string(first), to_string(second));
  }
  return nn::arrays_of(builder, builder.emit(ir::If{}, {condition.value()}, std::move(regions)));
}

Arrays for_each_value(Context& context, const Array& number, int64_t first, int64_t last,
                      std::string_view what, const std::function<Arrays(int64_t)>& build) {
  const Dim value = context.builder.read(number.value());
  context.builder.require({at_most(first, value) & at_most(value, last),
                           fmt::format("the {} {{}} is out of range", what),
                           {value}});
  // A binary search keeps the branches shallow, which matters since each may be built three times.
  const std::function<Arrays(int64_t, int64_t)> among = [&](int64_t low, int64_t high) {
    if (low == high) return build(low);
    const int64_t middle = low + ((high - low) / 2);
    return either(
        context, less_equal(number, middle), [&] { return among(low, middle); },
        [&] { return among(middle + 1, high); }, Lengths::Merged);
  };
  return among(first, last);
}

Arrays for_each_variant(Context& context, const Arrays& values,
                        const std::function<Arrays(const Arrays&)>& build) {
  const auto found = std::ranges::find_if(values, is_variant, &Array::type);
  if (found == values.end()) return build(values);
  const Array variant = *found;
  const int64_t last = std::ssize(alternatives_of(variant.type())) - 1;
  const std::function<Arrays(int64_t)> from = [&](int64_t which) {
    const Side holds_it = [&] {
      Arrays chosen = values;
      for (Array& value : chosen) {
        if (value.value() == variant.value()) value = alternative(variant, which);
      }
      return for_each_variant(context, chosen, build);
    };
    if (which == last) return holds_it();
    return either(
        context, holds_alternative(variant, which), holds_it, [&] { return from(which + 1); },
        Lengths::Kept);
  };
  return from(0);
}

}  // namespace minitvm::onnx
