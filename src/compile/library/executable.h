#pragma once

#include <minitvm/executable.h>

#include <functional>
#include <list>
#include <mutex>
#include <set>

#include "compile/library/library.h"
#include "graph/model/source.h"
#include "support/base/handle.h"

namespace minitvm {

struct Executable::State {
  State(std::shared_ptr<const Library> compiled, int thread_count);
  /// For a model that is compiled only as its inputs are seen. It has no library.
  State(const Graph& graph, CompileOptions compile_options);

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

  /// The model that has no library, and its latest versions by what was fixed, the newest first.
  std::shared_ptr<const OnnxSource> open;
  CompileOptions options;
  std::list<std::pair<FixedInputs, Executable>> versions;

  std::mutex mutex;
  std::map<std::set<std::string>, Executable> variants;
  /// One for each run that has been under way at once.
  std::list<Context> idle;
};

using ExecutableState = StateOf<Executable>;

/// Compiles an open model for some inputs. Sizes that they fix are taken out of the options.
Executable compile_for(const OnnxSource& source, const FixedInputs& fixed, CompileOptions options);

void expect_thread_count(int threads);

}  // namespace minitvm
