#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string_view>

#include "compile/library.h"

namespace minitvm {

/// Where compiled code and tuning records are kept. It need not exist.
std::filesystem::path cache_root();

/// The folder of compiled libraries, made if need be.
std::filesystem::path cache_folder();

/// The library that is stored for `key`. If there is none, or it is damaged, `write` makes one.
/// Entries appear whole, by a rename, so processes can share the cache without locks.
std::shared_ptr<const Library> cached_library(
    std::string_view key, const std::function<void(const std::filesystem::path&)>& write);

}  // namespace minitvm
