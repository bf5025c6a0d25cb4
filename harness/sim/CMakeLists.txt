ulpgate_library(fatbin SOURCES fatbin.cpp USES base PRIVATE PkgConfig::Compression)

include(Names.cmake)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} api/*.cpp driver/*.cpp
     races/*.cpp state/*.cpp)
add_library(runtime_functions OBJECT ${sources} hooks.cpp)
target_link_libraries(runtime_functions PUBLIC cuda_headers fatbin ptx ${CMAKE_DL_LIBS})
target_include_directories(runtime_functions SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
# None of it is hot, and it compiles in half the time.
target_compile_options(runtime_functions PRIVATE -O1)
ulpgate_compile_by_folder(runtime_functions)
# These name, by labels, functions that the others may define.
set_source_files_properties(api/missing.cpp api/per_thread.cpp driver/missing.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# It takes the soname and the symbol version of NVIDIA's runtime. `hooks` is what else it exports.
function(stand_in_runtime target folder hooks timing)
  set(HOOKS "${hooks}")
  set(exports ${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
  configure_file(exports.map.in ${exports} @ONLY)
  add_library(${target} SHARED ${timing})
  target_link_libraries(${target} PRIVATE runtime_functions)
  target_link_options(${target} PRIVATE -Wl,--version-script=${exports} -Wl,-Bsymbolic)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME cudart SUFFIX .so.${CUDA_MAJOR}
                        LIBRARY_OUTPUT_DIRECTORY ${folder} LINK_DEPENDS ${exports})
endfunction()

stand_in_runtime(sim ${ULPGATE_PRIVATE_DIR}/sim "ulpgate_sim_*;" timing.cpp)

# The stand-in runtime has the driver's functions too, so the stand-in driver only needs it.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(sim_driver SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
target_link_libraries(sim_driver PRIVATE sim)
target_link_options(sim_driver PRIVATE -Wl,--no-as-needed)
set_target_properties(sim_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
                      LIBRARY_OUTPUT_DIRECTORY ${ULPGATE_PRIVATE_DIR}/sim_driver)

# NVIDIA's wheels have nothing for -lcuda to find. This is linked against, and never loaded.
add_library(driver_stub SHARED driver_stub.cpp)
target_include_directories(driver_stub SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_options(driver_stub PRIVATE -O0 -fno-sanitize=all)
target_link_options(driver_stub PRIVATE -fno-sanitize=all -Wl,-soname,libcuda.so.1)
set_target_properties(driver_stub PROPERTIES OUTPUT_NAME cuda NO_SONAME ON
                      LIBRARY_OUTPUT_DIRECTORY ${ULPGATE_PRIVATE_DIR}/stubs)

# It runs inside the loader, before a sanitizer could start, and needs only the C library.
add_library(ulpgate-loader-hook MODULE loader_hook.cpp)
target_compile_options(ulpgate-loader-hook PRIVATE -fno-exceptions -fno-sanitize=all)
target_link_options(ulpgate-loader-hook PRIVATE -fno-sanitize=all -Wl,--as-needed)
set_target_properties(ulpgate-loader-hook PROPERTIES PREFIX ""
                      LIBRARY_OUTPUT_DIRECTORY ${ULPGATE_PRIVATE_DIR})

ulpgate_library(simulation SOURCES simulation.cpp USES base)
add_dependencies(simulation sim sim_driver driver_stub ulpgate-loader-hook)
foreach(target simulation ulpgate-loader-hook)
  target_compile_definitions(${target} PRIVATE ULPGATE_CUDART_NAME="${CUDART_NAME}")
endforeach()

if(ULPGATE_TESTS)
  # Without its hooks the harness takes it for NVIDIA's, so tests can walk the `cuda` path.
  stand_in_runtime(mock_gpu ${PROJECT_BINARY_DIR}/tests/mock_gpu "" tests/mock_timing.cpp)

  set(programs ${PROJECT_BINARY_DIR}/tests/test_programs.so)
  list(GET ULPGATE_ARCHS -1 newest)
  ulpgate_kernel(test_programs test_programs/compiled_code.cu ${programs} ARCHS 80 90 ${newest})
  ulpgate_test(sim_test USES sim fatbin cuda_headers ${CMAKE_DL_LIBS} NEEDS test_programs)
  target_compile_definitions(sim_test PRIVATE ULPGATE_TEST_PROGRAMS="${programs}"
                             ULPGATE_REAL_RUNTIME="${CUDART_LIBRARY}")
  add_subdirectory(test_programs)
endif()
