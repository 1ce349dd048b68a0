#pragma once

// These functions write the graph's primitives as ONNX operators. Each keeps the meaning that
// graph/ir/ops.h gives it, even where ONNX leaves the result undefined.

#include "graph/ir/ir.h"
#include "onnx/export/writer.h"

namespace minitvm::onnx {

// ---- elementwise.cpp

/// These cast from a tensor's own type to its carrier, and back.
Name to_carrier(Writer& w, const Name& x, DataType dtype);
Name from_carrier(Writer& w, const Name& x, DataType dtype);
/// Rounds or wraps what was computed in the carrier to a value that the type has.
Name narrowed(Writer& w, const Name& x, DataType dtype);

Wire convert(Writer& w, const Wire& x, DataType to);
/// The operands may need broadcasting.
Name apply(Writer& w, ScalarOp op, const Wires& operands);

// ---- moves.cpp

Wire iota(Writer& w, const Dim& extent);
Wire zeros(Writer& w, DataType dtype, const Dims& shape);
Wire reshape(Writer& w, const Wire& x, const Dims& shape);
Wire transpose(Writer& w, const Wire& x, const Ints& order);
Wire expand(Writer& w, const Wire& x, const Dims& shape);
Wire flip(Writer& w, const Wire& x, const Ints& axes);
Wire slice(Writer& w, const Wire& x, const ir::Slice& op);
Wire slice(Writer& w, const Wire& x, int64_t axis, const Dim& start, const Dim& size);
Wire pad(Writer& w, Wire x, const Name& fill, const ir::Pad& op);
Wire concat(Writer& w, const Wires& parts, int64_t axis);
Wire update_slice(Writer& w, const Wire& x, const Wire& update, const Dims& starts);

// ---- indexing.cpp

/// This is ir::Window, except that the windows' sizes may be symbolic.
Wire window(Writer& w, Wire x, const Ints& axes, const Dims& sizes, const Ints& strides,
            const Ints& dilations);
Wire unwindow(Writer& w, const Wire& x, const ir::Unwindow& op);
Wire gather(Writer& w, const Wire& x, const Wires& indices);
Wire scatter(Writer& w, const Wire& x, const Wire& updates, const Wires& indices,
             std::optional<ScalarOp> combiner);

// ---- reductions.cpp

/// A combination writes an ONNX reduction or scatter, which can only combine numbers, and only by
/// Add, Mul, Min or Max.
using Combination = std::function<Name(ScalarOp, const Names&)>;
/// Builds any combiner on any type out of such a `basic` combination.
Name combine(Writer& w, ScalarOp combiner, DataType dtype, const Names& x,
             const Combination& basic);

Wire reduce(Writer& w, const Wire& x, const ir::Reduce& op);
Wire contract(Writer& w, const Wire& a, const Wire& b, const ir::Contract& op);
Wire conv(Writer& w, const Wire& input, const Wire& filter, const ir::Conv& op, const Dims& shape);

// ---- packs.cpp

/// Gives the wire for a value of this type. A pack's wire gets a new symbol as its length.
Wire typed_wire(Writer& w, const Name& name, const ir::Type& type);
Wire pack(Writer& w, const Wires& fields);
/// Also gives `binds` their values.
Names unpack(Writer& w, const Wire& record, const ir::Types& types, const Symbols& binds);

// ---- regions.cpp

/// Writes a module's entry function, which must have no tuples, and gives its results.
Wires translate(Writer& w, const ir::Module& module, const Names& arguments);

}  // namespace minitvm::onnx
