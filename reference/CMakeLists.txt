# What the simulator and the worker need too, apart from OpenBLAS.
ulpgate_library(numbers SOURCES numbers/*.cpp)

ulpgate_library(reference SOURCES arithmetic/*.cpp cases/*.cpp ops/*.cpp mistake.cpp op.cpp
                USES numbers PRIVATE Eigen3::Eigen PkgConfig::OpenBLAS)
# The ops give their parts the same names.
file(GLOB ops ops/*.cpp)
set_source_files_properties(${ops} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_definitions(reference PRIVATE EIGEN_USE_BLAS)

ulpgate_test(reference_test USES reference PkgConfig::MPFR)
