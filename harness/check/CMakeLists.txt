ulpgate_library(check
  SOURCES bench.cpp check.cpp judge_files.cpp kernels.cpp names.cpp plan.cpp problem_file.cpp
          result.cpp suite.cpp targets.cpp
  USES device verdict
  PRIVATE fatbin PkgConfig::RE2)

ulpgate_test(check_test SOURCES targets_test.cpp USES check)
