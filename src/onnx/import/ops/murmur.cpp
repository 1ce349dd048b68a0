// This is the 32-bit MurmurHash3 of strings, by which scikit-learn's FeatureHasher picks columns.

#include "graph/nn/broadcast.h"
#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/reduction.h"
#include "onnx/import/ops/table.h"
#include "onnx/import/strings.h"

namespace minitvm::onnx {
namespace {

Array rotated_left(const Array& x, int64_t bits) {
  return nn::map(ScalarOp::ShiftLeft, {x, bits}) | nn::map(ScalarOp::ShiftRight, {x, 32 - bits});
}

Array xor_shifted(const Array& x, int64_t bits) {
  return x ^ nn::map(ScalarOp::ShiftRight, {x, bits});
}

/// Groups the bytes along the last axis into little-endian words, and makes that the first axis.
Array little_endian_words(const Array& rows) {
  const Dim count = ceildiv(rows.extent(-1), 4);
  const Array bytes = pad(cast(rows, DataType::UInt32), -1, 0, count * 4 - rows.extent(-1),
                          nn::scalar(rows.builder(), 0, DataType::UInt32));
  const Array grouped = reshape(bytes, joined(part(rows.shape(), 0, rows.rank() - 1), {count, 4}));
  const Array shifts = cast(nn::iota(rows.builder(), 4) * 8, DataType::UInt32);
  return move_axis(sum(nn::map(ScalarOp::ShiftLeft, {grouped, shifts}), {-1}), -1, 0);
}

Array murmur_hash(const Node& n) {
  const Array rows = to_rows(strings_in(n.any("X")));
  const Array lengths = sum(cast(greater(rows, 0), DataType::Int64), {-1});
  const Array words = little_endian_words(rows);
  // A word of padding changes nothing, and the last word of a string is stirred only if it is
  // whole.
  const auto absorb = [&](const Arrays& state) {
    const Array hash = state[0] ^ (rotated_left(state[1] * 0xCC9E2D51, 15) * 0x1B873593);
    const Array is_whole = less(state[2], lengths / 4);
    return Arrays{where(is_whole, rotated_left(hash, 13) * 5 + 0xE6546B64, hash)};
  };
  const Array seed =
      nn::scalar(n.builder(), int64_t{static_cast<uint32_t>(n.integer("seed", 0))}, words.dtype());
  const Arrays operands{broadcast_to(seed, lengths.shape()), words,
                        nn::iota(n.builder(), words.extent(0))};
  Array hash = nn::scan({1, words.extent(0)}, operands, absorb)[0] ^ cast(lengths, words.dtype());
  hash = xor_shifted(xor_shifted(xor_shifted(hash, 16) * 0x85EBCA6B, 13) * 0xC2B2AE35, 16);
  return n.flag("positive", true) ? hash : cast(hash, DataType::Int32);
}

}  // namespace

Operators murmur_operators() {
  return {{"com.microsoft.MurmurHash3", "X", "positive seed", murmur_hash}};
}

}  // namespace minitvm::onnx
