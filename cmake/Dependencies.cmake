find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(Boost CONFIG REQUIRED COMPONENTS program_options)
find_package(Eigen3 CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(pugixml CONFIG REQUIRED)
find_package(TBB CONFIG REQUIRED)
find_package(HDF5 REQUIRED COMPONENTS C)
find_package(ZLIB REQUIRED)
pkg_check_modules(Compression REQUIRED IMPORTED_TARGET libzstd liblz4)
pkg_check_modules(RE2 REQUIRED IMPORTED_TARGET re2)
pkg_check_modules(SQLite REQUIRED IMPORTED_TARGET sqlite3)
pkg_check_modules(Yaml REQUIRED IMPORTED_TARGET yaml-cpp)
pkg_check_modules(Zip REQUIRED IMPORTED_TARGET libzip)
pkg_check_modules(OpenBLAS REQUIRED IMPORTED_TARGET openblas)
pkg_check_modules(XXHash REQUIRED IMPORTED_TARGET libxxhash)

set(is_module $<STREQUAL:$<TARGET_PROPERTY:TYPE>,MODULE_LIBRARY>)

# Links the libraries to every program but the Python module, which never calls them. They would
# bring the system's OpenSSL and curl into a process that may have others, such as conda's.
function(ulpgate_link_to_programs target)
  foreach(library ${ARGN})
    target_link_libraries(${target} PRIVATE $<$<NOT:${is_module}>:${library}>)
  endforeach()
endfunction()

# The Python module takes its own OpenBLAS where it can. We set its threads, NumPy may use the shared
# one, and the loader would give our calls to PyTorch's MKL.
find_library(OPENBLAS_ARCHIVE libopenblas.a HINTS ${OpenBLAS_LIBRARY_DIRS})
if(OPENBLAS_ARCHIVE)
  set_target_properties(PkgConfig::OpenBLAS PROPERTIES INTERFACE_LINK_LIBRARIES
    "$<${is_module}:${OPENBLAS_ARCHIVE}>;$<$<NOT:${is_module}>:${OpenBLAS_LINK_LIBRARIES}>;Threads::Threads")
endif()

if(ULPGATE_TESTS)
  find_package(GTest CONFIG REQUIRED)
  pkg_check_modules(MPFR REQUIRED IMPORTED_TARGET mpfr)
  enable_testing()
endif()
