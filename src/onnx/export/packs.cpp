// ONNX has no records, so a pack is one float64 vector: the extents of its fields, then their
// elements. A pack within it is a field like any other vector, and the null pack is empty.

#include "onnx/export/operations.h"

namespace minitvm::onnx {
namespace {

constexpr DataType kWord = DataType::Float64;

/// An int64 takes two words: its quotient by this, and the remainder.
constexpr int64_t kHalf = int64_t{1} << 32;

bool takes_two_words(DataType dtype) { return carrier(dtype) == DataType::Int64; }

Wire words_of(Writer& w, const Wire& field) {
  Wire flat = reshape(w, field, {product(field.shape)});
  if (takes_two_words(field.dtype)) {
    Wire high = flat;
    high.name = w.add("Div", {flat.name, w.size(kHalf)});
    flat.name = w.add("Sub", {flat.name, w.add("Mul", {high.name, w.size(kHalf)})});
    flat = concat(w, {high, flat}, 0);
  }
  return {field.dtype == kWord ? flat.name : w.cast(flat.name, kWord), kWord, flat.shape};
}

/// Reads a pack from front to back. Past the end, and so all through the null pack, it reads zeros.
class PackReader {
 public:
  PackReader(Writer& w, Wire record) : w_(w), record_(std::move(record)) {}

  Wire next(DataType dtype, const Dim& count) {
    const Name there =
        w_.add("Slice", {record_.name, w_.sizes({done_}), w_.sizes({done_ + count})});
    done_ += count;
    const Wire found = typed_wire(w_, there, ir::Type::pack());
    const Name words = w_.add("Pad", {there, w_.sizes({0, count - found.shape[0]})});
    return {dtype == kWord ? words : w_.cast(words, carrier(dtype)), dtype, {count}};
  }

  Wire field(DataType dtype, const Dims& shape) {
    Wire flat = next(dtype, product(shape));
    if (takes_two_words(dtype)) {
      const Name high = w_.add("Mul", {flat.name, w_.size(kHalf)});
      flat.name = w_.add("Add", {high, next(dtype, product(shape)).name});
    }
    return reshape(w_, flat, shape);
  }

  /// Unless it is null, the pack must have had these extents, and nothing more in it.
  void expect_all_read(const Wire& stored, const Dims& extents) {
    const Dim& length = record_.shape[0];
    const Name found = w_.add("Concat", {stored.name, w_.sizes({length})}, {{"axis", 0}});
    const Name errors = w_.add("Abs", {w_.add("Sub", {found, w_.sizes(joined(extents, {done_}))})});
    w_.check(w_.add("Mul", {w_.add("ReduceMax", {errors}), w_.sizes({min(length, 1)})}),
             "the pack's fields are not the expected ones");
  }

 private:
  Writer& w_;
  Wire record_;
  Dim done_;
};

}  // namespace

Wire typed_wire(Writer& w, const Name& name, const ir::Type& type) {
  if (type.is_tensor()) return {name, type.dtype, type.shape};
  const Symbol length("words");
  w.symbols[length] = {name, 0};
  return {name, kWord, {length}};
}

Wire pack(Writer& w, const Wires& fields) {
  Dims extents;
  for (const Wire& field : fields) append(extents, field.shape);
  Wires parts{{w.cast(w.sizes(extents), kWord), kWord, {std::ssize(extents)}}};
  for (const Wire& field : fields) parts.push_back(words_of(w, field));
  Wire record = concat(w, parts, 0);
  return fields.empty() ? record : typed_wire(w, record.name, ir::Type::pack());
}

Names unpack(Writer& w, const Wire& record, const ir::Types& types, const Symbols& binds) {
  Symbols unknown = binds;
  const ir::Types fields = map_each(types, [&](const ir::Type& type) {
    return type.is_tensor() ? type : ir::Type::tensor(kWord, {unknown.emplace_back("words")});
  });
  const Dims extents = ir::extents_of(fields);
  PackReader reader(w, record);
  const Wire stored = reader.next(DataType::Int64, std::ssize(extents));
  for (const Symbol& symbol : unknown) {
    const auto at = static_cast<int64_t>(index_of(extents, Dim(symbol)));
    w.symbols[symbol] = {slice(w, stored, 0, at, 1).name};
  }
  const Names results = map_each(
      fields, [&](const ir::Type& type) { return reader.field(type.dtype, type.shape).name; });
  reader.expect_all_read(stored, extents);
  return results;
}

}  // namespace minitvm::onnx
