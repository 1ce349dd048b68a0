find_library(ZIP_LIBRARY zip REQUIRED)
minitvm_folder(${ZIP_LIBRARY})
