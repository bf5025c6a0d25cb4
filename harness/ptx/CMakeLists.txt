ulpgate_library(ptx
  SOURCES block_runner.cpp contraction.cpp decoder.cpp draft.cpp launch.cpp lexer.cpp lowering.cpp
          memory.cpp module.cpp parser.cpp scopes.cpp tensor_core.cpp type.cpp warp_runner.cpp
          instructions/access.cpp instructions/approximate.cpp instructions/async_copy.cpp
          instructions/atomic.cpp instructions/bits.cpp instructions/collective.cpp
          instructions/comparison.cpp instructions/conversion.cpp instructions/floating.cpp
          instructions/integer.cpp instructions/matrix.cpp instructions/transfer.cpp
          block.cpp loop_watch.cpp quick_product.cpp races.cpp routines.cpp schedule.cpp twin.cpp write_buffer.cpp
          instructions/library.cpp instructions/mbarrier.cpp
  USES base numbers)
# A register is read as whatever type an instruction names.
target_compile_options(ptx PRIVATE -fno-strict-aliasing)

ulpgate_test(ptx_test
  SOURCES instructions_test.cpp launch_test.cpp tensor_core_test.cpp test_bench.cpp
          calls_test.cpp quick_product_test.cpp races_test.cpp schedule_test.cpp twin_test.cpp
  USES ptx PkgConfig::MPFR PkgConfig::Zip)
