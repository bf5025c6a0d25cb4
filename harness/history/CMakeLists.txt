ulpgate_library(history USES runs PRIVATE PkgConfig::RE2 pugixml::pugixml)
ulpgate_link_to_programs(history PkgConfig::SQLite)
ulpgate_test(history_test USES history numbers)
