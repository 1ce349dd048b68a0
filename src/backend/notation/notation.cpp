// Makes a kernel from statements of the index notation. syntax.h parses them, values.h gives their
// expressions a meaning, and this file declares the arrays and finds each variable's extent.

#include "backend/notation/notation.h"

#include <algorithm>
#include <set>

#include "backend/notation/values.h"
#include "support/base/error.h"
#include "support/symbolic/bounds.h"

namespace minitvm::kernel {
namespace {

using namespace notation;
using Kind = Syntax::Kind;
using Constants = std::map<std::string, Tensor>;

/// An array may have as many axes as a library's tensors.
constexpr size_t kMostAxes = 16;

const std::map<std::string, ScalarOp> kCombiners{
    {"+=", ScalarOp::Add}, {"*=", ScalarOp::Mul}, {"max=", ScalarOp::Max}, {"min=", ScalarOp::Min}};

void for_each_part(const Syntax& node, const std::function<void(const Syntax&)>& visit) {
  visit(node);
  for (const Syntax& operand : node.operands) for_each_part(operand, visit);
}

/// Whether the variable is used other than to index an array.
bool computes_with(const Syntax& node, const std::string& variable) {
  const auto in_operand = [&](const Syntax& operand) { return computes_with(operand, variable); };
  return node.is(Kind::Name, variable) ||
         (node.kind != Kind::Load && std::ranges::any_of(node.operands, in_operand));
}

/// Whether splitting `loop`, once or more, could give a loop called `name`.
bool is_part_of(const std::string& name, const std::string& loop) {
  return name.size() > loop.size() && name.starts_with(loop) &&
         name.find_first_not_of("oi", loop.size()) == std::string::npos;
}

class KernelWriter {
 public:
  KernelWriter(Scope& scope, Interval size_range) : scope_(scope), size_range_(size_range) {}

  Kernel write(const std::vector<Statement>& statements, const Constants& constants) {
    Buffers constant_buffers;
    for (const auto& [name, tensor] : constants) {
      constant_buffers.push_back(
          define(name, Role::Constant, tensor.dtype(), to_dims(tensor.shape())));
    }
    for (const Statement& statement : statements) {
      if (statement.is_input) add_input(statement);
    }
    expect_sizes_are_extents();
    append(kernel_.params, constant_buffers);

    const auto last =
        std::find_if(statements.rbegin(), statements.rend(), std::not_fn(&Statement::is_input));
    if (last == statements.rend()) fail("a kernel needs a stage, such as B[i] = A[i] + 1");
    for (const Statement& statement : statements) {
      if (!statement.is_input) add_stage(statement, statement.is_output || &statement == &*last);
    }
    expect_all_read(statements);
    verify(kernel_);
    return kernel_;
  }

 private:
  bool is_defined(const std::string& name) const {
    return scope_.arrays.contains(name) || scope_.integers.contains(name) || is_builtin_value(name);
  }

  void expect_new(const Syntax& name) {
    scope_.place = name.place;
    if (is_defined(name.text)) fail("'{}' is defined already", name.text);
  }

  Buffer define(const std::string& name, Role role, DataType dtype, const Dims& shape) {
    if (shape.size() > kMostAxes) fail("{} has more than {} axes", name, kMostAxes);
    Buffer buffer = make_buffer(name, role, dtype, shape);
    bytes_of(buffer);  // throws if it overflows
    return scope_.arrays[name] = buffer;
  }

  static Dim usable(const Dim& extent) {
    if (is_at_most(extent, 0) || is_at_most(kMaxExtent + 1, extent)) {
      fail("an extent must be from 1 to {}, not {}", kMaxExtent, to_string(extent));
    }
    return extent;
  }

  void add_input(const Statement& input) {
    scope_.place = input.type.place;
    const auto dtype = parse_data_type(input.type.text);
    if (!dtype) fail("'{}' is not a type, such as float32 or int64", input.type.text);
    for_each_part(input.type, [&](const Syntax& part) {
      if (part.kind != Kind::Name || is_defined(part.text)) return;
      scope_.integers[part.text] = kernel_.sizes.emplace_back(part.text, size_range_);
      places_[part.text] = part.place;
    });
    const Dims shape = map_each(input.type.operands, [&](const Syntax& extent) {
      return usable(extent_of(extent, scope_));
    });
    expect_new(input.name);
    kernel_.params.push_back(define(input.name.text, Role::Input, *dtype, shape));
  }

  void expect_sizes_are_extents() {
    for (const Symbol& size : kernel_.sizes) {
      scope_.place = places_[size.name()];
      const auto gives = [&](const Buffer& input) { return contains(input->shape, Dim(size)); };
      if (std::ranges::none_of(kernel_.params, gives)) {
        fail("the size {} must be an input's extent on its own", size.name());
      }
    }
  }

  void expect_all_read(const std::vector<Statement>& statements) {
    std::set<std::string> read;
    for (const Statement& statement : statements) {
      for_each_part(statement.value, [&](const Syntax& part) { read.insert(part.text); });
    }
    for (const auto& [name, buffer] : scope_.arrays) {
      if (read.contains(name)) continue;
      scope_.place = places_[name];
      if (buffer->role == Role::Constant) fail("the constant {} is never read", name);
      if (buffer->role == Role::Local) fail("{} is never read; is it an output?", name);
    }
  }

  // ---- Stages

  void add_stage(const Statement& statement, bool is_output) {
    const auto sizes = scope_.integers;
    Stage stage;
    if (statement.assignment != "=") stage.combiner = kCombiners.at(statement.assignment);
    const std::vector<Syntax> reduced = reduced_variables(statement);
    for (const Syntax& variable : joined(statement.variables, reduced)) {
      const bool is_spatial = stage.axes.size() < statement.variables.size();
      if (stage.axes.size() == kMostAxes) fail("a stage has at most {} loops", kMostAxes);
      stage.axes.push_back({Symbol::index(variable.text, extent(variable, statement.value)),
                            is_spatial ? AxisKind::Spatial : AxisKind::Reduce});
      expect_loop_name(variable, stage.axes);
    }
    // The variables enter the scope only now, since an extent may not depend on another variable.
    const Dims coordinates = coordinates_of(stage.axes);
    for (size_t i = 0; i < coordinates.size(); ++i) {
      scope_.integers[stage.axes[i].name()] = coordinates[i];
    }
    stage.value = value_of(statement.value, scope_);
    scope_.integers = sizes;

    expect_new(statement.name);
    places_[statement.name.text] = statement.name.place;
    const DataType dtype = stage.value->dtype;
    if (stage.combiner)
      result_type(*stage.combiner->op(), std::vector(2, dtype));  // throws if it is unfit
    flops_of(stage);                                              // throws if it overflows
    if (reduced.empty()) stage.combiner.reset();
    const Axes spatial = part(stage.axes, 0, statement.variables.size());
    stage.target = {define(statement.name.text, is_output ? Role::Output : Role::Local, dtype,
                           extents_of(spatial)),
                    coordinates_of(spatial)};
    if (is_output) kernel_.params.push_back(stage.target.buffer);
    kernel_.stages.push_back(std::move(stage));
  }

  /// The reduction variables are those listed after `for`. Without such a list, they are the names
  /// in the expression that mean nothing yet.
  std::vector<Syntax> reduced_variables(const Statement& statement) {
    scope_.place = statement.name.place;
    if (statement.assignment == "=") {
      if (!statement.reduced.empty()) fail("'for' needs a reduction: +=, *=, max= or min=");
      return {};
    }
    if (!statement.reduced.empty()) return statement.reduced;
    std::vector<Syntax> found;
    std::set<std::string> known;
    for (const Syntax& variable : statement.variables) known.insert(variable.text);
    for_each_part(statement.value, [&](const Syntax& part) {
      if (part.kind == Kind::Name && !is_defined(part.text) && known.insert(part.text).second) {
        found.push_back(part);
      }
    });
    return found;
  }

  /// Checks that the variable's name can serve as a loop's. Its own axis is the last of `axes`.
  void expect_loop_name(const Syntax& variable, const Axes& axes) {
    expect_new(variable);
    for (const Axis& other : part(axes, 0, axes.size() - 1)) {
      if (other.name() == variable.text) fail("'{}' is listed twice", variable.text);
      if (is_part_of(variable.text, other.name()) || is_part_of(other.name(), variable.text)) {
        fail("rename {} or {}: splitting a loop adds 'o' and 'i' to its name", other.name(),
             variable.text);
      }
    }
  }

  Dim extent(const Syntax& variable, const Syntax& value) {
    if (!variable.operands.empty()) return usable(extent_of(variable.operands[0], scope_));
    scope_.place = variable.place;
    const std::string& name = variable.text;
    const Dims extents = extents_indexed_by(name, value);
    if (extents.empty()) fail("nothing settles the extent of {0}; give it, as in {0} < 8", name);
    for (const Dim& other : extents) {
      if (other == extents[0]) continue;
      fail(
          "{0} indexes axes of extents {1} and {2}; make them equal, or say which, as in {0} < {1}",
          name, to_string(extents[0]), to_string(other));
    }
    return usable(extents[0]);
  }

  /// Gives the extents of the array axes whose whole index is the variable.
  Dims extents_indexed_by(const std::string& variable, const Syntax& node) {
    Dims extents;
    const auto array = scope_.arrays.find(node.text);
    const size_t rank = node.operands.size();
    if (node.kind == Kind::Load &&
        (array == scope_.arrays.end() || array->second->shape.size() != rank)) {
      value_of(node, scope_);  // throws, and says which
    }
    for (size_t i = 0; i < rank; ++i) {
      const Syntax& operand = node.operands[i];
      if (node.kind == Kind::Load && operand.is(Kind::Name, variable)) {
        extents.push_back(array->second->shape[i]);
      }
      append(extents, extents_indexed_by(variable, operand));
      // The sides of such a select each cover only a part of the variable's range.
      if (node.is(Kind::Call, "select") && i == 0 && computes_with(operand, variable)) break;
    }
    return extents;
  }

  Scope& scope_;
  Interval size_range_;
  Kernel kernel_;
  /// Where sizes and stages are defined.
  std::map<std::string, Place> places_;
};

}  // namespace

Kernel parse_notation(std::string_view text, const Constants& constants) {
  const std::vector<Statement> statements = parse_statements(text);
  // Sizes get the widest range in which the proofs hold, and compiled code checks it. A[0] needs an
  // array that is not empty, and i * i needs sizes whose squares do not overflow.
  constexpr int64_t kLeastLimit = 1 << 12;
  for (Interval range{0, kMaxExtent};;) {
    Scope scope;
    try {
      return KernelWriter(scope, range).write(statements, constants);
    } catch (const Error& error) {
      if (scope.overflowed && range.high > kLeastLimit) {
        range.high /= 4;
      } else if (range.low == 0) {
        range.low = 1;
      } else {
        fail_at(scope.place, error.what());
      }
    }
  }
}

}  // namespace minitvm::kernel
