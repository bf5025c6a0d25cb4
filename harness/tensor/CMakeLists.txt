ulpgate_library(tensor
  SOURCES safetensors.cpp stored_tensor.cpp tensor.cpp tensor_file.cpp
  USES base numbers
  PRIVATE nlohmann_json::nlohmann_json)
if(NOT ULPGATE_PROGRAM)
  return()
endif()

ulpgate_library(tensor_hdf5 SOURCES hdf5.cpp hdf5_library.cpp USES tensor PRIVATE HDF5::HDF5)

ulpgate_library(tensor_files
  SOURCES bytes.cpp hdf5_tensors.cpp hdf5_types.cpp npy_header.cpp numpy.cpp pickle.cpp
          pickle_contents.cpp pickle_digest.cpp pickled_tensor.cpp read.cpp torch.cpp zip_archive.cpp
  USES tensor
  PRIVATE tensor_hdf5 HDF5::HDF5 PkgConfig::Zip ZLIB::ZLIB)

ulpgate_test(tensor_test SOURCES safetensors_test.cpp stored_tensor_test.cpp USES tensor)
ulpgate_test(tensor_files_test
  SOURCES hdf5_test.cpp numpy_test.cpp torch_test.cpp
  USES tensor_files tensor_hdf5 HDF5::HDF5 ZLIB::ZLIB)

# It links with clang alone; scripts/fuzz builds it.
add_executable(fuzz_tensor_files EXCLUDE_FROM_ALL fuzz_tensor_files.cpp)
target_link_libraries(fuzz_tensor_files PRIVATE tensor_files)
target_link_options(fuzz_tensor_files PRIVATE -fsanitize=fuzzer)
