ulpgate_library(check COLD USES device verdict PRIVATE fatbin PkgConfig::RE2 ${CMAKE_DL_LIBS})
add_dependencies(check cuda_backend)

if(ULPGATE_TESTS)
  add_library(mock_blas MODULE tests/mock_blas.cpp)
  target_link_libraries(mock_blas PRIVATE sim cuda_headers)
  ulpgate_test(check_test SOURCES *_test.cpp ../verdict/tests/emulated_kernels.cpp
               USES check ${CMAKE_DL_LIBS} NEEDS mock_blas)
  target_compile_definitions(check_test PRIVATE ULPGATE_MOCK_BLAS="$<TARGET_FILE:mock_blas>")
endif()
