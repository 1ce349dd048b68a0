#include "onnx/import/ops/table.h"

#include <map>

#include "onnx/import/strings.h"

namespace minitvm::onnx {
namespace {

void expect_understood(std::string_view name, const proto::Attribute& value,
                       std::string_view understood) {
  // The first opsets gave many operators a hint, `consumed_inputs`, that changes no result.
  const std::string listed = fmt::format(" {} consumed_inputs ", understood);
  const auto lists = [&](const std::string& text) { return listed.find(text) != listed.npos; };
  if (lists(fmt::format(" {} ", name))) return;
  if (!lists(fmt::format(" {}=", name))) refuse("the attribute '{}' is not supported", name);
  const std::string text =
      std::visit(Overloaded{[](int64_t number) { return std::to_string(number); },
                            [](double number) { return fmt::format("{}", number); },
                            [](std::string_view word) { return std::string(word); },
                            [](const auto&) { return std::string("..."); }},
                 value);
  if (!lists(fmt::format(" {}={} ", name, text))) refuse("{}={} is not supported", name, text);
}

Arrays built(const Operator& op, const Node& node) {
  return std::visit([&](auto function) { return Arrays{function(node)}; }, op.build);
}

/// Gives the positions of the inputs whose elements an operator only moves.
Ints moved_inputs(Trait trait, const Node& node) {
  Ints positions = sequence(0, node.message().inputs.size());
  std::erase_if(positions, [&](int64_t i) {
    if (!node.is_given(i)) return true;
    if (trait == Trait::Moves) return node.input_name(i) != node.input_name(0);
    return trait != Trait::Chooses || i == 0;
  });
  return positions;
}

/// Builds an operator that moves strings, as one that moves their codes in a common table.
Arrays built_for_codes(const Operator& op, Node node, const Ints& positions) {
  const std::vector<Strings> inputs = with_one_table(
      map_each(positions, [&](int64_t i) { return all_strings_in(node.input_at(i)); }));
  for (size_t i = 0; i < inputs.size(); ++i) node.replace_input(positions[i], inputs[i].codes);
  return map_each(built(op, node),
                  [&](const Array& codes) { return Strings{codes, inputs[0].table}.value(); });
}

}  // namespace

Arrays Operator::apply(const Node& node) const {
  if (node.message().domain.empty() && node.opset() < 1) {
    fail("the model names no opset of the standard domain");
  }
  for (const std::string_view tensor : node.message().inputs) {
    const SmallType* small = tensor.empty() ? nullptr : node.scope().find(tensor).small;
    if (small != nullptr && trait != Trait::Moves && trait != Trait::SmallTypes) {
      refuse("it does not apply to {}", small->name);
    }
  }
  for (size_t i = 0; trait == Trait::Moves && i < node.output_count(); ++i) {
    node.set_small_type(i, node.small_type_of(node.input_name(0)));
  }
  for (const auto& [attribute, value] : node.message().attributes) {
    expect_understood(attribute, value, attributes);
  }
  const Ints positions = moved_inputs(trait, node);
  const bool moves_strings =
      std::ranges::any_of(positions, [&](int64_t i) { return has_strings(node.input_at(i)); });
  return moves_strings ? built_for_codes(*this, node, positions) : built(*this, node);
}

const Operator* find_operator(const proto::Node& node) {
  static const auto kTable = [] {
    std::map<std::string_view, Operator> table;
    for (const Operators& family : {activation_operators(),
                                    attention_operators(),
                                    block_operators(),
                                    classical_operators(),
                                    control_operators(),
                                    elementwise_operators(),
                                    encoder_operators(),
                                    generator_operators(),
                                    indexing_operators(),
                                    microsoft_attention_operators(),
                                    microsoft_nchwc_operators(),
                                    microsoft_operators(),
                                    microsoft_quantized_operators(),
                                    murmur_operators(),
                                    ngram_operators(),
                                    normalization_operators(),
                                    product_operators(),
                                    quantization_operators(),
                                    random_operators(),
                                    recurrent_operators(),
                                    reduction_operators(),
                                    resize_operators(),
                                    sampling_operators(),
                                    search_operators(),
                                    sequence_operators(),
                                    shape_operators(),
                                    signal_operators(),
                                    svm_operators(),
                                    text_operators(),
                                    token_operators(),
                                    training_operators(),
                                    tree_operators(),
                                    window_operators()}) {
      for (const Operator& op : family) {
        ensure(table.emplace(op.name, op).second, "an operator has two rows");
      }
    }
    return table;
  }();
  const auto found = kTable.find(full_name(node));
  return found != kTable.end() ? &found->second : nullptr;
}

}  // namespace minitvm::onnx
