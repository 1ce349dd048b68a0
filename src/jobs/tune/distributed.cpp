#include "jobs/tune/distributed.h"

#include <atomic>
#include <future>

#include "backend/lower/lower.h"
#include "graph/text/text.h"
#include "jobs/tune/kernel.h"
#include "jobs/tune/options.h"
#include "support/base/error.h"
#include "support/base/machine.h"

namespace minitvm::tuning {
namespace {

// The first field of each message from rank 0 says what kind it is.
constexpr const char* kTask = "task";
constexpr const char* kMeasure = "measure";
constexpr const char* kResult = "result";

/// Reads a message's fields in order.
class Reader {
 public:
  explicit Reader(const std::string& bytes) : fields_(deserialize(bytes)) {}

  bool has_more() const { return next_ < fields_.size(); }
  const std::string& text() { return fields_.at(next_++); }
  double real() { return decode(text()); }
  int64_t whole() { return static_cast<int64_t>(real()); }

 private:
  Message fields_;
  size_t next_ = 0;
};

/// The options that rank 0 sends with a task, as text. Each rank has its own target and threads,
/// and generates its own inputs. The named sizes follow in fields of their own.
OptionTable sent_options(MeasureOptions& options) {
  return without(options_of(options), {"target", "threads", "inputs", "dims"});
}

Task read_task(Reader& reader, const lower::Lowered& model, const TuneOptions& options) {
  const auto kernel =
      std::ranges::find(model.kernels, reader.text(), &lower::ScheduledKernel::name);
  if (kernel == model.kernels.end()) fail("the ranks run different builds of MiniTVM");
  MeasureOptions conditions{.target = options.target, .threads = options.threads};
  for (const Option& option : sent_options(conditions)) option.set(reader.text(), option.name);
  while (reader.has_more()) {
    const std::string name = reader.text();
    conditions.dims[name] = reader.whole();
  }
  return {kernel_of(*kernel), conditions};
}

/// Times are sent as multiples of the default schedule's time, since absolute times from two
/// machines cannot be compared.
Message answer(Reader& request, Measurer& measurer) {
  measurer.add_incumbent(request.real() * measurer.default_seconds());
  measurer.limit_compile_time(request.real());
  std::vector<ScheduleConfig> configs;
  while (request.has_more()) configs.push_back(ScheduleConfig::from_json(request.text()));
  Message fields;
  for (const auto& [status, seconds, cause, compile_seconds] : measurer.measure(configs)) {
    append(fields, {encode(static_cast<int>(status)), encode(seconds / measurer.default_seconds()),
                    cause, encode(compile_seconds)});
  }
  return fields;
}

TuneResult read_result(Reader& reader) {
  TuneResult result{.target = reader.text(),
                    .threads = static_cast<int>(reader.whole()),
                    .seconds_before = reader.real(),
                    .seconds_after = reader.real(),
                    .improved = reader.whole() != 0,
                    .interrupted = reader.whole() != 0,
                    .trials = reader.whole(),
                    .valid_trials = reader.whole(),
                    .seconds = reader.real()};
  while (reader.has_more()) {
    result.kernels.push_back(
        {.name = reader.text(), .schedule_after = ScheduleConfig::from_json(reader.text())});
  }
  return result;
}

}  // namespace

Coordinator::Coordinator(const mpi::Team& team, const ir::Module& module) : team_(team) {
  if (size() > 1) team.broadcast(ir::print(module));
}

void Coordinator::send_to_all(const Message& message) const {
  for (int rank = 1; rank < size(); ++rank) team_.send(rank, serialize(message));
}

void Coordinator::assign(const Task& task) const {
  MeasureOptions options = task.options();
  Message message{kTask, task.kernel().name()};
  append(message, map_each(sent_options(options), std::mem_fn(&Option::text)));
  for (const auto& [name, value] : options.dims) append(message, {name, encode(value)});
  send_to_all(message);
}

std::vector<Measurement> Coordinator::measure(Measurer& own,
                                              const std::vector<ScheduleConfig>& configs) const {
  const size_t chunk_size = own.batch_size();
  const double unit = own.default_seconds();
  const Message heading{kMeasure, encode(own.incumbent() / unit), encode(own.compile_limit())};
  std::vector<Measurement> results(configs.size());
  std::atomic<size_t> next = 0;
  std::map<int, size_t> given;
  const auto send_chunk = [&](int rank) {
    const size_t first = next.fetch_add(chunk_size);
    if (first >= configs.size()) return;
    const auto texts =
        map_each(part(configs, first, first + chunk_size), std::mem_fn(&ScheduleConfig::to_json));
    team_.send(rank, serialize(joined(heading, texts)));
    given[rank] = first;
  };
  for (int rank = 1; rank < size(); ++rank) send_chunk(rank);

  std::future<void> own_part = std::async(std::launch::async, [&] {
    for (size_t first = 0; (first = next.fetch_add(chunk_size)) < configs.size();) {
      std::ranges::copy(own.measure(part(configs, first, first + chunk_size)), &results[first]);
    }
  });
  while (!given.empty()) {
    const auto [rank, bytes] = team_.receive();
    size_t position = given.extract(rank).mapped();
    for (Reader reader(bytes); reader.has_more();) {
      results.at(position++) = {static_cast<Measurement::Status>(reader.whole()),
                                reader.real() * unit, reader.text(), reader.real()};
    }
    send_chunk(rank);
  }
  own_part.get();
  for (const Measurement& result : results) own.add_incumbent(result.seconds);
  return results;
}

void Coordinator::finish(const TuneResult& result) const {
  Message message{kResult,
                  result.target,
                  encode(result.threads),
                  encode(result.seconds_before),
                  encode(result.seconds_after),
                  encode(result.improved ? 1 : 0),
                  encode(result.interrupted ? 1 : 0),
                  encode(result.trials),
                  encode(result.valid_trials),
                  encode(result.seconds)};
  for (const TunedKernel& each : result.kernels) {
    append(message, {each.name, each.schedule_after.to_json()});
  }
  send_to_all(message);
}

TuneResult serve_coordinator(const mpi::Team& team, const TuneOptions& options) {
  const lower::Lowered model =
      lower::lower(ir::parse(team.broadcast("")), machine_of(options.target));
  std::optional<Measurer> measurer;
  std::string trouble;
  for (int64_t measured = 0;;) {
    Reader request(team.receive(0).bytes);
    const std::string kind = request.text();
    if (kind == kResult) {
      if (options.log)
        options.log(fmt::format("rank {} timed {} candidates", team.rank(), measured));
      return read_result(request);
    }
    if (kind == kMeasure) {
      if (!measurer) fail("on rank {}, {}", team.rank(), trouble);
      const Message fields = answer(request, *measurer);
      measured += std::ssize(fields) / 4;
      team.send(0, serialize(fields));
      continue;
    }
    try {
      measurer.emplace(read_task(request, model, options));
    } catch (const DoesNotRun& error) {
      trouble = error.what();  // rank 0 will find the same, and go on to the next kernel
    }
  }
}

}  // namespace minitvm::tuning
