# `pip install .`: the extension, the library and the command all lie inside the package.

set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN")
set_target_properties(minitvm_cli PROPERTIES INSTALL_RPATH "$ORIGIN/..")
install(TARGETS _core minitvm minitvm_llvm minitvm_cli
        LIBRARY DESTINATION minitvm RUNTIME DESTINATION minitvm/bin)
install(DIRECTORY ${PROJECT_BINARY_DIR}/python/minitvm/_core DESTINATION minitvm)  # The stubs.
