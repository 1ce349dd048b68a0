// libFuzzer's entry for every parser. MINITVM_FUZZ names the one to feed. Anything but an Error,
// or a result that holds, is a fault.

#include <minitvm/schedule.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <map>

#include "backend/notation/notation.h"
#include "backend/schedule/apply.h"
#include "fuzz/mutators.h"
#include "graph/ir/verify.h"
#include "graph/model/graph.h"
#include "graph/text/text.h"
#include "onnx/import.h"
#include "support/base/error.h"
#include "support/io/npy.h"
#include "support/io/npz.h"

namespace minitvm {
namespace {

template <class Check>
void expect_no_error(const Check& check) {
  try {
    check();
  } catch (const Error& error) {
    internal_error(error.what());
  }
}

void read_onnx(std::string_view data) {
  const Graph graph = onnx::read_model(std::as_bytes(std::span(data)), std::nullopt);
  expect_no_error([&] { ir::verify(module_of(graph)); });
}

void read_numpy(std::string_view data) {
  if (!io::looks_like_zip(data)) {
    io::parse_npy(data);
    return;
  }
  static const int kFile = memfd_create("archive", 0);
  ensure(ftruncate(kFile, 0) == 0 && pwrite(kFile, data.data(), data.size(), 0) == std::ssize(data),
         "the archive cannot be written");
  io::read_npz(fmt::format("/proc/self/fd/{}", kFile));
}

void read_text(std::string_view data) {
  const ir::Module module = ir::parse(data);
  expect_no_error([&] { ir::parse(ir::print(module)); });
}

/// A kernel in index notation, and then a schedule for it.
void read_schedule(std::string_view data) {
  using autoschedule::ScheduleConfig;
  const size_t json = std::min(data.find('{'), data.size());
  const ScheduleConfig config = ScheduleConfig::from_json(data.substr(json));
  expect_no_error([&] { ScheduleConfig::from_json(config.to_json()); });
  const auto applied =
      schedule::apply(kernel::parse_notation(data.substr(0, json)), config, Machine());
  if (const auto* refusal = std::get_if<schedule::Refusal>(&applied)) throw Error(refusal->reason);
}

struct Parser {
  void (*read)(std::string_view);
  decltype(&fuzz::mutate_text) mutate;
};

const Parser& chosen_parser() {
  static const std::map<std::string_view, Parser> kParsers{
      {"onnx", {read_onnx, fuzz::mutate_protobuf}},
      {"numpy", {read_numpy, fuzz::mutate_bytes}},
      {"text", {read_text, fuzz::mutate_text}},
      {"schedule", {read_schedule, fuzz::mutate_text}}};
  const char* name = std::getenv("MINITVM_FUZZ");
  return kParsers.at(name == nullptr ? "onnx" : name);
}

/// A fuzzer whose inputs are nearly all refused is testing little.
struct Tally {
  int64_t tried = 0;
  int64_t accepted = 0;

  ~Tally() { std::cerr << accepted << " of " << tried << " inputs were accepted\n"; }
};

std::string_view text_at(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static Tally tally;
  ++tally.tried;
  try {
    chosen_parser().read(text_at(data, size));
  } catch (const Error&) {
    return 0;
  }
  ++tally.accepted;
  return 0;
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size, const uint8_t* donor,
                                            size_t donor_size, uint8_t* out, size_t room,
                                            unsigned seed) {
  fuzz::Random random(seed);
  return chosen_parser()
      .mutate(text_at(data, size), text_at(donor, donor_size), random)
      .copy(reinterpret_cast<char*>(out), room);
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  return LLVMFuzzerCustomCrossOver(data, size, data, size, data, room, seed);
}

// NOLINTEND(readability-identifier-naming)

}  // namespace minitvm
