# What the simulator and the worker need too, apart from OpenBLAS.
ulpgate_library(numbers SOURCES array.cpp format.cpp random.cpp)
target_include_directories(numbers SYSTEM PRIVATE ${RANDOM123_INCLUDE_DIR})

ulpgate_library(reference
  SOURCES arithmetic.cpp mistake.cpp op.cpp product.cpp replay.cpp summation.cpp
          ops/attention.cpp ops/rms_norm.cpp ops/swiglu_mlp.cpp
  USES numbers
  PRIVATE Eigen3::Eigen PkgConfig::OpenBLAS)
target_compile_definitions(reference PRIVATE EIGEN_USE_BLAS)

ulpgate_test(reference_test SOURCES format_test.cpp op_test.cpp random_test.cpp
             USES reference PkgConfig::MPFR)
