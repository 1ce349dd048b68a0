find_package(LLVM 19.1 CONFIG REQUIRED HINTS /usr/lib/llvm-19)
find_package(LLD CONFIG REQUIRED HINTS ${LLVM_LIBRARY_DIR}/cmake/lld)

minitvm_folder(lldELF lldCommon LLVM)
target_include_directories(minitvm_codegen SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
