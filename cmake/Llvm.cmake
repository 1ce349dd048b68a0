# Makes minitvm_lld bring the parts of lld and LLVM that are used, as static libraries. Users then need no LLVM,
# and another in the same process cannot clash with it.

find_package(LLVM 19.1 CONFIG REQUIRED HINTS /usr/lib/llvm-19)
find_package(LLD CONFIG REQUIRED HINTS ${LLVM_LIBRARY_DIR}/cmake/lld)

set(architectures X86 AArch64 WebAssembly)
llvm_map_components_to_libnames(llvm_parts ${architectures} DebugInfoDWARF DebugInfoPDB LibDriver
                                LTO ObjCopy Option Passes Symbolize WindowsDriver WindowsManifest)

# A distribution's lld names the shared LLVM, and its LLVM names plug-ins that are packaged apart.
set_target_properties(lldCommon PROPERTIES INTERFACE_LINK_LIBRARIES "${llvm_parts}")
set_target_properties(LLVMExtensions PROPERTIES INTERFACE_LINK_LIBRARIES LLVMSupport)

# lld refers to those plug-ins and to every architecture, but needs them only to link bitcode. It
# needs libxml2 only to merge the manifests of Windows programs.
set(unused _Z18getPollyPluginInfov xmlAddChild xmlCopyNamespace xmlDocDumpFormatMemoryEnc
           xmlDocGetRootElement xmlDocSetRootElement xmlFree xmlFreeDoc xmlFreeNode xmlFreeNs
           xmlNewDoc xmlNewNs xmlNewProp xmlReadMemory xmlSetGenericErrorFunc xmlStrdup
           xmlUnlinkNode)
foreach(architecture IN LISTS LLVM_TARGETS_TO_BUILD)
  if(NOT architecture IN_LIST architectures)
    foreach(part Target TargetInfo TargetMC AsmPrinter AsmParser)
      list(APPEND unused LLVMInitialize${architecture}${part})
    endforeach()
  endif()
endforeach()
list(TRANSFORM unused REPLACE ".+" "__attribute__((visibility(\"hidden\"))) void \\0(void) {}")
list(JOIN unused "\n" stubs)
file(CONFIGURE OUTPUT unused_llvm.c CONTENT "${stubs}\n")

add_library(minitvm_unused_llvm STATIC ${CMAKE_CURRENT_BINARY_DIR}/unused_llvm.c)
set_target_properties(lldELF lldCOFF lldWasm PROPERTIES INTERFACE_LINK_LIBRARIES
                      "lldCommon;minitvm_unused_llvm")
set_target_properties(LLVMWindowsManifest PROPERTIES INTERFACE_LINK_LIBRARIES
                      "LLVMSupport;minitvm_unused_llvm")
add_library(minitvm_lld INTERFACE)
target_link_libraries(minitvm_lld INTERFACE lldELF lldCOFF lldWasm)
