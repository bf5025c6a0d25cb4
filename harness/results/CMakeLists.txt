ulpgate_library(results SOURCES coverage.cpp)

ulpgate_test(results_test SOURCES coverage_test.cpp USES results)
