#pragma once

// These functions add the parts of a library to an LLVM module. A library may hold several
// programs, so the symbols of each begin with a "scope" of its own.

#include <span>
#include <string>
#include <vector>

#include "backend/codegen/codegen.h"

namespace llvm {
class Constant;
class Function;
class Module;
}  // namespace llvm

namespace minitvm::codegen {

inline std::string scope_of(size_t variant) {
  return variant == 0 ? "" : "variant" + std::to_string(variant) + ".";
}
inline std::string packing_scope_of(size_t variant) { return scope_of(variant) + "packing."; }

/// Defines an mt_nest, whose arguments are the nest's parameters and then its sizes.
void define_nest(llvm::Module& module, const Machine& machine, const kernel::Nest& nest,
                 const std::string& scope);
llvm::Function* declare_nest(llvm::Module& module, const std::string& name);
/// The scratch memory that each thread needs for the nest.
Dim scratch_bytes(const kernel::Nest& nest);

void define_host(llvm::Module& module, const Machine& machine, const host::Program& program,
                 const std::string& scope);
/// Declares one of the host functions, of which the first is the entry.
llvm::Function* declare_host(llvm::Module& module, const std::string& scope, size_t function = 0);

/// Defines the mt_programs that the runtime starts from.
void define_description(llvm::Module& module, std::span<const Variant> variants);
/// The extensions that the runtime checks for before it runs the variant.
std::vector<mt_feature> needed_features(const Variant& variant);

/// Defines the mt_device_code, which for a GPU holds the nests.
void define_device_code(llvm::Module& module, const Machine& machine, const host::Program& program,
                        int64_t weight_bytes);

/// Defines the mt_weights, which says where the weights are.
void define_place_of_weights(llvm::Module& module, const ObjectCode& code, const Linkage& linkage);
/// Defines some of the weights themselves. The linker puts the pieces side by side.
void define_piece_of_weights(llvm::Module& module, std::string_view piece, size_t number);

/// Defines a C string. Equal texts in a module have one address.
llvm::Constant* text_constant(llvm::Module& module, const std::string& text);

}  // namespace minitvm::codegen
