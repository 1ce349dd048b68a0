// These are ONNX Runtime's operators on weights of a few bits, which have a scale for each block.

#include "graph/nn/indexing.h"
#include "graph/nn/movement.h"
#include "graph/nn/product.h"
#include "graph/nn/quantize.h"
#include "onnx/import/ops/table.h"
#include "onnx/small_types.h"

namespace minitvm::onnx {
namespace {

int64_t bits_of(const Node& n) {
  const int64_t bits = n.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail("'bits' is {}, not 2, 4 or 8", bits);
  return bits;
}

/// The accuracy level names the narrowest type to which A may be rounded.
int64_t activation_bits_of(const Node& n) {
  enum Level : uint8_t { Unset, Float32, Float16, BFloat16, Int8 };
  const int64_t level = n.integer("accuracy_level", Unset);
  return level == Int8 ? 8 : level == Float16 || level == BFloat16 ? 16 : 0;
}

Array matmul_n_bits(const Node& n) {
  const int64_t depth = n.get<int64_t>("K");
  const int64_t columns = n.get<int64_t>("N");
  const int64_t bits = bits_of(n);
  const int64_t block = n.get<int64_t>("block_size");
  if (block < 8 || block % 8 != 0) fail("'block_size' is {}, not a multiple of 8", block);
  if (depth < 1 || columns < 1) fail("'K' and 'N' must be positive");
  if (n["B"].dtype() != DataType::UInt8) fail("B is {}, not uint8", name_of(n["B"].dtype()));
  if (n.has_input("g_idx")) refuse("group indices are not supported");

  const Array weights =
      nn::dequantize_packed(n["B"], n["scales"], n.optional_input("zero_points"), {columns, depth},
                            {1, block, bits, activation_bits_of(n)});
  const Array result = matmul(widen(n["A"]), transpose(weights, {1, 0}));
  return cast(n.has_input("bias") ? result + widen(n["bias"]) : result, n["A"].dtype());
}

/// These are the numbers that the codes of bitsandbytes stand for: a float of 4 bits, or else the
/// quantiles of a normal distribution that the QLoRA paper lists.
std::vector<float> bnb4_levels(int64_t type) {
  if (type == 0) {
    const std::vector<float> sizes{0, 1.F / 192, 2.F / 3, 1, 1.F / 3, 1.F / 2, 1.F / 6, 1.F / 4};
    return joined(sizes, map_each(sizes, std::negate()));
  }
  if (type != 1) refuse("the quant_type {} is not supported", type);
  return {-1,           -0.6961928F,  -0.52507305F, -0.3949175F,
          -0.28444138F, -0.18477343F, -0.09105004F, 0,
          0.0795803F,   0.1609302F,   0.2461123F,   0.33791524F,
          0.44070983F,  0.562617F,    0.72295684F,  1};
}

Array matmul_bnb4(const Node& n) {
  if (n["B"].dtype() != DataType::UInt8) fail("B is {}, not uint8", name_of(n["B"].dtype()));
  const Dims shape{n.positive("N"), n.positive("K")};
  const Dim count = product(shape);
  // The blocks run on from one row to the next, and a byte has its first code in its high half.
  const Array bytes = reshape(n["B"], {ceildiv(count, 2)});
  const Array codes = reshape(nn::stack({bytes / 16, bytes % 16}, 1), {bytes.extent(0) * 2});
  const Array levels =
      nn::constant(n.builder(), Tensor::of({16}, bnb4_levels(n.get<int64_t>("quant_type"))));
  const Array scales = repeat(widen(n.of_rank("absmax", 1)), 0, n.positive("block_size"));
  const Array weights = reshape(gather(levels, {cast(slice(codes, 0, 0, count), DataType::Int64)}) *
                                    slice(scales, 0, 0, count),
                                shape);
  return cast(matmul(widen(n["A"]), transpose(weights, {1, 0})), n["A"].dtype());
}

Array gather_block_quantized(const Node& n) {
  const SmallType* small = n.small_type_of("data");
  if (small != nullptr ? small->is_float() : n["data"].dtype() != DataType::UInt8) {
    fail("the data is not int4, uint4 or uint8");
  }
  const int64_t block = n.has("block_size") ? n.positive("block_size") : 128;
  const int64_t bits = small != nullptr ? 4 : bits_of(n);
  const Array scales = widen(n.of_rank("scales", n["data"].rank()));
  // The numbers of a uint8 tensor are packed along its last axis.
  const auto integers = [&](std::string_view input, const Dim& count) {
    const Dims rows = part(scales.shape(), 0, scales.rank() - 1);
    const Dims own = part(n[input].shape(), 0, rows.size());
    return small != nullptr ? n[input] : nn::unpacked(n[input], own, bits, count);
  };
  const Array data = integers("data", n["data"].extent(-1) * (8 / bits));
  const Array zero_point =
      n.has_input("zero_points")
          ? integers("zero_points", scales.extent(-1))
          : nn::scalar(n.builder(), small != nullptr ? 0 : 1 << (bits - 1), data.dtype());
  const Array table =
      dequantize_blocks(data, scales, zero_point, {n.integer("quantize_axis", 1), block, bits});

  // Unlike in Gather, an index that is out of range gives zeros.
  const int64_t axis = table.axis(n.integer("gather_axis", 0));
  const Array indices = cast(n["indices"], DataType::Int64);
  const Array wrapped = where(less(indices, 0), indices + table.extent(axis), indices);
  return cast(take(table, wrapped, axis), n["scales"].dtype());
}

}  // namespace

Operators block_operators() {
  return {
      {"com.microsoft.GatherBlockQuantized", "data indices scales zero_points",
       "bits block_size gather_axis quantize_axis", gather_block_quantized, Trait::SmallTypes},
      {"com.microsoft.MatMulBnb4", "A B absmax", "K N block_size quant_type training_mode transB=1",
       matmul_bnb4},
      {"com.microsoft.MatMulNBits", "A B scales zero_points g_idx bias",
       "K N accuracy_level bits block_size weight_prepacked=0", matmul_n_bits},
  };
}

}  // namespace minitvm::onnx
