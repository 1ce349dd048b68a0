find_package(GTest REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(minitvm_tests ${sources})
# Tests spend their time in the library, so optimising them only slows the build.
target_compile_options(minitvm_tests PRIVATE -O0)
target_compile_definitions(minitvm_tests PRIVATE MINITVM_TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
target_include_directories(minitvm_tests PRIVATE .)
target_link_libraries(minitvm_tests PRIVATE minitvm minitvm_internal GTest::gmock_main)
