#pragma once

#include <minitvm/graph_builder.h>

#include <string>
#include <string_view>

namespace minitvm::debug {

/// Makes each run write a line to standard output when it gets here. The format has a field for
/// each value: `{}`, or parts of `{:<+08.3f}` as in Python. `{{` and `}}` print braces.
void print(GraphBuilder& builder, std::string_view format, const Values& values = {});

/// Sets the text, such as a file and a line, by which errors and profiles name the operations that
/// are added from now on. The end of a branch or a loop restores the text from before it.
void set_source(GraphBuilder& builder, std::string source);

}  // namespace minitvm::debug
