find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(minitvm_cli ${sources})
set_target_properties(minitvm_cli PROPERTIES OUTPUT_NAME minitvm
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(minitvm_cli PRIVATE minitvm minitvm_internal CLI11::CLI11
                      nlohmann_json::nlohmann_json)
set_source_files_properties(arguments.cpp PROPERTIES
                            COMPILE_DEFINITIONS MINITVM_VERSION="${PROJECT_VERSION}")
# The command spends its time in the library, and optimising the parser's templates takes long.
target_compile_options(minitvm_cli PRIVATE -O0)
