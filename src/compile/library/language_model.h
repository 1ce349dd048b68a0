#pragma once

#include <minitvm/language_model.h>

#include <atomic>
#include <mutex>

#include "compile/library/compiled_model.h"

namespace minitvm {

/// The sequence itself lies in the library's own context, so that C programs get the same code.
struct LanguageModel::State {
  State(Executable model, const CompiledModel& compiled);

  /// Calls one of the library's functions on the context. Throws Error if it fails.
  template <class Result, class... Params, class... Args>
  Result call(Result (*function)(minitvm_context*, Params...), Args... args) {
    const std::scoped_lock lock(mutex);
    const Result result = function(context.get(), args...);
    context.throw_any_error();
    return result;
  }

  const Executable executable;
  const mt_language_model& api;
  Context context;
  std::mutex mutex;
  /// Counts the rewinds and the generations. Each ends any generation that began before it.
  std::atomic<int64_t> epoch = 0;
};

}  // namespace minitvm
