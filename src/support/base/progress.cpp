#include "support/base/progress.h"

#include <utility>

namespace minitvm {
namespace {

thread_local const Watcher::Listener* newest = nullptr;

}  // namespace

Watcher::Watcher(Listener listener)
    : listener_(std::move(listener)), outer_(std::exchange(newest, &listener_)) {}

Watcher::~Watcher() { newest = outer_; }

void tell_watcher(std::string_view activity, double done) {
  if (newest != nullptr) (*newest)(activity, done);
}

}  // namespace minitvm
