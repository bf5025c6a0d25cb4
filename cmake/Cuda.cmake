# Kernels are built by plain nvcc commands, as a user's are, and nothing links to a CUDA runtime
# but them.

include(cmake/UlpgateNvcc.cmake)

find_program(ULPGATE_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATH_SUFFIXES nvidia/cu13/bin bin
             PATHS /usr/local/cuda REQUIRED)
execute_process(COMMAND ${ULPGATE_NVCC} --version OUTPUT_VARIABLE version COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCH "release ([0-9]+)" version "${version}")
set(CUDA_MAJOR ${CMAKE_MATCH_1})
if(CUDA_MAJOR LESS 12)
  message(FATAL_ERROR "${ULPGATE_NVCC} is from CUDA ${CUDA_MAJOR}, and ulpgate needs 12 or later")
endif()
set(CUDART_NAME libcudart.so.${CUDA_MAJOR})

file(REAL_PATH ${ULPGATE_NVCC} root)
cmake_path(GET root PARENT_PATH root)
cmake_path(GET root PARENT_PATH root)
set(roots ${root} ${root}/targets/${CMAKE_SYSTEM_PROCESSOR}-linux ${root}/targets/sbsa-linux)
unset(CUDA_INCLUDE_DIR CACHE)
unset(CUDART_LIBRARY CACHE)
find_path(CUDA_INCLUDE_DIR cuda_runtime_api.h HINTS ${roots} PATH_SUFFIXES include REQUIRED)
find_library(CUDART_LIBRARY ${CUDART_NAME} HINTS ${roots} PATH_SUFFIXES lib64 lib REQUIRED)

add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${CUDA_INCLUDE_DIR})

# The program finds NVIDIA's runtime, and the compiler for users' kernels, through these.
file(MAKE_DIRECTORY ${ULPGATE_PRIVATE_DIR}/cuda)
file(CREATE_LINK ${CUDART_LIBRARY} ${ULPGATE_PRIVATE_DIR}/cuda/${CUDART_NAME} SYMBOLIC)
file(CREATE_LINK ${ULPGATE_NVCC} ${ULPGATE_PRIVATE_DIR}/cuda/nvcc SYMBOLIC)

execute_process(COMMAND ${ULPGATE_NVCC} --list-gpu-arch OUTPUT_VARIABLE known)
set(ULPGATE_ARCHS "")
foreach(arch 80 86 89 90 100)
  if(known MATCHES "compute_${arch}\n")
    list(APPEND ULPGATE_ARCHS ${arch})
  else()
    message(WARNING "This nvcc cannot build for sm_${arch}, which will run an older arch's PTX")
  endif()
endforeach()

# ulpgate_kernel(TARGET SOURCE.cu OUTPUT.so [ARCHS numbers] [FLAGS for nvcc])
function(ulpgate_kernel target source output)
  cmake_parse_arguments(ARG "" "" "ARCHS;FLAGS" ${ARGN})
  if(NOT DEFINED ARG_ARCHS AND NOT "ARCHS" IN_LIST ARG_KEYWORDS_MISSING_VALUES)
    # The built-in kernels' Hopper paths need sm_90a.
    list(TRANSFORM ULPGATE_ARCHS REPLACE "^90$" 90a OUTPUT_VARIABLE ARG_ARCHS)
  endif()
  cmake_path(GET output PARENT_PATH folder)
  file(MAKE_DIRECTORY ${folder})
  add_custom_target(${target} ALL DEPENDS ${output})
  if(ULPGATE_KERNELS_FROM)
    string(REPLACE ${PROJECT_BINARY_DIR} ${ULPGATE_KERNELS_FROM} built ${output})
    add_custom_command(OUTPUT ${output} COMMAND ${CMAKE_COMMAND} -E copy ${built} ${output}
                       DEPENDS ${built} VERBATIM)
  else()
    ulpgate_nvcc(${target} ${output} INCLUDE ${PROJECT_SOURCE_DIR}/kernels_under_test/include
                 SOURCE ${CMAKE_CURRENT_SOURCE_DIR}/${source} ARCHS ${ARG_ARCHS} FLAGS ${ARG_FLAGS})
  endif()
endfunction()
