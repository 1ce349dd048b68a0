#include "backend/lower/routines.h"

#include <cstring>

#include "graph/ir/debugging.h"
#include "runtime/routines.h"
#include "support/base/error.h"

namespace minitvm::lower {
namespace {

int64_t sort_type_of(DataType dtype) {
  switch (dtype) {
    case DataType::Float32: return MT_SORT_FLOAT32;
    case DataType::Float64: return MT_SORT_FLOAT64;
    case DataType::Int32: return MT_SORT_INT32;
    case DataType::Int64: return MT_SORT_INT64;
    case DataType::UInt64: return MT_SORT_UINT64;
    default: fail("sort does not take {}", name_of(dtype));
  }
}

/// Appends the text's length, and then its bytes in whole words.
void append_text(Dims& words, const std::string& text) {
  Ints packed((text.size() + sizeof(int64_t) - 1) / sizeof(int64_t));
  if (!text.empty()) std::memcpy(packed.data(), text.data(), text.size());
  words.emplace_back(std::ssize(text));
  append(words, to_dims(packed));
}

host::LaunchRoutine launch_of_print(const ir::Node& node, const ir::Types& types) {
  const ir::Settings& settings = node.as<ir::Composite>()->settings;
  const auto format = settings.find("format");
  if (format == settings.end() || !std::holds_alternative<std::string>(format->second) ||
      !node.results.empty() || !node.regions[0].nodes.empty()) {
    fail("a print has a string as its setting 'format', and no nodes or results");
  }
  const auto [texts, fields] = ir::parse_print_format(std::get<std::string>(format->second), types);
  Dims words;
  for (size_t i = 0; i < fields.size(); ++i) {
    const ir::PrintField& field = fields[i];
    append_text(words, texts[i]);
    append(words, to_dims(Ints{static_cast<int64_t>(types[i].dtype), size_of(types[i].dtype),
                               field.is_left_aligned ? 1 : 0, field.shows_plus ? 1 : 0,
                               field.pads_with_zeros ? 1 : 0, field.width, field.precision,
                               field.conversion, std::ssize(types[i].shape)}));
    append(words, types[i].shape);
  }
  append_text(words, texts.back());
  return {"mt_print", {.dims = words}, std::ssize(texts), 0, 0};
}

}  // namespace

host::LaunchRoutine launch_of_routine(const ir::Function& function, const ir::Node& node) {
  if (is_print(node)) return launch_of_print(node, function.types_of(node.operands));
  // A routine's loops are scalar, so an element costs as much as many do in a kernel.
  constexpr int64_t kWorkForElement = 16;
  constexpr int64_t kTwoItems = int64_t{2} * MT_SORT_ITEM_BYTES;
  const ir::Type& input = function.type(node.operands[is_tagged(node, ir::kSuppress) ? 1 : 0]);
  const Dim& length = input.shape.back();
  const Dim& count = function.type(node.results[0]).shape.back();
  const Dim rows = product(part(input.shape, 0, input.rank() - 1));
  const Dim work = rows * length * kWorkForElement;
  if (is_tagged(node, ir::kSort)) {
    const Dims sizes{length, count, sort_type_of(input.dtype),
                     ir::setting<int64_t>(node, "descending")};
    return {"mt_sort", {.dims = sizes}, rows, work, min(length, 2 * count) * kTwoItems};
  }
  if (is_tagged(node, ir::kSuppress)) {
    const Dim scratch = length * kTwoItems + count * (5 * size_of(DataType::Float32));
    return {"mt_suppress", {.dims = {input.shape[1], length, count}}, rows, work, scratch};
  }
  return {"mt_true_positions", {.dims = {length, count}}, rows, work, 0};
}

}  // namespace minitvm::lower
