# What find_package(minitvm) reads. The public headers need nothing but the standard library.

include(${CMAKE_CURRENT_LIST_DIR}/minitvmTargets.cmake)

# minitvm_add_model(NAME MODEL [STATIC | SHARED] [TARGET target] [OPTIONS flag...] [DEPENDS file...])
#
# Compiles a model when the project is built. Linking to NAME gives its library and the header
# NAME.h. OPTIONS are flags of `minitvm compile`, and DEPENDS are further files that it reads.
function(minitvm_add_model name model)
  cmake_parse_arguments(PARSE_ARGV 2 arg "STATIC;SHARED" "TARGET" "OPTIONS;DEPENDS")
  set(options ${arg_UNPARSED_ARGUMENTS} ${arg_OPTIONS})
  cmake_path(ABSOLUTE_PATH model)

  if(WIN32 AND CMAKE_SIZEOF_VOID_P EQUAL 8 AND NOT CMAKE_SYSTEM_PROCESSOR MATCHES "ARM64|aarch64")
    set(usual x86-64-windows)
  elseif(LINUX AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
    set(usual aarch64-portable)
  elseif(LINUX AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
    set(usual x86-64-portable)
  else()
    message(FATAL_ERROR "minitvm_add_model has no target for the system '${CMAKE_SYSTEM_NAME}' "
                        "with the CMAKE_SYSTEM_PROCESSOR '${CMAKE_SYSTEM_PROCESSOR}'")
  endif()
  if(NOT arg_TARGET)
    set(arg_TARGET ${usual})
  elseif(arg_TARGET MATCHES "wasm32|windows" AND NOT arg_TARGET STREQUAL usual)
    message(FATAL_ERROR "minitvm_add_model: this project cannot link a library for ${arg_TARGET}")
  endif()
  if(NOT options MATCHES "(^|;)--target(;|=)")
    list(APPEND options --target ${arg_TARGET})
  endif()

  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name}_model)
  set(stem ${folder}/${name})
  set(byproducts ${stem}.h)
  set(copy "")
  if(WIN32)
    if(arg_STATIC)
      message(FATAL_ERROR "minitvm_add_model: a model for Windows is always a DLL")
    endif()
    set(library ${stem}.dll)
    list(APPEND byproducts ${stem}.lib)
    add_library(${name} SHARED IMPORTED GLOBAL)
    set_target_properties(${name} PROPERTIES IMPORTED_IMPLIB ${stem}.lib)
  elseif(arg_SHARED)
    set(library ${stem}.so)
    add_library(${name} SHARED IMPORTED GLOBAL)
    set_target_properties(${name} PROPERTIES IMPORTED_SONAME ${name}.so)
  else()
    set(library ${stem}.a)
    add_library(${name} STATIC IMPORTED GLOBAL)
    target_link_libraries(${name} INTERFACE m pthread ${CMAKE_DL_LIBS})
  endif()
  if("--external-weights" IN_LIST options)
    list(APPEND byproducts ${stem}.weights)
    set_target_properties(${name} PROPERTIES MINITVM_WEIGHTS ${stem}.weights)
    if(library MATCHES "\\.a$")
      # A static library looks for its weights beside the program.
      set(programs "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
      cmake_path(ABSOLUTE_PATH programs BASE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
      file(MAKE_DIRECTORY ${programs})
      set(copy COMMAND ${CMAKE_COMMAND} -E copy ${stem}.weights ${programs})
    endif()
  endif()

  file(MAKE_DIRECTORY ${folder})
  add_custom_command(
    OUTPUT ${library} ${byproducts}
    COMMAND minitvm::minitvm_cli compile ${model} -o ${library} --quiet ${options}
    ${copy}
    DEPENDS ${model} minitvm::minitvm_cli ${arg_DEPENDS}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMENT "Compiling the model ${name}"
    VERBATIM)
  add_custom_target(${name}_model ALL DEPENDS ${library})
  add_dependencies(${name} ${name}_model)
  set_target_properties(${name} PROPERTIES IMPORTED_LOCATION ${library})
  target_include_directories(${name} INTERFACE ${folder})
endfunction()
