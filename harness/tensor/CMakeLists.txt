ulpgate_library(tensor USES base numbers results)
ulpgate_link_to_programs(tensor HDF5::HDF5 PkgConfig::Zip ZLIB::ZLIB)
ulpgate_test(tensor_test USES tensor HDF5::HDF5 ZLIB::ZLIB)

# It links with clang alone; scripts/fuzz builds it.
add_executable(fuzz_tensor_files EXCLUDE_FROM_ALL formats/fuzz_tensor_files.cpp)
target_link_libraries(fuzz_tensor_files PRIVATE tensor)
target_link_options(fuzz_tensor_files PRIVATE -fsanitize=fuzzer)
