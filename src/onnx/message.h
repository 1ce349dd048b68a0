#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "onnx/schema.h"

namespace minitvm::onnx {

/// A field of one of the messages in schema.h. A bare number does not convert to it.
struct Field {
  template <class Enum>
    requires std::is_enum_v<Enum>
  Field(Enum field) : number(static_cast<uint32_t>(field)) {}

  bool operator==(const Field&) const = default;

  uint32_t number;
};

/// A protobuf message that is read and edited in its serialised form, so that the fields which
/// MiniTVM does not know survive an edit, in their order. For example, this renames a node:
///
///     Message(node).remove({NodeProto::Name}).add(NodeProto::Name, "conv").take()
///
/// A message borrows the bytes that it is given, and makes its own at the first change, so removing
/// a tensor's elements never copies them.
class Message {
 public:
  /// Gives the new bytes of a submessage from the old.
  using Edit = std::function<std::string(std::string_view)>;

  Message() = default;
  explicit Message(std::string_view bytes) : borrowed_(bytes) {}

  /// Gives the strings or submessages of a repeated field. They point into the borrowed bytes if
  /// the message is unchanged, and otherwise last only until its next change.
  std::vector<std::string_view> strings(Field field) const;
  /// Gives the numbers of a repeated field, whether they are packed or not.
  std::vector<int64_t> integers(Field field) const;

  // As protobuf requires, these give a field's last value, or nothing or zero if it is absent.
  std::string_view string(Field field) const;
  int64_t integer(Field field) const;
  float number(Field field) const;

  /// Appends a value. Throws Error if the message would pass protobuf's limit of 2 GB.
  Message& add(Field field, std::string_view bytes);
  Message& add(Field field, const Message& inner) { return add(field, inner.bytes()); }
  Message& add(Field field, int64_t value);
  template <class T>
  Message& add(Field field, const std::vector<T>& items) {
    for (const T& item : items) add(field, item);
    return *this;
  }

  Message& remove(std::initializer_list<Field> fields) { return rewrite({}, fields); }
  /// Passes every submessage of these fields through its field's edit, in the order of the file.
  Message& edit(std::initializer_list<std::pair<Field, Edit>> edits) { return rewrite(edits, {}); }
  Message& edit(Field field, const Edit& change) { return edit({{field, change}}); }

  std::string_view bytes() const { return borrowed_.value_or(owned_); }
  /// Gives the bytes, and leaves the message empty.
  std::string take() { return std::exchange(own(), {}); }

 private:
  std::string& own();
  Message& rewrite(std::initializer_list<std::pair<Field, Edit>> edits,
                   std::initializer_list<Field> removed);

  std::optional<std::string_view> borrowed_;
  std::string owned_;
};

}  // namespace minitvm::onnx
