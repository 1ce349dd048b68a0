// These operators draw random numbers.

#include "graph/nn/random.h"

#include "graph/ir/markers.h"
#include "graph/nn/activation.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "onnx/import/ops/table.h"
#include "onnx/tensor.h"

namespace minitvm::onnx {
namespace {

/// Nodes with the same `seed` attribute draw the same numbers, whatever they are called and in
/// every session. Any other node draws numbers of its own.
Array key_of(const Node& n) {
  const Seeds& seeds = n.scope().context().seeds.value();
  const auto key = [](const Array& seed, std::string_view identity) {
    uint64_t number = 0;
    for (const unsigned char letter : identity) number = nn::derived_key(number, letter);
    return derived_key(seed, Scalar::from_bits(DataType::UInt64, number));
  };
  if (n.has("seed")) {
    const bool is_integer_seed = n.message().op_type == "Dropout";
    return key(seeds.run, is_integer_seed ? fmt::format("{}", n.get<int64_t>("seed"))
                                          : fmt::format("{}", n.get<double>("seed")));
  }
  const proto::Texts& outputs = n.message().outputs;
  return key(seeds.whole,
             fmt::format("{} {}", n.builder().source, outputs.empty() ? "" : outputs[0]));
}

DataType drawn_type(const Node& n) {
  if (n.has("dtype")) return to_data_type(n.get<int64_t>("dtype"));
  return n.has_input("input") ? n["input"].dtype() : DataType::Float32;
}

Dims drawn_shape(const Node& n) {
  return n.has_input("input") ? n["input"].shape() : to_dims(n.get<Ints>("shape"));
}

Array random_uniform(const Node& n) {
  const double low = n.number("low", 0);
  const Array unit = uniform(key_of(n), drawn_shape(n), drawn_type(n));
  return cast(unit * (n.number("high", 1) - low) + low, drawn_type(n));
}

Array random_normal(const Node& n) {
  return cast(normal(key_of(n), drawn_shape(n)) * n.number("scale", 1) + n.number("mean", 0),
              drawn_type(n));
}

Array bernoulli(const Node& n) {
  return cast(less(uniform(key_of(n), n["input"].shape()), cast(n["input"], DataType::Float64)),
              drawn_type(n));
}

Array multinomial(const Node& n) {
  const Array logits = cast(n.of_rank("input", 2), DataType::Float64);
  const Array bounds = unsqueeze(cumsum(softmax(logits, {1}), 1), {1});
  const Dims shape{logits.extent(0), n.has("sample_size") ? n.positive("sample_size") : 1, 1};
  const Array draws = uniform(key_of(n), shape) * slice(bounds, 2, logits.extent(1) - 1, 1);
  const Array classes = sum(cast(less_equal(bounds, draws), DataType::Int64), {2});
  return cast(classes, to_data_type(n.integer("dtype", static_cast<int64_t>(DataType::Int32))));
}

/// Drops each element with the probability `ratio`, and gives the result and the mask.
Arrays drop_elements(const Array& x, const Array& ratio, const Array& key) {
  const Array is_kept = greater_equal(uniform(key, x.shape()), cast(ratio, DataType::Float64));
  const Array wide = widen(x);
  return {cast(where(is_kept, wide / (1 - cast(ratio, wide.dtype())), 0), x.dtype()), is_kept};
}

/// The result is a tagged composite whose first operands are the data and the ratio. The trainer
/// looks for that tag, and drops elements whatever `training_mode` says.
Arrays dropout(const Node& n) {
  const auto is_zero = [&](std::string_view input) {
    const std::optional<Scalar> number =
        n.has_input(input) ? n.certain_number(input) : std::nullopt;
    return number && number->to_double() == 0;
  };
  const bool may_drop =
      n.has_input("training_mode") && !is_zero("training_mode") && !is_zero("ratio");
  ir::Builder& builder = n.builder();
  const Scalar usual_ratio = Scalar::from_double(DataType::Float32, n.number("ratio", 0.5));
  Arrays operands{
      n["data"], n.has_input("ratio") ? n.scalar_input("ratio") : nn::scalar(builder, usual_ratio)};
  if (may_drop)
    append(operands, Arrays{cast(n.scalar_input("training_mode"), DataType::Bool), key_of(n)});

  const auto body = [&](const ir::Values& params) {
    const Arrays x = nn::arrays_of(builder, params);
    if (may_drop) return values_of(drop_elements(x[0], where(x[2], x[1], 0), x[3]));
    return nn::values_of(
        {x[0], nn::full(builder, x[0].shape(), Scalar::from_int(DataType::Bool, 1))});
  };
  const Arrays results = nn::arrays_of(
      builder, builder.composite({std::string(ir::kDropout)}, values_of(operands), body));
  return {results[0], cast(results[1], n.opset() < 10 ? n["data"].dtype() : DataType::Bool)};
}

}  // namespace

Operators random_operators() {
  return {
      {"Bernoulli", "input", "dtype seed", bernoulli, Trait::Random},
      {"Dropout", "data ratio training_mode", "is_test ratio seed", dropout,
       Trait::RandomInTraining},
      {"Multinomial", "input", "dtype sample_size seed", multinomial, Trait::Random},
      {"RandomNormal", "", "dtype mean scale seed shape", random_normal, Trait::Random},
      {"RandomNormalLike", "input", "dtype mean scale seed", random_normal, Trait::Random},
      {"RandomUniform", "", "dtype high low seed shape", random_uniform, Trait::Random},
      {"RandomUniformLike", "input", "dtype high low seed", random_uniform, Trait::Random},
  };
}

}  // namespace minitvm::onnx
