#include "cli/commands.h"

#include <minitvm/minitvm.h>

#include <iostream>
#include <set>

#include "cli/inputs.h"
#include "cli/json.h"
#include "cli/quantize.h"
#include "cli/train.h"
#include "cli/tune.h"
#include "compile/library/save.h"
#include "compile/pipeline/compilation.h"
#include "compile/pipeline/options.h"
#include "compile/pipeline/stage.h"
#include "graph/model/open_model.h"
#include "jobs/differentiate/modes.h"
#include "jobs/files/tensor_file.h"
#include "jobs/measured/runs.h"
#include "jobs/measured/search.h"
#include "jobs/precision/in_precision.h"
#include "report/text.h"
#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/base/machine.h"
#include "support/base/stopwatch.h"
#include "support/io/file.h"
#include "support/io/file_kind.h"
#include "transform/precision/config.h"

namespace minitvm::cli {
namespace {

void say(const Arguments& arguments, const std::string& message) {
  if (!arguments.quiet) std::cerr << message << '\n';
}

/// Returns `step()`, showing its progress meanwhile. Under --verbose it says how long that took.
template <class Step>
auto timed(const Arguments& arguments, std::string_view done, const Step& step) {
  const Stopwatch stopwatch;
  ProgressBar bar(!arguments.quiet);
  const ProgressListener listener = bar.watch();
  auto result = step();
  bar.clear();
  if (arguments.verbose) {
    say(arguments, fmt::format("{} in {}", done, report::time_text(stopwatch.seconds())));
  }
  return result;
}

Graph load_model(const Arguments& arguments) {
  return timed(arguments, "read the model", [&] { return load(arguments.model); });
}

/// Loads the model, and converts it to the precision that was asked for.
Graph load_converted(const Arguments& arguments) {
  precision::PrecisionConfig config = arguments.precision_config;
  config.master_weights = arguments.command == Command::Grad;
  const bool measures = config.policy == precision::PrecisionPolicy::DYNAMIC_MIXED;
  const bool runs = arguments.command == Command::Run || arguments.command == Command::Bench;
  if (!measures && !runs && !arguments.html && !arguments.inputs.empty())
    fail("-i needs --precision measured here");
  Graph graph = load_model(arguments);
  if (!arguments.given.contains("precision")) return graph;
  const auto sample = measures ? read_inputs(arguments, graph.inputs()) : NamedTensors();
  return timed(arguments, "converted to " + arguments.precision,
               [&] { return jobs::in_precision(graph, config, arguments.compile, sample); });
}

Executable compiled(const Arguments& arguments, const Graph& graph) {
  const CompileOptions& options = arguments.compile;
  return timed(arguments, "compiled for " + options.target.name(),
               [&] { return compile(graph, options, arguments.state); });
}

Executable compile_model(const Arguments& arguments) {
  if (!arguments.variant.empty()) fail("--variant is for a library that is already compiled");
  return compiled(arguments, load_converted(arguments));
}

bool is_library(const Arguments& arguments) {
  return io::looks_like_library(io::MappedFile(arguments.model).text());
}

Executable open_library(const Arguments& arguments) {
  CompileOptions unused;
  StateOptions no_state;
  const OptionTable refused =
      without(options_of(unused), {"threads", "shapes", "dims"}) + options_of(no_state);
  for (const auto& [name, flag] : arguments.given) {
    if (name == "precision" || contains(map_each(refused, std::mem_fn(&Option::name)), name)) {
      fail("{} cannot change a library that is already compiled", flag);
    }
  }
  return timed(arguments, "loaded the library", [&] {
    return load_library(arguments.model, arguments.compile.threads, arguments.variant);
  });
}

/// ONNX lets a model list one value as two outputs; a file can hold the name only once.
std::vector<io::NamedArray> without_repeats(std::vector<io::NamedArray> arrays) {
  std::set<std::string> seen;
  std::erase_if(arrays,
                [&](const io::NamedArray& array) { return !seen.insert(array.name).second; });
  return arrays;
}

Outcome run_command(const Arguments& arguments) {
  const bool library = is_library(arguments);
  if (library && (arguments.given.contains("shapes") || arguments.given.contains("dims"))) {
    fail("--shape and --dim cannot change a library that is already compiled");
  }
  const Executable executable = library ? open_library(arguments) : compile_model(arguments);
  const NamedTensors inputs = read_inputs(arguments, executable.inputs());
  const std::vector<Tensor> tensors =
      timed(arguments, "ran", [&] { return executable.run(inputs); });

  std::vector<io::NamedArray> outputs;
  std::vector<std::string> lines;
  for (const TensorInfo& info : executable.outputs()) {
    const Tensor& tensor = tensors.at(outputs.size());
    outputs.push_back({info.name, tensor});
    lines.push_back(fmt::format("{}: {}", info.name, report::summary(tensor)));
  }
  if (arguments.output) {
    jobs::write_tensor_file(*arguments.output, without_repeats(outputs));
    say(arguments, "wrote " + *arguments.output);
  }
  return {arguments.json ? run_json(outputs, !arguments.output) : join(lines, "\n")};
}

std::string interface_text(const std::vector<TensorInfo>& inputs,
                           const std::vector<TensorInfo>& outputs) {
  const auto lines = [](std::string_view role, const std::vector<TensorInfo>& infos) {
    return map_each(infos, [&](const TensorInfo& info) {
      return fmt::format("{} {}: {}", role, info.name, type_text(info));
    });
  };
  return join(joined(lines("input", inputs), lines("output", outputs)), "\n");
}

/// Gives nothing unless --precision measured is to time the layers of this model now.
std::optional<precision::MeasuredReport> measured_report(const Arguments& arguments) {
  precision::PrecisionConfig config = arguments.precision_config;
  config.target = arguments.compile.target;
  if (!arguments.html && !precision::searches_for_speed(config)) return std::nullopt;
  const Graph graph = load_model(arguments);
  if (!arguments.html && is_open(graph)) return std::nullopt;
  config.samples = {read_inputs(arguments, graph.inputs())};
  precision::expect_valid(config);
  if (arguments.html) const io::PendingFile trial(*arguments.html);  // fails before time is spent
  return timed(arguments, "measured", [&] {
    return arguments.html ? precision::measure(graph, config, arguments.compile)
                          : precision::search_arithmetic(graph, config, arguments.compile);
  });
}

/// --image-mean and --image-std build the preparation in, unless they are there to read samples.
Executable compiled_to_ship(Arguments arguments, Graph graph) {
  const ImageOptions image{arguments.fit.image_mean, arguments.fit.image_std,
                           arguments.image_input};
  const bool normalizes = !image.mean.empty() || !image.std.empty();
  if (image.input.empty() && (!normalizes || has_pictures(arguments, graph.inputs()))) {
    return compiled(arguments, graph);
  }
  // The sizes that were given are those of the model, and not of the picture.
  graph = Compilation(graph, arguments.compile).bound();
  arguments.compile.shapes.clear();
  arguments.compile.dims.clear();
  return compiled(arguments, with_image_input(graph, image));
}

Outcome compile_command(const Arguments& arguments) {
  const std::filesystem::path library = arguments.output.value_or("");
  const auto files = map_each(
      files_of_library(library, *machine_of(arguments.compile.target).system, arguments.save),
      [](const std::filesystem::path& path) { return path.string(); });
  const auto measured = measured_report(arguments);
  const Executable executable =
      compiled_to_ship(arguments, measured ? measured->graph : load_converted(arguments));
  executable.save(library, arguments.save);
  const Library& saved = *state_of(executable).only_library();
  say(arguments,
      fmt::format("wrote {} and {}", join(part(files, 0, files.size() - 1)), files.back()));
  say(arguments, requirements_of(saved));
  if (arguments.html) {
    io::write_atomically(*arguments.html, measured.value().html());
    say(arguments, "wrote " + *arguments.html);
  }
  if (arguments.json) {
    return {compile_json(executable, files, saved, arguments.compile.target.name(), measured)};
  }
  const auto& decoder = state_of(executable).interface().decoder;
  return {(measured ? measured->text() + "\n\n" : "") +
          (decoder ? fmt::format("a language model with a vocabulary of {}, for up to {} tokens",
                                 decoder->vocabulary, decoder->max_length)
                   : interface_text(executable.inputs(), executable.outputs()))};
}

Outcome bench_command(const Arguments& arguments) {
  const bool library = is_library(arguments);
  const Executable executable = library ? open_library(arguments) : compile_model(arguments);
  BenchOptions options = arguments.bench;
  options.inputs = read_inputs(arguments, executable.inputs());
  if (arguments.precision_config.policy == precision::PrecisionPolicy::DYNAMIC_MIXED) {
    options.inputs = precision::runs_in(options.inputs, executable.inputs(), {}).front();
  }
  if (library) {  // Otherwise the model has just been compiled for these sizes.
    options.shapes = arguments.compile.shapes;
    options.dims = arguments.compile.dims;
  }
  const BenchResult result = timed(arguments, "timed", [&] { return bench(executable, options); });
  return {arguments.json ? bench_json(result) : report::summary(result)};
}

Outcome verify_command(const Arguments& arguments) {
  const Graph graph = load_model(arguments);
  VerifyOptions options = arguments.verify;
  options.compile = arguments.compile;
  options.inputs = read_inputs(arguments, graph.inputs());
  options.precision = arguments.precision_config;
  const VerifyResult result = timed(arguments, "verified", [&] { return verify(graph, options); });
  return {arguments.json ? verify_json(result) : report::summary(result), result.passed};
}

Outcome inspect_command(const Arguments& arguments) {
  const Graph graph = load_converted(arguments);
  const CompileOptions& options = arguments.compile;
  std::string text;
  if (arguments.lists_weights) {
    text = report::weights_text(graph.weights());
  } else if (arguments.html) {
    if (keeps_state(arguments.state)) fail("--html shows a model without state; use --stage");
    const NamedTensors inputs = read_inputs(arguments, graph.inputs());
    const auto page = [&] {
      return inspect_html(graph, options, inputs, arguments.model.filename());
    };
    io::write_atomically(*arguments.html, timed(arguments, "inspected", page));
    say(arguments, "wrote " + *arguments.html);
  } else {
    text = timed(arguments, "inspected", [&] {
      return inspect(graph, parse_stage(arguments.stage), options, arguments.state);
    });
  }
  return {arguments.json ? inspect_json(graph, text) : text};
}

Outcome grad_command(const Arguments& arguments) {
  const jobs::Derivative derivative = jobs::parse_mode(arguments.mode);
  autodiff::GradientOptions options = arguments.gradient;
  options.compile = arguments.compile;
  const Graph model = load_converted(arguments);
  const Graph graph =
      timed(arguments, "differentiated", [&] { return derivative(model, options); });
  const std::string path = arguments.output.value_or("");
  graph.save(path);
  say(arguments, "wrote " + path);
  return {arguments.json ? grad_json(graph, path)
                         : interface_text(graph.inputs(), graph.outputs())};
}

/// Keeps a mistyped command from overwriting the model.
void expect_output_is_not_model(const Arguments& arguments) {
  std::error_code ignored;
  for (const auto& file : {arguments.output, arguments.html}) {
    if (file && std::filesystem::equivalent(*file, arguments.model, ignored)) {
      io::cannot_write(*file, "it is the model");
    }
  }
}

}  // namespace

Outcome execute(const Arguments& arguments) {
  expect_output_is_not_model(arguments);
  switch (arguments.command) {
    case Command::Run: return run_command(arguments);
    case Command::Compile: return compile_command(arguments);
    case Command::Bench: return bench_command(arguments);
    case Command::Verify: return verify_command(arguments);
    case Command::Inspect: return inspect_command(arguments);
    case Command::Grad: return grad_command(arguments);
    case Command::Train: return train_command(arguments, load_model(arguments));
    case Command::Tune: return tune_command(arguments, load_converted);
    case Command::Quantize: return quantize_command(arguments, load_model(arguments));
  }
  internal_error("unknown command");
}

}  // namespace minitvm::cli
