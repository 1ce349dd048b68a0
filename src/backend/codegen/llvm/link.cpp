// Links a model's object code with the runtime and the weights, for each kind of library. The
// runtime defines each function as mt_exported_NAME, and the linker gives it its public name.

#include "backend/codegen/llvm/link.h"

#include <llvm/ADT/ScopeExit.h>
#include <llvm/ObjCopy/ConfigManager.h>
#include <llvm/ObjCopy/ObjCopy.h>
#include <llvm/Object/ArchiveWriter.h>
#include <llvm/Support/FileSystem.h>

#include <deque>

#include "backend/codegen/llvm/generate.h"
#include "backend/codegen/llvm/lld.h"
#include "backend/codegen/llvm/modules.h"
#include "support/base/containers.h"
#include "support/base/embedded.h"
#include "support/base/error.h"
#include "support/io/file.h"

namespace minitvm::codegen {
namespace {

using Words = std::vector<std::string>;

template <class T>
T expect(llvm::Expected<T> result) {
  if (!result) internal_error(llvm::toString(result.takeError()));
  return std::move(*result);
}

std::unique_ptr<llvm::MemoryBuffer> write_archive(std::span<const std::string> objects,
                                                  const std::string& member_name,
                                                  llvm::SymtabWritingMode index) {
  std::vector<llvm::NewArchiveMember> members;
  members.reserve(objects.size());
  for (const std::string& object : objects) {
    members.emplace_back(llvm::MemoryBufferRef(object, member_name));
  }
  return expect(
      llvm::writeArchiveToBuffer(members, index, llvm::object::Archive::K_GNU, true, false));
}

class Linker {
 public:
  Linker(const ObjectCode& code, const Linkage& linkage) : code_(code), linkage_(linkage) {
    inputs_ = {file(code.archives.at(linkage.archive)), carried("runtime")};
    if (code.traits.is_language_model) inputs_.push_back(carried("language_model"));
    add_weights();
  }

  void shared_object(const Sink& sink) {
    // The weights go after everything else, so that no reference within the code has to reach
    // across them.
    const std::string layout =
        file("SECTIONS { .weights : { KEEP(*(.weights)) } } INSERT AFTER .bss;");
    Words words = joined(elf_words(layout), {"-shared", "-Bsymbolic", "-z", "defs", "-z", "now",
                                             "--hash-style=gnu", "--as-needed", "-O2"});
    for (const char* name : {"libc.so.6", "libm.so.6", "libpthread.so.0", "libdl.so.2"}) {
      words.push_back(carried(name));
    }
    if (!linkage_.file_name.empty()) words.push_back("--soname=" + linkage_.file_name);
    run(words, sink);
  }

  /// The archive has one object, in which all but the exported symbols are local. So two models can
  /// share a program, though each has its own copy of the runtime.
  void static_library(const Sink& sink) {
    const std::string layout = file("SECTIONS { .weights : { KEEP(*(.weights)) } }");
    std::string object;
    run(joined(elf_words(layout), {"-r"}), [&](std::string_view bytes) { object += bytes; });
    object = with_only_exports_global(object);
    sink(write_archive({&object, 1}, linkage_.prefix + ".o", llvm::SymtabWritingMode::NormalSymtab)
             ->getBuffer());
  }

  /// A DLL and its import library take their names from the path, so they need a folder.
  std::string dll(const Sink& sink) {
    llvm::SmallString<0> folder;
    if (const std::error_code error = llvm::sys::fs::createUniqueDirectory("minitvm", folder)) {
      fail("cannot make a temporary folder to link in: {}", error.message());
    }
    const auto remove = llvm::make_scope_exit([&] { llvm::sys::fs::remove_directories(folder); });
    const std::string dll = std::string(folder) + "/" + linkage_.file_name;
    const std::string imports = dll + ".lib";
    Words words{"lld-link", "/dll",    "/machine:x64", "/nodefaultlib", "/entry:mt_dll_main",
                "/opt:ref", "/Brepro", "/threads:1",   "/out:" + dll,   "/implib:" + imports};
    append(words, for_each_export("/export:{}=mt_exported_{}"));
    words.push_back("/wholearchive:" + inputs_[0]);
    const auto command = [&](const std::string& output) {
      if (const std::error_code error = llvm::sys::fs::create_link(output, dll)) {
        io::cannot_write(dll, error.message());
      }
      return joined(words, part(inputs_, 1));
    };
    run_lld(command, sink);
    return std::string(io::MappedFile(imports).text());
  }

  /// The stack comes first in memory, so that overflowing it traps.
  void wasm_module(const Sink& sink) {
    Words words{"wasm-ld",
                "--no-entry",
                "--stack-first",
                "-z",
                "stack-size=1048576",
                "--strip-all",
                "--compress-relocations",
                "--fatal-warnings",
                "--threads=1",
                "--export-table",
                "--export=mt_for_caller",
                "--whole-archive"};
    append(words, for_each_export("--export=mt_exported_{1}"));
    run(joined(words, inputs_), sink);
  }

 private:
  static void run(const Words& words, const Sink& sink) {
    run_lld([&](const std::string& output) { return joined(words, {"-o", output}); }, sink);
  }

  /// Gives a path at which the linker can read these bytes.
  std::string file(std::string_view contents) {
    try {
      return files_.emplace_back(contents).path();
    } catch (const Error& error) {
      if (linkage_.file_name.empty()) throw;
      io::cannot_write(linkage_.file_name, error.what());
    }
  }

  std::string carried(std::string_view name) {
    const std::string path = fmt::format("{}/{}", code_.system->name, name);
    return file(contents_of(mt_object_files, path));
  }

  /// LLVM copies a constant three times on its way into an object, so it gets a piece at a time.
  void add_weights() {
    constexpr size_t kPieceBytes = 128 << 20;
    const auto add = [&](const std::function<void(llvm::Module&)>& define) {
      inputs_.push_back(file(generate({code_.system}, "weights", Output::Object, define)));
    };
    add([&](llvm::Module& module) { define_place_of_weights(module, code_, linkage_); });
    if (linkage_.weights != Linkage::Weights::Inside) return;
    const std::string_view all = code_.weight_bytes();
    for (size_t i = 0; i * kPieceBytes < all.size(); ++i) {
      add([&](llvm::Module& module) {
        define_piece_of_weights(module, all.substr(i * kPieceBytes, kPieceBytes), i);
      });
    }
  }

  /// The pattern is given a function's public name, and then its name without the prefix.
  Words for_each_export(std::string_view pattern) const {
    return map_each(linkage_.functions, [&](const std::string& function) {
      return fmt::format(fmt::runtime(pattern), linkage_.prefix + "_" + function, function);
    });
  }

  Words elf_words(const std::string& layout) const {
    const Words options{"ld.lld", "--gc-sections", "--threads=1",    "--no-mmap-output-file",
                        "-T",     layout,          "--whole-archive"};
    return joined(joined(options, for_each_export("--defsym={}=mt_exported_{}")), inputs_);
  }

  std::string with_only_exports_global(const std::string& object) const {
    namespace objcopy = llvm::objcopy;
    objcopy::ConfigManager config;
    const Words exports = for_each_export("{}");
    for (const std::string& name : exports) {
      llvm::cantFail(config.Common.SymbolsToKeepGlobal.addMatcher(objcopy::NameOrPattern::create(
          name, objcopy::MatchStyle::Literal, [](llvm::Error error) { return error; })));
    }
    std::string result;
    llvm::raw_string_ostream stream(result);
    const auto binary = expect(llvm::object::createBinary({object, "model"}));
    if (llvm::Error error = objcopy::executeObjcopyOnBinary(config, *binary, stream)) {
      internal_error(llvm::toString(std::move(error)));
    }
    return result;
  }

  const ObjectCode& code_;
  const Linkage& linkage_;
  std::deque<io::MemoryFile> files_;
  Words inputs_;
};

}  // namespace

std::string archive_of(const std::vector<std::string>& objects) {
  return write_archive(objects, "part", llvm::SymtabWritingMode::NoSymtab)->getBuffer().str();
}

std::string link(const ObjectCode& code, const Linkage& linkage, const Sink& library) {
  Linker linker(code, linkage);
  switch (code.system->format) {
    case ObjectFormat::Coff: return linker.dll(library);
    case ObjectFormat::Wasm: linker.wasm_module(library); break;
    case ObjectFormat::Elf:
      linkage.is_static ? linker.static_library(library) : linker.shared_object(library);
      break;
  }
  return {};
}

}  // namespace minitvm::codegen
