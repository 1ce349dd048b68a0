// After the shared object come the weights, then an index in CBOR that holds all else, then the
// index's offset, and last a seal.

#include "compile/library/cache_entry.h"

#include <cstring>
#include <nlohmann/json.hpp>

#include "compile/library/library_file.h"
#include "support/base/checked.h"
#include "support/base/containers.h"
#include "support/base/error.h"

namespace minitvm::codegen {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Traits, variants, features, is_language_model, is_random)
}

namespace minitvm {

void write_cache_entry(const codegen::ObjectCode& code, io::OpenFile& file) {
  constexpr int64_t kPageBytes = 4096;
  if (code.system == kThisSystem) file.append(codegen::link_for_loading(code));
  const int64_t weights_start = round_up(file.size(), kPageBytes);
  file.append(std::string(weights_start - file.size(), '\0'));
  file.append(code.weight_bytes());

  const int64_t index_start = file.size();
  const auto as_binary = [](const std::string& bytes) {
    return nlohmann::json::binary({bytes.begin(), bytes.end()});
  };
  std::string index;
  nlohmann::json::to_cbor({{"weights", weights_start},
                           {"archives", map_each(code.archives, as_binary)},
                           {"traits", code.traits}},
                          index);
  file.append(index);
  file.append({reinterpret_cast<const char*>(&index_start), sizeof index_start});
  seal(file);
}

codegen::ObjectCode read_cache_entry(const std::filesystem::path& path, const System& system) {
  // The check has a mapping of its own, so that the pages which it reads do not stay resident.
  if (!check_seal(io::MappedFile(path).text())) fail("the entry has no checksum");
  const auto file = std::make_shared<io::MappedFile>(path);
  std::string_view bytes = unsealed(file->text());
  int64_t index_start = 0;
  bytes.remove_suffix(sizeof index_start);
  std::memcpy(&index_start, bytes.end(), sizeof index_start);
  const auto index = nlohmann::json::from_cbor(bytes.substr(index_start));

  const int64_t weights_start = index.at("weights");
  const Tensor weights(DataType::UInt8, {index_start - weights_start},
                       {file, const_cast<char*>(bytes.data()) + weights_start});
  codegen::ObjectCode code{&system, {}, weights, index.at("traits")};
  for (const nlohmann::json& archive : index.at("archives")) {
    code.archives.emplace_back(archive.get_binary().begin(), archive.get_binary().end());
  }
  return code;
}

}  // namespace minitvm
