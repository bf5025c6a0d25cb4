ulpgate_library(runs
  SOURCES aligned.cpp choice.cpp columns.cpp comparison.cpp completeness.cpp crash_finder.cpp
          curve.cpp json_benchmarks.cpp json_logs.cpp known_lines.cpp line_formats.cpp
          loss_verdict.cpp markdown_tables.cpp meaning.cpp mlflow.cpp noise_band.cpp plain_lines.cpp
          progress_bars.cpp ranks.cpp remarks.cpp run.cpp scan.cpp secrets.cpp source.cpp
          statistics.cpp stencil.cpp table_lines.cpp tensorboard.cpp text_log.cpp time_verdict.cpp
          wire_format.cpp
  USES base results
  PRIVATE Boost::headers Iconv::Iconv nlohmann_json::nlohmann_json PkgConfig::RE2
          PkgConfig::SQLite ZLIB::ZLIB)

ulpgate_test(runs_test
  SOURCES comparison_test.cpp corpus_test.cpp crash_finder_test.cpp meanings_test.cpp
          readers_test.cpp
  USES runs numbers)

# It links with clang alone; scripts/fuzz builds it.
add_executable(fuzz_readers EXCLUDE_FROM_ALL fuzz_readers.cpp)
target_link_libraries(fuzz_readers PRIVATE runs)
target_link_options(fuzz_readers PRIVATE -fsanitize=fuzzer)
