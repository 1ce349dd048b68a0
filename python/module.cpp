// The extension minitvm._core, and its bindings of graphs and executables. The Python half of the
// package gives the functions their documentation.

#include <minitvm/minitvm.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "compile/pipeline/compilation.h"
#include "compile/pipeline/options.h"
#include "compile/pipeline/stage.h"
#include "digests.h"
#include "gil.h"
#include "graph/ir/ir.h"
#include "graph/model/graph.h"
#include "graph/model/source.h"
#include "interruptible.h"
#include "jobs/bench/options.h"
#include "jobs/differentiate/modes.h"
#include "jobs/differentiate/options.h"
#include "jobs/verify/options.h"
#include "options.h"
#include "report/text.h"
#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/io/file.h"
#include "support/io/file_kind.h"

namespace minitvm::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

void translate_error(const std::exception_ptr& thrown, void* python_type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    // A message may quote bytes of a damaged file.
    const std::string text = error.what();
    const nb::object message =
        nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
    PyErr_SetObject(static_cast<PyObject*>(python_type), message.ptr());
  }
}

void bind_error(nb::module_& module) {
  PyObject* type = PyErr_NewExceptionWithDoc(
      "minitvm.Error", "Bad input: a model, array, option or file that cannot be used.", nullptr,
      nullptr);
  module.attr("Error") = nb::handle(type);
  nb::register_exception_translator(translate_error, type);
}

std::string info_text(const TensorInfo& info) { return info.name + ": " + type_text(info); }

template <class Model>
std::string signature_of(const Model& model) {
  return fmt::format("({}) -> ({})", join(map_each(model.inputs(), info_text)),
                     join(map_each(model.outputs(), info_text)));
}

/// Returns what the ONNX file declares, or None for a graph that did not come from one.
nb::any interface_of(const Graph& graph) {
  if (!onnx_source_of(graph)) return nb::borrow<nb::any>(nb::none());
  const OnnxSource& source = *onnx_source_of(graph);
  const auto ports = [](const std::vector<OnnxSource::Port>& all) {
    return map_each(all, [](const auto& port) {
      return nb::make_tuple(port.name, port.type, port.shape, port.has_default);
    });
  };
  return nb::borrow<nb::any>(nb::make_tuple(ports(source.inputs), ports(source.outputs),
                                            source.description, source.metadata, source.is_random));
}

/// Removes an input's default, so that the model is compiled once for every value of that input.
Graph without_default(const Graph& graph, const std::string& name) {
  ir::Module module = module_of(graph);
  for (ir::Input& input : module.inputs) {
    if (input.name == name) input = {name};
  }
  Graph changed = graph_of(std::move(module), onnx_source_of(graph));
  if (!fallback_of(graph)) return changed;
  return with_fallback(
      changed, [fallback = fallback_of(graph), name] { return without_default(fallback(), name); });
}

void bind_graph(nb::module_& module) {
  nb::class_<TensorInfo>(module, "TensorInfo", "An input or output of a model.")
      .def_ro("name", &TensorInfo::name)
      .def_prop_ro("dtype", [](const TensorInfo& info) { return to_numpy_dtype(info.dtype); })
      .def_prop_ro(
          "shape",
          [](const TensorInfo& info) {
            return nb::typed<nb::tuple, Extent, nb::ellipsis>(nb::tuple(nb::cast(info.shape)));
          })
      .def("__repr__", info_text);

  nb::class_<WeightInfo, TensorInfo>(module, "WeightInfo", "A weight of a model.")
      .def_ro("alias", &WeightInfo::alias,
              "A name after its layer, if an exporter left it none that says so; or else empty.");

  nb::class_<Graph>(module, "Graph", "A model, before compiling.")
      .def_prop_ro("inputs", &Graph::inputs)
      .def_prop_ro("outputs", &Graph::outputs)
      .def_prop_ro("weights", &Graph::weights)
      .def("text", &Graph::text, WithoutGil(), "Returns MiniTVM's text form, weights included.")
      .def("save", &Graph::save, "path"_a, WithoutGil(),
           "Writes ONNX if the name ends in .onnx, and else the text form.")
      .def("__repr__", [](const Graph& graph) { return "<Graph " + signature_of(graph) + ">"; });

  module.def("interface_of", interface_of);
  module.def("without_default", without_default);
  module.def("load_file", nb::overload_cast<const std::filesystem::path&>(&load), WithoutGil());
  module.def("load_bytes", [](const nb::bytes& data) {
    const std::span bytes(static_cast<const std::byte*>(data.data()), data.size());
    return without_gil([&] { return load(bytes); });
  });
}

NumpyArrays run_by_name(const Executable& executable, nb::handle arrays) {
  const NamedTensors inputs = to_named_tensors(arrays);
  return to_arrays(without_gil([&] { return executable.run(inputs); }));
}

NumpyArrays run_by_position(const Executable& executable, const nb::args& arrays) {
  const std::vector<Tensor> inputs = to_tensors(arrays);
  return to_arrays(without_gil([&] { return executable(inputs); }));
}

void bind_executable(nb::module_& module) {
  bind_options<CompileOptions>(module, "CompileOptions")
      .def_ro("threads", &CompileOptions::threads);

  nb::class_<Executable>(module, "Executable", "A compiled model. Threads may share it.")
      .def_prop_ro("inputs", &Executable::inputs)
      .def_prop_ro("outputs", &Executable::outputs)
      .def("run", run_by_name, "inputs"_a.none(),
           nb::sig("def run(self, inputs: minitvm._common.types.NamedArrays) -> "
                   "list[numpy.typing.NDArray[typing.Any]]"),
           "Runs on a dict of arrays, and returns a list of arrays in the model's order.")
      .def("__call__", run_by_position,
           nb::sig("def __call__(self, *args: minitvm._common.types.Array) -> "
                   "list[numpy.typing.NDArray[typing.Any]]"),
           "Runs on arrays that are given by position.")
      .def("stream", &Executable::stream,
           "Starts a stream of a model that was compiled with `state`.")
      .def(
          "save",
          [](const Executable& self, const std::filesystem::path& path, bool external_weights) {
            self.save(path, {external_weights});
          },
          "path"_a, nb::kw_only(), "external_weights"_a = false, WithoutGil(),
          "Writes a standalone library, and beside it its C header or JavaScript loader.")
      .def("__repr__", [](const Executable& executable) {
        return "<Executable " + signature_of(executable) + ">";
      });

  module.def("compile", &compile, "graph"_a, "options"_a, "state"_a = StateOptions(),
             nb::call_guard<Interruptible>());
  module.def(
      "with_image_input",
      [](const Graph& graph, const std::vector<double>& mean, const std::vector<double>& spread,
         const std::string& input) { return with_image_input(graph, {mean, spread, input}); },
      WithoutGil());
  module.def("digests", &digests, WithoutGil());
  module.def("load_library", &load_library, "path"_a, "threads"_a, "variant"_a = "", WithoutGil());
  module.def("is_library", [](const std::filesystem::path& path) {
    return io::looks_like_library(io::MappedFile(path).text());
  });
  module.def(
      "inspect",
      [](const Graph& graph, const std::string& stage, const CompileOptions& options,
         const StateOptions& state, const std::string& name) {
        if (stage != "html") return inspect(graph, parse_stage(stage), options, state);
        if (keeps_state(state)) fail("the stage 'html' shows a model without state");
        return inspect_html(graph, options, {}, name);
      },
      nb::call_guard<Interruptible>());
}

void bind_gradients(nb::module_& module) {
  using autodiff::GradientOptions;
  bind_options<GradientOptions>(module, "GradientOptions");
  module.def(
      "gradient",
      [](const Graph& graph, const std::string& mode, GradientOptions options,
         const CompileOptions& compile_options) {
        options.compile = compile_options;
        return jobs::parse_mode(mode)(graph, options);
      },
      nb::call_guard<Interruptible>());
  module.def("missing_gradients", &autodiff::missing_gradients, WithoutGil());
}

void bind_bench(nb::module_& module) {
  nb::class_<KernelProfile>(module, "KernelProfile", "What one kernel cost during a run.")
      .def_ro("name", &KernelProfile::name)
      .def_ro("sources", &KernelProfile::sources)
      .def_ro("calls", &KernelProfile::calls)
      .def_ro("seconds", &KernelProfile::seconds)
      .def_ro("flops", &KernelProfile::flops);

  nb::class_<BenchResult>(module, "BenchResult", "The times of one run, in seconds.")
      .def_prop_ro("input_shapes", input_shapes<BenchResult>)
      .def_ro("runs", &BenchResult::runs)
      .def_ro("fastest", &BenchResult::fastest)
      .def_ro("lower_quartile", &BenchResult::lower_quartile)
      .def_ro("median", &BenchResult::median)
      .def_ro("upper_quartile", &BenchResult::upper_quartile)
      .def_ro("slowest", &BenchResult::slowest)
      .def_ro("kernels", &BenchResult::kernels)
      .def_ro("prompt_seconds", &BenchResult::prompt_seconds)
      .def("__repr__", nb::overload_cast<const BenchResult&>(&report::summary));

  bind_options<BenchOptions>(module, "BenchOptions");
  module.def("bench",
             [](const Executable& executable, const PyNamedArrays& inputs, BenchOptions options) {
               options.inputs = to_named_tensors(inputs);
               const Interruptible interruptible;
               return bench(executable, options);
             });
}

void bind_verify(nb::module_& module) {
  nb::class_<OutputCheck>(module, "OutputCheck",
                          "The comparison of one output with its expected value.")
      .def_ro("data_set", &OutputCheck::data_set)
      .def_ro("output", &OutputCheck::output)
      .def_ro("largest_error", &OutputCheck::largest_error)
      .def_ro("mismatch", &OutputCheck::mismatch);

  nb::class_<VerifyResult>(module, "VerifyResult",
                           "A result that is true if every output is right.")
      .def_ro("passed", &VerifyResult::passed)
      .def_prop_ro("input_shapes", input_shapes<VerifyResult>)
      .def_ro("checks", &VerifyResult::checks)
      .def_ro("first_wrong_node", &VerifyResult::first_wrong_node)
      .def("__bool__", [](const VerifyResult& result) { return result.passed; })
      .def("__repr__", nb::overload_cast<const VerifyResult&>(&report::summary));

  bind_options<VerifyOptions>(module, "VerifyOptions");
  module.def("verify",
             [](const Graph& graph, const PyNamedArrays& inputs, VerifyOptions options,
                const CompileOptions& compile_options, const precision::PrecisionConfig& config) {
               options.compile = compile_options;
               options.inputs = to_named_tensors(inputs);
               options.precision = config;
               const Interruptible interruptible;
               return verify(graph, options);
             });
}

}  // namespace
}  // namespace minitvm::python

NB_MODULE(_core, module) {
  namespace nb = nanobind;
  using namespace minitvm::python;
  import_numpy();
  // PyTorch never frees a function that it has compiled, nor therefore the globals of the user's
  // script, so an object that is alive at exit is no sign of a fault. `python -X dev` lists them.
  nb::set_leak_warnings(nb::cast<bool>(nb::module_::import_("sys").attr("flags").attr("dev_mode")));
  module.attr("__version__") = MINITVM_VERSION;
  bind_error(module);
  module.def("expect_known_keywords", expect_known_keywords);
  bind_graph(module);
  bind_state(module);
  bind_executable(module);
  bind_precision(module);
  bind_gradients(module);
  bind_bench(module);
  bind_verify(module);
  bind_tracing(module);
  bind_training(module);
  bind_quantization(module);
  bind_tuning(module);
}
