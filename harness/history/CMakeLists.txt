ulpgate_library(history USES runs PRIVATE PkgConfig::RE2 PkgConfig::SQLite)
ulpgate_test(history_test USES history numbers)
