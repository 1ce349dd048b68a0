#include <minitvm/tune.h>

#include "compile/records/json.h"
#include "support/base/error.h"
#include "support/io/file.h"

namespace minitvm {

void export_records(const std::filesystem::path& json, const std::filesystem::path& database) {
  const std::filesystem::path source = Records::location(database);
  std::error_code ignored;
  if (!std::filesystem::exists(source, ignored)) {
    fail("there are no tuning records in {}", source.string());
  }
  if (std::filesystem::equivalent(json, source, ignored)) {
    io::cannot_write(json, "it is the database");
  }
  io::write_atomically(json, to_json(Records::everything(source)));
}

int64_t import_records(const std::filesystem::path& json, const std::filesystem::path& database) {
  const io::MappedFile file(json);
  const RecordSet records = io::reading(json, [&] { return parse_records(file.text()); });
  return Records(Records::location(database)).add_all(records);
}

}  // namespace minitvm
