#include "compile/library/web.h"

#include <zlib.h>

#include <nlohmann/json.hpp>

#include "compile/library/header.h"
#include "compile/library/shape_json.h"
#include "support/base/containers.h"
#include "support/base/embedded.h"
#include "support/base/error.h"

namespace minitvm {
namespace {

using nlohmann::json;

/// The result is ASCII, and is JavaScript and TypeScript too.
std::string json_text(const json& value) {
  return value.dump(-1, ' ', true, json::error_handler_t::replace);
}

std::string leb128(size_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

std::string deflated(std::string_view bytes) {
  uLongf size = compressBound(bytes.size());
  std::string packed(size, '\0');
  const int status =
      compress2(reinterpret_cast<Bytef*>(packed.data()), &size,
                reinterpret_cast<const Bytef*>(bytes.data()), bytes.size(), Z_BEST_COMPRESSION);
  if (status != Z_OK) fail("out of memory");
  packed.resize(size);
  return packed;
}

json port_json(const TensorInfo& info) {
  return {
      {"name", info.name}, {"type", name_of(info.dtype)}, {"shape", shape_json<json>(info.shape)}};
}

json interface_json(const ModelInterface& interface, const codegen::Linkage& linkage) {
  const auto resized_json = [](const mt_resized_input& r) {
    return json{{"input", r.input},           {"axis", r.axis},     {"output", r.output},
                {"length", r.length},         {"growth", r.growth}, {"growthInput", r.growth_input},
                {"growthAxis", r.growth_axis}};
  };
  json all{{"version", 1},
           {"inputs", map_each(interface.inputs, port_json)},
           {"outputs", map_each(interface.outputs, port_json)},
           {"state", interface.state},
           {"resized", map_each(interface.resized, resized_json)},
           {"weightsFile", linkage.weights_file}};
  if (const auto& decoder = interface.decoder) {
    all["decoder"] = {{"vocabulary", decoder->vocabulary}, {"maxLength", decoder->max_length}};
  }
  return all;
}

/// Declares an object with a member for each port whose position passes `is_wanted`.
std::string typescript_interface(std::string_view name, const std::vector<TensorInfo>& ports,
                                 std::string_view kind, const auto& is_wanted) {
  std::vector<std::string> members;
  for (int64_t i = 0; i < std::ssize(ports); ++i) {
    std::string line =
        fmt::format("  {}: {}<\"{}\">;\n", json_text(ports[i].name), kind, name_of(ports[i].dtype));
    if (is_wanted(i) && !contains(members, line)) members.push_back(std::move(line));
  }
  return fmt::format("\nexport interface {} {{\n{}}}\n", name, join(members, ""));
}

}  // namespace

std::string start_of_wasm_section(std::string_view name, size_t bytes) {
  constexpr char kCustomSection = 0;
  const std::string full = fmt::format("minitvm.{}", name);
  const std::string label = leb128(full.size()) + full;
  return kCustomSection + leb128(label.size() + bytes) + label;
}

void write_wasm_code(const codegen::ObjectCode& code, const ModelInterface& interface,
                     codegen::Linkage linkage, const codegen::Sink& sink) {
  const auto add_section = [&](std::string_view name, const std::string& contents) {
    sink(start_of_wasm_section(name, contents.size()) + contents);
  };
  linkage.archive = code.archives.size() - 1;
  codegen::backend().link(code, linkage, sink);
  add_section("interface", json_text(interface_json(interface, linkage)));
  while (linkage.archive-- > 0) {
    std::string module;
    codegen::backend().link(code, linkage, [&](std::string_view bytes) { module += bytes; });
    add_section(code.traits.variants.at(linkage.archive), deflated(module));
  }
}

/// The parts share one scope, so that the loader is a single file with no imports.
std::string wasm_loader(const std::string& module_file) {
  std::string text =
      fmt::format("{} */\nconst MODULE_FILE = {};\n", kLibraryMark, json_text(module_file));
  for (const char* name : {"load", "tensors", "library", "model", "language_model"}) {
    text +=
        fmt::format("\n{}", contents_of(mt_text_files, fmt::format("wasm/loader/{}.mjs", name)));
  }
  return text;
}

std::string wasm_declarations(const ModelInterface& interface) {
  const auto is_resized = [&](int64_t position, int64_t mt_resized_input::* role) {
    return contains(map_each(interface.resized, std::mem_fn(role)), position);
  };
  const auto is_held = [&](int64_t i) {
    return contains(interface.state, i) || is_resized(i, &mt_resized_input::input);
  };
  const auto is_state = [&](int64_t i) {
    return is_held(i) && !is_resized(i, &mt_resized_input::length);
  };
  const auto is_result = [&](int64_t i) { return !is_resized(i, &mt_resized_input::output); };
  return fmt::format(
      "{} */\n\n{}{}{}{}\nexport type Loaded = {};\n", kLibraryMark,
      contents_of(mt_text_files, "wasm/loader/types.d.mts"),
      typescript_interface("Inputs", interface.inputs, "Input", std::not_fn(is_held)),
      typescript_interface("Outputs", interface.outputs, "Tensor", is_result),
      typescript_interface("State", interface.inputs, "Tensor", is_state),
      interface.decoder ? "LanguageModel" : "Model");
}

}  // namespace minitvm
