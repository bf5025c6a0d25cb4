ulpgate_library(bisect USES runs trace PRIVATE PkgConfig::RE2 PkgConfig::Yaml)
ulpgate_test(bisect_test USES bisect numbers)

add_executable(ulpgate-probe run/probe_main.cpp)
target_link_libraries(ulpgate-probe PRIVATE bisect)
set_target_properties(ulpgate-probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${ULPGATE_PRIVATE_DIR})

add_executable(bisect-trials EXCLUDE_FROM_ALL trials_main.cpp)
target_link_libraries(bisect-trials PRIVATE bisect)
add_executable(bisect-curve-trials EXCLUDE_FROM_ALL curve_trials_main.cpp)
target_link_libraries(bisect-curve-trials PRIVATE bisect)
