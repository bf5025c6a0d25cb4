ulpgate_library(golden
  SOURCES golden.cpp golden_file.cpp recorded_cases.cpp
  USES check tensor_hdf5)

ulpgate_test(golden_test SOURCES golden_file_test.cpp USES golden)
