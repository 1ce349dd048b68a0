#include "compile/library/header.h"

#include <fmt/core.h>

#include <array>

#include "runtime/library.h"
#include "support/base/containers.h"
#include "support/base/embedded.h"

namespace minitvm {
namespace {

constexpr std::string_view kTemplate = R"({5}

   Inputs, in order:
{1}
   Outputs, in order:
{2}*/
#ifndef MINITVM_MODEL_{0}
#define MINITVM_MODEL_{0}

{3}
#ifdef __cplusplus
extern "C" {{
#endif

const minitvm_info* {0}_info(void);

/* A context holds threads and memory, for one run at a time; separate contexts run concurrently.
   `threads` is 0 for every core. `workspace` is NULL to let the context allocate what it needs, or
   memory aligned to 64 bytes. Returns NULL only if memory has run out. */
minitvm_context* {0}_create(int threads, void* workspace, size_t workspace_bytes);
void {0}_destroy(minitvm_context* context);

/* Returns 0 on success. An output whose data is NULL is described and allocated here, and the
   caller frees its data with free(). Any other must have the right type and shape, and is
   written in place. */
int {0}_run(minitvm_context* context, const minitvm_tensor* inputs, minitvm_tensor* outputs);

/* Why the last run failed. */
const char* {0}_error(const minitvm_context* context);
{4}
#ifdef __cplusplus
}}
#endif

#endif
)";

constexpr std::string_view kStateTemplate = R"(
/* A run changes the inputs that are marked as state where they lie, so each needs memory of its
   own. This gives them their first values, and returns 0 on success. One whose data is NULL is
   described and allocated here, and the caller frees its data with free(), after a failure too.
   One whose shape is not fixed must be given. A run that fails leaves the state as it was, unless
   its error says that it must be reset, which this does. */
int {0}_initialize(minitvm_context* context, minitvm_tensor* inputs);

/* On a GPU, each run copies the state there and back. After this is called with 1, runs leave it
   there, and calling it with 0 copies it to the memory that the last run was given. On a CPU it
   does nothing. Returns 0 on success. */
int {0}_hold(minitvm_context* context, int holds_state);
enum {{ {0}_STATE_COUNT = {1}, {0}_INPUT_COUNT = {2} }};
)";

constexpr std::string_view kLanguageModelTemplate = R"(
/* This is a language model, and each context holds one sequence of tokens. Use these functions in
   place of {0}_run. One that fails leaves the sequence as it was. */
enum {{ {0}_VOCABULARY_SIZE = {1}, {0}_MAX_LENGTH = {2} }};

{3}
/* Appends tokens, and returns 0 on success. `logits` gets a row for each of the last `positions` of
   them, and may be NULL if that is 0. */
int {0}_feed(minitvm_context* context, const int64_t* tokens, int64_t count, float* logits,
    int64_t positions);

/* Draws up to `most` tokens after those that were fed, appends them, and writes them to `tokens`.
   It ends early at one of the `stops`, which it leaves out. A null sampler takes the likeliest
   token each time. Returns how many it wrote, or -1 on failure, as when there is no room for
   `most`. If the model itself fails on a token, those before that one stay in the sequence. */
int64_t {0}_generate(minitvm_context* context, minitvm_sampler* sampler, const int64_t* stops,
    int64_t stop_count, int64_t* tokens, int64_t most);

int64_t {0}_length(const minitvm_context* context);

/* Forgets all but the first `length` tokens, and returns 0 on success. */
int {0}_rewind(minitvm_context* context, int64_t length);
)";

constexpr std::string_view kVariantsTemplate = R"(
/* The library has these variants, and a context takes the first that the processor can run:
     {1}
   Their results differ in the last bits. Pinning one gives the same bits on every machine, and
   returns 0 unless the processor cannot run it. A variant's first run in a process takes longer, as
   it rearranges the weights. */
int {0}_pin(minitvm_context* context, const char* variant);
const char* {0}_variant(const minitvm_context* context);
)";

constexpr std::string_view kSeedTemplate = R"(
/* The model draws random numbers, which differ from run to run and from context to context. Equal
   seeds make the runs that follow repeat exactly. */
void {0}_seed(minitvm_context* context, uint64_t seed);
)";

constexpr std::string_view kWeightsTemplate = R"(
/* The weights are in the file {1}.
   A context maps it when it first needs it, from the folder of the library or program that holds
   this code. Instead you can name the file, in UTF-8, or give its contents. Those must stay unchanged
   until the context is destroyed, and be aligned to 8 bytes, or for speed to 64. Weights that do
   not belong to this code are refused. These return 0 on success. */
int {0}_load_weights(minitvm_context* context, const char* path);
int {0}_use_weights(minitvm_context* context, const void* contents, size_t bytes);
)";

constexpr std::string_view kFreeTemplate = R"(
#ifdef _WIN32
/* Use this in place of free(), since a program may have another heap than the DLL. */
void {0}_free(void* data);
#endif
)";

/// Functions that only some libraries have.
struct Extension {
  std::vector<std::string> functions;
  std::string declarations;
};

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

/// Names come from the model, and must not be able to end the comment that they stand in.
std::string as_comment(std::string text) {
  for (size_t i = 0; i < text.size(); ++i) {
    const char before = i > 0 ? text[i - 1] : ' ';
    const bool is_delimiter =
        (before == '*' && text[i] == '/') || (before == '/' && text[i] == '*');
    if (is_delimiter || text[i] < ' ' || text[i] > '~' || text[i] == '\\' || text[i] == '?')
      text[i] = '_';
  }
  return text;
}

/// Says what a caller must know of an input that is state.
std::string state_note(const ModelInterface& interface, int64_t input) {
  for (const mt_resized_input& resized : interface.resized) {
    if (resized.input != input) continue;
    if (resized.output >= 0)
      return fmt::format(", which output {} of the last run replaces", resized.output);
    return fmt::format(", state, which runs fill along axis {}; input {} counts how far",
                       resized.axis, resized.length);
  }
  return contains(interface.state, input) ? ", state" : "";
}

std::string listed(const std::vector<TensorInfo>& infos, const ModelInterface& interface = {}) {
  std::string lines;
  for (const TensorInfo& info : infos) {
    const auto extents = map_each(info.shape, [](const Extent& extent) {
      const auto* name = std::get_if<std::string>(&extent);
      return name != nullptr ? *name : std::to_string(std::get<int64_t>(extent));
    });
    lines +=
        as_comment(fmt::format("     {}: {} [{}]", info.name, name_of(info.dtype), join(extents)));
    lines += state_note(interface, &info - infos.data()) + "\n";
  }
  return lines;
}

std::vector<Extension> extensions_of(const CInterface& c) {
  const auto& [inputs, outputs, state, resized, decoder] = c.model;
  std::vector<Extension> all;
  const auto add = [&](std::vector<std::string> functions, std::string_view text,
                       const auto&... details) {
    all.push_back({std::move(functions), fmt::format(fmt::runtime(text), c.prefix, details...)});
  };
  if (decoder) {
    add({"feed", "generate", "length", "rewind"}, kLanguageModelTemplate, decoder->vocabulary,
        decoder->max_length, contents_of(mt_text_files, "sampler.h"));
  } else if (!state.empty()) {
    add({}, kStateTemplate, state.size(), inputs.size());
  }
  const bool is_wasm = c.system->format == ObjectFormat::Wasm;
  if (c.traits.variants.size() > 1 && !is_wasm) {
    add({"pin", "variant"}, kVariantsTemplate, join(c.traits.variants));
  }
  if (c.traits.is_random) add({"seed"}, kSeedTemplate);
  if (!c.weights_file.empty() || is_wasm) {
    add({"load_weights", "use_weights"}, kWeightsTemplate, as_comment(c.weights_file));
  }
  // Libraries of one name for Linux and for Windows share their header.
  add({}, kFreeTemplate);
  if (c.system->format != ObjectFormat::Elf) all.back().functions = {"free"};
  return all;
}

}  // namespace

std::string c_prefix(const std::filesystem::path& library) {
  // These prefixes, followed by _create, _destroy, _error or _info, would clash with names in libc
  // or in the header itself.
  static constexpr std::array<std::string_view, 11> kTaken{
      "aio", "cnd", "epoll", "gai", "malloc", "memfd", "minitvm", "mtx", "pthread", "sem", "timer"};
  std::string prefix = library.stem().string();
  std::ranges::replace_if(prefix, [](char c) { return !is_letter(c) && !is_digit(c); }, '_');
  if (prefix.empty() || !is_letter(prefix[0]) || contains(kTaken, prefix))
    prefix = "model_" + prefix;
  constexpr size_t kLongest = 64;
  return prefix.substr(0, kLongest);
}

std::vector<std::string> exported_functions(const CInterface& library) {
  std::vector<std::string> all{"info", "create", "destroy", "run", "error", "initialize", "hold"};
  for (const Extension& extension : extensions_of(library)) append(all, extension.functions);
  return all;
}

std::string c_header(const CInterface& library) {
  const auto more = map_each(extensions_of(library), std::mem_fn(&Extension::declarations));
  return fmt::format(kTemplate, library.prefix, listed(library.model.inputs, library.model),
                     listed(library.model.outputs), contents_of(mt_text_files, "interface.h"),
                     join(more, ""), kLibraryMark);
}

std::string c_aliases(const CInterface& library, const std::string& prefix) {
  if (prefix == library.prefix) return {};
  std::string text = "\n/* The library was compiled under another name, and then copied. */\n";
  for (const std::string& name :
       joined(exported_functions(library),
              {"STATE_COUNT", "INPUT_COUNT", "VOCABULARY_SIZE", "MAX_LENGTH"})) {
    text += fmt::format("#define {0}_{2} {1}_{2}\n", prefix, library.prefix, name);
  }
  return text;
}

}  // namespace minitvm
