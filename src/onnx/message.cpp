#include "onnx/message.h"

#include <algorithm>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "support/base/error.h"

namespace minitvm::onnx {
namespace {

using protozero::pbf_reader;
using protozero::pbf_wire_type;

pbf_reader reader_of(std::string_view bytes) { return {bytes.data(), bytes.size()}; }

std::string_view next_string(pbf_reader& in) {
  const protozero::data_view view = in.get_view();
  return {view.data(), view.size()};
}

}  // namespace

std::vector<std::string_view> Message::strings(Field field) const {
  std::vector<std::string_view> values;
  for (pbf_reader in = reader_of(bytes()); in.next(field.number, pbf_wire_type::length_delimited);)
    values.push_back(next_string(in));
  return values;
}

std::vector<int64_t> Message::integers(Field field) const {
  std::vector<int64_t> values;
  for (pbf_reader in = reader_of(bytes()); in.next(field.number);) {
    if (in.wire_type() == pbf_wire_type::varint) {
      values.push_back(in.get_int64());
    } else if (in.wire_type() == pbf_wire_type::length_delimited) {
      for (const int64_t value : in.get_packed_int64()) values.push_back(value);
    } else {
      in.skip();
    }
  }
  return values;
}

std::string_view Message::string(Field field) const {
  const std::vector<std::string_view> values = strings(field);
  return values.empty() ? "" : values.back();
}

int64_t Message::integer(Field field) const {
  int64_t last = 0;
  for (pbf_reader in = reader_of(bytes()); in.next(field.number, pbf_wire_type::varint);)
    last = in.get_int64();
  return last;
}

float Message::number(Field field) const {
  float last = 0;
  for (pbf_reader in = reader_of(bytes()); in.next(field.number, pbf_wire_type::fixed32);)
    last = in.get_float();
  return last;
}

// A submessage is made first and then added, because protozero's nested writer drops an empty one,
// such as a scalar's shape.
Message& Message::add(Field field, std::string_view bytes) {
  if (own().size() + bytes.size() >= INT32_MAX) fail("the model is over ONNX's limit of 2 GB");
  protozero::pbf_writer(owned_).add_bytes(field.number, bytes.data(), bytes.size());
  return *this;
}

Message& Message::add(Field field, int64_t value) {
  protozero::pbf_writer(own()).add_int64(field.number, value);
  return *this;
}

std::string& Message::own() {
  if (borrowed_) owned_ = *borrowed_;
  borrowed_.reset();
  return owned_;
}

Message& Message::rewrite(std::initializer_list<std::pair<Field, Edit>> edits,
                          std::initializer_list<Field> removed) {
  Message result;
  pbf_reader in = reader_of(bytes());
  for (const char* start = in.data().data(); in.next(); start = in.data().data()) {
    const uint32_t number = in.tag();
    const auto* edit =
        std::ranges::find(edits, number, [](const auto& each) { return each.first.number; });
    if (edit != edits.end() && in.wire_type() == pbf_wire_type::length_delimited) {
      result.add(edit->first, edit->second(next_string(in)));
    } else {
      in.skip();
      if (std::ranges::count(removed, number, &Field::number) == 0)
        result.owned_.append(start, in.data().data());
    }
  }
  return *this = std::move(result);
}

}  // namespace minitvm::onnx
