#pragma once

// The transform `tensorize`, for an int32 sum of products of bytes. Dot-product instructions such
// as vpdpbusd multiply four pairs of bytes and add them up, so the transform rewrites
//
//   C[i, j] += int32(A[i, k]) * int32(B[k, j])            for k < K
//   C[i, j] += dot(word of B[k, j], word of A[i, k])      for k < K / 4
//
// where a word holds four bytes that are neighbours along k. The result is a sum over 32-bit
// elements, which is then tiled, packed and vectorized just like a product of floats.
//
// An operand whose bytes cannot be read as words where they lie is copied by a new stage,
// STAGE.wordsN. An instruction also demands certain signs, such as unsigned A and signed B. An
// operand of the other sign is shifted by 128, and a new stage, STAGE.offsetN, sums the correction.

#include <optional>

#include "backend/ir/kernel.h"
#include "backend/schedule/names.h"

namespace minitvm::schedule {

/// If just one operand varies along the vectors, that one is `b`.
struct ByteOperands {
  kernel::Access b;
  kernel::Access a;
};

/// The two loads, if the stage is an int32 sum of products of two bytes from memory.
std::optional<ByteOperands> byte_operands(const kernel::Stage& stage);

/// Whether the access depends on the stage's last spatial axis, which is the one to be vectorized.
bool varies_along_vectors(const kernel::Stage& stage, const kernel::Access& access);

Name instruction_name(kernel::Dot::Instruction instruction);

}  // namespace minitvm::schedule
