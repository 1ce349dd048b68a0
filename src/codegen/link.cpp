#include "codegen/link.h"

#include <lld/Common/Driver.h>
#include <llvm/BinaryFormat/ELF.h>
#include <llvm/Object/ArchiveWriter.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <deque>
#include <mutex>

#include "base/containers.h"
#include "base/error.h"
#include "codegen/modules.h"
#include "runtime/embedded.h"

LLD_HAS_DRIVER(elf)

namespace minitvm::codegen {
namespace {

/// A file with a path but no place on disk, so that nothing is left behind by a crash.
class MemoryFile {
 public:
  MemoryFile() : descriptor_(memfd_create("minitvm", MFD_CLOEXEC)) {
    if (descriptor_ < 0) fail("cannot make a temporary file: {}", std::strerror(errno));
  }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { close(descriptor_); }

  void append(const void* data, size_t size) const {
    for (size_t done = 0; done < size;) {
      const ssize_t written =
          write(descriptor_, static_cast<const char*>(data) + done, size - done);
      if (written < 0) fail("cannot write a temporary file: {}", std::strerror(errno));
      done += written;
    }
  }
  std::string path() const { return "/proc/self/fd/" + std::to_string(descriptor_); }

 private:
  int descriptor_;
};

/// An object file whose one section, .weights, is the blob.
void write_weights(const MemoryFile& file, std::span<const std::byte> weights,
                   Architecture architecture) {
  using namespace llvm::ELF;
  constexpr size_t kAlignment = 64;
  struct alignas(kAlignment) Head {
    Elf64_Ehdr header;
    std::array<Elf64_Shdr, 4> sections;
    std::array<Elf64_Sym, 2> symbols;
    std::array<char, 32> names;
  };
  constexpr uint32_t kSectionName = 1;
  constexpr uint32_t kSymbolName = 10;
  const uint16_t machine = architecture == Architecture::X86_64 ? EM_X86_64 : EM_AARCH64;
  Head head;
  std::memset(&head, 0, sizeof head);
  std::strcpy(&head.names[kSectionName], ".weights");
  std::strcpy(&head.names[kSymbolName], kWeightsSymbol);
  head.header = {.e_ident = {0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                 .e_type = ET_REL,
                 .e_machine = machine,
                 .e_version = EV_CURRENT,
                 .e_shoff = offsetof(Head, sections),
                 .e_ehsize = sizeof(Elf64_Ehdr),
                 .e_shentsize = sizeof(Elf64_Shdr),
                 .e_shnum = 4,
                 .e_shstrndx = 3};
  head.sections[1] = {.sh_name = kSectionName,
                      .sh_type = SHT_PROGBITS,
                      .sh_flags = SHF_ALLOC,
                      .sh_offset = sizeof head,
                      .sh_size = weights.size(),
                      .sh_addralign = kAlignment};
  head.sections[2] = {.sh_type = SHT_SYMTAB,
                      .sh_offset = offsetof(Head, symbols),
                      .sh_size = sizeof head.symbols,
                      .sh_link = 3,
                      .sh_info = 1,
                      .sh_entsize = sizeof(Elf64_Sym)};
  head.sections[3] = {
      .sh_type = SHT_STRTAB, .sh_offset = offsetof(Head, names), .sh_size = sizeof head.names};
  head.symbols[1] = {.st_name = kSymbolName,
                     .st_info = (STB_GLOBAL << 4) | STT_OBJECT,
                     .st_other = STV_HIDDEN,
                     .st_shndx = 1};
  file.append(&head, sizeof head);
  file.append(weights.data(), weights.size());
}

/// The objects in one archive, since a large model has more parts than a process may open files.
void write_archive(const MemoryFile& file, const std::vector<std::string>& objects) {
  std::vector<llvm::NewArchiveMember> members;
  members.reserve(objects.size());
  for (const std::string& object : objects)
    members.emplace_back(llvm::MemoryBufferRef(object, "part"));
  auto archive = llvm::writeArchiveToBuffer(members, llvm::SymtabWritingMode::NoSymtab,
                                            llvm::object::Archive::K_GNU, true, false);
  if (!archive) internal_error(llvm::toString(archive.takeError()));
  file.append((*archive)->getBufferStart(), (*archive)->getBufferSize());
}

}  // namespace

void link(const std::vector<std::string>& objects, std::span<const std::byte> weights,
          Architecture architecture, const std::filesystem::path& path) {
  // After everything else, so that no reference within the code has to reach across the weights.
  constexpr std::string_view kLayout = "SECTIONS { .weights : { *(.weights) } } INSERT AFTER .bss;";
  std::deque<MemoryFile> files;
  files.emplace_back().append(kLayout.data(), kLayout.size());
  write_archive(files.emplace_back(), objects);
  write_weights(files.emplace_back(), weights, architecture);
  const auto fixed = architecture == Architecture::X86_64
                         ? std::array{mt_runtime_x86_64, mt_libc_x86_64, mt_libm_x86_64}
                         : std::array{mt_runtime_aarch64, mt_libc_aarch64, mt_libm_aarch64};
  for (const mt_file& file : fixed) files.emplace_back().append(file.data, file.size);

  // The System V hash table is the one that renaming a library's functions rebuilds.
  const auto words = joined<std::string>(
      {"ld.lld", "-shared", "-Bsymbolic", "-z", "defs", "-z", "now", "--hash-style=sysv",
       "--threads=1", "--no-mmap-output-file", "--whole-archive", "-o", path.string(), "-T"},
      map_each(files, std::mem_fn(&MemoryFile::path)));
  const auto arguments = map_each(words, std::mem_fn(&std::string::c_str));

  static std::mutex lld_is_not_reentrant;
  const std::scoped_lock lock(lld_is_not_reentrant);
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  if (lld::lldMain(arguments, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode != 0) {
    fail("cannot link {}: {}", path.string(), messages);
  }
}

}  // namespace minitvm::codegen
