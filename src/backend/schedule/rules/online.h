#pragma once

#include "backend/schedule/rules/builder.h"

namespace minitvm::schedule {

/// Decides on the blocks of each online reduction. It runs before the other rules, which then see
/// mostly plain reductions.
void choose_blocks(ScheduleBuilder& builder);

/// The online softmax whose epilogue the root is, if there is one.
std::optional<Name> softmax_under(const ScheduleBuilder& builder, const Name& root);

}  // namespace minitvm::schedule
