ulpgate_library(verdict USES reference tensor PRIVATE Boost::headers)
ulpgate_test(verdict_test SOURCES *_test.cpp tests/emulated_kernels.cpp USES verdict)

# scripts/benchmark runs it.
add_executable(count-traffic EXCLUDE_FROM_ALL tests/traffic_main.cpp)
target_link_libraries(count-traffic PRIVATE verdict)
