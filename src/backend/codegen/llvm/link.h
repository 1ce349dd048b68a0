#pragma once

#include <string>
#include <vector>

#include "backend/codegen/codegen.h"

namespace minitvm::codegen {

/// Puts objects in one archive, since a large model has more of them than a process may open files.
std::string archive_of(const std::vector<std::string>& objects);

/// See Backend::link.
std::string link(const ObjectCode& code, const Linkage& linkage, const Sink& library);

}  // namespace minitvm::codegen
