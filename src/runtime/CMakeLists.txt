# The runtime is not part of libminitvm's own code. It is built here for each architecture, and
# libminitvm carries the results to link into the libraries that it makes.
find_program(MINITVM_CLANG NAMES clang-19 REQUIRED)
find_program(MINITVM_LLD NAMES ld.lld-19 REQUIRED)

file(GLOB sources_runtime CONFIGURE_DEPENDS *.c)
# Only a language model is linked with these.
file(GLOB sources_language_model CONFIGURE_DEPENDS language_model/*.c)
file(GLOB_RECURSE headers CONFIGURE_DEPENDS *.h)
set(flags -std=c11 -O2 -Wall -Wextra -fPIC -ffreestanding -fvisibility=hidden -fno-stack-protector
          -ffunction-sections -fdata-sections -ffp-contract=off
          -I${PROJECT_SOURCE_DIR}/src)
set(flags_aarch64 -mno-outline-atomics)

set(outputs)
foreach(arch x86_64 aarch64)
  set(clang ${MINITVM_CLANG} --target=${arch}-linux-gnu --ld-path=${MINITVM_LLD} -nostdlib)
  foreach(name runtime language_model)
    add_custom_command(
      OUTPUT ${name}-${arch}.o
      COMMAND ${clang} ${flags} ${flags_${arch}} -r ${sources_${name}} -o ${name}-${arch}.o
      DEPENDS ${sources_${name}} ${headers})
    list(APPEND outputs ${CMAKE_CURRENT_BINARY_DIR}/${name}-${arch}.o)
  endforeach()
  foreach(name c m)
    add_custom_command(
      OUTPUT lib${name}-${arch}.so
      COMMAND ${clang} -shared -DSTUB_${name} -Wl,-soname,lib${name}.so.6,-z,max-page-size=4096
              ${CMAKE_CURRENT_SOURCE_DIR}/stubs.S -o lib${name}-${arch}.so
      DEPENDS stubs.S)
    list(APPEND outputs ${CMAKE_CURRENT_BINARY_DIR}/lib${name}-${arch}.so)
  endforeach()
endforeach()

configure_file(embedded.S.in embedded.S @ONLY)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/embedded.S
                            PROPERTIES OBJECT_DEPENDS "${outputs};${headers}")
add_library(minitvm_runtime OBJECT ${CMAKE_CURRENT_BINARY_DIR}/embedded.S ${outputs})
set_source_files_properties(${outputs} PROPERTIES HEADER_FILE_ONLY ON)
target_link_libraries(minitvm PRIVATE minitvm_runtime)

# Never built: it gives editors and linters the flags of the runtime's sources.
add_library(minitvm_runtime_sources OBJECT EXCLUDE_FROM_ALL ${sources_runtime}
            ${sources_language_model})
target_compile_options(minitvm_runtime_sources PRIVATE ${flags})
set_target_properties(minitvm_runtime_sources PROPERTIES UNITY_BUILD OFF)
