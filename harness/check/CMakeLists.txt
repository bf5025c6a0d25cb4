ulpgate_library(check COLD USES device verdict PRIVATE fatbin PkgConfig::RE2 ${CMAKE_DL_LIBS})
add_dependencies(check cuda_backend)
ulpgate_test(check_test USES check)
