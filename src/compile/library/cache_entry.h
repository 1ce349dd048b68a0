#pragma once

// An entry of the cache holds a model's object code, so that it can be linked under any name, and
// its weights. If this system can run the model, the entry starts with a shared object, and the
// system's loader ignores what follows that.

#include "backend/codegen/codegen.h"
#include "support/io/file.h"

namespace minitvm {

void write_cache_entry(const codegen::ObjectCode& code, io::OpenFile& file);

/// The weights stay in the mapped file. Throws Error if the entry is damaged.
codegen::ObjectCode read_cache_entry(const std::filesystem::path& path, const System& system);

}  // namespace minitvm
