find_package(GTest REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX /fuzz/)
add_executable(minitvm_tests ${sources})
# Tests spend their time in the library, so optimising them only slows the build.
target_compile_options(minitvm_tests PRIVATE -O0)
target_compile_definitions(minitvm_tests PRIVATE MINITVM_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
target_precompile_headers(minitvm_tests PRIVATE <gmock/gmock.h> ../src/graph/ir/precompiled.h)
target_include_directories(minitvm_tests PRIVATE .)
target_link_libraries(minitvm_tests PRIVATE minitvm minitvm_internal GTest::gmock_main)
if(MINITVM_SANITIZE)
  set_source_files_properties(train/trainer_test.cpp PROPERTIES COMPILE_DEFINITIONS MINITVM_SANITIZED)
endif()

add_executable(minitvm_fuzz EXCLUDE_FROM_ALL fuzz/target.cpp fuzz/mutators.cpp)
target_include_directories(minitvm_fuzz PRIVATE .)
target_link_libraries(minitvm_fuzz PRIVATE minitvm minitvm_internal)
target_link_options(minitvm_fuzz PRIVATE -fsanitize=fuzzer)
