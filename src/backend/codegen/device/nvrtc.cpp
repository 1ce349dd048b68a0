// NVRTC is loaded when it is first needed, so MiniTVM builds and runs without it.

#include <dlfcn.h>
#include <link.h>
#include <sys/auxv.h>

#include <cstdlib>
#include <memory>
#include <sstream>

#include "backend/codegen/codegen.h"
#include "backend/codegen/device/device_code.h"
#include "support/base/containers.h"
#include "support/base/error.h"

namespace minitvm::codegen {
namespace {

namespace fs = std::filesystem;

/// Where pip may have put packages: beside MiniTVM's own, on Python's path, and in the environment
/// of the program that is running, whose own place is PREFIX/bin.
std::vector<fs::path> package_folders() {
  std::vector<fs::path> folders{installation_folder().parent_path()};
  const char* python_path = std::getenv("PYTHONPATH");
  std::istringstream entries(python_path != nullptr ? python_path : "");
  for (std::string entry; std::getline(entries, entry, ':');) {
    if (!entry.empty()) folders.emplace_back(entry);
  }
  const fs::path program = reinterpret_cast<const char*>(getauxval(AT_EXECFN));
  if (program.parent_path().filename() != "bin") return folders;
  std::error_code ignored;
  for (const auto& each :
       fs::directory_iterator(program.parent_path().parent_path() / "lib", ignored)) {
    if (each.path().filename().native().starts_with("python")) {
      folders.push_back(each.path() / "site-packages");
    }
  }
  return folders;
}

std::vector<fs::path> places_to_look() {
  if (const char* named = std::getenv("MINITVM_NVRTC")) return {named};
  std::vector<fs::path> folders;
  if (const char* home = std::getenv("CUDA_HOME")) {
    folders = {fs::path(home) / "lib64", fs::path(home) / "lib"};
  }
  append(folders, {"", "/usr/local/cuda/lib64"});
  for (const fs::path& packages : package_folders()) {
    append(folders, {packages / "nvidia/cu13/lib", packages / "nvidia/cuda_nvrtc/lib"});
  }
  std::vector<fs::path> files;
  for (const fs::path& folder : folders) {
    for (const char* name : {"libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12"}) {
      files.push_back(folder / name);
    }
  }
  return files;
}

class Nvrtc {
 public:
  Nvrtc() {
    const std::vector<fs::path> files = places_to_look();
    for (const fs::path& file : files) {
      if (library_ == nullptr) library_ = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    }
    if (library_ == nullptr) {
      fail(
          "compiling for CUDA needs NVRTC: install the CUDA toolkit or pip's nvidia-cuda-nvrtc, or "
          "set MINITVM_NVRTC to the path of libnvrtc.so{}",
          files.size() == 1 ? fmt::format(" ({})", dlerror()) : "");
    }
    load_builtins();
  }

  template <class... Args>
  int call(const std::string& name, Args... args) const {
    void* function = dlsym(library_, ("nvrtc" + name).c_str());
    if (function == nullptr) fail("that library is not NVRTC: {}", dlerror());
    return reinterpret_cast<int (*)(Args...)>(function)(args...);
  }

  std::pair<int, int> version() const {
    std::pair<int, int> found;
    call("Version", &found.first, &found.second);
    return found;
  }

  /// Fetches a program's log or its PTX, as `what` is "ProgramLog" or "PTX".
  std::string text(const std::string& what, void* program) const {
    size_t bytes = 1;  // with its zero
    call("Get" + what + "Size", program, &bytes);
    std::string result(bytes, '\0');
    call("Get" + what, program, result.data());
    result.pop_back();
    return result;
  }

 private:
  /// NVRTC asks the loader for a second library by name alone, which finds the copy that lies
  /// beside it only if that is loaded already. If there is none, the loader's own search remains.
  void load_builtins() const {
    const link_map* loaded = nullptr;
    dlinfo(library_, RTLD_DI_LINKMAP, static_cast<void*>(&loaded));
    std::error_code ignored;
    const fs::path file = fs::canonical(loaded->l_name, ignored);
    const auto [major, minor] = version();
    const bool is_alternative = file.filename().native().starts_with("libnvrtc.alt");
    const std::string name =
        fmt::format("libnvrtc-builtins{}.so.{}.{}", is_alternative ? ".alt" : "", major, minor);
    dlopen((file.parent_path() / name).c_str(), RTLD_NOW | RTLD_LOCAL);
  }

  void* library_ = nullptr;
};

}  // namespace

std::string nvrtc_version() {
  const auto [major, minor] = Nvrtc().version();
  return fmt::format("{}.{}", major, minor);
}

std::string compile_to_ptx(const std::string& source, const Device& device) {
  const Nvrtc nvrtc;
  void* program = nullptr;
  if (nvrtc.call("CreateProgram", &program, source.c_str(), "kernels.cu", 0, nullptr, nullptr) !=
      0) {
    fail("NVRTC cannot start");
  }
  const auto destroy = [&](void** handle) { nvrtc.call("DestroyProgram", handle); };
  const std::unique_ptr<void*, decltype(destroy)> owner(&program, destroy);

  const std::string architecture = fmt::format("--gpu-architecture=compute_{}", device.capability);
  // Multiplications and additions are fused only where the loops say so.
  std::vector<const char*> options{architecture.c_str(), "--std=c++17", "--fmad=false", "-w"};
  // NVRTC's cache starts the driver, which compiling should not need, and must not do before a
  // fork.
  if (nvrtc.version() >= std::pair(12, 9)) options.push_back("--no-cache");
  if (nvrtc.call("CompileProgram", program, static_cast<int>(options.size()), options.data()) !=
      0) {
    fail("NVRTC cannot compile the kernels for sm_{}: {}", device.capability,
         nvrtc.text("ProgramLog", program));
  }
  return nvrtc.text("PTX", program);
}

}  // namespace minitvm::codegen
