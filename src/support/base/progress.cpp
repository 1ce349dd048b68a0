#include "support/base/progress.h"

#include <utility>

namespace minitvm {
namespace {

thread_local const ProgressListener::Callback* newest = nullptr;

}  // namespace

ProgressListener::ProgressListener(Callback callback)
    : callback_(std::move(callback)), outer_(std::exchange(newest, &callback_)) {}

ProgressListener::~ProgressListener() { newest = outer_; }

void report_progress(std::string_view activity, double done) {
  if (newest != nullptr) (*newest)(activity, done);
}

}  // namespace minitvm
