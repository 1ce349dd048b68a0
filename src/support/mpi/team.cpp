#include "support/mpi/team.h"

#include <sched.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <exception>

#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/mpi/mpi.h"

namespace minitvm::mpi {
namespace {

enum Tag : uint8_t { Header, Body };

/// A bucket is large enough that a message's latency is small beside it, and small enough to stay
/// in the cache.
constexpr int64_t kBucketBytes = 1 << 20;

/// Moves a buffer in pieces, since MPI counts elements in an int.
template <class Move>
void in_pieces(int64_t bytes, int64_t piece, const Move& move) {
  for (int64_t at = 0; at < bytes; at += piece) {
    move(at, static_cast<int>(std::min(piece, bytes - at)));
  }
}
constexpr int64_t kMostBytes = 1 << 30;

Ints own_cores() {
  cpu_set_t set;
  CPU_ZERO(&set);
  sched_getaffinity(0, sizeof set, &set);
  Ints cores = sequence(0, CPU_SETSIZE);
  std::erase_if(cores, [&](int64_t core) { return !CPU_ISSET(core, &set); });
  return cores;
}

}  // namespace

Team::Team(bool joins) : exceptions_at_start_(std::uncaught_exceptions()) {
  if (!joins || launched_ranks() == 1) return;
  mpi_ = &Mpi::get();
  share_cores();
}

Team::~Team() {
  if (mpi_ != nullptr && std::uncaught_exceptions() > exceptions_at_start_) Mpi::abandon();
}

int Team::rank() const { return mpi_ != nullptr ? mpi_->rank : 0; }
int Team::size() const { return mpi_ != nullptr ? mpi_->size : 1; }

void Team::send(int to, std::string_view bytes) const {
  const std::array<int64_t, 2> header{rank(), std::ssize(bytes)};
  mpi_->send(header.data(), sizeof header, mpi_->bytes, to, Header, mpi_->world);
  in_pieces(std::ssize(bytes), kMostBytes, [&](int64_t at, int count) {
    mpi_->send(&bytes[at], count, mpi_->bytes, to, Body, mpi_->world);
  });
}

Team::Message Team::receive(std::optional<int> from) const {
  constexpr int kPollMicroseconds = 1000;
  const int source = from.value_or(Mpi::kAnySource);
  const auto is_there = [&] {
    int answer = 0;
    // A probe checks for a message before it takes in what has arrived, so it takes two to see a
    // new one.
    for (int i = 0; i < 2; ++i) mpi_->iprobe(source, Header, mpi_->world, &answer, nullptr);
    return answer != 0;
  };
  while (!is_there()) usleep(kPollMicroseconds);
  std::array<int64_t, 2> header{};
  mpi_->recv(header.data(), sizeof header, mpi_->bytes, source, Header, mpi_->world, nullptr);
  Message message{static_cast<int>(header[0]), std::string(header[1], '\0')};
  in_pieces(header[1], kMostBytes, [&](int64_t at, int count) {
    mpi_->recv(&message.bytes[at], count, mpi_->bytes, message.from, Body, mpi_->world, nullptr);
  });
  return message;
}

std::string Team::broadcast(std::string bytes) const {
  if (mpi_ == nullptr) return bytes;
  for (int to = 1; is_root() && to < size(); ++to) send(to, std::to_string(bytes.size()));
  if (!is_root()) bytes.resize(std::stoull(receive(0).bytes));
  in_pieces(std::ssize(bytes), kMostBytes, [&](int64_t at, int count) {
    mpi_->bcast(&bytes[at], count, mpi_->bytes, 0, mpi_->world);
  });
  return bytes;
}

std::vector<std::string> Team::gather_at_root(const std::string& bytes) const {
  std::vector<std::string> all{bytes};
  if (!is_root()) send(0, bytes);
  for (int from = 1; is_root() && from < size(); ++from) all.push_back(receive(from).bytes);
  return all;
}

void Team::expect_same(std::string_view what, const std::string& value) const {
  const std::vector<std::string> all = gather_at_root(value);
  const auto odd =
      std::ranges::find_if(all, [&](const std::string& each) { return each != value; });
  const std::string complaint = broadcast(
      odd == all.end()
          ? ""
          : fmt::format("all ranks need the same {}, but rank 0 has {} and rank {} has {}", what,
                        value, odd - all.begin(), *odd));
  if (!complaint.empty()) throw Error(complaint);
}

void Team::share_cores() const {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  const Ints cores = own_cores();
  const std::vector<std::string> places = gather_at_root(host.data() + to_string(cores));
  // Ranks with the same host and cores form a group. Each is told its index in its group, and the
  // group's size.
  std::string seat;
  for (int to = size(); is_root() && to-- > 0;) {
    seat = fmt::format("{} {}", std::count(places.begin(), places.begin() + to, places[to]),
                       std::ranges::count(places, places[to]));
    if (to != 0) send(to, seat);
  }
  if (!is_root()) seat = receive(0).bytes;
  const size_t each = std::max<size_t>(cores.size() / std::stoull(seat.substr(seat.find(' '))), 1);
  const size_t first = std::stoull(seat) * each % cores.size();
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int64_t core : part(cores, first, first + each)) CPU_SET(core, &set);
  sched_setaffinity(0, sizeof set, &set);
}

void Team::reduce(void* data, int64_t bytes, DataType dtype) const {
  in_pieces(bytes, 4 * kBucketBytes, [&](int64_t at, int count) {
    mpi_->allreduce(mpi_->in_place, static_cast<std::byte*>(data) + at,
                    static_cast<int>(count / size_of(dtype)),
                    dtype == DataType::Float32 ? mpi_->floats : mpi_->doubles, mpi_->sum,
                    mpi_->world);
  });
}

void Team::sum(std::vector<Tensor> tensors) const {
  if (mpi_ == nullptr) return;
  for (const DataType dtype : {DataType::Float32, DataType::Float64}) {
    std::vector<std::byte> bucket;
    std::vector<Tensor*> members;
    const auto flush = [&] {
      reduce(bucket.data(), std::ssize(bucket), dtype);
      const std::byte* from = bucket.data();
      for (Tensor* member : members) {
        std::memcpy(member->data(), from, member->bytes());
        from += member->bytes();
      }
      bucket.clear();
      members.clear();
    };
    for (Tensor& tensor : tensors) {
      if (tensor.dtype() != dtype || tensor.size() == 0) continue;
      if (tensor.bytes() >= kBucketBytes / 4) {
        reduce(tensor.data(), tensor.bytes(), dtype);
        continue;
      }
      const auto* first = static_cast<const std::byte*>(tensor.data());
      bucket.insert(bucket.end(), first, first + tensor.bytes());
      members.push_back(&tensor);
      if (std::ssize(bucket) >= kBucketBytes) flush();
    }
    flush();
  }
}

std::vector<double> Team::sum(const std::vector<double>& numbers) const {
  std::vector<double> totals = numbers;
  if (mpi_ != nullptr) reduce(totals.data(), std::ssize(totals) * 8, DataType::Float64);
  return totals;
}

bool is_root_process() { return launched_ranks() == 1 || Mpi::get().rank == 0; }

}  // namespace minitvm::mpi
