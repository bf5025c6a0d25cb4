# CUDA programs for the tests of `ulpgate simulate`, built as their users would build them.

set(folder ${PROJECT_BINARY_DIR}/tests/programs)
file(MAKE_DIRECTORY ${folder})
add_custom_target(cuda_programs)

# cuda_program(NAME SOURCE.cu flags for nvcc...)
function(cuda_program name source)
  set(output ${folder}/${name})
  if(ULPGATE_KERNELS_FROM)
    set(built ${ULPGATE_KERNELS_FROM}/tests/programs/${name})
    add_custom_command(OUTPUT ${output} COMMAND ${CMAKE_COMMAND} -E copy ${built} ${output}
                       DEPENDS ${built} VERBATIM)
  else()
    add_custom_command(
      OUTPUT ${output}
      COMMAND ${ULPGATE_NVCC} -std=c++20 ${ARGN} ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${output}
      DEPENDS ${source} testing.cuh COMMENT "Building CUDA program ${name}" VERBATIM)
  endif()
  add_custom_target(${name}_program DEPENDS ${output})
  add_dependencies(cuda_programs ${name}_program)
endfunction()

set(usual -cudart=shared -arch=compute_80)
cuda_program(faults faults.cu ${usual} -lineinfo)
cuda_program(runtime_use runtime_use.cu ${usual} -Xlinker=-z,now)
cuda_program(per_thread runtime_use.cu ${usual} --default-stream=per-thread)
cuda_program(waits waits.cu ${usual} -gencode=arch=compute_90,code=compute_90)
cuda_program(waits_per_thread waits.cu ${usual} --default-stream=per-thread)
cuda_program(driver_use driver_use.cu -cudart=shared -gencode=arch=compute_90a,code=compute_90a
             -L${ULPGATE_PRIVATE_DIR}/stubs -lcuda)
cuda_program(language language.cu ${usual} -lineinfo)
cuda_program(fast_math language.cu ${usual} --use_fast_math)
cuda_program(dot_products dot_products.cu -cudart=shared -gencode=arch=compute_80,code=compute_80
             -gencode=arch=compute_89,code=compute_89)

cmake_path(GET CUDART_LIBRARY PARENT_PATH real_runtime)
cuda_program(with_rpath smallest.cu -cudart=shared -arch=sm_80
             -Xlinker=--disable-new-dtags,-rpath,${real_runtime})
cuda_program(static_runtime smallest.cu -arch=compute_80)
cuda_program(cubin_only smallest.cu -cudart=shared -gencode=arch=compute_90,code=sm_90)
cuda_program(static_with_driver smallest.cu -arch=compute_80 -L${ULPGATE_PRIVATE_DIR}/stubs
             -Xlinker=--no-as-needed -lcuda)
cuda_program(smallest.fatbin smallest.cu -fatbin -arch=sm_80)
cuda_program(smallest.cubin smallest.cu -cubin -arch=sm_90)
add_dependencies(driver_use_program driver_stub)
add_dependencies(static_with_driver_program driver_stub)
