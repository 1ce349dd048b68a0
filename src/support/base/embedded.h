// Files that MiniTVM's own libraries carry, to build models' libraries from.
#pragma once

#include <cstddef>
#include <string_view>

namespace minitvm {

struct EmbeddedFile {
  const char* name;
  const char* data;
  size_t size;
};

/// Each list ends with an entry that has no name. The first has headers and the like, and the
/// second has what is linked, in a folder for each system.
extern "C" const EmbeddedFile mt_text_files[], mt_object_files[];

inline std::string_view contents_of(const EmbeddedFile* list, std::string_view name) {
  while (list->name != nullptr && list->name != name) ++list;
  return {list->data, list->size};
}

}  // namespace minitvm
