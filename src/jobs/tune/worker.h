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
  /// The answer, or else the cause alone.
  Message message;
};

/// A forked copy of this process, which answers one request after another. It starts with the first
/// request, and again after it has died.
class Worker {
 public:
  using Serve = std::function<Message(const Message&)>;

  /// In this process it answers at once, and nothing limits its time.
  enum class Home : uint8_t { Child, ThisProcess };

  explicit Worker(Serve serve, Home home = Home::Child) : serve_(std::move(serve)), home_(home) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { stop(); }

  /// `seconds` is for a worker that waits for ever, which `limit_processor_time` cannot stop.
  void send(const Message& request, double seconds);
  Reply receive();
  /// Returns how the process ended, as waitpid has it.
  int stop();

  /// Waits until one of these has something for `receive`, and says which.
  static size_t first_ready(const std::vector<Worker*>& workers);

 private:
  void start();
  double seconds_left() const { return seconds_ - since_request_.seconds(); }

  Serve serve_;
  Home home_;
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
