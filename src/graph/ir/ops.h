#pragma once

// Every operation of the graph IR. Each lists its attributes once, in `attributes`, from which the
// text form, hashing and substitution follow. Type inference and the reference evaluator visit the
// variant with no default case, so an operation that they lack a rule for fails the build. A
// comment that begins with a list, such as (x, update), names the operands.

#include <minitvm/tensor.h>

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "graph/ir/type.h"
#include "support/base/scalar_op.h"

namespace minitvm::ir {

/// The base of operations that have no attributes.
struct Plain {
  void attributes(const auto& /*visit*/) {}
  bool operator==(const Plain&) const = default;
};

// ---- Sources

struct Constant {
  static constexpr std::string_view kName = "constant";
  Tensor value;

  void attributes(const auto& visit) { visit("value", value); }
  bool operator==(const Constant&) const = default;
};

/// 0, 1, ..., extent - 1 as int64.
struct Iota {
  static constexpr std::string_view kName = "iota";
  Dim extent;

  void attributes(const auto& visit) { visit("extent", extent); }
  bool operator==(const Iota&) const = default;
};

/// A Dim as an int64 scalar.
struct DimValue {
  static constexpr std::string_view kName = "dim_value";
  Dim dim;

  void attributes(const auto& visit) { visit("dim", dim); }
  bool operator==(const DimValue&) const = default;
};

// ---- Elementwise

/// Applies a scalar operation to each element of its operands, which all have one shape.
struct Map {
  static constexpr std::string_view kName = "map";
  ScalarOp op = ScalarOp::Add;

  void attributes(const auto& visit) { visit("op", op); }
  bool operator==(const Map&) const = default;
};

/// Converts each element by the rules of Scalar::cast.
struct Cast {
  static constexpr std::string_view kName = "cast";
  DataType to = DataType::Float32;

  void attributes(const auto& visit) { visit("to", to); }
  bool operator==(const Cast&) const = default;
};

// ---- Moving elements

struct Reshape {
  static constexpr std::string_view kName = "reshape";
  Dims shape;

  void attributes(const auto& visit) { visit("shape", shape); }
  bool operator==(const Reshape&) const = default;
};

/// Axis i of the result is axis order[i] of the operand.
struct Transpose {
  static constexpr std::string_view kName = "transpose";
  Ints order;

  void attributes(const auto& visit) { visit("order", order); }
  bool operator==(const Transpose&) const = default;
};

/// Broadcasts by NumPy's rule: the last axes line up, and each of the operand's extents is equal to
/// the result's or is 1. Which of the two it is may be known only at run time.
struct Broadcast {
  static constexpr std::string_view kName = "broadcast";
  Dims shape;

  void attributes(const auto& visit) { visit("shape", shape); }
  bool operator==(const Broadcast&) const = default;
};

/// result[i] = x[starts + i * steps] for i below `sizes`. Steps may be negative.
struct Slice {
  static constexpr std::string_view kName = "slice";
  Dims starts;
  Dims sizes;
  Ints steps;

  void attributes(const auto& visit) {
    visit("starts", starts);
    visit("sizes", sizes);
    visit("steps", steps);
  }
  bool operator==(const Slice&) const = default;
};

/// (x, scalar fill). x[i] lands at low + i * dilations, and `high` fills follow the last element.
/// Negative amounts cut elements off.
struct Pad {
  static constexpr std::string_view kName = "pad";
  Dims low;
  Dims high;
  Ints dilations;

  void attributes(const auto& visit) {
    visit("low", low);
    visit("high", high);
    visit("dilations", dilations);
  }
  bool operator==(const Pad&) const = default;
};

struct Concat {
  static constexpr std::string_view kName = "concat";
  int64_t axis = 0;

  void attributes(const auto& visit) { visit("axis", axis); }
  bool operator==(const Concat&) const = default;
};

/// (x, update): x with the block at `starts` replaced.
struct UpdateSlice {
  static constexpr std::string_view kName = "update_slice";
  Dims starts;

  void attributes(const auto& visit) { visit("starts", starts); }
  bool operator==(const UpdateSlice&) const = default;
};

/// Sliding windows. Each of `axes` becomes the position p of a window, and the offsets k within
/// it are new last axes: the element is the operand's at p * stride + k * dilation.
struct Window {
  static constexpr std::string_view kName = "window";
  Ints axes;
  Ints sizes;
  Ints strides;
  Ints dilations;

  void attributes(const auto& visit) {
    visit("axes", axes);
    visit("sizes", sizes);
    visit("strides", strides);
    visit("dilations", dilations);
  }
  bool operator==(const Window&) const = default;
};

/// The transpose of Window: adds each element to where it came from. `extents` are the lengths of
/// `axes` in the result.
struct Unwindow {
  static constexpr std::string_view kName = "unwindow";
  Ints axes;
  Dims extents;
  Ints strides;
  Ints dilations;

  void attributes(const auto& visit) {
    visit("axes", axes);
    visit("extents", extents);
    visit("strides", strides);
    visit("dilations", dilations);
  }
  bool operator==(const Unwindow&) const = default;
};

/// (x, i, j, ...) gives x[i, j, ...] as in NumPy: the int64 indices have one shape and address the
/// first axes. An index that is out of range, or negative, gives zeros.
struct Gather : Plain {
  static constexpr std::string_view kName = "gather";
};

/// (x, updates, i, j, ...) gives x with x[i, j, ...] replaced by, or combined with, the updates,
/// in row-major order. An index that is out of range, or negative, changes nothing.
struct Scatter {
  static constexpr std::string_view kName = "scatter";
  std::optional<ScalarOp> combiner;

  void attributes(const auto& visit) { visit("combiner", combiner); }
  bool operator==(const Scatter&) const = default;
};

// ---- Reductions. The operands are cast to `accumulator`, which is also the result's type.

/// Removes `axes`, which ascend.
struct Reduce {
  static constexpr std::string_view kName = "reduce";
  ScalarOp combiner = ScalarOp::Add;
  Ints axes;
  DataType accumulator = DataType::Float32;

  void attributes(const auto& visit) {
    visit("combiner", combiner);
    visit("axes", axes);
    visit("accumulator", accumulator);
  }
  bool operator==(const Reduce&) const = default;
};

/// Inclusive running sums, in the operand's type.
struct CumSum {
  static constexpr std::string_view kName = "cumsum";
  int64_t axis = 0;

  void attributes(const auto& visit) { visit("axis", axis); }
  bool operator==(const CumSum&) const = default;
};

/// [batch..., rows..., depth...] times [batch..., depth..., columns...] gives
/// [batch..., rows..., columns...]. The attributes count axes.
struct Contract {
  static constexpr std::string_view kName = "contract";
  int64_t batch = 0;
  int64_t depth = 1;
  DataType accumulator = DataType::Float32;

  void attributes(const auto& visit) {
    visit("batch", batch);
    visit("depth", depth);
    visit("accumulator", accumulator);
  }
  bool operator==(const Contract&) const = default;
};

/// Correlates [batch, spatial..., in] with [window..., in / groups, out], channels last. The input
/// is first padded with zeros, as by Pad{low, high, input_dilations}.
struct Conv {
  static constexpr std::string_view kName = "conv";
  Ints strides;
  Ints dilations;
  Ints input_dilations;
  Dims low;
  Dims high;
  int64_t groups = 1;
  DataType accumulator = DataType::Float32;

  void attributes(const auto& visit) {
    visit("strides", strides);
    visit("dilations", dilations);
    visit("input_dilations", input_dilations);
    visit("low", low);
    visit("high", high);
    visit("groups", groups);
    visit("accumulator", accumulator);
  }
  bool operator==(const Conv&) const = default;
};

// ---- Sizes at run time

/// Binds `symbol` to an int64 scalar, clamped to the symbol's range. It has no result.
struct Read {
  static constexpr std::string_view kName = "read";
  Dim symbol;

  void attributes(const auto& visit) { visit("symbol", symbol); }
  bool operator==(const Read&) const = default;
};

/// Ends the run with an error unless the condition holds. Each "{}" in the message stands for the
/// next of `shown`, and the node's source goes before it. It has no result and is never dead.
struct Require {
  static constexpr std::string_view kName = "require";
  Condition condition;
  std::string message;
  Dims shown;

  void attributes(const auto& visit) {
    visit("nonnegative", condition.slack);
    visit("message", message);
    visit("shown", shown);
  }
  bool operator==(const Require&) const = default;
};

// ---- Records

struct Tuple : Plain {
  static constexpr std::string_view kName = "tuple";
};

struct Element {
  static constexpr std::string_view kName = "element";
  int64_t index = 0;

  void attributes(const auto& visit) { visit("index", index); }
  bool operator==(const Element&) const = default;
};

/// Makes a pack of the operands, or the null pack if there are none. A tuple counts as its tensors
/// and packs.
struct Pack : Plain {
  static constexpr std::string_view kName = "pack";
};

/// The fields of a pack, which are checked against `types` at run time. Symbols that are new to
/// the graph are bound here. The null pack gives zeros and null packs, and binds them to 0.
struct Unpack {
  static constexpr std::string_view kName = "unpack";
  Types types;

  void attributes(const auto& visit) { visit("types", types); }
  bool operator==(const Unpack&) const = default;
};

/// Tells, as a bool scalar, whether its operand is the null pack.
struct IsNull : Plain {
  static constexpr std::string_view kName = "is_null";
};

/// The sum of two packs, field by field and to any depth, in which the null pack is zero. Their
/// fields must be alike, and be float32, float64 or packs.
struct AddPacks : Plain {
  static constexpr std::string_view kName = "add_packs";
};

// ---- Control. A region may use the values and symbols of those around it.

/// `types` are the callee's results in the caller's symbols; new symbols are bound here.
struct Call {
  static constexpr std::string_view kName = "call";
  std::string callee;
  Types types;

  void attributes(const auto& visit) {
    visit("callee", callee);
    visit("types", types);
  }
  bool operator==(const Call&) const = default;
};

using Setting = std::variant<int64_t, double, std::string, Ints, std::vector<double>>;
using Settings = std::map<std::string, Setting>;

/// A named operation, such as "softmax" or "onnx.Conv". Its one region, applied to the operands,
/// is its only definition; the tag and settings are for passes to read. Symbols bound in the
/// region stay bound after it.
struct Composite {
  static constexpr std::string_view kName = "composite";
  std::string tag;
  Settings settings;

  void attributes(const auto& visit) {
    visit("tag", tag);
    visit("settings", settings);
  }
  bool operator==(const Composite&) const = default;
};

/// (bool scalar), with a region for true and one for false. Extents in which their results differ
/// become new symbols.
struct If : Plain {
  static constexpr std::string_view kName = "if";
};

/// (carries...), with regions carries -> bool scalar and carries -> carries. An extent that may
/// change is a symbol that the regions' parameters bind, and a new symbol in the results.
struct While : Plain {
  static constexpr std::string_view kName = "while";
};

/// (carries..., sequences...), with a region (carries..., one slice of each sequence) ->
/// (carries..., slices...). Gives the last carries, and the slices stacked along a new first
/// axis. In reverse it steps from the last slice to the first; slices keep their places.
struct Scan {
  static constexpr std::string_view kName = "scan";
  int64_t carries = 0;
  Dim length;
  bool reverse = false;

  void attributes(const auto& visit) {
    visit("carries", carries);
    visit("length", length);
    visit("reverse", reverse);
  }
  bool operator==(const Scan&) const = default;
};

using Op = std::variant<Constant, Iota, DimValue, Map, Cast, Reshape, Transpose, Broadcast, Slice,
                        Pad, Concat, UpdateSlice, Window, Unwindow, Gather, Scatter, Reduce, CumSum,
                        Contract, Conv, Read, Require, Tuple, Element, Pack, Unpack, IsNull,
                        AddPacks, Call, Composite, If, While, Scan>;

/// Names an operation for a message: the scalar operation of a map, the tag of a composite, or else
/// kName.
std::string name_of(const Op& op);

Op substitute(Op op, const Substitution& values);
void collect_symbols(const Op& op, SymbolSet& symbols);
uint64_t hash(const Op& op);

}  // namespace minitvm::ir
