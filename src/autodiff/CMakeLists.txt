minitvm_folder()
minitvm_compile_apart(custom_rule.cpp engine.cpp of_graphs.cpp of_values.cpp registry.cpp seeds.cpp)
