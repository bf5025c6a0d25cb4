ulpgate_library(base USES fmt::fmt Threads::Threads PRIVATE Boost::headers TBB::tbb PkgConfig::XXHash)
ulpgate_test(base_test USES base)
