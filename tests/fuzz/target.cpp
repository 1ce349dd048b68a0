// libFuzzer's entry for every parser. MINITVM_FUZZ names the one to feed. Anything but an Error,
// or a result that holds, is a fault.

#include <minitvm/schedule.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <map>

#include "base/error.h"
#include "graph/text.h"
#include "graph/verify.h"
#include "io/npy.h"
#include "io/npz.h"
#include "onnx/import.h"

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
  expect_no_error([&] { ir::verify(graph.module()); });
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

void read_schedule(std::string_view data) {
  using autoschedule::ScheduleConfig;
  const ScheduleConfig config = ScheduleConfig::from_json(data);
  expect_no_error([&] { ScheduleConfig::from_json(config.to_json()); });
}

auto chosen_parser() {
  const std::map<std::string_view, void (*)(std::string_view)> parsers{
      {"onnx", read_onnx}, {"numpy", read_numpy}, {"text", read_text}, {"schedule", read_schedule}};
  const char* name = std::getenv("MINITVM_FUZZ");
  return parsers.at(name == nullptr ? "onnx" : name);
}

}  // namespace
}  // namespace minitvm

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const auto kParser = minitvm::chosen_parser();
  try {
    kParser({reinterpret_cast<const char*>(data), size});
  } catch (const minitvm::Error&) {
    return 0;
  }
  return 0;
}
