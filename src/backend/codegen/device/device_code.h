#pragma once

// Generates the code that a GPU runs for loop nests.

#include <string>
#include <vector>

#include "backend/ir/loops.h"
#include "support/base/machine.h"

namespace minitvm::codegen {

/// Gives OpenCL C or CUDA C, with a kernel for each nest.
std::string device_source(const std::vector<kernel::Nest>& nests, const Device& device);
std::string kernel_name(const kernel::Nest& nest, size_t index);

/// How a kernel gets its nest's parameters and sizes. If they are more than a driver can pass, it
/// takes the first few inputs, the outputs, and a bundle that the runtime has copied the rest into.
/// The bundle starts with an int64 for each input's offset in it, and then one for each size.
struct ArgumentPlan {
  size_t direct_inputs = 0;
  bool has_bundle = false;
};
ArgumentPlan plan_arguments(const kernel::Nest& nest, const Device& device);

/// Compiles CUDA C to PTX. Throws Error if NVRTC cannot be found.
std::string compile_to_ptx(const std::string& source, const Device& device);

std::string nvrtc_version();

/// What a library carries and gives to the driver.
inline std::string device_code(const std::vector<kernel::Nest>& nests, const Device& device) {
  const std::string source = device_source(nests, device);
  return device.api == Device::Api::Cuda ? compile_to_ptx(source, device) : source;
}

}  // namespace minitvm::codegen
