// A library gets its name when it is saved, so that is when it is linked.

#include "compile/library/save.h"

#include <deque>
#include <regex>

#include "compile/library/header.h"
#include "compile/library/library_file.h"
#include "compile/library/web.h"
#include "runtime/weights_file.h"
#include "support/base/containers.h"
#include "support/base/error.h"

namespace minitvm {
namespace {

namespace fs = std::filesystem;
using codegen::Linkage;

enum class Kind : uint8_t { SharedObject, StaticLibrary, Dll, WasmModule };

Kind kind_of(const fs::path& path, const System& system) {
  const auto refuse = [&](std::string_view advice) {
    io::cannot_write(path, fmt::format("that ending does not fit the target; {}", advice));
  };
  if (system.format == ObjectFormat::Coff) {
    if (!io::has_extension(path, ".dll")) refuse("a library for Windows ends in .dll");
    return Kind::Dll;
  }
  if (system.format == ObjectFormat::Wasm) {
    if (!io::has_extension(path, ".wasm")) refuse("a WebAssembly module ends in .wasm");
    return Kind::WasmModule;
  }
  if (io::has_extension(path, ".a")) return Kind::StaticLibrary;
  const std::regex shared(R"(\.so(\.\d+)*$)", std::regex::icase);
  if (path.has_extension() && !std::regex_search(path.filename().string(), shared)) {
    refuse(
        "a library for Linux ends in .so or .a. A .dll needs the target x86-64-windows, and a "
        ".wasm needs wasm32");
  }
  return Kind::SharedObject;
}

/// A file that is written beside the library, under its name with another ending.
struct Companion {
  const char* ending;
  const char* description;
  bool (*is_ours)(std::string_view contents);
};

bool is_import_library(std::string_view contents) {
  return contents.starts_with("!<arch>") && contents.find("__IMPORT_DESCRIPTOR_") != contents.npos;
}
bool is_weights_file(std::string_view contents) { return contents.starts_with(MT_WEIGHTS_MARK); }

constexpr Companion kHeader{".h", "the library's header", is_written_for_a_library};
constexpr Companion kImportLibrary{".lib", "the import library", is_import_library};
constexpr Companion kLoader{".mjs", "the module's loader", is_written_for_a_library};
constexpr Companion kDeclarations{".d.mts", "the loader's types", is_written_for_a_library};
constexpr Companion kWeights{".weights", "the library's weights", is_weights_file};

fs::path path_of(const Companion& companion, fs::path library) {
  return library.replace_extension(companion.ending);
}

/// WebAssembly lays weights out as no other target does, so it cannot share their file with a
/// native library of the same name. A library that has such a file holds the file's name as a C
/// string.
void expect_weights_unshared(const fs::path& library, Kind kind) {
  const fs::path weights = path_of(kWeights, library);
  std::error_code ignored;
  if (!exists(weights, ignored)) return;
  for (const std::string_view ending : {".so", ".a", ".dll", ".wasm"}) {
    const fs::path other = fs::path(library).replace_extension(ending);
    if ((ending == ".wasm") == (kind == Kind::WasmModule) || !is_regular_file(other, ignored))
      continue;
    if (io::MappedFile(other).text().find(weights.filename().string() + '\0') !=
        std::string_view::npos) {
      io::cannot_write(weights,
                       fmt::format("{} needs it; choose another name or folder", other.string()));
    }
  }
}

void write_weights(std::string_view weights, const codegen::Sink& sink) {
  std::string head(MT_WEIGHTS_MARK);
  head.resize(MT_WEIGHTS_HEAD_BYTES);
  sink(head);
  sink(weights);
}

/// Files that are published only once all of them have been written.
class PendingFiles {
 public:
  io::OpenFile& add(const fs::path& path) { return files_.emplace_back(path); }
  codegen::Sink sink_for(const fs::path& path) {
    return [&file = add(path)](std::string_view bytes) { file.append(bytes); };
  }
  void commit() {
    for (io::PendingFile& file : files_) file.commit();
  }

 private:
  std::deque<io::PendingFile> files_;
};

/// Only a shared object for Linux can keep its weights beyond the reach of 32-bit offsets.
void expect_room_for_weights(const codegen::ObjectCode& code, Kind kind, bool are_external) {
  constexpr int64_t kMostBytes = 1'900'000'000;
  if (code.weights.bytes() <= kMostBytes || kind == Kind::SharedObject) return;
  if (kind == Kind::WasmModule) fail("WebAssembly has no room for over 1.9 GB of weights");
  if (!are_external)
    fail("this kind of library holds at most 1.9 GB; save it with external weights");
}

void link_and_write(const codegen::ObjectCode& code, const ModelInterface& interface,
                    const fs::path& path, bool has_weights_file, PendingFiles& files) {
  const Kind kind = kind_of(path, *code.system);
  expect_room_for_weights(code, kind, has_weights_file);
  const CInterface c{c_prefix(path), interface, code.traits, code.system,
                     has_weights_file ? path_of(kWeights, path).filename().string() : ""};
  // A module's loader hands it the weights, whether they come from the same file or another.
  const bool is_inside = !has_weights_file && kind != Kind::WasmModule;
  const Linkage linkage{.file_name = path.filename(),
                        .is_static = kind == Kind::StaticLibrary,
                        .prefix = c.prefix,
                        .functions = exported_functions(c),
                        .weights = is_inside ? Linkage::Weights::Inside : Linkage::Weights::InFile,
                        .weights_file = c.weights_file};
  io::OpenFile& library = files.add(path);
  const codegen::Sink sink = [&](std::string_view bytes) { library.append(bytes); };
  if (has_weights_file) write_weights(code.weight_bytes(), files.sink_for(path_of(kWeights, path)));

  if (kind == Kind::WasmModule) {
    write_wasm_code(code, interface, linkage, sink);
    if (!has_weights_file) {
      sink(start_of_wasm_section("weights", MT_WEIGHTS_HEAD_BYTES + code.weights.bytes()));
      write_weights(code.weight_bytes(), sink);
    }
    files.add(path_of(kLoader, path)).append(wasm_loader(linkage.file_name));
    files.add(path_of(kDeclarations, path)).append(wasm_declarations(interface));
    return;
  }
  const std::string imports = codegen::backend().link(code, linkage, sink);
  if (kind == Kind::Dll) files.add(path_of(kImportLibrary, path)).append(imports);
  if (kind == Kind::SharedObject) seal(library);
  files.add(path_of(kHeader, path)).append(c_header(c));
}

/// A library that was loaded from a file has no object code to link again. Its functions keep their
/// names, and the header gives them the new ones too.
void copy_and_write(const Library& library, const ModelInterface& interface, const fs::path& path,
                    const SaveOptions& options, PendingFiles& files) {
  const std::string& weights_file = library.weights_file_name();
  if (kind_of(path, *kThisSystem) != Kind::SharedObject ||
      (options.external_weights && weights_file.empty())) {
    io::cannot_write(path, "a library that was loaded can only be copied; compile the model again");
  }
  const io::MappedFile contents = library.contents();
  files.add(path).append(contents.text());
  if (!weights_file.empty()) {
    const fs::path copy = path.parent_path() / weights_file;
    io::expect_replaceable(copy, kWeights.description, kWeights.is_ours);
    files.add(copy).append(library.weights_file().text());
  }
  const CInterface c{exported_prefix(contents.text()), interface, library.traits(), kThisSystem,
                     weights_file};
  files.add(path_of(kHeader, path)).append(c_header(c) + c_aliases(c, c_prefix(path)));
}

}  // namespace

std::vector<fs::path> files_of_library(const fs::path& path, const System& system,
                                       const SaveOptions& options) {
  const Kind kind = kind_of(path, system);
  std::vector companions =
      kind == Kind::WasmModule ? std::vector{kLoader, kDeclarations} : std::vector{kHeader};
  if (kind == Kind::Dll) companions.push_back(kImportLibrary);
  if (options.external_weights) {
    expect_weights_unshared(path, kind);
    companions.push_back(kWeights);
  }
  std::vector<fs::path> paths{path};
  for (const Companion& each : companions) {
    io::expect_replaceable(paths.emplace_back(path_of(each, path)), each.description, each.is_ours);
  }
  return paths;
}

void save_library(const Library& library, const ModelInterface& interface, const fs::path& path,
                  const SaveOptions& options) {
  files_of_library(path, library.system(), options);
  PendingFiles files;
  if (const auto& code = library.object_code()) {
    link_and_write(*code, interface, path, options.external_weights, files);
  } else {
    copy_and_write(library, interface, path, options, files);
  }
  files.commit();
}

std::string requirements_of(const Library& library) {
  const auto& [variants, features, is_language_model, is_random] = library.traits();
  std::string text = fmt::format("it needs {}", library.system().description);
  if (!features.empty()) text += fmt::format(", and a processor with {}", join(features));
  if (variants.size() > 1) text += fmt::format("\nit chooses among {}", join(variants));
  return text;
}

}  // namespace minitvm
