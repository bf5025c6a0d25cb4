ulpgate_library(ptx
  SOURCES block.cpp block_runner.cpp calls.cpp contraction.cpp decoder.cpp draft.cpp
          global_races.cpp launch.cpp
          lexer.cpp line_table.cpp loop_watch.cpp lowering.cpp memory.cpp module.cpp parser.cpp
          quick_product.cpp races.cpp routines.cpp schedule.cpp scopes.cpp tensor_core.cpp twin.cpp
          type.cpp warp_runner.cpp write_buffer.cpp instructions/access.cpp
          instructions/approximate.cpp instructions/async_copy.cpp instructions/atomic.cpp
          instructions/bits.cpp instructions/cargo.cpp instructions/carry.cpp
          instructions/collective.cpp instructions/comparison.cpp instructions/conversion.cpp
          instructions/exact_matrix.cpp instructions/floating.cpp instructions/half.cpp
          instructions/integer.cpp instructions/library.cpp instructions/matrix.cpp
          instructions/mbarrier.cpp instructions/microscaling.cpp instructions/transfer.cpp
          instructions/video.cpp instructions/wmma.cpp
  USES base numbers)
# A register is read as whatever type an instruction names.
target_compile_options(ptx PRIVATE -fno-strict-aliasing)

ulpgate_test(ptx_test
  SOURCES instructions_test.cpp launch_test.cpp tensor_core_test.cpp test_bench.cpp
          calls_test.cpp global_races_test.cpp
          quick_product_test.cpp races_test.cpp schedule_test.cpp twin_test.cpp
  USES ptx PkgConfig::MPFR)

if(ULPGATE_TESTS)
  set(kernels ${CMAKE_CURRENT_BINARY_DIR}/test_kernels.ptx)
  add_custom_command(
    OUTPUT ${kernels}
    COMMAND ${ULPGATE_NVCC} -std=c++20 -O3 -ptx -arch=compute_80
            ${CMAKE_CURRENT_SOURCE_DIR}/test_kernels.cu -o ${kernels}
    DEPENDS test_kernels.cu test_kernels.h
    VERBATIM)
  add_custom_target(test_kernels_ptx DEPENDS ${kernels})
  ulpgate_test(oracle_test
    SOURCES compiled_test.cpp fragments_test.cpp test_bench.cpp oracles/bench.cpp oracles/real.cpp
            oracles/bit_test.cpp oracles/conversion_test.cpp oracles/floating_test.cpp
            oracles/integer_test.cpp oracles/video_test.cpp
    USES ptx cuda_headers PkgConfig::MPFR
    NEEDS test_kernels_ptx)
  target_compile_definitions(oracle_test PRIVATE ULPGATE_TEST_KERNELS="${kernels}")
endif()
