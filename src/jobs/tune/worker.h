#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "jobs/tune/message.h"
#include "support/base/stopwatch.h"

namespace minitvm::tuning {

struct Reply {
  enum class Kind : uint8_t { Answered, Threw, Crashed, OutOfTime };

  Kind kind = Kind::Answered;
  /// The worker's answer, or a single field with the cause of the failure.
  Message message;
};

/// A forked copy of this process, which answers one request after another. It starts with the first
/// request, and again after it has died.
class Worker {
 public:
  using Serve = std::function<Message(const Message&)>;

  /// A worker in this process answers at once, and nothing limits its time.
  enum class Location : uint8_t { Child, ThisProcess };

  explicit Worker(Serve serve, Location location = Location::Child)
      : serve_(std::move(serve)), location_(location) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { stop(); }

  /// `seconds` is a wall-clock limit. It ends a worker that is blocked, which
  /// `limit_processor_time` cannot do.
  void send(const Message& request, double seconds);
  Reply receive();
  /// Ends the process, and returns its status from waitpid.
  int stop();

  /// Waits until one of the workers has an answer or has run out of time, and returns its position.
  static size_t first_ready(const std::vector<Worker*>& workers);

 private:
  void start();
  double seconds_left() const { return seconds_ - since_request_.seconds(); }

  Serve serve_;
  Location location_;
  Message answer_;
  pid_t process_ = -1;
  int socket_ = -1;
  double seconds_ = 0;
  Stopwatch since_request_;
};

/// Ends the calling worker if its threads use this much more time before it answers. Unlike the
/// clock, that does not blame a candidate for a busy machine.
void limit_processor_time(double seconds);

}  // namespace minitvm::tuning
