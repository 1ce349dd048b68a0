#pragma once

#include <minitvm/train.h>

#include <string>
#include <vector>

namespace minitvm::report {

/// Returns text such as "epoch 2: loss 0.2741, eval loss 0.2690, accuracy 90.31%". Epochs count
/// from 0 here.
std::string epoch_text(const History& history, size_t epoch);
/// Returns text such as "batch 412 of 1876, loss 0.3512", with the mean of the last few losses.
std::string status_text(const History& history);

/// Returns an HTML page with the loss curve.
std::string training_page(const History& history, const std::vector<std::string>& notes);

}  // namespace minitvm::report
