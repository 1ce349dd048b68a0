# `cmake --install`: the headers, the library, the command, and what find_package(minitvm) reads.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(minitvm_cli PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")

install(DIRECTORY include/minitvm TYPE INCLUDE)
install(TARGETS minitvm minitvm_cli EXPORT minitvm INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS minitvm_llvm LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/minitvm)
install(EXPORT minitvm NAMESPACE minitvm:: FILE minitvmTargets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(minitvmConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/minitvmConfig.cmake ${PROJECT_BINARY_DIR}/minitvmConfigVersion.cmake
        DESTINATION ${package_folder})
