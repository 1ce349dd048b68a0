#pragma once

#include <string>
#include <string_view>

#include "base/machine.h"

namespace minitvm::codegen {

/// All that tells OpenCL C from CUDA C. The fields are formats, whose arguments are named.
struct Dialect {
  /// Defines the types i8 to f64, FUNCTION, and the conversions that the hardware has.
  std::string_view prelude;
  std::string_view kernel;     // threads, blocks, name, parameters
  std::string_view parameter;  // type, name
  /// A statement that turns the parameter into a pointer of that name, if it is none.
  std::string_view pointer;  // type, name
  std::string_view shared;   // type, name, count
  std::string_view block;
  std::string_view thread;
  std::string_view barrier;
  std::string_view vector_type;   // type, count
  std::string_view vector_load;   // vector, count, address
  std::string_view vector_store;  // vector, count, address, elements
  std::string_view vector_lane;   // name, lane
};

const Dialect& dialect_of(const Device& device);

/// The dialect's prelude, and the functions that both share.
std::string whole_prelude(const Dialect& dialect);

}  // namespace minitvm::codegen
