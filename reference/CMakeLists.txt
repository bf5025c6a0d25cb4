# What the simulator and the worker need too, apart from OpenBLAS.
ulpgate_library(numbers SOURCES array.cpp exponential.cpp format.cpp random.cpp)

ulpgate_library(reference
  SOURCES activation.cpp arithmetic.cpp backward.cpp bands.cpp fillers.cpp masks.cpp mistake.cpp
          narrow_sums.cpp op.cpp product.cpp replay.cpp summation.cpp
          ops/attention.cpp ops/cross_entropy.cpp ops/layer_norm.cpp ops/linear.cpp ops/rms_norm.cpp
          ops/rope.cpp ops/softmax.cpp ops/swiglu.cpp ops/swiglu_mlp.cpp
  USES numbers
  PRIVATE Eigen3::Eigen PkgConfig::OpenBLAS)
target_compile_definitions(reference PRIVATE EIGEN_USE_BLAS)

ulpgate_test(reference_test SOURCES array_test.cpp format_test.cpp op_test.cpp random_test.cpp
             USES reference PkgConfig::MPFR)
