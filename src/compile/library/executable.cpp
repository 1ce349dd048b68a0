#include "compile/library/executable.h"

#include <functional>

#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/base/suggestion.h"

namespace minitvm {
namespace {

std::string quoted_names(const std::vector<TensorInfo>& infos) {
  return infos.empty() ? "none"
                       : "'" + join(map_each(infos, std::mem_fn(&TensorInfo::name)), "', '") + "'";
}

}  // namespace

void expect_input_names(const std::vector<TensorInfo>& inputs, const NamedTensors& given) {
  const auto names = map_each(inputs, std::mem_fn(&TensorInfo::name));
  for (const auto& [name, tensor] : given) {
    if (!contains(names, name)) {
      fail("the model has no input named '{}'; it has {}{}", name, quoted_names(inputs),
           suggestion(name, names));
    }
  }
  for (const std::string& name : names) {
    if (!given.contains(name))
      fail("input '{}' is missing; the model takes {}", name, quoted_names(inputs));
  }
}

void expect_thread_count(int threads) {
  constexpr int kMaxThreads = 1024;
  if (threads < 0 || threads > kMaxThreads) {
    fail("threads must be from 1 to {}, or 0 for every core, not {}", kMaxThreads, threads);
  }
}

Executable::Executable(std::shared_ptr<State> state) : state_(std::move(state)) {}

const std::vector<TensorInfo>& Executable::inputs() const { return state_->interface().inputs; }
const std::vector<TensorInfo>& Executable::outputs() const { return state_->interface().outputs; }

std::vector<Tensor> Executable::run(const NamedTensors& inputs) const {
  return state_->run(inputs);
}

std::vector<Tensor> Executable::operator()(const std::vector<Tensor>& inputs) const {
  const std::vector<TensorInfo>& expected = this->inputs();
  if (inputs.size() != expected.size()) {
    fail("the model takes {} input{} ({}), not {}", expected.size(),
         expected.size() == 1 ? "" : "s", quoted_names(expected), inputs.size());
  }
  return state_->run_positional(inputs);
}

std::vector<KernelProfile> Executable::profile(const NamedTensors& inputs) const {
  return state_->profile(inputs);
}

void Executable::save(const std::filesystem::path& path, const SaveOptions& options) const {
  state_->save(path, options);
}

}  // namespace minitvm
