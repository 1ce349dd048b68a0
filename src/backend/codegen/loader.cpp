#include <dlfcn.h>
#include <elf.h>

#include <cstring>

#include "backend/codegen/codegen.h"
#include "backend/codegen/device/device_code.h"
#include "support/base/error.h"
#include "support/base/hash.h"
#include "support/io/file.h"

namespace minitvm::codegen {
namespace {

std::filesystem::path own_file() noexcept {
  Dl_info object{};
  dladdr(reinterpret_cast<void*>(&own_file), &object);
  std::error_code ignored;
  return std::filesystem::canonical(object.dli_fname, ignored);
}

/// The path is resolved at start-up, since it may be relative to a working folder that later
/// changes.
const std::filesystem::path kOwnFile = own_file();

std::filesystem::path backend_file() { return installation_folder() / "libminitvm_llvm.so"; }

/// Bytes that hold a library's build id, read without loading it.
std::string build_id(const std::filesystem::path& path) {
  const io::MappedFile file(path);
  Elf64_Ehdr header;
  std::memcpy(&header, file.text().data(), sizeof header);
  std::string notes;
  for (size_t i = 0; i < header.e_phnum; ++i) {
    Elf64_Phdr segment;
    std::memcpy(&segment, &file.text().at(header.e_phoff + (i * sizeof segment)), sizeof segment);
    if (segment.p_type == PT_NOTE) notes += file.text().substr(segment.p_offset, segment.p_filesz);
  }
  return notes;
}

const Backend& load_backend() {
  void* library = dlopen(backend_file().c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "minitvm_backend") : nullptr;
  if (entry == nullptr) fail("MiniTVM's installation is incomplete: {}", dlerror());
  return *reinterpret_cast<decltype(&minitvm_backend)>(entry)();
}

}  // namespace

std::filesystem::path installation_folder() { return kOwnFile.parent_path(); }

const Backend& backend() {
  static const Backend& loaded = load_backend();
  return loaded;
}

ObjectCode compile(const host::Program& program, const Tensor& weights, const Machine& machine) {
  if (machine.architecture() != Architecture::Wasm32) {
    return backend().compile(std::array{Variant{machine.cpu, &machine, &program}}, weights);
  }
  // Relaxed SIMD changes no schedule, so the two variants of WebAssembly have one program.
  Machine relaxed = machine;
  relaxed.features.emplace_back("relaxed-simd");
  return backend().compile(
      std::array{Variant{"relaxed-simd", &relaxed, &program}, Variant{"simd", &machine, &program}},
      weights);
}

std::string link_for_loading(const ObjectCode& code) {
  expect_this_system(*code.system);
  std::string file;
  backend().link(code, {}, [&](std::string_view bytes) { file += bytes; });
  return file;
}

void expect_this_system(const System& system) {
  if (&system == kThisSystem) return;
  fail("the model was compiled for another architecture or system; save it and run it there");
}

std::string compiler_identity(const Machine& machine) {
  static const std::string identity = digest(build_id(kOwnFile) + build_id(backend_file()));
  const bool is_cuda = machine.device && machine.device->api == Device::Api::Cuda;
  return is_cuda ? identity + nvrtc_version() : identity;
}

}  // namespace minitvm::codegen
