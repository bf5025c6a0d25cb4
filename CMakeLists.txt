cmake_minimum_required(VERSION 3.22)
project(ulpgate VERSION 0.1.0 LANGUAGES C CXX)

option(ULPGATE_PYTHON "Build the Python package" OFF)
option(ULPGATE_UNITY "Compile each folder as one file, which takes half the time" ON)
option(ULPGATE_TESTS "Build the tests" OFF)
set(ULPGATE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
set(ULPGATE_KERNELS_FROM "" CACHE PATH "Another build of this checkout, to copy the CUDA kernels from")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The build folder is laid out as an installation: programs find the rest from their own path.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(ULPGATE_PRIVATE_DIR ${PROJECT_BINARY_DIR}/lib/ulpgate)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME ulpgate)

include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)
include(cmake/Cuda.cmake)

add_subdirectory(reference)
add_subdirectory(kernels_under_test)
foreach(folder base results tensor verdict ptx sim device check modes runs trace bisect history report cli)
  add_subdirectory(harness/${folder})
endforeach()
if(ULPGATE_PYTHON)
  add_subdirectory(harness/python)
endif()
include(cmake/Install.cmake)
