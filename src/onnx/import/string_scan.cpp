#include "onnx/import/string_scan.h"

#include <map>
#include <set>

#include "graph/nn/indexing.h"
#include "onnx/import/containers.h"

namespace minitvm::onnx {

StringPool StringPool::empty(ir::Builder& builder) {
  return {constant_strings(builder, proto::Texts()).table, nn::scalar(builder, 1)};
}

nn::Array StringPool::add(const Strings& strings) {
  // Their table may hold many more, so only their own bytes are copied.
  const Strings own = from_rows(to_rows(strings));
  const Dim start = table.builder().read(used.value(), {0, kMaxExtent});
  const Dim end = start + own.table.extent(0);
  table = nn::emit(ir::UpdateSlice{{start}}, {with_room_for(table, end), own.table});
  used = nn::scalar(table.builder(), end);
  return own.codes + start;
}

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
  std::set<int64_t> stacked;
  const auto step = [&](const nn::Arrays& params) {
    StringPool pool{params[0], params[1]};
    nn::Arrays arguments = part(params, 2);
    for (const auto& [i, own] : tables) arguments[i] = Strings{arguments[i], own}.value();
    nn::Arrays results = body(arguments);
    for (const int64_t i : sequence(carries, results.size())) {
      if (!is_strings(results[i])) continue;
      results[i] = pool.add(strings_in(results[i]));
      stacked.insert(i);
    }
    return joined({pool.table, pool.used}, results);
  };
  op.carries += 2;
  const StringPool empty = StringPool::empty(builder);
  const nn::Arrays all = nn::scan(op, joined({empty.table, empty.used}, operands), step);
  nn::Arrays results = part(all, 2);
  for (const int64_t i : stacked) results[i] = Strings{results[i], all[0]}.value();
  return results;
}

}  // namespace minitvm::onnx
