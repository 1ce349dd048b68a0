include(${PROJECT_SOURCE_DIR}/cmake/Llvm.cmake)
include_directories(SYSTEM ${LLVM_INCLUDE_DIRS})

file(GLOB sources CONFIGURE_DEPENDS *.cpp device/*.cpp)
add_library(minitvm_codegen OBJECT ${sources})
target_link_libraries(minitvm_codegen PRIVATE minitvm_internal LLVMTargetParser ${CMAKE_DL_LIBS})
target_link_libraries(minitvm PRIVATE minitvm_codegen)

# The back end, which libminitvm finds beside itself. Its build id is its identity in the cache key.
file(GLOB sources CONFIGURE_DEPENDS llvm/*.cpp)
add_library(minitvm_llvm MODULE ${sources})
target_link_libraries(minitvm_llvm PRIVATE minitvm minitvm_internal minitvm_runtime lldELF)
target_link_options(minitvm_llvm PRIVATE ${library_link_options})
set_target_properties(minitvm_llvm PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                      INSTALL_RPATH "$ORIGIN")
