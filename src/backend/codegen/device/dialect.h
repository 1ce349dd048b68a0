#pragma once

#include <string>
#include <string_view>

#include "support/base/machine.h"

namespace minitvm::codegen {

/// Everything in which OpenCL C and CUDA C differ. The fields are format strings, and a comment
/// beside one names its arguments.
struct Dialect {
  /// Defines the types i8 to f32, FUNCTION, and the conversions that the hardware has.
  std::string_view prelude;
  /// Defines f64 as the hardware's type. If `float64_macro` is not empty, only devices that define
  /// that macro have the type.
  std::string_view float64;
  std::string_view float64_macro;
  std::string_view kernel;     // threads, blocks, name, parameters
  std::string_view parameter;  // type, name
  /// A statement that turns the parameter into a pointer of that name, if it is not one already.
  std::string_view pointer;  // type, name
  /// The qualifier of a pointer to the device's memory.
  std::string_view global;
  std::string_view shared;  // type, name, count
  std::string_view block;
  std::string_view thread;
  std::string_view barrier;
  std::string_view vector_type;   // type, count
  std::string_view vector_load;   // vector, count, address
  std::string_view vector_store;  // vector, count, address, elements
  std::string_view vector_lane;   // name, lane
  /// The bytes that one buffer takes of a kernel's arguments, and the most that every device
  /// accepts in all.
  size_t parameter_bytes;
  size_t most_argument_bytes;
};

const Dialect& dialect_of(const Device& device);

/// The dialect's prelude, and the functions that both share.
std::string whole_prelude(const Dialect& dialect);
/// Defines f64, and its operations as f64_add and so on.
std::string float64_prelude(const Dialect& dialect);

}  // namespace minitvm::codegen
