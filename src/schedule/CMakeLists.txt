find_package(nlohmann_json REQUIRED)
minitvm_folder(nlohmann_json::nlohmann_json)
