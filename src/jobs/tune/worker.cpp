#include "jobs/tune/worker.h"

#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cmath>
#include <csignal>
#include <cstring>
#include <optional>
#include <utility>

#include "support/base/containers.h"
#include "support/base/error.h"

namespace minitvm::tuning {
namespace {

/// Repeats `move(offset)` until `size` bytes have gone. False if the other end has closed.
template <class Move>
bool move_all(size_t size, const Move& move) {
  for (size_t done = 0; done < size;) {
    const ssize_t moved = move(done);
    if (moved == 0 || (moved < 0 && errno != EINTR)) return false;
    done += std::max<ssize_t>(moved, 0);
  }
  return true;
}

bool write_message(int socket, const Message& message) {
  std::string bytes = std::string(sizeof(size_t), '\0') + serialize(message);
  const size_t size = bytes.size() - sizeof size;
  std::memcpy(bytes.data(), &size, sizeof size);
  return move_all(bytes.size(), [&](size_t at) {
    return ::send(socket, &bytes[at], bytes.size() - at, MSG_NOSIGNAL);
  });
}

std::optional<Message> read_message(int socket) {
  const auto read = [&](void* to, size_t size) {
    return move_all(
        size, [&](size_t at) { return recv(socket, static_cast<char*>(to) + at, size - at, 0); });
  };
  size_t size = 0;
  if (!read(&size, sizeof size)) return std::nullopt;
  std::string bytes(size, '\0');
  if (!read(bytes.data(), size)) return std::nullopt;
  return deserialize(bytes);
}

/// Closes the files and resets the signal handlers that the child inherited, and returns the
/// socket's new number.
int detach(int socket) {
  constexpr int kSocket = STDERR_FILENO + 1;
  dup2(socket, kSocket);
  closefrom(kSocket + 1);
  for (const int number : {SIGPROF, SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTERM}) {
    std::signal(number, SIG_DFL);
  }
  std::signal(SIGINT, SIG_IGN);  // Ctrl-C is no fault of the candidate
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  return kSocket;
}

bool is_child = false;

/// The first field of an answer is empty, unless it holds the cause of a failure.
Message answer_to(const Message& request, const Worker::Serve& serve) {
  try {
    return joined({""}, serve(request));
  } catch (const std::exception& error) {
    return {*error.what() != '\0' ? error.what() : "an exception"};
  }
}

Reply reply_in(const Message& answer) {
  return answer.front().empty() ? Reply{Reply::Kind::Answered, part(answer, 1)}
                                : Reply{Reply::Kind::Threw, answer};
}

[[noreturn]] void serve_requests(int socket, const Worker::Serve& serve) noexcept {
  is_child = true;
  while (const std::optional<Message> request = read_message(socket)) {
    const Message answer = answer_to(*request, serve);
    limit_processor_time(0);
    if (!write_message(socket, answer)) break;
  }
  _exit(0);
}

}  // namespace

void Worker::start() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    fail("cannot start a worker process: {}", std::strerror(errno));
  }
  process_ = fork();
  if (process_ == 0) serve_requests(detach(ends[1]), serve_);
  const int cause = errno;
  close(ends[1]);
  if (process_ < 0) {
    close(ends[0]);
    fail("cannot start a worker process: {}", std::strerror(cause));
  }
  socket_ = ends[0];
}

int Worker::stop() {
  if (process_ < 0) return 0;
  kill(process_, SIGKILL);
  int status = 0;
  while (waitpid(process_, &status, 0) < 0 && errno == EINTR) {
  }
  close(std::exchange(socket_, -1));
  process_ = -1;
  return status;
}

void Worker::send(const Message& request, double seconds) {
  if (location_ == Location::ThisProcess) {
    answer_ = answer_to(request, serve_);
    return;
  }
  // A worker that died while idle is restarted, so that the next candidate is not blamed.
  if (process_ < 0 || !write_message(socket_, request)) {
    stop();
    start();
    write_message(socket_, request);
  }
  seconds_ = seconds;
  since_request_ = {};
}

Reply Worker::receive() {
  using enum Reply::Kind;
  if (location_ == Location::ThisProcess) return reply_in(answer_);
  first_ready({this});
  pollfd ready{socket_, POLLIN};
  if (poll(&ready, 1, 0) == 0) {
    stop();
    return {OutOfTime, {fmt::format("no answer in {:.3g} s", seconds_)}};
  }
  if (const std::optional<Message> answer = read_message(socket_)) return reply_in(*answer);
  const int status = stop();
  if (!WIFSIGNALED(status)) return {Crashed, {fmt::format("exit status {}", WEXITSTATUS(status))}};
  if (WTERMSIG(status) == SIGPROF) return {OutOfTime, {"it ran out of time"}};
  return {Crashed, {strsignal(WTERMSIG(status))}};
}

size_t Worker::first_ready(const std::vector<Worker*>& workers) {
  constexpr int kMilliseconds = 100;
  auto sockets = map_each(workers, [](const Worker* one) { return pollfd{one->socket_, POLLIN}; });
  while (true) {
    poll(sockets.data(), sockets.size(), kMilliseconds);
    for (size_t i = 0; i < workers.size(); ++i) {
      if (sockets[i].revents != 0 || workers[i]->seconds_left() <= 0) return i;
    }
  }
}

void limit_processor_time(double seconds) {
  constexpr double kLongest = 1e6;
  if (!is_child) return;
  const auto microseconds = static_cast<int64_t>(std::ceil(std::min(seconds, kLongest) * 1e6));
  const itimerval timer{.it_value = {microseconds / 1000000, microseconds % 1000000}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

}  // namespace minitvm::tuning
