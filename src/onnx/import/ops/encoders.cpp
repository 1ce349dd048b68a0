// These operators of ai.onnx.ml look numbers or strings up among their keys.

#include <set>

#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/math.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "onnx/import/containers.h"
#include "onnx/import/ops/classical.h"
#include "onnx/import/strings.h"
#include "onnx/tensor.h"

namespace minitvm::onnx {
namespace {

/// Gives the items of whichever attribute PREFIX_* the node has.
Items items_named(const Node& n, std::string_view prefix) {
  const auto name = [&](std::string_view kind) { return fmt::format("{}_{}", prefix, kind); };
  if (n.has(name("tensor"))) return tensor_items(n, name("tensor"));
  if (n.has(name("strings"))) return n.get<proto::Texts>(name("strings"));
  if (n.has(name("floats"))) return n.numbers(name("floats"));
  return n.get<Ints>(name("int64s"));
}

Items reversed(Items items) {
  std::visit([](auto& all) { std::ranges::reverse(all); }, items);
  return items;
}

/// Gives the one item that stands for a missing key. It is of the same kind as the values.
Items default_item(const Node& n, const Items& values) {
  if (n.has("default_tensor")) return tensor_items(n, "default_tensor");
  const Overloaded usual{[&](const Ints&) { return Items(Ints{n.integer("default_int64", -1)}); },
                         [&](const std::vector<double>&) {
                           return Items(std::vector{n.number("default_float", -0.0)});
                         },
                         [&](const proto::Texts&) {
                           const bool is_given = n.has("default_string");
                           return Items(proto::Texts{
                               is_given ? n.get<std::string_view>("default_string") : "_Unused"});
                         }};
  return std::visit(usual, values);
}

/// Replaces each element of X with the value of the first key that equals it.
Array translated(const Node& n, const Items& keys, const Items& values) {
  if (item_count(keys) != item_count(values)) fail("there are not as many values as keys");
  const Items otherwise = default_item(n, values);
  if (otherwise.index() != values.index() || item_count(otherwise) != 1) {
    fail("the default is not one element of the values' type");
  }
  const auto after_default = [&]<class List>(const List& all) {
    return Items(joined(std::get<List>(otherwise), all));
  };
  Array places = positions_among(keys, n.any("X")) + 1;
  // Before version 4 ONNX Runtime gives NaN the default, even if it is a key.
  if (std::holds_alternative<std::vector<double>>(keys) && n.scope().context().model.ml_opset < 4) {
    places = where(is_nan(n["X"]), 0, places);
  }
  return items_at(std::visit(after_default, values), places);
}

/// Maps strings to integers or the reverse, whichever the input has. Here the last key counts.
Array paired(const Node& n, const proto::Texts& strings, const Ints& integers) {
  return is_strings(n.any("X")) ? translated(n, reversed(strings), reversed(integers))
                                : translated(n, reversed(integers), reversed(strings));
}

Array category_mapper(const Node& n) {
  return paired(n, n.get<proto::Texts>("cats_strings"), n.get<Ints>("cats_int64s"));
}

Array label_encoder(const Node& n) {
  if (n.has("classes_strings")) {
    const auto& classes = n.get<proto::Texts>("classes_strings");
    return paired(n, classes, sequence(0, classes.size()));
  }
  const Array y = translated(n, items_named(n, "keys"), items_named(n, "values"));
  if (is_strings(y)) return y;
  if (n.has("values_tensor")) return cast(y, n.tensor("values_tensor").dtype());
  return is_float(y.dtype()) ? cast(y, DataType::Float32) : y;
}

Array one_hot_encoder(const Node& n) {
  const Items categories = items_named(n, "cats");
  const int64_t count = item_count(categories);
  const Array x = is_strings(n.any("X")) ? n.any("X") : cast(n["X"], DataType::Int64);
  // A category that is listed twice has the later column.
  const Array from_end = positions_among(reversed(categories), x);
  if (!n.flag("zeros", true)) {
    const Array unknown = reduce_all(ScalarOp::Add, cast(less(from_end, 0), DataType::Int64));
    const Dim total = n.builder().read(unknown.value(), {0, kMaxExtent});
    n.builder().require({equal(total, 0), "{} values are in no category", {total}});
  }
  const Array column = unsqueeze(count - 1 - from_end, {-1});
  return cast(equal(column, nn::iota(n.builder(), count)), DataType::Float32);
}

Array dict_vectorizer(const Node& n) {
  const auto [keys, values] = entries_of(n.any("X"));
  if (values.rank() != 1) fail("the input is a list of maps, not one");
  const Items words = n.has("string_vocabulary") ? Items(n.get<proto::Texts>("string_vocabulary"))
                                                 : Items(n.get<Ints>("int64_vocabulary"));
  const auto repeats = [](const auto& all) {
    return std::set(all.begin(), all.end()).size() < all.size();
  };
  if (std::visit(repeats, words)) refuse("a vocabulary that has a word twice is not supported");
  const Array zeros = broadcast_to(nn::scalar(n.builder(), 0, values.dtype()), {item_count(words)});
  return unsqueeze(scatter(zeros, {positions_among(words, keys)}, values), {0});
}

}  // namespace

Operators encoder_operators() {
  return {
      {"ai.onnx.ml.CategoryMapper", "X", "cats_int64s cats_strings default_int64 default_string",
       category_mapper},
      {"ai.onnx.ml.DictVectorizer", "X", "int64_vocabulary string_vocabulary", dict_vectorizer},
      {"ai.onnx.ml.LabelEncoder", "X",
       "classes_strings default_float default_int64 default_string default_tensor keys_floats "
       "keys_int64s keys_strings keys_tensor values_floats values_int64s values_strings "
       "values_tensor",
       label_encoder},
      {"ai.onnx.ml.OneHotEncoder", "X", "cats_int64s cats_strings zeros", one_hot_encoder},
  };
}

}  // namespace minitvm::onnx
