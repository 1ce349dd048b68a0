#pragma once

#include <functional>
#include <string_view>

namespace minitvm {

/// While one exists, it hears what long work on this thread is doing. That spares every function
/// between a front end and the work a parameter.
class Watcher {
 public:
  /// `done` is from 0 to 1, for this activity. It may throw, to stop the work.
  using Listener = std::function<void(std::string_view activity, double done)>;

  explicit Watcher(Listener listener);
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  ~Watcher();

 private:
  Listener listener_;
  const Listener* outer_;
};

/// Tells this thread's newest Watcher, if it has one.
void tell_watcher(std::string_view activity, double done);

}  // namespace minitvm
