ulpgate_library(report COLD USES bisect history modes simulation PRIVATE PkgConfig::RE2 pugixml::pugixml)
