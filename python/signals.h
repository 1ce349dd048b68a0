#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <memory>
#include <optional>

#include "gil.h"

namespace minitvm::python {

/// Lets Ctrl-C stop a search that runs without the GIL. Unlike Interruptible, it asks the search to
/// stop and does not throw through it. Copies share their state.
class Signals {
 public:
  /// Returns a function that runs Python's signal handlers, and says whether one has raised.
  std::function<bool()> should_stop() const {
    return [raised = raised_] {
      const nanobind::gil_scoped_acquire acquired;
      if (!*raised && PyErr_CheckSignals() != 0) raised->emplace();
      return raised->has_value();
    };
  }

  /// Returns `work()`. If a handler raised meanwhile, it raises that once the work has stopped.
  template <class Work>
  auto run(const Work& work) const {
    raised_->reset();
    auto result = without_gil(work);
    if (*raised_) throw nanobind::python_error(std::move(**raised_));
    return result;
  }

 private:
  using Raised = std::optional<nanobind::python_error>;
  std::shared_ptr<Raised> raised_ = std::make_shared<Raised>();
};

}  // namespace minitvm::python
