# What needs no device and reads no file, and so is all that the Python package takes.
ulpgate_library(trials
  SOURCES compared.cpp failure_file.cpp file_inputs.cpp in_process.cpp jobs.cpp names.cpp
          non_finite_inputs.cpp problem_file.cpp result.cpp shrink.cpp sim_flags.cpp spacing.cpp
          suite.cpp trial.cpp untested.cpp
  USES launcher verdict)
if(NOT ULPGATE_PROGRAM)
  return()
endif()

ulpgate_library(check
  SOURCES bench.cpp check.cpp compare_files.cpp compare_names.cpp compile.cpp doctor.cpp
          dump_folders.cpp judge_files.cpp kernels.cpp model.cpp plan.cpp selftest.cpp starter.cpp
          targets.cpp
  USES device tensor_files trials
  PRIVATE fatbin nlohmann_json::nlohmann_json PkgConfig::RE2)

ulpgate_test(check_test SOURCES targets_test.cpp USES check)
