# What find_package(ulpgate) gives: the program as ulpgate::ulpgate, its header as ulpgate::kernel,
# and ulpgate_add_kernel(). See docs/installing.md.

if(CMAKE_VERSION VERSION_LESS 3.22)
  message(FATAL_ERROR "ulpgate's package needs CMake 3.22 or later")
endif()
cmake_policy(VERSION 3.22)
include(${CMAKE_CURRENT_LIST_DIR}/UlpgateNvcc.cmake)

if(NOT TARGET ulpgate::ulpgate)
  file(REAL_PATH ${CMAKE_CURRENT_LIST_DIR}/../../.. ulpgate_PREFIX)
  add_executable(ulpgate::ulpgate IMPORTED)
  set_target_properties(ulpgate::ulpgate PROPERTIES IMPORTED_LOCATION ${ulpgate_PREFIX}/bin/ulpgate)
  add_library(ulpgate::kernel INTERFACE IMPORTED)
  target_include_directories(ulpgate::kernel INTERFACE ${ulpgate_PREFIX}/include)
endif()

# ulpgate_add_kernel(NAME SOURCE.cu [ARCHS sm_80 ...] [FLAGS for nvcc] [CHECK options of `check`])
# Builds NAME.so, and adds the test ulpgate.NAME.
function(ulpgate_add_kernel name source)
  cmake_parse_arguments(PARSE_ARGV 2 ARG "" "" "ARCHS;FLAGS;CHECK")
  if(ARG_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "ulpgate_add_kernel takes one source, and then ARCHS, FLAGS or CHECK")
  endif()
  get_target_property(program ulpgate::ulpgate IMPORTED_LOCATION)
  get_target_property(include ulpgate::kernel INTERFACE_INCLUDE_DIRECTORIES)
  if(CMAKE_CUDA_COMPILER)
    set(ULPGATE_NVCC ${CMAKE_CUDA_COMPILER})
  elseif(NOT ULPGATE_NVCC)
    execute_process(COMMAND ${program} doctor --nvcc OUTPUT_VARIABLE ULPGATE_NVCC
                    OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  endif()
  if(NOT ARG_ARCHS)
    set(ARG_ARCHS sm_80 sm_90)
  endif()
  list(TRANSFORM ARG_ARCHS REPLACE "^sm_" "" OUTPUT_VARIABLE numbers)
  list(TRANSFORM numbers PREPEND --arch=sm_ OUTPUT_VARIABLE archs)
  cmake_path(ABSOLUTE_PATH source)

  set(library ${CMAKE_CURRENT_BINARY_DIR}/${name}.so)
  ulpgate_nvcc(${name} ${library} INCLUDE ${include} SOURCE ${source} ARCHS ${numbers}
               FLAGS ${ARG_FLAGS})
  add_custom_target(${name} ALL DEPENDS ${library})
  add_test(NAME ulpgate.${name} COMMAND ${program} check --kernel ${library} ${archs} ${ARG_CHECK})
endfunction()
