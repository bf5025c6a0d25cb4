ulpgate_library(modes USES check)
ulpgate_test(modes_test USES modes)
