find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB bindings CONFIGURE_DEPENDS *.cpp)
# A wheel for Python 3.12 or later uses the stable ABI. With a backend module, which `make gpu-kit`
# names, nanobind's own code is left to that package, and Python 3.11 can build for later versions.
nanobind_add_module(_core ${bindings} NB_SUPPRESS_WARNINGS STABLE_ABI
                    BACKEND_MODULE ${MINITVM_NANOBIND_BACKEND})
target_link_libraries(_core PRIVATE minitvm minitvm_internal)
target_compile_definitions(_core PRIVATE MINITVM_VERSION="${PROJECT_VERSION}")

# This folder of the build holds the package as a wheel would, with links to the sources.
set(package ${CMAKE_CURRENT_BINARY_DIR}/minitvm)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB entries ${package}/*)
foreach(entry IN LISTS entries)
  if(IS_SYMLINK ${entry})  # Its source may be gone.
    file(REMOVE ${entry})
  endif()
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/bin ${package}/bin SYMBOLIC)
file(GLOB modules CONFIGURE_DEPENDS minitvm/*.py minitvm/py.typed)
file(GLOB subpackages CONFIGURE_DEPENDS minitvm/*/__init__.py)
list(TRANSFORM subpackages REPLACE "/__init__.py$" "")
foreach(source IN LISTS modules subpackages)
  get_filename_component(name ${source} NAME)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()

set(stubs __init__.pyi autoschedule.pyi tracing.pyi training.pyi)
list(TRANSFORM stubs PREPEND ${package}/_core/)
nanobind_add_stub(_core_stubs MODULE minitvm._core RECURSIVE OUTPUT ${stubs} DEPENDS _core
                  PATTERN_FILE ${CMAKE_CURRENT_SOURCE_DIR}/stub_patterns.txt)

file(GLOB_RECURSE python_sources CONFIGURE_DEPENDS minitvm/*.py)
add_custom_command(
  OUTPUT ${package}/_core/_keywords.pyi
  COMMAND ${Python_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/write_keyword_types.py
          ${CMAKE_CURRENT_BINARY_DIR}
  DEPENDS _core_stubs _core write_keyword_types.py ${python_sources})
add_custom_target(_keyword_types ALL DEPENDS ${package}/_core/_keywords.pyi)
