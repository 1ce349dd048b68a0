find_library(ZIP_LIBRARY zip REQUIRED)
find_library(STB_LIBRARY stb REQUIRED)
minitvm_folder(${ZIP_LIBRARY} ${STB_LIBRARY})
