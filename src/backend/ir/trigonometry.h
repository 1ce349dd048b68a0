#pragma once

// Trigonometric functions of float32 and float64.

#include "backend/ir/formula.h"

namespace minitvm::kernel::formula {

Formula sine(const Formula& x);
Formula cosine(const Formula& x);
/// Whether an angle is too large for those two. Reducing it would take hundreds of digits of pi.
Formula is_huge_angle(const Formula& x);

/// Gives the angle of the point (x, y), as atan2 does.
Formula angle_of(const Formula& y, const Formula& x);

}  // namespace minitvm::kernel::formula
