ulpgate_library(fatbin SOURCES fatbin.cpp USES base PRIVATE PkgConfig::Compression)

add_library(runtime_functions OBJECT api_device.cpp api_launch.cpp api_memory.cpp device.cpp)
target_link_libraries(runtime_functions PUBLIC cuda_headers fatbin ptx)

# It takes the soname and the symbol version of NVIDIA's runtime. `hooks` is what else it exports.
function(stand_in_runtime target folder hooks)
  set(HOOKS "${hooks}")
  set(exports ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  configure_file(exports.map.in ${exports} @ONLY)
  add_library(${target} SHARED)
  target_link_libraries(${target} PRIVATE runtime_functions)
  target_link_options(${target} PRIVATE -Wl,--version-script=${exports})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME cudart SUFFIX .so.${CUDA_MAJOR}
                        LIBRARY_OUTPUT_DIRECTORY ${folder} LINK_DEPENDS ${exports})
endfunction()

stand_in_runtime(sim ${ULPGATE_PRIVATE_DIR}/sim "ulpgate_sim_*;")

if(ULPGATE_TESTS)
  # Without its hooks the harness takes it for NVIDIA's, so tests can walk the `cuda` path.
  stand_in_runtime(mock_gpu ${PROJECT_BINARY_DIR}/tests/mock_gpu "")
  target_sources(mock_gpu PRIVATE mock_events.cpp)

  set(programs ${PROJECT_BINARY_DIR}/tests/test_programs.so)
  list(GET ULPGATE_ARCHS -1 newest)
  ulpgate_kernel(test_programs test_programs.cu ${programs} ARCHS 80 90 ${newest})
  ulpgate_test(sim_test SOURCES runtime_test.cpp USES sim fatbin cuda_headers ${CMAKE_DL_LIBS}
               NEEDS test_programs)
  target_compile_definitions(sim_test PRIVATE ULPGATE_TEST_PROGRAMS="${programs}")
endif()
