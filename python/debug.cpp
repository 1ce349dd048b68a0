// The bindings for minitvm.debug, and for the lines that a trace records.

#include <minitvm/debug.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "bindings.h"
#include "compile/library/host.h"

namespace minitvm::python {
namespace {

namespace nb = nanobind;

/// Makes the line that the user's code has reached the source of a builder's next nodes. It is
/// asked several times for each operation, which in Python would slow tracing by a third.
class LineRecorder {
 public:
  /// A file is not the user's if its path starts with one of `own_files`.
  LineRecorder(GraphBuilder& builder, std::vector<nb::str> own_files)
      : builder_(builder), own_files_(std::move(own_files)), caller_(users_frame().ptr()) {}

  /// The line that started the trace is left out. A traceback names it anyway, and without it an
  /// array function outside `jit` is compiled only once for all the lines that call it.
  void note() {
    const nb::object frame = users_frame();
    if (frame.is_none() || frame.ptr() == caller_) return debug::set_source(builder_, "");
    if (nb::object path = path_of(frame); !path.is(path_)) {
      // A library that is shipped must not show the folders of the machine that made it.
      const nb::bytes bytes(path.attr("encode")("utf-8", "replace"));
      const std::string_view whole(bytes.c_str(), bytes.size());
      base_name_ = whole.substr(whole.find_last_of("/\\") + 1);
      path_ = std::move(path);
    }
    const int line = PyFrame_GetLineNumber(as_frame(frame));
    debug::set_source(builder_, base_name_ + ":" + std::to_string(line));
  }

 private:
  static PyFrameObject* as_frame(nb::handle frame) {
    return reinterpret_cast<PyFrameObject*>(frame.ptr());
  }

  nb::object path_of(nb::handle frame) const {
    auto* code = reinterpret_cast<PyObject*>(PyFrame_GetCode(as_frame(frame)));
    return nb::getattr(nb::steal(code), co_filename_);
  }

  /// Gives the innermost frame that runs one of the user's files, or None.
  nb::object users_frame() const {
    auto* innermost = reinterpret_cast<PyObject*>(PyEval_GetFrame());
    nb::object frame = innermost != nullptr ? nb::borrow(innermost) : nb::none();
    for (; !frame.is_none(); frame = nb::getattr(frame, f_back_)) {
      const nb::object path = path_of(frame);
      const auto starts_path = [&](const nb::str& start) {
        return PyUnicode_Tailmatch(path.ptr(), start.ptr(), 0, PY_SSIZE_T_MAX, -1) == 1;
      };
      if (std::ranges::none_of(own_files_, starts_path)) break;
    }
    return frame;
  }

  GraphBuilder& builder_;
  std::vector<nb::str> own_files_;
  nb::object co_filename_ = nb::steal(PyUnicode_InternFromString("co_filename"));
  nb::object f_back_ = nb::steal(PyUnicode_InternFromString("f_back"));
  /// This frame outlasts the trace. It is only compared, so that its variables are not kept alive.
  const PyObject* caller_;
  /// The file of the last line.
  nb::object path_;
  std::string base_name_;
};

void flush_sys_stdout() {
  const nb::gil_scoped_acquire gil;
  try {
    nb::module_::import_("sys").attr("stdout").attr("flush")();
  } catch (const nb::python_error&) {  // NOLINT(bugprone-empty-catch)
    // A stream that is missing or closed holds nothing that could be overtaken.
  }
}

}  // namespace

void bind_debug(nb::module_& module) {
  module.def("print", &debug::print);
  nb::class_<LineRecorder>(module, "LineRecorder")
      .def(nb::init<GraphBuilder&, std::vector<nb::str>>(), nb::keep_alive<1, 2>())
      .def("note", &LineRecorder::note);
  flush_before_printing = flush_sys_stdout;
}

}  // namespace minitvm::python
