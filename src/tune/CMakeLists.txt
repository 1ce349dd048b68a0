minitvm_folder()
minitvm_compile_apart(trial_program.cpp)
