minitvm_folder(${CMAKE_DL_LIBS})
