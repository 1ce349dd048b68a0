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
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)  # a change in libminitvm relinks nothing else
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)  # for an LLVM outside the system's folders
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-Os")
set(hot_code_options $<$<CONFIG:Release>:-O2>)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Werror=switch
                    -Werror=return-type -fno-semantic-interposition)

# Without this, a precompiled header from ccache is refused once its sources have new dates.
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,Clang>:SHELL:-Xclang -fno-pch-timestamp>")

# Most of a file's compile time goes to the standard headers and to the IR's variants, so files are
# compiled in batches. The names that are private to a file must therefore differ within a folder.
option(CMAKE_UNITY_BUILD "Compile the files of a folder in batches" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)

if(MINITVM_SANITIZE)
  add_compile_options(-fsanitize=${MINITVM_SANITIZE} -fno-sanitize-recover=all -gline-tables-only)
  add_link_options(-fsanitize=${MINITVM_SANITIZE})
  set(CMAKE_CXX_FLAGS_RELEASE "-O1")
  set(hot_code_options)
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

add_subdirectory(src)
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
