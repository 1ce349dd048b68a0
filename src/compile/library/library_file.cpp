#include "compile/library/library_file.h"

#include <elf.h>

#include <cstring>
#include <vector>

#include "support/base/containers.h"
#include "support/base/error.h"
#include "support/base/hash.h"

namespace minitvm {
namespace {

constexpr std::string_view kSealMark = "\nminitvm seal 1\n";
constexpr size_t kSealBytes = 32 + kSealMark.size();

#if defined(__x86_64__)
constexpr int kThisMachine = EM_X86_64;
#elif defined(__aarch64__)
constexpr int kThisMachine = EM_AARCH64;
#endif

std::string seal_for(std::string_view object) { return digest(object).append(kSealMark); }

/// A shared object's dynamic symbols. Every read is checked against the file's size.
class ElfReader {
 public:
  explicit ElfReader(std::string_view bytes) : bytes_(bytes) {
    if (!bytes.starts_with(ELFMAG)) fail("it is not a compiled library");
    header_ = read<Elf64_Ehdr>(0);
    expect_inside(header_.e_shoff, header_.e_shnum * sizeof(Elf64_Shdr));
    for (size_t i = 0; i < header_.e_phnum; ++i) {
      const auto segment = read<Elf64_Phdr>(header_.e_phoff + (i * sizeof(Elf64_Phdr)));
      expect_inside(segment.p_offset, segment.p_filesz);
    }
  }

  int machine() const { return header_.e_machine; }

  Elf64_Shdr section(uint32_t type) const {
    for (size_t i = 0; i < header_.e_shnum; ++i) {
      if (section_at(i).sh_type == type) return section_at(i);
    }
    fail("it is a shared library that MiniTVM did not compile");
  }

  std::vector<std::string_view> symbols() const {
    const Elf64_Shdr table = section(SHT_DYNSYM);
    const Elf64_Shdr names = section_at(table.sh_link);
    std::vector<std::string_view> found;
    for (size_t at = 0; at < table.sh_size; at += sizeof(Elf64_Sym)) {
      const auto symbol = read<Elf64_Sym>(table.sh_offset + at);
      expect_inside(names.sh_offset + symbol.st_name, 1);
      const std::string_view rest = bytes_.substr(names.sh_offset + symbol.st_name);
      found.push_back(rest.substr(0, rest.find('\0')));
    }
    return found;
  }

  template <class T>
  T read(uint64_t offset) const {
    expect_inside(offset, sizeof(T));
    T value;
    std::memcpy(&value, bytes_.data() + offset, sizeof value);
    return value;
  }

 private:
  void expect_inside(uint64_t offset, uint64_t size) const {
    if (offset > bytes_.size() || size > bytes_.size() - offset) fail("the library is cut off");
  }

  Elf64_Shdr section_at(size_t index) const {
    return read<Elf64_Shdr>(header_.e_shoff + (index * sizeof(Elf64_Shdr)));
  }

  std::string_view bytes_;
  Elf64_Ehdr header_{};
};

}  // namespace

void seal(io::OpenFile& file) { file.append(seal_for(io::MappedFile(file.path()).text())); }

std::string_view unsealed(std::string_view file) {
  const bool is_sealed = file.size() >= kSealBytes && file.ends_with(kSealMark);
  return file.substr(0, file.size() - (is_sealed ? kSealBytes : 0));
}

bool check_seal(std::string_view file) {
  const std::string_view object = unsealed(file);
  if (object.size() == file.size()) return false;
  if (file.substr(object.size()) != seal_for(object)) {
    fail("the library is damaged: its checksum does not match");
  }
  return true;
}

void check_library(std::string_view file) {
  const ElfReader elf(file);
  if (!contains(elf.symbols(), "minitvm_library")) {
    fail("it is a shared library that MiniTVM did not compile");
  }
  if (elf.machine() != kThisMachine) fail("it is for another architecture");
}

std::string exported_prefix(std::string_view file) {
  constexpr std::string_view kEnding = "_run";
  for (const std::string_view name : ElfReader(file).symbols()) {
    if (name.ends_with(kEnding)) return std::string(name.substr(0, name.size() - kEnding.size()));
  }
  fail("the library exports no functions");
}

}  // namespace minitvm
