# What the simulator and the worker need too, apart from OpenBLAS.
ulpgate_library(numbers SOURCES numbers/*.cpp backend/cpu_gather.cpp backend/cpu_steps.cpp
                backend/elementwise.cpp)

ulpgate_library(reference SOURCES arithmetic/*.cpp backend/checked.cpp backend/cpu_products.cpp
                cases/*.cpp ops/*.cpp forms.cpp mistake.cpp op.cpp
                USES numbers PRIVATE Eigen3::Eigen PkgConfig::OpenBLAS)
# The ops give their parts the same names.
file(GLOB ops ops/*.cpp ops/attention/*.cpp ops/linear/*.cpp ops/quantize/*.cpp)
set_source_files_properties(${ops} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_definitions(reference PRIVATE EIGEN_USE_BLAS)

# It uses nothing that a later arch added, so the driver compiles its PTX for those.
ulpgate_kernel(cuda_backend backend/cuda.cu ${ULPGATE_PRIVATE_DIR}/cuda_backend.so ARCHS 80
               FLAGS -fmad=false --expt-relaxed-constexpr -I${PROJECT_SOURCE_DIR} -ldl)

ulpgate_test(reference_test USES reference PkgConfig::MPFR)
