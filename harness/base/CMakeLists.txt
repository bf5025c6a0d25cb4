ulpgate_library(base
  SOURCES crew.cpp file.cpp hash.cpp memory.cpp parallel.cpp process.cpp strings.cpp text.cpp
  USES fmt::fmt Threads::Threads
  PRIVATE TBB::tbb PkgConfig::XXHash)

ulpgate_test(base_test SOURCES base_test.cpp USES base)
