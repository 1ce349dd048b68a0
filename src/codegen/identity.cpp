#include <link.h>
#include <llvm-c/Core.h>

#include "base/hash.h"
#include "codegen/codegen.h"

namespace minitvm::codegen {
namespace {

struct Search {
  uintptr_t address;
  std::string notes;
};

/// The notes, which hold the build id, of the loaded object that contains a function.
template <class Function>
std::string notes_around(Function* function) {
  Search search{reinterpret_cast<uintptr_t>(function)};
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* data) {
        auto& wanted = *static_cast<Search*>(data);
        bool is_inside = false;
        wanted.notes.clear();
        for (const auto& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
          const uintptr_t start = object->dlpi_addr + segment.p_vaddr;
          if (segment.p_type == PT_LOAD && wanted.address - start < segment.p_memsz)
            is_inside = true;
          if (segment.p_type == PT_NOTE) {
            // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers
            wanted.notes.append(reinterpret_cast<const char*>(start), segment.p_memsz);
          }
        }
        return is_inside ? 1 : 0;
      },
      &search);
  return search.notes;
}

}  // namespace

std::string compiler_identity() {
  static const std::string identity =
      digest(notes_around(&compiler_identity) + notes_around(&LLVMGetVersion));
  return identity;
}

}  // namespace minitvm::codegen
