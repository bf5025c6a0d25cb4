ulpgate_library(check
  SOURCES bench.cpp check.cpp compare_files.cpp compile.cpp coverage.cpp judge_files.cpp kernels.cpp
          names.cpp plan.cpp problem_file.cpp result.cpp selftest.cpp shrink.cpp spacing.cpp
          starter.cpp suite.cpp targets.cpp trial.cpp
  USES device tensor_files verdict
  PRIVATE fatbin PkgConfig::RE2)

ulpgate_test(check_test SOURCES targets_test.cpp USES check)
