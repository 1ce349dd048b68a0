find_package(Eigen3 3.4 REQUIRED NO_MODULE)
minitvm_folder(Eigen3::Eigen)
