#pragma once

// A model for JavaScript is one WebAssembly file, a loader and its types. The file is the module
// that every engine with SIMD accepts, followed by custom sections, which only the loader reads:
//
//   minitvm.interface      the inputs, outputs and state, as JSON
//   minitvm.relaxed-simd   a second module in zlib's format, for engines that have those
//   instructions minitvm.weights        the weights, unless they have a file of their own

#include <string>

#include "backend/codegen/codegen.h"
#include "compile/library/executable.h"

namespace minitvm {

/// Writes all but the weights.
void write_wasm_code(const codegen::ObjectCode& code, const ModelInterface& interface,
                     codegen::Linkage linkage, const codegen::Sink& sink);

/// Gives what goes before the contents of the section minitvm.NAME.
std::string start_of_wasm_section(std::string_view name, size_t bytes);

std::string wasm_loader(const std::string& module_file);
std::string wasm_declarations(const ModelInterface& interface);

}  // namespace minitvm
