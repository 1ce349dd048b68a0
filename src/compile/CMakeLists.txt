find_package(nlohmann_json REQUIRED)
find_package(SQLite3 REQUIRED)
minitvm_folder(${CMAKE_DL_LIBS} nlohmann_json::nlohmann_json SQLite::SQLite3)
target_sources(minitvm_compile PRIVATE ../runtime/cores.c)
