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

  if(NOT arg_TARGET)
    if(WIN32)
      set(arg_TARGET x86-64-windows)
    elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
      set(arg_TARGET aarch64-portable)
    else()
      set(arg_TARGET x86-64-portable)
    endif()
  endif()
  if(NOT options MATCHES "(^|;)--target(;|=)")
    list(APPEND options --target ${arg_TARGET})
  endif()

  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name}_model)
  set(stem ${folder}/${name})
  set(byproducts ${stem}.h)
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
  endif()

  file(MAKE_DIRECTORY ${folder})
  add_custom_command(
    OUTPUT ${library} ${byproducts}
    COMMAND minitvm::minitvm_cli compile ${model} -o ${library} --quiet ${options}
    DEPENDS ${model} minitvm::minitvm_cli ${arg_DEPENDS}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMENT "Compiling the model ${name}"
    VERBATIM)
  add_custom_target(${name}_model ALL DEPENDS ${library})
  add_dependencies(${name} ${name}_model)
  set_target_properties(${name} PROPERTIES IMPORTED_LOCATION ${library})
  target_include_directories(${name} INTERFACE ${folder})
endfunction()
