minitvm_folder()
minitvm_compile_apart(converter.cpp)
