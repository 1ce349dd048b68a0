# Adds the files under a folder to libminitvm. The other arguments are the outside libraries that
# the folder uses. scripts/check_layers.py says which folders may use which.
function(minitvm_layer folder)
  string(REPLACE / _ name minitvm_${folder})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX /codegen/llvm/)
  add_library(${name} OBJECT ${sources})
  target_link_libraries(${name} PRIVATE minitvm_internal ${ARGN})
  target_link_libraries(minitvm PRIVATE ${name})
endfunction()

include(${PROJECT_SOURCE_DIR}/cmake/Llvm.cmake)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(nlohmann_json REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(ZLIB REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
foreach(library exif stb xxhash zip)
  find_library(${library}_LIBRARY ${library} REQUIRED)
endforeach()

add_subdirectory(runtime)

minitvm_layer(support/base ${xxhash_LIBRARY})
minitvm_layer(support/io ${zip_LIBRARY} ${stb_LIBRARY} ${exif_LIBRARY})
minitvm_layer(support/mpi ${CMAKE_DL_LIBS})
minitvm_layer(support/symbolic)
target_sources(minitvm_support_base PRIVATE runtime/linux/cores.c)

foreach(layer ir text reference model nn linalg builder)
  minitvm_layer(graph/${layer})
endforeach()

minitvm_layer(backend/ir)
minitvm_layer(backend/notation)
minitvm_layer(backend/schedule nlohmann_json::nlohmann_json)
minitvm_layer(backend/scalar)
minitvm_layer(backend/lower)
minitvm_layer(backend/codegen LLVMTargetParser ${CMAKE_DL_LIBS})
target_include_directories(minitvm_backend_codegen SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})

foreach(layer optimize scalarize batching autodiff autodiff_api image precision quantize state)
  minitvm_layer(transform/${layer})
endforeach()
target_link_libraries(minitvm_transform_quantize PRIVATE Eigen3::Eigen)

minitvm_layer(onnx)
target_include_directories(minitvm_onnx SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})

minitvm_layer(compile/library nlohmann_json::nlohmann_json ZLIB::ZLIB ${CMAKE_DL_LIBS})
minitvm_layer(compile/records nlohmann_json::nlohmann_json SQLite::SQLite3)
minitvm_layer(compile/pipeline)

minitvm_layer(jobs/search Eigen3::Eigen)
foreach(layer files bench differentiate mixed_precision tune train quantize measured precision verify)
  minitvm_layer(jobs/${layer})
endforeach()
target_link_libraries(minitvm_jobs_quantize PRIVATE Eigen3::Eigen)

minitvm_layer(report)
minitvm_layer(jobs/inspect)

# The code generator is a module of its own, which libminitvm finds beside itself. Its build id is
# its identity in the cache key.
file(GLOB sources CONFIGURE_DEPENDS backend/codegen/llvm/*.cpp)
add_library(minitvm_llvm MODULE ${sources})
target_include_directories(minitvm_llvm SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
target_link_libraries(minitvm_llvm PRIVATE minitvm minitvm_internal mt_object_files minitvm_lld)
target_link_options(minitvm_llvm PRIVATE ${library_link_options})
set_target_properties(minitvm_llvm PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                      INSTALL_RPATH "$ORIGIN")

add_subdirectory(cli)

# Most of the code walks graphs, and is as quick with -Os, which compiles in two thirds of the time.
# These layers loop over the elements of tensors, or are called for every node or at every run.
set(hot_layers support_base support_io support_symbolic graph_ir compile_library transform_quantize
               jobs_quantize jobs_search)
foreach(layer IN LISTS hot_layers)
  target_compile_options(minitvm_${layer} PRIVATE ${hot_code_options})
endforeach()

# The other layers share one precompiled header, which serves only under the same options.
target_precompile_headers(minitvm_graph_model PRIVATE graph/ir/precompiled.h)
get_directory_property(targets BUILDSYSTEM_TARGETS)
list(FILTER targets INCLUDE REGEX "_(graph|backend|transform|onnx|compile|jobs|report)")
list(TRANSFORM hot_layers PREPEND minitvm_)
list(REMOVE_ITEM targets minitvm_graph_model ${hot_layers})
foreach(target IN LISTS targets ITEMS minitvm_llvm)
  target_precompile_headers(${target} REUSE_FROM minitvm_graph_model)
endforeach()
