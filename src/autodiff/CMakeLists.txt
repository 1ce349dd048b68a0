minitvm_folder()
