ulpgate_library(report USES bisect history modes simulation PRIVATE PkgConfig::RE2 pugixml::pugixml)
