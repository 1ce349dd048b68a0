#include "schedule/running.h"

#include <gtest/gtest.h>

#include <cmath>

#include "backend/codegen/codegen.h"
#include "compile/library/library.h"

namespace minitvm::schedule {
namespace {

using namespace kernel;
using autoschedule::ScheduleConfig;

/// Elements on each side of a buffer. A read of them gives NaN, and a write is noticed.
constexpr int64_t kMargin = 64;

/// A program that takes every buffer as an input of bytes, and launches the nests on them.
host::Program launcher(const std::vector<Nest>& nests, const Buffers& buffers,
                       const Substitution& sizes) {
  host::Program program{.functions = {{"main"}}, .nests = nests, .sites = {{"kernel"}}};
  host::Code& code = program.functions[0].body;
  for (const int64_t i : sequence(0, buffers.size())) {
    program.inputs.push_back({std::to_string(i), buffers[i]->dtype, {"size"}});
    code.push_back({host::Argument{static_cast<host::Slot>(i), i, {Symbol("size")}}});
    program.state.push_back({static_cast<size_t>(i)});
  }
  for (size_t i = 0; i < nests.size(); ++i) {
    program.nests[i].name = "nest" + std::to_string(i);
    const auto addresses = map_each(nests[i].params, [&](const Buffer& buffer) {
      return host::Address{static_cast<host::Slot>(index_of(buffers, buffer)),
                           kMargin * size_of(buffer->dtype)};
    });
    code.push_back({host::Launch{i, {addresses, substitute(to_dims(nests[i].sizes), sizes)}, 0}});
  }
  return program;
}

}  // namespace

std::string refusal(const Kernel& kernel, const ScheduleConfig& config, const Machine& machine) {
  const auto applied = schedule::apply(kernel, config, machine);
  const auto* refused = std::get_if<Refusal>(&applied);
  return refused != nullptr ? refused->reason : "(legal)";
}

Tensor run(const Kernel& kernel, const ScheduleConfig& config, const Filler& fill,
           const Substitution& sizes, const Machine& machine) {
  const auto nests = std::get<std::vector<Nest>>(schedule::apply(kernel, config, machine));
  Buffers buffers = kernel.params;
  for (const Nest& nest : nests) {
    if (!contains(buffers, nest.params.back())) buffers.push_back(nest.params.back());
  }
  const auto poison = [](DataType dtype) { return Scalar::from_double(dtype, NAN); };
  const auto memory = map_each(buffers, [&](const Buffer& buffer) {
    const int64_t size = substitute(product(buffer->shape), sizes).constant_term();
    Tensor tensor = filled({size + (2 * kMargin)}, poison(buffer->dtype));
    for (int64_t i = 0; i < size && buffer->role != Role::Output && buffer->role != Role::Local;
         ++i) {
      set_element(tensor, kMargin + i, Scalar::from_double(buffer->dtype, fill(i)));
    }
    return tensor;
  });

  const auto code = codegen::compile(launcher(nests, buffers, sizes), {}, machine);
  Context(Library::in_memory(code), 3).run_in_place(map_each(memory, view_of).data(), nullptr);

  for (const Tensor& tensor : memory) {
    int spoiled = 0;
    for (int64_t i = 0; i < kMargin; ++i) {
      spoiled += element(tensor, i) != poison(tensor.dtype()) ||
                 element(tensor, tensor.size() - 1 - i) != poison(tensor.dtype());
    }
    EXPECT_EQ(spoiled, 0) << "written outside a buffer";
  }
  const Tensor& whole = memory[kernel.params.size() - 1];
  Tensor output(whole.dtype(), {whole.size() - (2 * kMargin)});
  for (int64_t i = 0; i < output.size(); ++i) set_element(output, i, element(whole, kMargin + i));
  return output;
}

}  // namespace minitvm::schedule
