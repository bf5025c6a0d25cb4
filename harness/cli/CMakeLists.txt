add_executable(ulpgate
  bench.cpp bisect.cpp cases.cpp check.cpp command.cpp compare.cpp crosscheck.cpp doctor.cpp
  golden.cpp history.cpp init.cpp judge.cpp log_options.cpp main.cpp merge.cpp ops.cpp present.cpp
  project.cpp runs.cpp selftest.cpp shared_options.cpp sim_options.cpp simulate.cpp stale_reports.cpp)
target_link_libraries(ulpgate PRIVATE report Boost::program_options PkgConfig::Yaml)
target_compile_definitions(ulpgate PRIVATE ULPGATE_VERSION="${PROJECT_VERSION}")
add_dependencies(ulpgate ulpgate-probe ulpgate-worker kernels)

if(ULPGATE_TESTS)
  set(folder ${PROJECT_BINARY_DIR}/tests/kernels)
  set(test_kernels other_version mock_gpu)
  macro(test_kernel name)
    ulpgate_kernel(${name}_kernel test_kernels/misbehaving.cu ${folder}/${name}.so ${ARGN})
    list(APPEND test_kernels ${name}_kernel)
  endmacro()
  # The built-in kernels are packed with zstd. These two have lz4, as CUDA 12's do, and nothing.
  if(CUDA_MAJOR GREATER 12)
    set(lz4 --compress-mode=speed)
  endif()
  test_kernel(misbehaving ARCHS 80 FLAGS ${lz4})
  test_kernel(overruns ARCHS 80 FLAGS -DONE_VICE=overruns --no-compress)
  test_kernel(lacking ARCHS 80 FLAGS -DONE_VICE=needs_more_instructions)
  test_kernel(static_runtime ARCHS 80 FLAGS -DONE_VICE=none -cudart=static)
  test_kernel(relocatable ARCHS 90 FLAGS -DONE_VICE=none -rdc=true)
  test_kernel(no_ptx ARCHS FLAGS -DONE_VICE=none -gencode=arch=compute_90,code=sm_90)

  add_library(other_version MODULE test_kernels/plain_c.c)
  target_link_libraries(other_version PRIVATE kernel_interface)
  target_compile_options(other_version PRIVATE -std=c99 -pedantic-errors)
  set_target_properties(other_version PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${folder})

  ulpgate_test(cli_test SOURCES bisect_journal_test.cpp bisect_set_up_test.cpp bisect_test.cpp check_test.cpp
               compare_test.cpp doctor_test.cpp earned_pass_test.cpp files_test.cpp gate_test.cpp
               golden_test.cpp ops_test.cpp own_kernel_test.cpp runs_test.cpp
               stored_formats_test.cpp test_command.cpp
               USES device nlohmann_json::nlohmann_json NEEDS ulpgate ${test_kernels})
  ulpgate_test(simulate_test SOURCES simulate_test.cpp test_command.cpp
               USES device nlohmann_json::nlohmann_json tensor_files NEEDS ulpgate cuda_programs)
  foreach(test cli_test simulate_test)
    target_compile_definitions(${test} PRIVATE ULPGATE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  endforeach()
endif()
