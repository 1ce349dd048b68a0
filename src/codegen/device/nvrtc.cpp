// NVRTC is loaded when it is first needed, so MiniTVM builds and runs without it.

#include <dlfcn.h>

#include <cstdlib>
#include <memory>

#include "base/containers.h"
#include "base/error.h"
#include "codegen/device/device_code.h"

namespace minitvm::codegen {
namespace {

std::vector<std::string> places_to_look() {
  if (const char* named = std::getenv("MINITVM_NVRTC")) return {named};
  std::vector<std::string> folders{"", "/usr/local/cuda/lib64/"};
  if (const char* home = std::getenv("CUDA_HOME")) {
    folders.insert(folders.begin(), std::string(home) + "/lib64/");
  }
  std::vector<std::string> files;
  for (const std::string& folder : folders) {
    for (const char* version : {"", ".13", ".12"})
      files.push_back(folder + "libnvrtc.so" + version);
  }
  return files;
}

class Nvrtc {
 public:
  Nvrtc() {
    for (const std::string& file : places_to_look()) {
      if (library_ == nullptr) library_ = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    }
    if (library_ != nullptr) return;
    fail(
        "compiling for CUDA needs NVRTC, from the CUDA toolkit: install it, or set MINITVM_NVRTC "
        "to "
        "the path of libnvrtc.so ({})",
        dlerror());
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

  /// "ProgramLog" or "PTX".
  std::string text(const std::string& what, void* program) const {
    size_t bytes = 1;  // with its zero
    call("Get" + what + "Size", program, &bytes);
    std::string result(bytes, '\0');
    call("Get" + what, program, result.data());
    result.pop_back();
    return result;
  }

 private:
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
  // Its cache starts the driver, which compiling should neither need nor do before a fork.
  if (nvrtc.version() >= std::pair(12, 9)) options.push_back("--no-cache");
  if (nvrtc.call("CompileProgram", program, static_cast<int>(options.size()), options.data()) !=
      0) {
    fail("NVRTC cannot compile the kernels for sm_{}: {}", device.capability,
         nvrtc.text("ProgramLog", program));
  }
  return nvrtc.text("PTX", program);
}

}  // namespace minitvm::codegen
