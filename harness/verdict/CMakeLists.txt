ulpgate_library(verdict USES reference tensor PRIVATE Boost::headers)
ulpgate_test(verdict_test SOURCES *_test.cpp tests/emulated_kernels.cpp USES verdict)
