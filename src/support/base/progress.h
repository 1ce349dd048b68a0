#pragma once

#include <functional>
#include <string_view>

namespace minitvm {

/// While one exists, it receives the progress reports of long work on this thread. So no callback
/// has to be passed through every function between a front end and the work.
class ProgressListener {
 public:
  /// `done` is the fraction of this activity that is done. The callback may throw, to stop the
  /// work.
  using Callback = std::function<void(std::string_view activity, double done)>;

  explicit ProgressListener(Callback callback);
  ProgressListener(const ProgressListener&) = delete;
  ProgressListener& operator=(const ProgressListener&) = delete;
  ~ProgressListener();

 private:
  Callback callback_;
  const Callback* outer_;
};

/// Tells this thread's newest ProgressListener, if it has one.
void report_progress(std::string_view activity, double done);

}  // namespace minitvm
