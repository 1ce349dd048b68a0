// The commands and their flags. Most flags are derived from the tables of the library's options.

#include "cli/arguments.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <charconv>
#include <cmath>

#include "cli/flags.h"
#include "compile/pipeline/options.h"
#include "compile/pipeline/stage.h"
#include "jobs/bench/options.h"
#include "jobs/differentiate/options.h"
#include "jobs/precision/options.h"
#include "jobs/quantize/options.h"
#include "jobs/train/options.h"
#include "jobs/tune/options.h"
#include "jobs/verify/options.h"
#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/base/suggestion.h"

namespace minitvm::cli {
namespace {

constexpr const char* kVersion = "minitvm " MINITVM_VERSION;
constexpr const char* kGeneratedInputs =
    "Inputs that are not given are generated. A named size that nothing settles is 1 if it is\n"
    "the first of several axes, and otherwise 64.\n\n";

/// Converts a time such as 90, 90s, 1.5m, 1h or 500ms to a plain number of seconds.
std::string in_seconds(std::string_view text) {
  const std::map<std::string_view, double> units{
      {"", 1}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}};
  double count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  const auto unit = units.find(text.substr(end - text.data()));
  const double seconds = error == std::errc() && unit != units.end() ? count * unit->second : 0;
  if (!(seconds > 0 && std::isfinite(seconds))) {
    fail("--budget takes a time such as 60s, 2m, 1h or 500ms, not '{}'", text);
  }
  return fmt::format("{}", seconds);
}

Option file_option(const char* name, std::optional<std::string>& path, const char* help) {
  return {name, &path, help, {.placeholder = "FILE"}};
}

Option output_option(Arguments& a, const char* help) {
  return file_option("output", a.output, help);
}

OptionTable input_options(Arguments& a,
                          const char* help = "An input: .npy, .npz, ONNX .pb, PNG or JPEG") {
  OptionTable image = image_options(a.fit);
  // The code that reads an image checks these numbers, and is less strict than training.
  for (Option& option : image) option.traits.range.reset();
  return OptionTable{{"input", &a.inputs, help, {.placeholder = "[NAME=]FILE"}}} + image;
}

Option variant_option(Arguments& a) {
  return {"variant", &a.variant, "The variant of a portable library to run; by default the best"};
}

OptionTable sample_options(Arguments& a) {
  return input_options(a, "Sample inputs, for --precision measured");
}

OptionTable precision_options(Arguments& a) {
  return only(options_of(a.precision_config), {"loss_scale", "dynamic_loss_scale"});
}

OptionTable rounding_options(Arguments& a) {
  return only(options_of(a.precision_config), {"tolerance", "excess_precision"});
}

OptionTable train_options(Arguments& a) {
  const OptionTable files{
      output_option(a, "The trained model"),
      {"data", &a.data,
       "An .npz file of the inputs and `labels`, or a folder of images with one for each class"},
      file_option("html", a.html, "Write a report with the loss curve"),
      file_option("library", a.library, "Write the step as a standalone library")};
  return files + options_of(a.train) + options_of(a.fit) + precision_options(a) +
         only(options_of(a.mixed), {"max_skips"});
}

OptionTable shared_options(Arguments& a) {
  return options_of(a.compile) +
         OptionTable{{"precision", &a.precision, "fp32, fp16, bf16, auto, measured or int8"}} +
         rounding_options(a) +
         OptionTable{{"json", &a.json, "Print the results as JSON"},
                     {"quiet", &a.quiet, "Print no messages but errors"},
                     {"verbose", &a.verbose, "Say what each step takes"}};
}

void add_flag(CLI::App& app, const Flag& flag,
              const std::function<void(const std::string&)>& assign) {
  const bool has_letter = flag.name == "--input" || flag.name == "--output" ||
                          flag.name == "--quiet" || flag.name == "--verbose";
  const std::string names = has_letter ? flag.name.substr(1, 2) + "," + flag.name : flag.name;
  if (flag.placeholder.empty()) {
    app.add_flag_callback(names, [assign] { assign(""); }, flag.help);
    return;
  }
  CLI::Option* added = app.add_option(names, flag.help)->type_name(flag.placeholder)->each(assign);
  if (flag.repeats) added->take_all();
}

void add_commands(CLI::App& app, Arguments& a) {
  const auto add = [&](Command command, const std::string& name, const std::string& summary,
                       const std::string& footer, const OptionTable& options) -> CLI::App& {
    CLI::App& added = *app.add_subcommand(name, summary)->footer(footer);
    const bool runs = command == Command::Run || command == Command::Bench;
    const std::string help = runs ? "An ONNX file, MiniTVM's text form or a compiled library"
                                  : "An ONNX file or MiniTVM's text form";
    added.add_option("MODEL", help)->type_name("")->required()->each([&a](const std::string& path) {
      a.model = path;
    });
    for (const Option& option : options + shared_options(a)) {
      for (const Flag& flag : flags_of(option)) {
        add_flag(added, flag, [&a, flag, name = option.name](const std::string& text) {
          flag.assign(text);
          a.given[name] = flag.name;
        });
      }
    }
    added.get_option("--verbose")->excludes("--quiet");
    added.set_version_flag("--version", kVersion, "Print the version and exit");
    added.callback([&a, command] { a.command = command; });
    return added;
  };

  add(Command::Run, "run", "Run a model on inputs from files",
      "Example:\n  minitvm run model.onnx -i image=cat.npy -o out.npz",
      input_options(a) + OptionTable{output_option(a, "Save the outputs: .npz, or .npy for one"),
                                     variant_option(a)});

  CLI::App& compile =
      add(Command::Compile, "compile", "Write a standalone library and its header or loader",
          "Example:\n  minitvm compile model.onnx --dim batch=1 -o model.so",
          OptionTable{
              output_option(a, "The library: .so, .a, .dll or .wasm"),
              file_option("html", a.html, "Write a page with the choices of --precision measured"),
              {"image_input", &a.image_input,
               "The input that is to take a picture's bytes, of any size"}} +
              sample_options(a) + options_of(a.save) + options_of(a.state));
  compile.get_option("--target")->description(std::string(kTargetHelp) + "; by default portable");

  add(Command::Bench, "bench", "Time a model",
      std::string(kGeneratedInputs) +
          "Example:\n  minitvm bench model.onnx --dim sequence=128 --profile",
      input_options(a) + options_of(a.bench) + options_of(a.state) +
          OptionTable{variant_option(a)});

  add(Command::Verify, "verify",
      "Check compiled code against the reference evaluator, or test data",
      std::string(kGeneratedInputs) + "Example:\n  minitvm verify mnist/model.onnx --expect mnist",
      input_options(a) + options_of(a.verify));

  CLI::App& inspect =
      add(Command::Inspect, "inspect", "Show a model at a stage of compiling",
          "Example:\n  minitvm inspect model.onnx --stage loops\n  minitvm inspect model.onnx "
          "--html report.html",
          OptionTable{
              {"stage", &a.stage, "One of " + stage_names(), {.placeholder = "STAGE"}},
              {"weights", &a.lists_weights, "List the weights instead, with their layers' names"},
              file_option("html", a.html, "Write a page of kernels, times and memory instead")} +
              options_of(a.state) + input_options(a));
  inspect.get_option("--html")->excludes("--stage");
  inspect.get_option("--weights")->excludes("--stage")->excludes("--html");

  CLI::App& grad =
      add(Command::Grad, "grad", "Write a model that also computes derivatives",
          "Example:\n  minitvm grad model.onnx --wrt image fc.weight -o grad.onnx",
          OptionTable{output_option(a, "ONNX if it ends in .onnx, and otherwise the text form"),
                      {"mode",
                       &a.mode,
                       "reverse, forward, hvp, jacobian or hessian",
                       {.placeholder = "MODE"}}} +
              options_of(a.gradient) + sample_options(a));
  grad.get_option("--wrt")->expected(-1);  // It takes any number of names.

  CLI::App& train =
      add(Command::Train, "train", "Train or fine-tune a model",
          "Example:\n  minitvm train model.onnx --data train.npz --epochs 2 -o trained.onnx",
          train_options(a));
  train.get_option("--data")->required();
  train.get_option("--checkpoint")
      ->description("The state of the run; by default the output's name and .checkpoint");

  CLI::App& tune =
      add(Command::Tune, "tune", "Search for faster schedules, for later compiles",
          "--budget also takes a time such as 2m. --dim gives the value at which a size is "
          "tuned;\nthe model still takes any.\n\n"
          "Example:\n  minitvm tune model.onnx --budget 2m --html report.html",
          search_options(a.tune) +
              OptionTable{
                  file_option("html", a.html, "Write a report with convergence curves"),
                  file_option("import", a.import_from, "First add the records in this JSON file"),
                  file_option("export", a.export_to, "At the end, write all records as JSON")});
  tune.get_option("MODEL")->required(false);
  tune.get_option("--budget")->transform([](const std::string& text) { return in_seconds(text); });

  CLI::App& quantize =
      add(Command::Quantize, "quantize", "Write a model that works in int8",
          "Example:\n  minitvm quantize model.onnx --data calib.npz --max-drop 0.5 -o int8.onnx",
          OptionTable{output_option(a, "The quantized model"),
                      {"data", &a.data,
                       "An .npz file of the inputs and perhaps `labels`, or a folder of images"},
                      file_option("html", a.html, "Write the report as a page too")} +
              options_of(a.quantization));

  for (CLI::App* command : {&compile, &grad, &train, &quantize})
    command->get_option("--output")->required();
}

/// Applies the flags that adjust a precision on top of the config that --precision names.
void resolve_precision(Arguments& a) {
  precision::PrecisionConfig config = precision::PrecisionConfig::named(a.precision);
  copy_options(precision_options(a) + rounding_options(a), options_of(config));
  if (config.policy != precision::PrecisionPolicy::DYNAMIC_MIXED) {
    if (a.given.contains("tolerance")) fail("--tolerance needs --precision measured");
    if (a.html && a.command == Command::Compile) fail("--html needs --precision measured here");
  }
  a.precision_config = config;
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

/// Reports a mistyped flag, which would otherwise show only as a consequence, such as that a
/// required flag is missing.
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
  resolve_precision(arguments);
  if (arguments.command == Command::Compile && !arguments.given.contains("target")) {
    arguments.compile.target = "portable";
  }
  return arguments;
}

}  // namespace minitvm::cli
