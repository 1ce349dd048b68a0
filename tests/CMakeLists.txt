find_package(GTest REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX /fuzz/)
add_executable(minitvm_tests ${sources})
# Tests spend their time in the library, so optimising them only slows the build.
target_compile_options(minitvm_tests PRIVATE -O0)
target_compile_definitions(minitvm_tests PRIVATE MINITVM_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
target_include_directories(minitvm_tests PRIVATE .)
target_link_libraries(minitvm_tests PRIVATE minitvm minitvm_internal GTest::gmock_main)

# The parsers alone. From an archive the linker takes only what they use, which leaves LLVM out.
add_library(minitvm_parsers STATIC EXCLUDE_FROM_ALL ../src/schedule/config.cpp ../src/schedule/config_json.cpp)
target_link_libraries(minitvm_parsers PRIVATE minitvm_internal minitvm_base minitvm_io
                      minitvm_symbolic minitvm_graph minitvm_nn minitvm_autodiff minitvm_onnx)
add_executable(minitvm_fuzz EXCLUDE_FROM_ALL fuzz/target.cpp)
target_link_libraries(minitvm_fuzz PRIVATE minitvm_parsers minitvm_internal)
target_link_options(minitvm_fuzz PRIVATE -fsanitize=fuzzer)
