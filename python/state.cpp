#include <minitvm/language_model.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "compile/pipeline/options.h"
#include "gil.h"
#include "interruptible.h"
#include "options.h"
#include "support/io/file.h"
#include "support/io/file_kind.h"

namespace minitvm::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

void bind_stream(nb::module_& module) {
  nb::class_<Stream>(module, "Stream", "A model with state, which it keeps from run to run.")
      .def_prop_ro("inputs", &Stream::inputs)
      .def_prop_ro("outputs", &Stream::outputs)
      .def(
          "run",
          [](Stream& stream, const PyNamedArrays& arrays) {
            const NamedTensors inputs = to_named_tensors(arrays);
            return to_arrays(without_gil([&] { return stream.run(inputs); }));
          },
          "inputs"_a, "Runs on the inputs that are not state, and returns the other outputs.")
      .def(
          "reset",
          [](Stream& stream, const std::optional<PyNamedArrays>& arrays) {
            const NamedTensors state = arrays ? to_named_tensors(*arrays) : NamedTensors();
            without_gil([&] { stream.reset(state); });
          },
          "state"_a = nb::none(), "Starts again from zeros, or from copies of the given arrays.")
      .def_prop_ro(
          "state",
          [](const Stream& stream) {
            nb::typed<nb::dict, nb::str, NumpyArray> arrays;
            for (const auto& [name, tensor] : without_gil([&] { return stream.state(); })) {
              arrays[name.c_str()] = to_array(tensor);
            }
            return arrays;
          },
          "A copy of the state, which `reset` takes.");
}

/// Python needs a class to hold a std::function whose calls change it.
struct Generation {
  LanguageModel::Generation next;
};

void bind_language_model(nb::module_& module) {
  nb::class_<Generation>(module, "Generation")
      .def("next", [](Generation& generation) { return generation.next(); }, WithoutGil());

  nb::class_<LanguageModel>(module, "LanguageModel")
      .def(nb::init<const Executable&>())
      .def_prop_ro("executable", &LanguageModel::executable)
      .def_prop_ro("vocabulary_size", &LanguageModel::vocabulary_size)
      .def_prop_ro("max_length", &LanguageModel::max_length)
      .def("length", &LanguageModel::length, WithoutGil())
      .def("rewind", &LanguageModel::rewind, WithoutGil())
      .def("feed",
           [](LanguageModel& model, const std::vector<int64_t>& tokens, int64_t positions) {
             const auto logits = [&] {
               const Interruptible interruptible;
               return model.feed(tokens, positions);
             };
             return to_array(logits());
           })
      .def(
          "generate",
          [](LanguageModel& model, const std::vector<int64_t>& prompt, int64_t max_new_tokens,
             double temperature, std::optional<int64_t> top_k, std::optional<double> top_p,
             std::optional<uint64_t> seed, const std::vector<int64_t>& stop) {
            return Generation{
                model.generate(prompt, {max_new_tokens, temperature, top_k, top_p, seed, stop})};
          },
          "prompt"_a, "max_new_tokens"_a, "temperature"_a, "top_k"_a.none(), "top_p"_a.none(),
          "seed"_a.none(), "stop"_a, nb::call_guard<Interruptible>());
}

}  // namespace

void bind_state(nb::module_& module) {
  bind_options<StateOptions>(module, "StateOptions");
  bind_stream(module);
  bind_language_model(module);
  module.def("is_library", [](const std::filesystem::path& path) {
    return io::looks_like_library(io::MappedFile(path).text());
  });
}

}  // namespace minitvm::python
