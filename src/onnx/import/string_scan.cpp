#include "onnx/import/string_scan.h"

#include <map>
#include <set>

#include "graph/nn/indexing.h"
#include "onnx/import/containers.h"
#include "onnx/import/strings.h"

namespace minitvm::onnx {

nn::Arrays scan_with_strings(ir::Scan op, nn::Arrays operands,
                             const std::function<nn::Arrays(const nn::Arrays&)>& body) {
  if (std::ranges::none_of(operands, is_strings)) return nn::scan(op, operands, body);
  ir::Builder& builder = operands[0].builder();
  const int64_t carries = op.carries;
  std::map<int64_t, nn::Array> tables;
  for (const int64_t i : sequence(carries, operands.size())) {
    if (!is_strings(operands[i])) continue;
    const Strings strings = strings_in(operands[i]);
    tables.emplace(i, strings.table);
    operands[i] = strings.codes;
  }
  // Two more carries collect the strings that are stacked: a table, and how much of it is used.
  std::set<int64_t> stacked;
  const auto step = [&](const nn::Arrays& params) {
    nn::Array table = params[0];
    Dim used = builder.read(params[1].value(), {0, kMaxExtent});
    nn::Arrays arguments = part(params, 2);
    for (const auto& [i, own] : tables) arguments[i] = Strings{arguments[i], own}.value();
    nn::Arrays results = body(arguments);
    for (const int64_t i : sequence(carries, results.size())) {
      if (!is_strings(results[i])) continue;
      // A result's table may have all the strings of an operand, so only its own are copied.
      const Strings own = from_rows(to_rows(strings_in(results[i])));
      const Dim end = used + own.table.extent(0);
      table = nn::emit(ir::UpdateSlice{{used}}, {with_room_for(table, end), own.table});
      results[i] = own.codes + std::exchange(used, end);
      stacked.insert(i);
    }
    return joined({table, nn::scalar(builder, used)}, results);
  };
  op.carries += 2;
  const nn::Arrays empty{constant_strings(builder, proto::Texts()).table, nn::scalar(builder, 1)};
  const nn::Arrays all = nn::scan(op, joined(empty, operands), step);
  nn::Arrays results = part(all, 2);
  for (const int64_t i : stacked) results[i] = Strings{results[i], all[0]}.value();
  return results;
}

}  // namespace minitvm::onnx
