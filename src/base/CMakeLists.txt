find_library(XXHASH_LIBRARY xxhash REQUIRED)
minitvm_folder(${XXHASH_LIBRARY})
