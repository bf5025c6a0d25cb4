# What the probe's own small program needs.
ulpgate_library(probe SOURCES git.cpp interrupt.cpp job.cpp written_files.cpp USES base
                PRIVATE nlohmann_json::nlohmann_json)
add_executable(ulpgate-probe probe_main.cpp)
target_link_libraries(ulpgate-probe PRIVATE probe)
set_target_properties(ulpgate-probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${ULPGATE_PRIVATE_DIR})

ulpgate_library(bisect
  SOURCES bisection.cpp commits.cpp configs.cpp gauges.cpp graph.cpp hunt.cpp journal.cpp
          level_model.cpp local_executor.cpp loss_changes.cpp loss_gauge.cpp range.cpp
          rate_model.cpp repository.cpp result.cpp scripts.cpp search.cpp set_up.cpp settings.cpp
          slurm_executor.cpp split.cpp time_gauge.cpp workshop.cpp worktrees.cpp
  USES probe runs
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::RE2 PkgConfig::Yaml)

ulpgate_test(bisect_test SOURCES search_test.cpp settings_test.cpp USES bisect numbers)

add_executable(bisect-trials EXCLUDE_FROM_ALL trials_main.cpp)
target_link_libraries(bisect-trials PRIVATE bisect)
