ulpgate_library(check COLD USES device verdict PRIVATE fatbin PkgConfig::RE2)
ulpgate_test(check_test USES check)
