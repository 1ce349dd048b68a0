#include <minitvm/debug.h>

#include "graph/builder/builder_state.h"
#include "graph/ir/debugging.h"

namespace minitvm::debug {

void print(GraphBuilder& builder, std::string_view format, const Values& values) {
  builder::Frame& frame = *state_of(builder).frame;
  const ir::Values operands = frame.unwrap(values);
  ir::parse_print_format(format, frame.builder.types(operands));
  frame.builder.composite({std::string(ir::kPrint), {{"format", std::string(format)}}}, operands,
                          [](const ir::Values& /*params*/) { return ir::Values{}; });
}

void set_source(GraphBuilder& builder, std::string source) {
  state_of(builder).frame->builder.source = std::move(source);
}

}  // namespace minitvm::debug
