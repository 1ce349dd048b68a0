#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>

namespace minitvm::python {

/// Adds `tune`, and the submodule `autoschedule`, which minitvm/autoschedule.pyi declares.
void bind_tuning(nanobind::module_& module);

/// The parts of that submodule.
void bind_schedules(nanobind::module_& module);
void bind_search(nanobind::module_& module);

/// Options as the command line would give them.
std::map<std::string, std::string> option_texts(const nanobind::dict& options);

/// Lets Ctrl-C stop long work that runs without the GIL. Copies share their state.
class Signals {
 public:
  /// Runs Python's signal handlers, and says whether one has raised.
  std::function<bool()> should_stop() const {
    return [raised = raised_] {
      const nanobind::gil_scoped_acquire acquired;
      if (!*raised && PyErr_CheckSignals() != 0) raised->emplace();
      return raised->has_value();
    };
  }

  /// Returns `work()`, or once that has wound down, raises what a handler raised.
  template <class Work>
  auto run(const Work& work) const {
    raised_->reset();
    auto result = [&] {
      const nanobind::gil_scoped_release released;
      return work();
    }();
    if (*raised_) throw nanobind::python_error(std::move(**raised_));
    return result;
  }

 private:
  using Raised = std::optional<nanobind::python_error>;
  std::shared_ptr<Raised> raised_ = std::make_shared<Raised>();
};

}  // namespace minitvm::python
