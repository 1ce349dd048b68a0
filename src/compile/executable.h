#pragma once

#include <minitvm/executable.h>

#include <functional>
#include <list>
#include <mutex>
#include <set>

#include "compile/library.h"

namespace minitvm {

struct Executable::State {
  State(std::shared_ptr<const Library> compiled, int thread_count);

  std::shared_ptr<const Library> library;
  int threads;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  /// The positions of the inputs that a run changes.
  std::vector<int64_t> state;

  /// Weights that a caller may pass. They were folded into the code, so a run that passes some uses
  /// a variant that is compiled for them then.
  std::set<std::string> overridable;
  std::function<Executable(const std::set<std::string>&)> recompile;

  std::mutex mutex;
  std::map<std::set<std::string>, Executable> variants;
  /// One for each run that has been under way at once.
  std::list<Context> idle;
};

void expect_thread_count(int threads);

}  // namespace minitvm
