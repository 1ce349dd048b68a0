#include "cli/arguments.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <charconv>
#include <cmath>

#include "compile/pipeline/stage.h"
#include "jobs/search/catalogue.h"
#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/base/suggestion.h"

namespace minitvm::cli {
namespace {

constexpr const char* kVersion = "minitvm " MINITVM_VERSION;
constexpr const char* kGeneratedInputs =
    "Inputs that are not given are generated. A named size that nothing settles is 1 if it is\n"
    "the first of several axes, and otherwise 64.\n\n";

std::optional<int64_t> parse_size(std::string_view text) {
  int64_t size = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
  if (error != std::errc() || end != text.data() + text.size() || size < 0) return std::nullopt;
  return size;
}

/// Such as 1x3x224x224. A scalar's is empty.
std::optional<Shape> parse_shape(std::string_view text) {
  Shape shape;
  for (size_t start = 0; !text.empty() && start <= text.size();) {
    const size_t end = std::min(text.find_first_of("x,", start), text.size());
    const std::optional<int64_t> extent = parse_size(text.substr(start, end - start));
    if (!extent) return std::nullopt;
    shape.push_back(*extent);
    start = end + 1;
  }
  return shape;
}

/// Such as 90, 90s, 1.5m, 1h or 500ms.
std::optional<double> parse_seconds(std::string_view text) {
  const std::map<std::string_view, double> units{
      {"", 1}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}};
  double count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  const auto unit = units.find(text.substr(end - text.data()));
  if (error != std::errc() || unit == units.end()) return std::nullopt;
  const double seconds = count * unit->second;
  return seconds > 0 && std::isfinite(seconds) ? std::optional(seconds) : std::nullopt;
}

/// Adds an option NAME=VALUE that may be repeated.
template <class T>
void add_assignments(CLI::App& app, const std::string& flag, const std::string& example,
                     const std::string& help, std::map<std::string, T>& values,
                     std::optional<T> (*parse)(std::string_view)) {
  const auto assign = [=, &values](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) {
      const size_t split = text.rfind('=');  // a name may hold one too
      const auto value = split == std::string::npos ? std::nullopt : parse(text.substr(split + 1));
      if (!value) fail("{} takes a form like {}, not '{}'", flag, example, text);
      if (!values.emplace(text.substr(0, split), *value).second) {
        fail("{} is given twice for '{}'", flag, text.substr(0, split));
      }
    }
  };
  app.add_option_function<std::vector<std::string>>(flag, assign, help)
      ->type_name(example)
      ->allow_extra_args(false);
}

CLI::Option* add_text(CLI::App& app, const std::string& flag, const std::string& type_name,
                      std::optional<std::string>& value, const std::string& help) {
  const auto assign = [&value](const std::string& text) { value = text; };
  return app.add_option_function<std::string>(flag, assign, help)->type_name(type_name);
}

void add_inputs(CLI::App& app, Arguments& arguments) {
  app.add_option("-i,--input", arguments.inputs, "An input: .npy, .npz, ONNX .pb, PNG or JPEG")
      ->type_name("[NAME=]FILE")
      ->allow_extra_args(false);
  const auto add_numbers = [&](const char* flag, std::vector<double>& numbers, const char* help) {
    app.add_option(flag, numbers, help)
        ->type_name("R,G,B")
        ->delimiter(',')
        ->allow_extra_args(false);
  };
  add_numbers("--image-mean", arguments.image_mean,
              "Subtracted from pixels, which are from 0 to 1");
  add_numbers("--image-std", arguments.image_std, "Pixels are then divided by this");
}

void add_sample(CLI::App& app, Arguments& arguments) {
  add_inputs(app, arguments);
  app.get_option("--input")->description("A sample input, for --precision measured");
}

void add_stage(CLI::App& app, Arguments& arguments) {
  const auto assign = [&arguments](const std::string& name) {
    arguments.stage = parse_stage(name);
  };
  const std::string help = "One of " + stage_names() + "; by default the first";
  app.add_option_function<std::string>("--stage", assign, help)->type_name("STAGE");
}

void add_grad_flags(CLI::App& app, Arguments& arguments) {
  app.add_option("--wrt", arguments.wrt, "Inputs and weights; by default every float input")
      ->type_name("NAME");
  app.add_option("--of", arguments.of, "An output; by default the first. Repeatable")
      ->type_name("OUTPUT")
      ->allow_extra_args(false);
  add_text(app, "--mode", "MODE", arguments.mode, "reverse (the default), forward or hvp");
  const auto set_limit = [&arguments](const std::string& text) {
    arguments.memory_limit = parse_size(text);
    if (!arguments.memory_limit) fail("--memory-limit takes a count of bytes, not '{}'", text);
  };
  app.add_option_function<std::string>("--memory-limit", set_limit,
                                       "Recompute, so that a run works in this much memory")
      ->type_name("BYTES");
  add_text(app, "-o,--output", "FILE", arguments.output,
           "ONNX if it ends in .onnx, and otherwise the text form")
      ->required();
}

void add_flags(CLI::App& app, const std::vector<Flag>& flags) {
  for (const Flag& flag : flags) {
    if (flag.type_name.empty()) {
      app.add_flag_callback(flag.name, [flag] { flag.assign(""); }, flag.help);
      continue;
    }
    CLI::Option* option = app.add_option(flag.name, flag.help)->type_name(flag.type_name);
    option->each(flag.assign);
    if (flag.repeats) option->take_all();
  }
}

void add_train_flags(CLI::App& app, Arguments& arguments) {
  add_text(app, "-o,--output", "FILE", arguments.output, "The trained model")->required();
  add_flags(app, train_flags(arguments.train));
  app.get_option("--data")->required();
}

/// Adds an option whose value `parse` reads. `expected` says what that takes.
template <class Field, class T>
void add_parsed(CLI::App& app, const std::string& flag, const std::string& type_name, Field& field,
                std::optional<T> (*parse)(std::string_view), const std::string& expected,
                const std::string& help) {
  const auto assign = [=, &field](const std::string& text) {
    const std::optional<T> value = parse(text);
    if (!value) fail("{} takes {}, not '{}'", flag, expected, text);
    const T& parsed = *value;
    field = parsed;
  };
  app.add_option_function<std::string>(flag, assign, help)->type_name(type_name);
}

void add_tune_flags(CLI::App& app, TuneArguments& tune) {
  TuneOptions& options = tune.options;
  app.get_option("MODEL")->required(false);
  add_parsed(app, "--budget", "TIME", options.budget, parse_seconds,
             "a time such as 60s, 2m, 1h or 500ms", "Time for everything; by default 60s");
  add_parsed(app, "--trials", "N", options.trials, parse_size, "a count",
             "Measure at most this many candidates");
  app.add_option("--algorithm", options.algorithm,
                 "One of " + join(autoschedule::search_algorithm_names()))
      ->type_name("NAME");
  const auto set_effort = [&options](const std::string& name) {
    options.effort = autoschedule::parse_effort(name);
  };
  app.add_option_function<std::string>("--effort", set_effort, "none, quick or full (the default)")
      ->type_name("EFFORT");
  add_parsed(app, "--seed", "N", options.seed, parse_size, "a whole number", "By default 42");
  add_assignments<std::string>(
      app, "--option", "NAME=VALUE", "A parameter of the algorithm, or repeats", options.options,
      [](std::string_view text) { return std::optional<std::string>(text); });
  add_text(app, "--html", "FILE", tune.html, "Write a report with convergence curves");
  add_text(app, "--import", "FILE", tune.import_from, "First add the records in this JSON file");
  add_text(app, "--export", "FILE", tune.export_to, "At the end, write all records as JSON");
}

void add_shared_flags(CLI::App& app, Arguments& arguments) {
  add_text(app, "--target", "NAME", arguments.target,
           "native (the default), x86-64-v3, x86-64-v4, aarch64, opencl, cuda or an LLVM CPU name");
  add_text(app, "--precision", "NAME", arguments.precision,
           "fp32 (the default), fp16, bf16, auto, measured or int8");
  const auto set_threads = [&arguments](const std::string& text) {
    const std::optional<int64_t> count = parse_size(text);
    if (!count || !std::in_range<int>(*count)) fail("--threads takes a count, not '{}'", text);
    arguments.threads = static_cast<int>(*count);
  };
  app.add_option_function<std::string>("--threads", set_threads,
                                       "Threads to run on; by default one for each core")
      ->type_name("N");
  add_assignments(app, "--shape", "NAME=1x3x224x224", "Fix an input's shape", arguments.shapes,
                  parse_shape);
  add_assignments(app, "--dim", "NAME=128", "Fix a named size", arguments.dims, parse_size);
  const auto set_database = [&arguments](const std::string& path) {
    if (path.empty()) fail("--database takes a file's name");
    arguments.database = path;
  };
  app.add_option_function<std::string>("--database", set_database,
                                       "Tuning records; by default those in the cache")
      ->type_name("FILE");
  app.add_flag("--no-winograd{false}", arguments.winograd, "Compute 3x3 convolutions directly");
  app.add_flag("--json", arguments.json, "Print the results as JSON");
  CLI::Option* quiet = app.add_flag("-q,--quiet", arguments.quiet, "Print no messages but errors");
  app.add_flag("-v,--verbose", arguments.verbose, "Say what each step takes")->excludes(quiet);
  app.set_version_flag("--version", kVersion, "Print the version and exit");
}

void add_commands(CLI::App& app, Arguments& arguments) {
  const auto add = [&](Command command, const std::string& name, const std::string& summary,
                       const std::string& footer) -> CLI::App& {
    CLI::App& added = *app.add_subcommand(name, summary)->footer(footer);
    const bool runs = command == Command::Run || command == Command::Bench;
    const std::string help = runs ? "An ONNX file, MiniTVM's text form or a compiled library"
                                  : "An ONNX file or MiniTVM's text form";
    const auto set_model = [&arguments](const std::string& path) { arguments.model = path; };
    added.add_option_function<std::string>("MODEL", set_model, help)->type_name("")->required();
    added.callback([&arguments, command] { arguments.command = command; });
    return added;
  };

  CLI::App& run = add(Command::Run, "run", "Run a model on inputs from files",
                      "Example:\n  minitvm run model.onnx -i image=cat.npy -o out.npz");
  add_inputs(run, arguments);
  add_text(run, "-o,--output", "FILE", arguments.output, "Save the outputs: .npz, or .npy for one");

  CLI::App& compile =
      add(Command::Compile, "compile", "Write a standalone library and its C header",
          "Example:\n  minitvm compile model.onnx --dim batch=1 -o model.so");
  add_text(compile, "-o,--output", "FILE", arguments.output, "The library")->required();
  add_sample(compile, arguments);

  CLI::App& bench = add(Command::Bench, "bench", "Time a model",
                        std::string(kGeneratedInputs) +
                            "Example:\n  minitvm bench model.onnx --dim sequence=128 --profile");
  add_inputs(bench, arguments);
  bench.add_flag("--profile", arguments.profile, "Time each kernel too");
  bench.add_option("--seconds", arguments.seconds, "How long to keep timing; by default 1")
      ->type_name("S");

  CLI::App& verify = add(
      Command::Verify, "verify",
      "Check compiled code against the reference evaluator, or test data",
      std::string(kGeneratedInputs) + "Example:\n  minitvm verify mnist/model.onnx --expect mnist");
  add_inputs(verify, arguments);
  add_text(verify, "--expect", "DIR", arguments.expect, "A folder of ONNX test_data_set_* folders");

  CLI::App& inspect = add(Command::Inspect, "inspect", "Show a model at a stage of compiling",
                          "Example:\n  minitvm inspect model.onnx --stage loops\n  minitvm inspect "
                          "model.onnx --html report.html");
  add_stage(inspect, arguments);
  add_inputs(inspect, arguments);
  add_text(inspect, "--html", "FILE", arguments.html,
           "Write a page of kernels, times and memory instead")
      ->excludes("--stage");

  CLI::App& grad = add(Command::Grad, "grad", "Write a model that also computes derivatives",
                       "Example:\n  minitvm grad model.onnx --wrt image fc.weight -o grad.onnx");
  add_grad_flags(grad, arguments);
  add_sample(grad, arguments);

  CLI::App& train =
      add(Command::Train, "train", "Train or fine-tune a model",
          "Example:\n  minitvm train model.onnx --data train.npz --epochs 2 -o trained.onnx");
  add_train_flags(train, arguments);

  CLI::App& tune =
      add(Command::Tune, "tune", "Search for faster schedules, for later compiles",
          "--dim gives the value at which a size is tuned; the model still takes any.\n\n"
          "Example:\n  minitvm tune model.onnx --budget 2m --html report.html");
  add_tune_flags(tune, arguments.tune);

  CLI::App& quantize =
      add(Command::Quantize, "quantize", "Write a model that works in int8",
          "Example:\n  minitvm quantize model.onnx --data calib.npz --max-drop 0.5 -o int8.onnx");
  add_text(quantize, "-o,--output", "FILE", arguments.output, "The quantized model")->required();
  add_flags(quantize, quantize_flags(arguments.quantize));

  for (CLI::App* command :
       {&run, &compile, &bench, &verify, &inspect, &grad, &train, &tune, &quantize}) {
    add_shared_flags(*command, arguments);
  }
}

/// CLI11 would say only that a subcommand is required, whatever stood in its place.
[[noreturn]] void report_missing_command(CLI::App& app) {
  const auto names =
      map_each(app.get_subcommands({}), [](const CLI::App* each) { return each->get_name(); });
  if (app.remaining().empty()) fail("a command is needed: {}. See 'minitvm --help'", join(names));
  const std::string given = app.remaining().front();
  fail("'{}' is not a command; the commands are: {}{}", given, join(names),
       suggestion(given, names));
}

/// A mistyped flag is the cause of whatever else CLI11 finds, such as that one is missing.
void expect_known_flags(const CLI::App& command) {
  std::vector<std::string> flags;
  for (const CLI::Option* option : command.get_options()) {
    append(flags, map_each(option->get_lnames(), [](const auto& name) { return "--" + name; }));
  }
  for (const std::string& word : command.remaining()) {
    const std::string flag = word.substr(0, word.find('='));
    if (const std::string hint = suggestion(flag, flags); flag.starts_with("--") && !hint.empty()) {
      fail("{} has no flag {}{}", command.get_name(), flag, hint);
    }
  }
}

}  // namespace

std::optional<Arguments> parse_arguments(int argc, const char* const* argv) {
  Arguments arguments;
  CLI::App app("MiniTVM compiles deep-learning models to native code.", "minitvm");
  app.get_formatter()->column_width(30);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.set_version_flag("--version", kVersion, "Print the version and exit");
  app.require_subcommand(1);
  add_commands(app, arguments);
  app.footer(
      "Example:\n  minitvm run model.onnx -i input.npy -o out.npz\n\n"
      "'minitvm COMMAND --help' describes a command.");
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& answer) {
    app.exit(answer);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    if (app.get_subcommands().empty()) report_missing_command(app);
    expect_known_flags(*app.get_subcommands().front());
    fail("{}. See 'minitvm {} --help'", error.what(), app.get_subcommands().front()->get_name());
  }
  return arguments;
}

}  // namespace minitvm::cli
