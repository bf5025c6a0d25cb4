ulpgate_library(tensor
  SOURCES safetensors.cpp tensor.cpp
  USES base numbers
  PRIVATE nlohmann_json::nlohmann_json)

ulpgate_library(tensor_hdf5 SOURCES hdf5.cpp USES tensor PRIVATE HDF5::HDF5)

ulpgate_test(tensor_test SOURCES safetensors_test.cpp USES tensor)
