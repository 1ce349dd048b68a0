#pragma once

// The parts of ONNX's schema, onnx.proto, that MiniTVM reads or writes. Each message is an enum of
// its field numbers, under the names that onnx.proto gives them.

#include <cstdint>
#include <string_view>

namespace minitvm::onnx {

enum class ModelProto : uint8_t {
  IrVersion = 1,
  ProducerName = 2,
  Domain = 4,
  ModelVersion = 5,
  DocString = 6,
  Graph = 7,
  OpsetImport = 8,
  MetadataProps = 14,
  Functions = 25,
};

enum class OperatorSetIdProto : uint8_t { Domain = 1, Version = 2 };

enum class StringStringEntryProto : uint8_t { Key = 1, Value = 2 };

enum class FunctionProto : uint8_t {
  Name = 1,
  Input = 4,
  Output = 5,
  Node = 7,
  OpsetImport = 9,
  Domain = 10,
  AttributeProto = 11,  // the attributes that have defaults
  Overload = 13,
};

enum class GraphProto : uint8_t {
  Node = 1,
  Name = 2,
  Initializer = 5,
  Input = 11,
  Output = 12,
  ValueInfo = 13,
  SparseInitializer = 15,
  MetadataProps = 16,
};

enum class NodeProto : uint8_t {
  Input = 1,
  Output = 2,
  Name = 3,
  OpType = 4,
  Attribute = 5,
  Domain = 7,
  Overload = 8,
  MetadataProps = 9,
};

/// onnx.proto calls the fields from Float to Graph `f`, `i`, `s`, `t` and `g`.
enum class AttributeProto : uint8_t {
  Name = 1,
  Float = 2,
  Int = 3,
  String = 4,
  Tensor = 5,
  Graph = 6,
  Floats = 7,
  Ints = 8,
  Strings = 9,
  Type = 20,
  RefAttrName = 21,
};

enum class TensorProto : uint8_t {
  Dims = 1,
  DataType = 2,
  FloatData = 4,
  Int32Data = 5,
  StringData = 6,
  Int64Data = 7,
  Name = 8,
  RawData = 9,
  DoubleData = 10,
  UInt64Data = 11,
  ExternalData = 13,
  DataLocation = 14,
};

enum class ValueInfoProto : uint8_t { Name = 1, Type = 2 };

enum class TypeProto : uint8_t { TensorType = 1, SequenceType = 4, MapType = 5, OptionalType = 9 };

/// This is TypeProto.Tensor.
enum class TensorTypeProto : uint8_t { ElemType = 1, Shape = 2 };

/// This is TypeProto.Map.
enum class MapTypeProto : uint8_t { KeyType = 1, ValueType = 2 };

/// This is both TypeProto.Sequence and TypeProto.Optional, which have the same field.
enum class ContainerTypeProto : uint8_t { ElemType = 1 };

enum class TensorShapeProto : uint8_t { Dim = 1 };

/// This is TensorShapeProto.Dimension.
enum class DimensionProto : uint8_t { DimValue = 1, DimParam = 2 };

// ONNX's own enums follow. Their values are plain integers, because a file may hold any number.

/// The values of AttributeProto::Type.
struct AttributeType {
  enum : uint8_t {
    Float = 1,
    Int = 2,
    String = 3,
    Tensor = 4,
    Graph = 5,
    Floats = 6,
    Ints = 7,
    Strings = 8,
  };
};

/// The values of TensorProto::DataLocation.
struct DataLocation {
  enum : uint8_t { Default = 0, External = 1 };
};

/// The values of TensorProto::DataType. Each type that minitvm::DataType has is numbered there as
/// it is in ONNX, so most of those are left out here.
struct ElementType {
  enum : uint8_t {
    Undefined = 0,
    Float = 1,
    String = 8,
    Double = 11,
    Complex64 = 14,
    Complex128 = 15,
    Float8E4M3Fn = 17,
    Float8E4M3Fnuz = 18,
    Float8E5M2 = 19,
    Float8E5M2Fnuz = 20,
    UInt4 = 21,
    Int4 = 22,
    Float4E2M1 = 23,
    Float8E8M0 = 24,
    UInt2 = 25,
    Int2 = 26,
    Float6E2M3 = 27,
    Float6E3M2 = 28,
  };
};

/// Whether a domain is that of ONNX's own operators.
inline bool is_standard(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

}  // namespace minitvm::onnx
