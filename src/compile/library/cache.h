#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "backend/codegen/codegen.h"
#include "compile/library/library.h"

namespace minitvm {

/// Where compiled code and tuning records are kept, if the environment names a place. It need not
/// exist.
std::optional<std::filesystem::path> cache_root();

/// Returns the library for this system that is stored for `key`. If there is none, or it is
/// damaged, `build` makes one. Entries appear whole, so processes can share the cache without
/// locks. A library that the cache cannot take, for whatever reason, stays in memory.
std::shared_ptr<const Library> cached_library(std::string_view key, const System& system,
                                              const std::function<codegen::ObjectCode()>& build);

}  // namespace minitvm
