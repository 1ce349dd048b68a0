#include "backend/codegen/llvm/weights_section.h"

#include <llvm/BinaryFormat/ELF.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "backend/codegen/llvm/modules.h"
#include "support/base/checked.h"
#include "support/base/error.h"

namespace minitvm::codegen {
namespace {

using namespace llvm::ELF;

template <class T>
std::span<T> table_at(std::string& file, size_t offset, size_t count) {
  return {reinterpret_cast<T*>(&file.at(offset)), count};
}

}  // namespace

std::string weights_placeholder(size_t bytes, Architecture architecture) {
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
                      .sh_type = SHT_NOBITS,
                      .sh_flags = SHF_ALLOC,
                      .sh_offset = sizeof head,
                      .sh_size = bytes,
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
  return {reinterpret_cast<const char*>(&head), sizeof head};
}

LibraryImage with_weights(std::string file, const Tensor& weights) {
  if (weights.bytes() == 0) return {std::move(file)};
  Elf64_Ehdr& header = table_at<Elf64_Ehdr>(file, 0, 1)[0];
  const auto sections = table_at<Elf64_Shdr>(file, header.e_shoff, header.e_shnum);
  const auto segments = table_at<Elf64_Phdr>(file, header.e_phoff, header.e_phnum);
  const auto section = std::ranges::find_if(sections, [](const Elf64_Shdr& each) {
    return each.sh_type == SHT_NOBITS && each.sh_flags == SHF_ALLOC;
  });
  if (section == sections.end()) return {std::move(file)};  // no code refers to them
  const auto segment = std::ranges::find(segments, section->sh_addr, &Elf64_Phdr::p_vaddr);
  ensure(segment != segments.end() && segment->p_offset == section->sh_offset,
         "the weights do not have a segment of their own");

  const size_t start = section->sh_offset;
  const size_t shift = round_up(weights.bytes(), alignof(Elf64_Shdr));
  for (Elf64_Shdr& later : std::span(section + 1, sections.end())) later.sh_offset += shift;
  header.e_shoff += shift;
  section->sh_type = SHT_PROGBITS;
  segment->p_filesz = weights.bytes();

  return {file.substr(0, start), weights,
          std::string(shift - weights.bytes(), '\0') + file.substr(start)};
}

}  // namespace minitvm::codegen
