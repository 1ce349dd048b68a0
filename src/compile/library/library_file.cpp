#include "compile/library/library_file.h"

#include <elf.h>

#include <cstring>
#include <vector>

#include "runtime/library.h"
#include "support/base/error.h"
#include "support/base/hash.h"

namespace minitvm {
namespace {

constexpr std::string_view kSealMark = "\nminitvm seal 1\n";
constexpr size_t kSealBytes = 32 + kSealMark.size();

#if defined(__x86_64__)
constexpr int kThisMachine = EM_X86_64;
#else
constexpr int kThisMachine = EM_AARCH64;
#endif

std::string_view unsealed(std::string_view file) {
  const bool is_sealed = file.size() >= kSealBytes && file.ends_with(kSealMark);
  return file.substr(0, file.size() - (is_sealed ? kSealBytes : 0));
}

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

  struct Symbol {
    std::string_view name;
    bool is_defined_function;
  };

  std::vector<Symbol> symbols() const {
    const Elf64_Shdr table = section(SHT_DYNSYM);
    const Elf64_Shdr names = section_at(table.sh_link);
    std::vector<Symbol> found;
    for (size_t at = 0; at < table.sh_size; at += sizeof(Elf64_Sym)) {
      const auto symbol = read<Elf64_Sym>(table.sh_offset + at);
      expect_inside(names.sh_offset + symbol.st_name, 1);
      const std::string_view rest = bytes_.substr(names.sh_offset + symbol.st_name);
      found.push_back({rest.substr(0, rest.find('\0')),
                       symbol.st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol.st_info) == STT_FUNC});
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

/// The hash function of the System V ABI.
uint32_t elf_hash(std::string_view name) {
  uint32_t hash = 0;
  for (const unsigned char letter : name) {
    hash = (hash << 4) + letter;
    hash = (hash ^ ((hash & 0xf0000000) >> 24)) & 0x0fffffff;
  }
  return hash;
}

void rebuild_hash_table(std::string& object) {
  const ElfReader elf(object);
  const auto symbols = elf.symbols();
  const Elf64_Shdr section = elf.section(SHT_HASH);
  const auto buckets = elf.read<uint32_t>(section.sh_offset);
  // The table holds two counts, then each bucket's first symbol, then each symbol's successor in
  // its bucket.
  std::vector<uint32_t> table{buckets, static_cast<uint32_t>(symbols.size())};
  table.resize(2 + buckets + symbols.size());
  for (uint32_t i = 1; i < symbols.size(); ++i) {
    table[2 + buckets + i] = std::exchange(table[2 + (elf_hash(symbols[i].name) % buckets)], i);
  }
  ensure(table.size() * sizeof(uint32_t) == section.sh_size, "the hash table changed its size");
  std::memcpy(&object[section.sh_offset], table.data(), section.sh_size);
}

}  // namespace

std::string seal_for(std::string_view object) { return digest(object).append(kSealMark); }

bool check_seal(std::string_view file) {
  const std::string_view object = unsealed(file);
  if (object.size() == file.size()) return false;
  if (file.substr(object.size()) != seal_for(object)) {
    fail("the library is damaged: its checksum does not match");
  }
  return true;
}

bool check_library(std::string_view file) {
  const ElfReader elf(file);
  for (const auto& symbol : elf.symbols()) {
    if (symbol.name == "minitvm_library") return elf.machine() == kThisMachine;
  }
  fail("it is a shared library that MiniTVM did not compile");
}

std::string with_symbol_prefix(std::string_view file, const std::string& prefix) {
  ensure(prefix.size() <= MT_PREFIX_ROOM, "the prefix is longer than its room");
  std::string object;
  object.reserve(file.size() + kSealBytes);
  object = unsealed(file);
  for (const auto& [name, is_defined_function] : ElfReader(file).symbols()) {
    if (!is_defined_function) continue;
    const std::string wanted = prefix + std::string(name.substr(name.rfind('_')));
    object.replace(name.data() - file.data(), wanted.size() + 1, wanted.c_str(), wanted.size() + 1);
  }
  rebuild_hash_table(object);
  object += seal_for(object);
  return object;
}

}  // namespace minitvm
