# One plain nvcc command that makes a kernel library, for this project and for its users' alike.
# Each arch gets machine code for its GPUs, and its own PTX for the simulator.

# ulpgate_nvcc(NAME OUTPUT.so INCLUDE folder SOURCE file ARCHS numbers FLAGS for nvcc)
function(ulpgate_nvcc name output)
  cmake_parse_arguments(PARSE_ARGV 2 ARG "" "INCLUDE;SOURCE" "ARCHS;FLAGS")
  set(codes "")
  foreach(arch ${ARG_ARCHS})
    list(APPEND codes -gencode=arch=compute_${arch},code=sm_${arch}
                      -gencode=arch=compute_${arch},code=compute_${arch})
  endforeach()
  # NVIDIA's wheels have the runtime under its soname alone, and not where nvcc looks.
  cmake_path(GET ULPGATE_NVCC PARENT_PATH folder)
  file(GLOB runtimes ${folder}/../lib/libcudart.so*)
  if(ARG_FLAGS MATCHES "-cudart=")
    # The caller has chosen.
  elseif(runtimes MATCHES "^[^;]*/(libcudart\\.so\\.[0-9]+)$")
    list(APPEND ARG_FLAGS -cudart=none -L${folder}/../lib -l:${CMAKE_MATCH_1})
  else()
    list(APPEND ARG_FLAGS -cudart=shared)
  endif()
  set(depfile ${CMAKE_CURRENT_BINARY_DIR}/${name}.d)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${ULPGATE_NVCC} -std=c++20 -O3 -shared -Xcompiler=-fPIC,-Wall,-Wextra
            -Xfatbin=-compress-all ${codes} ${ARG_FLAGS} -I ${ARG_INCLUDE} -MD -MF ${depfile}
            ${ARG_SOURCE} -o ${output}
    DEPENDS ${ARG_SOURCE}
    DEPFILE ${depfile}
    COMMENT "Building CUDA library ${name}"
    VERBATIM)
endfunction()
