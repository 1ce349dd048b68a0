find_library(ZIP_LIBRARY zip REQUIRED)
find_library(STB_LIBRARY stb REQUIRED)
find_library(EXIF_LIBRARY exif REQUIRED)
minitvm_folder(${ZIP_LIBRARY} ${STB_LIBRARY} ${EXIF_LIBRARY})
