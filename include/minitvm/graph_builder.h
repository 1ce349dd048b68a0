#pragma once

#include <minitvm/graph.h>
#include <minitvm/operations.h>
#include <minitvm/tensor.h>
#include <minitvm/value.h>

#include <minitvm/detail.h>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

namespace minitvm {

/// Builds a Graph from the functions in operations.h:
///
///     GraphBuilder b;
///     Value x = b.input("x", DataType::Float32, {"batch", 3});
///     b.output("y", softmax(matmul(x, b.weight("w", w)) * 0.5));
///     Executable model = compile(b.build());
///
/// A value belongs to its builder and to the body that made it; using it elsewhere throws Error.
/// One thread at a time may use a builder and its values.
class GraphBuilder {
 public:
  /// Describes a branch, a step of a loop or a function. A loop's body may be called more than
  /// once, until it is known which extents change from step to step.
  using Body = std::function<Values(const Values& parameters)>;
  using Branch = std::function<Values()>;
  using Recursion = std::function<Values(const Body& self, const Values& parameters)>;
  using Test = std::function<Value(const Values& carries)>;

  GraphBuilder();
  GraphBuilder(GraphBuilder&&) noexcept;
  GraphBuilder& operator=(GraphBuilder&&) noexcept;
  ~GraphBuilder();

  // ---- The graph's interface, which may be added to at any time outside bodies

  /// Extents of one name are equal, and are known at run time.
  Value input(const std::string& name, DataType dtype, const std::vector<Extent>& shape);
  /// A named parameter, which is fixed when the graph is compiled. Its elements are copied.
  Value weight(const std::string& name, const Tensor& value);
  void output(const std::string& name, const Value& value);

  /// Returns the graph so far. The builder can add more to it, and build again.
  Graph build() const;

  /// The tensor's elements are copied.
  Value constant(const Tensor& value);
  /// Makes a scalar constant.
  template <class T>
    requires std::is_arithmetic_v<T>
  Value constant(T number) {
    return constant(Tensor::of<T>({}, {number}));
  }
  /// Returns 0, 1, ..., length - 1 as int64.
  Value iota(const Extent& length);

  // ---- Control flow. Bodies may use the values around them. Extents may differ between branches,
  // and a carry's may change from step to step; types and ranks may not.

  /// Returns the results of the branch that a bool scalar chooses.
  Values cond(const Value& condition, const Branch& if_true, const Branch& if_false);
  /// Replaces the carries by the body's results for as long as `test` gives a true bool scalar.
  Values while_loop(const Values& carries, const Test& test, const Body& body);
  /// Steps along the first axis of the sequences. The body takes the carries and then a slice of
  /// each sequence, and gives the next carries and then any other tensors. The results are the last
  /// carries, and then the other tensors, stacked in the order of the slices.
  Values scan(const Values& carries, const Values& sequences, const Body& body,
              bool reverse = false);

  // ---- Functions, which may be made inside any body. One that is declared can be called, from
  // its own body too.

  /// The names of sizes are local to the function. A name that is only in `results` stands for a
  /// size that the function decides.
  void declare(const std::string& name, const std::vector<ValueType>& parameters,
               const std::vector<ValueType>& results);
  /// The body may use no value from outside.
  void define(const std::string& name, const Body& body);
  Values call(const std::string& name, const Values& arguments);

  /// Makes a function whose body may use the values and sizes around it. Calling the returned
  /// object adds a call to the graph, wherever those values are in scope. If `results` are given,
  /// the body can recurse through `self`; it may then be traced more than once, to find out which
  /// values it uses.
  Body function(const std::vector<ValueType>& parameters,
                const std::optional<std::vector<ValueType>>& results, const Recursion& body);

  /// Makes a function into a value: a pack that holds what the body uses. It can be passed,
  /// returned, carried and chosen at run time, and derivatives reach what it holds.
  Value closure(const std::vector<ValueType>& parameters, const Body& body);
  /// The run fails unless the closure takes these arguments and gives these types.
  Values apply(const Value& closure, const Values& arguments,
               const std::vector<ValueType>& results);

  /// Returns the outputs of another graph, given its inputs in order. Its weights are constants,
  /// unless they are replaced by name.
  Values call(const Graph& graph, const Values& inputs,
              const std::map<std::string, Value>& weights = {});

  // ---- Records

  Value tuple(const Values& elements);
  Value element(const Value& tuple, size_t index);

  /// Without any fields, the result is the null pack.
  Value pack(const Values& fields);
  /// The run fails unless the fields have these types; a size with a new name gets the field's
  /// extent. The null pack gives zeros and null packs, and its new sizes are 0.
  Values unpack(const Value& pack, const std::vector<ValueType>& types);
  /// Returns a bool scalar.
  Value is_null(const Value& pack);

 private:
  friend struct detail::Internals;
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace minitvm
