ulpgate_library(ptx USES base numbers)
# A register is read as whatever type an instruction names.
target_compile_options(ptx PRIVATE -fno-strict-aliasing)

if(ULPGATE_TESTS)
  set(kernels ${CMAKE_CURRENT_BINARY_DIR}/test_kernels.ptx)
  add_custom_command(
    OUTPUT ${kernels}
    COMMAND ${ULPGATE_NVCC} -std=c++20 -O3 -ptx -arch=compute_80
            ${CMAKE_CURRENT_SOURCE_DIR}/tests/test_kernels.cu -o ${kernels}
    DEPENDS tests/test_kernels.cu tests/test_kernels.h
    VERBATIM)
  add_custom_target(test_kernels_ptx DEPENDS ${kernels})
  ulpgate_test(ptx_test
    SOURCES *_test.cpp tests/test_bench.cpp oracles/bench.cpp oracles/real.cpp
    USES ptx cuda_headers PkgConfig::MPFR
    NEEDS test_kernels_ptx)
  target_compile_definitions(ptx_test PRIVATE ULPGATE_TEST_KERNELS="${kernels}")
endif()
