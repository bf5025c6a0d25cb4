ulpgate_library(tensor
  SOURCES safetensors.cpp stored_tensor.cpp tensor.cpp tensor_file.cpp
  USES base numbers
  PRIVATE nlohmann_json::nlohmann_json)

ulpgate_library(tensor_hdf5 SOURCES hdf5.cpp USES tensor PRIVATE HDF5::HDF5)

ulpgate_library(tensor_files
  SOURCES read.cpp
  USES tensor
  PRIVATE tensor_hdf5 PkgConfig::Zip)

ulpgate_test(tensor_test SOURCES safetensors_test.cpp USES tensor)
