find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
minitvm_folder()
target_include_directories(minitvm_onnx SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
