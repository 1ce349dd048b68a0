// The bindings of the trainer and of loss scaling.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "compile/pipeline/options.h"
#include "gil.h"
#include "interruptible.h"
#include "jobs/train/options.h"
#include "jobs/train/recipe.h"
#include "jobs/train/setup.h"
#include "jobs/train/trainer.h"
#include "options.h"
#include "report/training.h"
#include "support/io/file.h"

namespace minitvm::python {
namespace {

namespace nb = nanobind;
using namespace nb::literals;
using namespace precision;

using Path = std::filesystem::path;

/// Whether the value is a list of arrays whose shapes differ.
bool is_ragged(nb::handle value) {
  if (!nb::isinstance<nb::list>(value) && !nb::isinstance<nb::tuple>(value)) return false;
  const nb::object shape_of = nb::module_::import_("numpy").attr("shape");
  return std::ranges::any_of(sequence(0, nb::len(value)), [&](int64_t i) {
    return shape_of(value[i]).not_equal(shape_of(value[0]));
  });
}

/// Samples of different shapes go by the names that they have in a file.
NamedTensors to_data_set(nb::handle arrays, const std::vector<std::string>& needed) {
  if (!nb::hasattr(arrays, "keys")) return to_named_tensors(arrays);  // This throws a clear error.
  NamedTensors tensors;
  for (const nb::handle key : arrays.attr("keys")()) {
    std::string name;
    const bool is_needed = nb::try_cast(key, name) && contains(needed, name);
    try {
      nb::dict entry;
      const nb::object value = arrays[key];
      if (is_needed && is_ragged(value)) {
        for (size_t i = 0; i < nb::len(value); ++i)
          entry[fmt::format("{}/{}", name, i).c_str()] = value[i];
      } else {
        entry[key] = value;
      }
      tensors.merge(to_named_tensors(entry));
    } catch (const Error&) {
      if (is_needed) throw;
    } catch (const nb::python_error& error) {
      // An .npz file from np.load refuses to unpickle an array of objects.
      if (is_needed || !error.matches(PyExc_ValueError)) throw;
    }
  }
  return tensors;
}

std::vector<std::string> arrays_of(const Trainer& trainer) {
  return state_of(trainer).recipe.readable_arrays();
}

void bind_train_options(nb::module_& module) {
  bind_options<TrainOptions>(module, "TrainOptions", [](TrainOptions& options) {
    // Training takes its sizes from the data, and its steps have different kernels.
    return options_of(options) +
           without(options_of(options.compile), {"shapes", "dims", "schedules"});
  });
  // `fit` converts the evaluation data itself, since only the trainer knows which arrays it needs.
  bind_options<FitOptions>(module, "FitOptions", [](FitOptions& options) {
    return without(options_of(options), {"eval"});
  });
}

void bind_history(nb::module_& module) {
  nb::class_<Metrics>(module, "Metrics", "A mean loss, and for a cross-entropy the accuracy.")
      .def_ro("loss", &Metrics::loss)
      .def_ro("accuracy", &Metrics::accuracy)
      .def("__repr__", [](const Metrics& self) {
        return nb::str("Metrics(loss={}, accuracy={})").format(self.loss, self.accuracy);
      });
  nb::class_<Epoch>(module, "Epoch", "The mean loss in training, and any evaluation after it.")
      .def_ro("loss", &Epoch::loss)
      .def_ro("eval", &Epoch::eval, nb::rv_policy::copy)
      .def("__repr__", [](const Epoch& self) {
        return nb::str("Epoch(loss={}, eval={!r})")
            .format(self.loss, nb::cast(self.eval, nb::rv_policy::copy));
      });
  nb::class_<History>(module, "History", "A run of `fit`.")
      .def_ro("losses", &History::losses)
      .def_ro("batches", &History::batches)
      .def_ro("epochs", &History::epochs, nb::rv_policy::copy)
      .def_ro("skipped", &History::skipped)
      .def("__repr__", nb::overload_cast<const History&>(&report::status_text));
  module.def("epoch_text", &report::epoch_text);
  module.def("write_report", [](const Path& path, const History& history, const Trainer& trainer) {
    io::write_atomically(path, report::training_page(history, trainer.notes()));
  });
}

/// `progress` gets a history that is valid only during the call, and how many batches are done.
History fit(Trainer& trainer, const PyData& data, const PyData& eval, FitOptions options,
            const nb::typed<nb::callable, void(History, int, int)>& progress, bool quiet) {
  const Data samples = to_data(data, arrays_of(trainer));
  if (!eval.is_none()) options.eval = to_data(eval, arrays_of(trainer));
  options.progress = [&](const History& history) {
    const nb::gil_scoped_acquire held;
    progress(nb::cast(&history, nb::rv_policy::reference), history.losses.size(),
             history.epochs.size());
  };
  const Interruptible interruptible(!quiet);
  return trainer.fit(samples, options);
}

/// Wraps a method of a batch so that it takes Python's arrays, and runs without the GIL.
template <class Result>
auto on_batch(Result (Trainer::*method)(const NamedTensors&)) {
  return [method](Trainer& trainer, const PyNamedArrays& arrays) {
    const NamedTensors batch = to_data_set(arrays, arrays_of(trainer));
    const nb::gil_scoped_release released;
    return (trainer.*method)(batch);
  };
}

nb::typed<nb::dict, nb::str, NumpyArray> weights_of(const Trainer& trainer) {
  nb::dict arrays;
  for (const auto& [name, tensor] : trainer.weights()) arrays[nb::cast(name)] = to_array(tensor);
  return arrays;
}

void bind_trainer(nb::module_& module) {
  nb::class_<Trainer>(module, "Trainer")
      .def("step", on_batch(&Trainer::step), "batch"_a.none())
      .def("evaluate", on_batch(&Trainer::evaluate), "batch"_a.none())
      .def("flush", &Trainer::flush, WithoutGil())
      .def("fit", fit, "data"_a.none(), "eval"_a.none(), "options"_a, "progress"_a, "quiet"_a)
      .def("graph", &Trainer::graph, WithoutGil())
      .def("weights", weights_of)
      .def("notes", &Trainer::notes)
      .def("lr", &Trainer::lr)
      .def(
          "set_lr",
          [](Trainer& trainer, const Annotated<const_name("float")>& value) {
            double lr = 0;
            if (!nb::try_cast(value, lr)) fail("lr cannot be {}", nb::repr(value).c_str());
            trainer.set_lr(lr);
          },
          "lr"_a.none())
      .def("loss_scale", &Trainer::loss_scale)
      .def("save_checkpoint", &Trainer::save_checkpoint, WithoutGil())
      .def("load_checkpoint", &Trainer::load_checkpoint, WithoutGil())
      .def("save_library",
           [](const Trainer& trainer, const Path& path, const PyNamedArrays& arrays) {
             const NamedTensors batch = to_data_set(arrays, arrays_of(trainer));
             const nb::gil_scoped_release released;
             trainer.save_library(path, batch);
           });
  module.def("make_trainer", &training::make_trainer);
  module.def("with_weights", [](const Graph& graph, const PyNamedArrays& weights) {
    return training::with_weights(graph, to_named_tensors(weights));
  });
}

/// Binds the methods that LossScaler and AutoMixedPrecision share.
template <class Scaler>
void bind_scaling(nb::class_<Scaler> type) {
  type.def("scale_loss",
           [](const Scaler& self, const PyArray& loss) {
             return to_array(self.scale_loss(to_tensor(loss)));
           })
      .def("unscale_gradients",
           [](const Scaler& self, const nb::args& gradients) {
             return to_arrays(self.unscale_gradients(to_tensors(gradients)));
           })
      .def("check_gradients_finite",
           [](const Scaler&, const nb::args& gradients) {
             return Scaler::check_gradients_finite(to_tensors(gradients));
           })
      .def("update_scale", &Scaler::update_scale)
      .def("get_current_scale", &Scaler::get_current_scale);
}

void bind_mixed(nb::module_& module) {
  bind_options<LossScalerOptions>(module, "LossScalerOptions");
  bind_options<MixedTrainingOptions>(module, "MixedTrainingOptions");
  bind_scaling(nb::class_<LossScaler>(module, "LossScaler").def(nb::init<LossScalerOptions>()));
  bind_scaling(nb::class_<AutoMixedPrecision>(module, "AutoMixedPrecision")
                   .def(nb::init<PrecisionConfig, MixedTrainingOptions>()));
}

}  // namespace

Data to_data(nb::handle data, const std::vector<std::string>& needed) {
  if (Path path; nb::try_cast(data, path)) return path;
  return to_data_set(data, needed);
}

void bind_training(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("training");
  bind_train_options(module);
  bind_history(module);
  bind_trainer(module);
  bind_mixed(module);
}

}  // namespace minitvm::python
