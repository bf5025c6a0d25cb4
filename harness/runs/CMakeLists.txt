ulpgate_library(runs USES results PRIVATE Boost::headers PkgConfig::RE2)
ulpgate_link_to_programs(runs PkgConfig::SQLite ZLIB::ZLIB)
ulpgate_test(runs_test USES runs numbers)

# It links with clang alone; scripts/fuzz builds it.
add_executable(fuzz_readers EXCLUDE_FROM_ALL read/fuzz_readers.cpp)
target_link_libraries(fuzz_readers PRIVATE runs)
target_link_options(fuzz_readers PRIVATE -fsanitize=fuzzer)
