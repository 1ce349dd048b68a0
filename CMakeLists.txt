cmake_minimum_required(VERSION 3.25)

# The runtime needs Clang and lld in any case, so they build the rest too, unless told otherwise.
if(NOT DEFINED CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  set(CMAKE_C_COMPILER clang-19)
  set(CMAKE_CXX_COMPILER clang++-19)
  foreach(kind EXE SHARED MODULE)
    set(CMAKE_${kind}_LINKER_FLAGS_INIT -fuse-ld=lld)
  endforeach()
endif()

file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(minitvm VERSION ${version} LANGUAGES C CXX ASM)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)

option(MINITVM_TESTS "Build the tests" OFF)
option(MINITVM_PYTHON "Build the Python package, which needs nanobind" OFF)
set(MINITVM_SANITIZE "" CACHE STRING "What -fsanitize is given, such as address,undefined")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)  # for an LLVM outside the system's folders
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Werror=switch
                    -Werror=return-type -fno-semantic-interposition)

# Most of a file's compile time goes to the standard headers and to the IR's variants, so files are
# compiled in batches. The names that are private to a file must therefore differ within a folder.
option(CMAKE_UNITY_BUILD "Compile the files of a folder in batches" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 10)

# Keeps files out of the batches. It is for those that use the public Value or Kernel, whose names
# would be ambiguous after another file's `using namespace` of an IR.
function(minitvm_compile_apart)
  set_source_files_properties(${ARGN} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

if(MINITVM_SANITIZE)
  add_compile_options(-fsanitize=${MINITVM_SANITIZE} -fno-sanitize-recover=all -gline-tables-only)
  add_link_options(-fsanitize=${MINITVM_SANITIZE})
  set(CMAKE_CXX_FLAGS_RELEASE "-O1")
endif()

find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

add_library(minitvm SHARED)
target_include_directories(minitvm PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_compile_features(minitvm PUBLIC cxx_std_20)
# The build id is the compiler's identity in the cache key.
set(library_link_options LINKER:--build-id=sha1,--exclude-libs,ALL,-Bsymbolic-functions
                         LINKER:--gc-sections,--as-needed)
if(NOT MINITVM_SANITIZE)  # a sanitizer's own code is in the program
  list(APPEND library_link_options LINKER:-z,defs)
endif()
target_link_options(minitvm PRIVATE ${library_link_options})

# What code inside the project compiles against.
add_library(minitvm_internal INTERFACE)
target_include_directories(minitvm_internal INTERFACE include src)
target_link_libraries(minitvm_internal INTERFACE fmt::fmt Threads::Threads)

# Makes the calling folder a part of libminitvm; the arguments are the outside libraries it uses.
function(minitvm_folder)
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(minitvm_${folder} OBJECT ${sources})
  target_link_libraries(minitvm_${folder} PRIVATE minitvm_internal ${ARGN})
  target_link_libraries(minitvm PRIVATE minitvm_${folder})
endfunction()

file(GLOB folders CONFIGURE_DEPENDS src/*/CMakeLists.txt)
foreach(list_file IN LISTS folders)
  get_filename_component(folder ${list_file} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

add_dependencies(minitvm_cli minitvm_llvm)
if(MINITVM_PYTHON)
  add_subdirectory(python)
  add_dependencies(_core minitvm_llvm)
endif()
if(MINITVM_TESTS)
  add_subdirectory(tests)
  add_dependencies(minitvm_tests minitvm_llvm)
endif()

if(SKBUILD)
  include(cmake/InstallWheel.cmake)
else()
  include(cmake/Install.cmake)
endif()
