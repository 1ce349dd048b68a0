// Changing bytes at random mostly breaks a length or a word, and gets no further than the syntax.
// These changes keep the syntax, and so reach the code that gives a file its meaning.

#include "fuzz/mutators.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstring>
#include <functional>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <vector>

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

namespace minitvm::fuzz {
namespace {

using Wire = protozero::pbf_wire_type;

bool one_in(unsigned count, Random& random) { return random() % count == 0; }

/// A small number, or one at or beside a power of two.
int64_t awkward_number(Random& random) {
  if (one_in(2, random)) return static_cast<int64_t>(random() % 12) - 3;
  constexpr std::array kPowers{4, 8, 16, 20, 31, 32, 40, 61, 62, 63, 63};
  const uint64_t near = (uint64_t{1} << kPowers[random() % kPowers.size()]) + (random() % 3) - 1;
  return static_cast<int64_t>(one_in(4, random) ? -near : near);
}

std::string with_bytes_changed(std::string data) {
  constexpr size_t kGrowth = 16;
  const size_t size = data.size();
  data.resize(size + kGrowth);
  data.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(data.data()), size, data.size()));
  return data;
}

// ---- Protocol buffers

struct Field {
  uint32_t number;
  Wire wire;
  uint64_t bits = 0;
  std::string bytes;
};
using Fields = std::vector<Field>;

/// None if it is no message.
Fields fields_of(std::string_view message) try {
  Fields fields;
  for (protozero::pbf_reader in(message.data(), message.size()); in.next();) {
    Field& field = fields.emplace_back(Field{in.tag(), in.wire_type()});
    switch (field.wire) {
      case Wire::varint: field.bits = in.get_uint64(); break;
      case Wire::fixed32: field.bits = in.get_fixed32(); break;
      case Wire::fixed64: field.bits = in.get_fixed64(); break;
      default: field.bytes = in.get_bytes();
    }
  }
  return fields;
} catch (const protozero::exception&) {
  return {};
}

std::string message_of(const Fields& fields) {
  std::string message;
  protozero::pbf_writer out(message);
  for (const Field& field : fields) {
    switch (field.wire) {
      case Wire::varint: out.add_uint64(field.number, field.bits); break;
      case Wire::fixed32: out.add_fixed32(field.number, field.bits); break;
      case Wire::fixed64: out.add_fixed64(field.number, field.bits); break;
      default: out.add_bytes(field.number, field.bytes);
    }
  }
  return message;
}

/// Long fields are likelier, as they hold more to change.
size_t choose(const Fields& fields, Random& random) {
  std::vector<double> weights;
  weights.reserve(fields.size());
  for (const Field& field : fields) weights.push_back(4.0 + field.bytes.size());
  return std::discrete_distribution<size_t>(weights.begin(), weights.end())(random);
}

void change_value(Field& field, Random& random) {
  const int64_t number = awkward_number(random);
  if (field.wire == Wire::varint) {
    field.bits = one_in(4, random) ? field.bits + (random() % 3) - 1 : number;
  } else if (field.wire != Wire::length_delimited) {
    field.bits = (random() % 512) << 23;  // a power of two, 0 or infinity, as a float
  } else if (!field.bytes.empty() && field.bytes.size() % sizeof number == 0) {
    const size_t element = random() % (field.bytes.size() / sizeof number);
    std::memcpy(&field.bytes[element * sizeof number], &number, sizeof number);
  } else {
    field.bytes = one_in(4, random) ? "" : with_bytes_changed(field.bytes);
  }
}

// ---- Text

struct Word {
  std::string_view text;
  /// The last mark before it, which tells values, operations, types and numbers apart.
  char after;
};

std::vector<Word> words_of(std::string_view text) {
  const auto is_in_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  std::vector<Word> words;
  char mark = '\0';
  for (size_t start = 0; start < text.size();) {
    const std::string_view rest = text.substr(start);
    const size_t length = std::ranges::find_if_not(rest, is_in_word) - rest.begin();
    if (length > 0) words.push_back({rest.substr(0, length), mark});
    if (rest[0] != ' ') mark = length > 0 ? 'a' : rest[0];
    start += std::max<size_t>(length, 1);
  }
  return words;
}

bool is_number(const Word& word) {
  return word.after != '%' && word.text[0] >= '0' && word.text[0] <= '9';
}

std::string_view any_line(std::string_view text, Random& random) {
  const size_t start = text.rfind('\n', random() % (text.size() + 1)) + 1;
  return text.substr(start, text.substr(start).find('\n') + 1);
}

}  // namespace

std::string mutate_protobuf(std::string_view data, std::string_view donor, Random& random) {
  Fields fields = fields_of(data);
  if (fields.empty() || one_in(50, random)) return with_bytes_changed(std::string(data));
  const auto chosen = fields.begin() + static_cast<ptrdiff_t>(choose(fields, random));
  const Fields offered = fields_of(donor);
  Fields alike = offered;
  std::erase_if(alike, [&](const Field& field) { return field.number != chosen->number; });
  const Field counterpart = alike.empty() ? *chosen : alike[choose(alike, random)];

  if (!fields_of(chosen->bytes).empty() && !one_in(12, random)) {
    chosen->bytes = mutate_protobuf(chosen->bytes, counterpart.bytes, random);
  } else if (one_in(6, random)) {
    fields.erase(chosen);
  } else if (one_in(5, random) && !offered.empty()) {
    fields.insert(chosen, offered[random() % offered.size()]);
  } else if (one_in(2, random) && counterpart.bytes != chosen->bytes) {
    *chosen = counterpart;
  } else {
    change_value(*chosen, random);
  }
  return message_of(fields);
}

std::string mutate_text(std::string_view data, std::string_view donor, Random& random) {
  const auto replaced = [&](std::string_view part, std::string_view with) {
    return std::string(data).replace(part.data() - data.data(), part.size(), with);
  };
  std::vector<Word> words = words_of(data);
  if (one_in(2, random)) std::erase_if(words, std::not_fn(is_number));
  if (words.empty() || one_in(12, random)) return with_bytes_changed(std::string(data));
  if (one_in(12, random)) return replaced(any_line(data, random), "");
  if (one_in(12, random)) {
    return replaced(any_line(data, random).substr(0, 0), any_line(donor, random));
  }
  const Word word = words[random() % words.size()];
  std::vector<Word> offered = words_of(donor);
  std::erase_if(offered, [&](const Word& other) { return other.after != word.after; });
  if (offered.empty() || (is_number(word) && !one_in(4, random))) {
    return replaced(word.text, std::to_string(awkward_number(random)));
  }
  return replaced(word.text, offered[random() % offered.size()].text);
}

/// A NumPy file is binary, around a header of text.
std::string mutate_bytes(std::string_view data, std::string_view donor, Random& random) {
  if (one_in(2, random)) return with_bytes_changed(std::string(data));
  std::string changed = mutate_text(data, donor, random);
  // The header ends in spaces, which make up for a change in its length.
  const size_t end = changed.find(" \n");
  if (end == std::string::npos) return changed;
  if (changed.size() < data.size()) return changed.insert(end, data.size() - changed.size(), ' ');
  const size_t excess = std::min(changed.size() - data.size(), end);
  return changed.erase(end - excess, excess);
}

}  // namespace minitvm::fuzz
