#pragma once

// These functions add the parts of a program to an LLVM module.

#include <string>
#include <vector>

#include "backend/ir/program.h"
#include "support/base/machine.h"

namespace llvm {
class Constant;
class Function;
class Module;
}  // namespace llvm

namespace minitvm::codegen {

inline constexpr const char* kWeightsSymbol = "mt_weights";

/// Defines an mt_nest, whose arguments are the nest's parameters and then its sizes.
void define_nest(llvm::Module& module, const Machine& machine, const kernel::Nest& nest);
llvm::Function* declare_nest(llvm::Module& module, const std::string& name);
/// The scratch memory that each thread needs for the nest.
Dim scratch_bytes(const kernel::Nest& nest);

/// Defines the host functions, and gives the entry.
llvm::Function* define_host(llvm::Module& module, const Machine& machine,
                            const host::Program& program);

/// Defines the mt_program that the runtime starts from.
void define_description(llvm::Module& module, const Machine& machine, const host::Program& program,
                        llvm::Function* entry);

/// Defines the mt_device_code, which for a GPU holds the nests.
void define_device_code(llvm::Module& module, const Machine& machine, const host::Program& program,
                        int64_t weight_bytes);

/// Defines a C string. Equal texts in a module have one address.
llvm::Constant* text_constant(llvm::Module& module, const std::string& text);

}  // namespace minitvm::codegen
