# The runtime is not part of libminitvm's own code. It is built here for each system of
# support/base/system.h, and the code generator carries the results to link into models' libraries.
foreach(tool clang ld.lld wasm-ld llvm-ar llvm-dlltool)
  find_program(MINITVM_${tool} ${tool}-19 REQUIRED)
endforeach()
find_file(MINITVM_WASI_LIBC libc.a PATHS /usr/lib/wasm32-wasi NO_DEFAULT_PATH REQUIRED)
execute_process(COMMAND ${MINITVM_clang} --target=wasm32-wasi -print-libgcc-file-name
                OUTPUT_VARIABLE wasm_builtins OUTPUT_STRIP_TRAILING_WHITESPACE)

file(GLOB_RECURSE headers CONFIGURE_DEPENDS *.h)
set(flags -std=c11 -O2 -Wall -Wextra -ffreestanding -fvisibility=hidden -fno-stack-protector
          -ffunction-sections -fdata-sections -ffp-contract=off -I${PROJECT_SOURCE_DIR}/src)
set(object_files)

# Makes SYSTEM/NAME of the C files in some FOLDERS. They are compiled with FLAGS, and the command
# JOIN, which is given the result's path and theirs, joins them with any LIBRARIES.
function(minitvm_runtime_part system name)
  cmake_parse_arguments(PARSE_ARGV 2 part "" "" "FOLDERS;FLAGS;JOIN;LIBRARIES")
  list(TRANSFORM part_FOLDERS APPEND /*.c)
  file(GLOB sources CONFIGURE_DEPENDS ${part_FOLDERS})
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/${system})
  set(objects)
  foreach(source IN LISTS sources)
    cmake_path(GET source STEM stem)
    set(object ${system}/${stem}.o)
    add_custom_command(OUTPUT ${object} DEPENDS ${source} ${headers}
                       COMMAND ${MINITVM_clang} ${flags} ${part_FLAGS} -c ${source} -o ${object})
    list(APPEND objects ${object})
  endforeach()
  add_custom_command(OUTPUT ${system}/${name} DEPENDS ${objects} ${part_LIBRARIES}
                     COMMAND ${CMAKE_COMMAND} -E rm -f ${system}/${name}
                     COMMAND ${part_JOIN} ${system}/${name} ${objects} ${part_LIBRARIES})
  set(object_files ${object_files} ${system}/${name} PARENT_SCOPE)
endfunction()

# Only a language model is linked with the second part.
macro(minitvm_runtime system)
  cmake_parse_arguments(own "" "" "FOLDERS;FLAGS;JOIN;LIBRARIES" ${ARGN})
  minitvm_runtime_part(${system} runtime FOLDERS . ${own_FOLDERS} FLAGS ${own_FLAGS}
                       JOIN ${own_JOIN} LIBRARIES ${own_LIBRARIES})
  minitvm_runtime_part(${system} language_model FOLDERS language_model FLAGS ${own_FLAGS}
                       JOIN ${own_JOIN})
endmacro()

set(flags_aarch64 -mno-outline-atomics)
foreach(arch x86_64 aarch64)
  set(target --target=${arch}-linux-gnu)
  minitvm_runtime(${arch}-linux FOLDERS linux gpu FLAGS ${target} -fPIC ${flags_${arch}}
                  JOIN ${MINITVM_ld.lld} -r --discard-all -o)
  foreach(soname libc.so.6 libm.so.6 libpthread.so.0 libdl.so.2)
    string(REGEX REPLACE "lib([a-z]+).*" "\\1" name ${soname})
    add_custom_command(
      OUTPUT ${arch}-linux/${soname} DEPENDS linux/stubs.S
      COMMAND ${MINITVM_clang} ${target} --ld-path=${MINITVM_ld.lld} -nostdlib -shared
              -DSTUB_${name} -Wl,-soname,${soname},-z,max-page-size=4096
              ${CMAKE_CURRENT_SOURCE_DIR}/linux/stubs.S -o ${arch}-linux/${soname})
    list(APPEND object_files ${arch}-linux/${soname})
  endforeach()
endforeach()

file(GLOB definitions CONFIGURE_DEPENDS windows/*.def)
set(imports)
foreach(definition IN LISTS definitions)
  cmake_path(GET definition STEM dll)
  add_custom_command(OUTPUT ${dll}.lib DEPENDS ${definition}
                     COMMAND ${MINITVM_llvm-dlltool} -m i386:x86-64 -d ${definition} -l ${dll}.lib)
  list(APPEND imports ${CMAKE_CURRENT_BINARY_DIR}/${dll}.lib)
endforeach()
minitvm_runtime(x86_64-windows FOLDERS windows FLAGS --target=x86_64-pc-windows-msvc
                JOIN ${MINITVM_llvm-ar} qcL LIBRARIES ${imports})

minitvm_runtime(wasm32 FOLDERS wasm FLAGS --target=wasm32-wasi -mbulk-memory
                JOIN ${MINITVM_wasm-ld} -r --strip-debug -o
                LIBRARIES ${MINITVM_WASI_LIBC} ${wasm_builtins})

# Defines one of the lists that support/base/embedded.h declares, as an object library.
function(minitvm_embed list folder)
  set(text ".section .data.rel.ro, \"aw\"\n.balign 8\n.globl ${list}\n.hidden ${list}\n${list}:\n")
  foreach(name IN LISTS ARGN)
    string(APPEND text ".quad 1f, 2f, 3f - 2f\n.pushsection .rodata\n1: .asciz \"${name}\"\n"
           ".balign 16\n2: .incbin \"${folder}/${name}\"\n3: .popsection\n")
  endforeach()
  string(APPEND text ".quad 0, 0, 0\n.section .note.GNU-stack, \"\", %progbits\n")
  file(CONFIGURE OUTPUT ${list}.S CONTENT "${text}")
  list(TRANSFORM ARGN PREPEND ${folder}/ OUTPUT_VARIABLE paths)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${list}.S)
  set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS "${paths}")
  add_library(${list} OBJECT ${source})
endfunction()

minitvm_embed(mt_object_files ${CMAKE_CURRENT_BINARY_DIR} ${object_files})
file(GLOB loader RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS wasm/loader/*)
minitvm_embed(mt_text_files ${CMAKE_CURRENT_SOURCE_DIR} interface.h sampler.h ${loader})
target_link_libraries(minitvm PRIVATE mt_text_files)

# Never built: it gives editors and linters the flags of the runtime's sources.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(minitvm_runtime_sources OBJECT EXCLUDE_FROM_ALL ${sources})
target_compile_options(minitvm_runtime_sources PRIVATE ${flags} -Qunused-arguments)
set_target_properties(minitvm_runtime_sources PROPERTIES UNITY_BUILD OFF
                                                         POSITION_INDEPENDENT_CODE OFF)
file(GLOB sources wasm/*.c)
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS --target=wasm32)
file(GLOB sources windows/*.c)
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS --target=x86_64-windows-gnu)
